"""`Flow.map`: computes columns in SQL."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from etl_defs.database import Database
from etl_defs.engine.evaluation.sql import prepared, type_of
from etl_defs.engine.handle import Handle
from etl_defs.engine.passes.stage import Stage
from etl_defs.errors import ConfigError
from etl_defs.nodes.options import check_new_columns
from etl_defs.nodes.sql_step import SqlStep
from etl_defs.plan.matching import require
from etl_defs.plan.step import ColumnSources, passed_through
from etl_defs.sql import Columns, distinct_names
from etl_defs.sql.authored import Sql


@dataclass(frozen=True)
class Map(SqlStep):
    operation = "map"
    passes_faults = True
    skips_faults = True

    expressions: Mapping[str, Sql]
    drop: tuple[str, ...]

    def __post_init__(self) -> None:
        check_new_columns(*self.expressions)

    @property
    def purpose(self) -> str:
        return f"Computes {', '.join(self.expressions)}" if self.expressions else f"Drops {', '.join(self.drop)}"

    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns:
        require(self.drop, inputs[0])
        kept = {name: type_ for name, type_ in inputs[0].items() if name not in self.drop}
        if self.drop and not kept and not self.expressions:
            raise ConfigError("It would drop every column.")
        return distinct_names(kept | {name: type_of(db, sql, inputs[0]) for name, sql in self.expressions.items()})

    def column_sources(self, inputs: Sequence[Columns], output: Columns) -> ColumnSources:
        computed = {name: {(0, read) for read in sql.used(inputs[0])} for name, sql in self.expressions.items()}
        return passed_through(inputs) | computed

    def behaviour(self) -> dict[str, Any]:
        return {"sql": {name: sql.text for name, sql in self.expressions.items()}, "drop": list(self.drop)}

    def expressions_for(self, db: Database, records: Handle) -> dict[str, Sql]:
        types = self.shape(db, [records.columns])
        exact = {name: prepared(db, sql, records) for name, sql in self.expressions.items()}
        return {name: replace(sql, code=f"({sql.code}::{types[name]})") for name, sql in exact.items()}

    def using(self, db: Database, stage: Stage, values: Sequence[str]) -> Stage:
        records = stage.output
        types = dict(self.shape(db, [records.columns]))
        computed = dict(zip(self.expressions, values, strict=True))
        proven = {name: facts for name, facts in records.proven.items() if name in types and name not in computed}
        return replace(stage, computed=computed, output=replace(records, columns=types, proven=proven))
