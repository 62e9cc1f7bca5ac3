"""The source from which a replay reads one node's records."""

from collections.abc import Sequence
from typing import Any

from etl_defs.connectors.base import Extract, Source
from etl_defs.connectors.context import Context
from etl_defs.contracts import Column
from etl_defs.contracts.readers import value_of
from etl_defs.engine.failures.raw import RAW
from etl_defs.replay.rejects import Rejects
from etl_defs.replay.type_inference import NOT_FINITE
from etl_defs.sql import Columns, aliased, quote
from etl_defs.sql.expressions import case, matches
from etl_defs.sql.types import DATE, TEXT


class Replayed(Source):
    """They come as text, for a contract to convert, except where no contract reads the spelling of `raw`."""

    def __init__(self, rejects: Rejects, node: str, types: Columns) -> None:
        self._rejects, self._node, self._types = rejects, node, types

    def settings(self) -> dict[str, Any]:
        return {"system": "replay"}

    def read(self, ctx: Context, wanted: Sequence[Column]) -> Extract:
        records = self._rejects.records(ctx.db, self._node).without(RAW)
        decoded = {}
        for name in records.columns.keys() & self._types.keys():
            text, type_ = quote(name), self._types[name]
            if type_.contains("BLOB", "MAP"):
                decoded[name] = f"{text}{'::JSON' * type_.is_nested}::{type_}"
            elif type_.is_float or type_ == DATE or type_.is_timestamp:
                finite = value_of(Column(name, type_), text, TEXT).sql
                value = case({matches(text, NOT_FINITE): f"TRY_CAST({text} AS {type_})"}, finite)
                # Or else it stays text, so that the contract says which correction does not fit.
                if ctx.db.value(f"SELECT count({text}) = count({value}) FROM ({records.query})"):
                    decoded[name] = value
        query = f"SELECT * REPLACE ({aliased(decoded)}) FROM ({records.query})" if decoded else records.query
        return Extract(query, records.count, loose=True)
