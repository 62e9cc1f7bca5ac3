"""`Flow.filter`: keeps the records that meet a condition in SQL."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from etl_defs.database import Database
from etl_defs.engine.evaluation.sql import prepared, type_of
from etl_defs.engine.handle import Handle
from etl_defs.engine.passes.stage import Stage
from etl_defs.errors import ConfigError
from etl_defs.nodes.sql_step import SqlStep
from etl_defs.sql import FAULTS, Columns
from etl_defs.sql.authored import Sql
from etl_defs.sql.types import BOOLEAN, NULL_TYPE


@dataclass(frozen=True)
class Filter(SqlStep):
    operation = "filter"
    purpose = "Keeps the records that meet a condition"
    filters = True
    keeps_columns = True
    passes_faults = True
    skips_faults = True

    predicate: Sql

    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns:
        if (type_ := type_of(db, self.predicate, inputs[0])) not in (BOOLEAN, NULL_TYPE):
            raise ConfigError(f"A filter must be true or false, but `{self.predicate.text}` is {type_}.")
        return inputs[0]

    def behaviour(self) -> dict[str, Any]:
        return {"sql": self.predicate.text}

    def expressions_for(self, db: Database, records: Handle) -> dict[str, Sql]:
        self.shape(db, [records.columns])
        return {"filter": prepared(db, self.predicate, records)}

    def using(self, db: Database, stage: Stage, values: Sequence[str]) -> Stage:
        is_sound = f" AND {FAULTS} IS NULL" if FAULTS in stage.records.hidden else ""
        return replace(stage, filters=f"{values[0]} IS NOT TRUE{is_sound}")
