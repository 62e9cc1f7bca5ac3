"""Failed records, as queries: each row has a record's hidden columns, its `RAW` text and its `ERROR`."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from etl_defs.database import Database
from etl_defs.engine.failures.raw import PLACE, RAW, raw_of
from etl_defs.engine.handle import Handle
from etl_defs.errors import EtlError, for_envelope
from etl_defs.sql import FAULTS, FILE, HIDDEN, LINE, aliased, literal, names, quote, union_by_name

ERROR = f"{HIDDEN}error"
ERROR_TYPE = 'STRUCT("type" VARCHAR, reason VARCHAR, message VARCHAR, summary VARCHAR)'
"""The `message` may quote values. The `summary` does not."""


class Split(NamedTuple):
    passed: Handle
    failures: list[str]
    """Queries over staged files, since they are read several times."""


def error_sql(kind: type[EtlError], reason: str, message: str, summary: str) -> str:
    """All but `kind` are SQL."""
    return f"{{'type': {literal(kind.__name__)}, 'reason': {reason}, 'message': {message}, 'summary': {summary}}}"


def error_array(errors: Sequence[EtlError], default: type[EtlError], summary: str) -> pa.Array:
    """The `ERROR` column for errors that Python code raised."""
    rows = []
    for error in errors:
        kind, reason, message = for_envelope(error, default)
        rows.append({"type": kind, "reason": reason, "message": message, "summary": f"{summary} ({reason})"})
    return pa.array(rows)


def failures_of(records: Handle, error: str, source: str, raw: str | None = None) -> str:
    """The failures among `records`. `source` is all that follows `FROM`, and has their columns."""
    hidden = {name: quote(name) for name in records.hidden if name != FAULTS}
    return f"SELECT {aliased({**hidden, RAW: raw or raw_of(records), ERROR: error})} FROM {source}"


def earliest(db: Database, failures: Sequence[str], limit: int) -> str:
    """Those that came into the node first."""
    query = union_by_name(failures)
    columns = db.columns(query)
    order = names(name for name in (FILE, LINE, PLACE) if name in columns)
    return f"FROM ({query}) {order and f'ORDER BY {order}'} LIMIT {limit}"
