"""The types in which records go back into a node. Envelopes keep values, and of their types only what JSON shows."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from logging import getLogger

import duckdb

from etl_defs.connectors import DatabaseSink, DatabaseSource, FileSource, MemorySource
from etl_defs.connectors.context import Context
from etl_defs.connectors.settings import Param
from etl_defs.database import Database
from etl_defs.errors import ConfigError, ExtractError, nearest
from etl_defs.nodes.source import Read
from etl_defs.plan.model import Node, Plan
from etl_defs.plan.params import resolve_params, set_variable
from etl_defs.replay.rejects import BYTES, NOT_FINITE, Rejects
from etl_defs.sql import Columns, json_pointer, visible
from etl_defs.sql.types import BLOB, NULL_TYPE, TEXT, SqlType


@dataclass(frozen=True)
class InputTypes:
    db: Database
    plan: Plan
    rejects: Rejects
    params: Mapping[str, object]
    given: Mapping[str, str]
    """The user's word on columns that nothing declares."""

    def entering(self, node: Node, *, alone: bool) -> Columns:
        """`alone` says that no replayed records come down from above, whose types these would have to match."""
        above = self.plan.nodes[node.inputs[0].node]
        if above.columns:
            return above.columns
        types = self.rejects.types(self.db, node.id)
        types |= {name: _sql_type(type_) for name, type_ in self.given.items() if name in types}
        doubted = [name for name, type_ in types.items() if not type_]
        texts = [name for name, type_ in types.items() if type_ == TEXT and name not in self.given]
        if alone and isinstance(node.step.connector, DatabaseSink):  # Its table converts all other text.
            texts = []
            doubted = [name for name in doubted if self._has(node, name, f"{BYTES}|^{NOT_FINITE}$")]
        if (doubted or texts) and (found := self._found(above)):
            types |= {name: found[name] for name in doubted if found.get(name, NULL_TYPE) != NULL_TYPE}
            # The envelopes of 0.2.0 spell printable bytes like text.
            types |= {name: BLOB for name in texts if found.get(name) == BLOB}
        if open_ := [name for name in doubted if not types[name] and self._has(node, name, "")]:
            raise ConfigError(
                f'The envelopes of "{node.id}" do not show whether {", ".join(open_)} held text or another type. '
                f'Say so for each, as in --type {open_[0]}=TEXT or --type "{open_[0]}=DECIMAL(18,2)".'
            )
        return {name: type_ or TEXT for name, type_ in types.items()}

    def _has(self, node: Node, key: str, pattern: str) -> bool:
        matching = f"regexp_matches(json_extract_string(raw, {json_pointer(key)}), ?)"
        return bool(self.db.rows(f"SELECT 1 {self.rejects.at(node.id)} AND {matching} LIMIT 1", [pattern]))

    def _found(self, node: Node) -> Columns | None:
        """The node's columns, by reading the sources above it again."""
        params = resolve_params(self.plan.params, self.params)
        for key, (type_, value) in self.plan.variables.items():
            set_variable(self.db, key, type_, params[value.name] if isinstance(value, Param) else value)
        ctx = Context("", self.plan.name, node.id, params, getLogger(__name__), self.db)

        @cache
        def columns_of(id: str) -> Columns | None:
            node = self.plan.nodes[id]
            if node.columns:
                return node.columns
            if isinstance(node.step, Read):
                return _columns_in(node.step, ctx)
            inputs = [columns for above in node.inputs if not above.catch and (columns := columns_of(above.node))]
            return node.step.shape(self.db, inputs) if len(inputs) == len(node.inputs) else None

        return columns_of(node.id)


def _columns_in(step: Read, ctx: Context) -> Columns | None:
    """A pipeline's own function is never called for this: it might consume what it reads."""
    if not isinstance(step.source, FileSource | DatabaseSource | MemorySource):
        return None
    try:
        return visible(ctx.db.columns(step.source.read(ctx, step.wanted).query))
    except (ExtractError, ConfigError):  # The input, or the setting that leads to it, may be gone by now.
        return None


def _sql_type(words: str) -> SqlType:
    try:
        return SqlType.parse(words)
    except duckdb.Error:
        common = ["TEXT", "BIGINT", "DECIMAL(18,2)", "DOUBLE", "BOOLEAN", "DATE", "TIMESTAMPTZ"]
        raise ConfigError(f'DuckDB has no type "{words}". {nearest(words.upper(), common)}') from None
