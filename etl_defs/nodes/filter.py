"""`Flow.filter`: keeps the records that meet a condition in SQL."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from etl_defs.database import Database
from etl_defs.engine.context import StepContext
from etl_defs.engine.evaluation.sql import prepared, selected, split_evaluated, type_of, value_column
from etl_defs.engine.handle import Handle
from etl_defs.errors import ConfigError
from etl_defs.plan.step import Step
from etl_defs.sql import FAULTS, Columns
from etl_defs.sql.authored import Sql
from etl_defs.sql.types import BOOLEAN, NULL_TYPE


@dataclass(frozen=True)
class Filter(Step):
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

    def execute(self, context: StepContext, records: Handle) -> Handle:
        self.shape(context.db, [records.columns])
        evaluated = context.keep(
            split_evaluated(context.db, records, {"filter": prepared(context.db, self.predicate, records)})
        )
        keep = value_column(0) + (f" OR {FAULTS} IS NOT NULL" if FAULTS in records.hidden else "")
        return selected(context.keep_where(evaluated, keep), records, {})
