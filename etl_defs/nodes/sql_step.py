"""What `map` and `filter` share: they evaluate an author's SQL on each record."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from etl_defs.database import Database
from etl_defs.engine.context import StepContext
from etl_defs.engine.evaluation.sql import VALUE_ERRORS, evaluation_stage, with_marks
from etl_defs.engine.handle import Handle
from etl_defs.engine.passes.sharing import RowStep
from etl_defs.engine.passes.stage import Stage
from etl_defs.sql.authored import Sql


@dataclass(frozen=True)
class SqlStep(RowStep, ABC):
    @abstractmethod
    def expressions_for(self, db: Database, records: Handle) -> dict[str, Sql]:
        """Its expressions as they run on these records, under the names that errors give them."""

    @abstractmethod
    def using(self, db: Database, stage: Stage, values: Sequence[str]) -> Stage:
        """The stage that evaluates them, with what the step does with their `values`."""

    def stages(self, context: StepContext, records: Handle) -> list[Stage]:
        db = context.db
        return [self.using(db, *evaluation_stage(db, records, self.expressions_for(db, records)))]

    def execute(self, context: StepContext, records: Handle, *consulted: Handle) -> Handle:
        try:
            return super().execute(context, records)
        except VALUE_ERRORS:
            marked = with_marks(context.db, records, self.expressions_for(context.db, records))
            return super().execute(context, marked)
