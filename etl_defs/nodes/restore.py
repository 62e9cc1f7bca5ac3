"""`CatchFlow.restore`: turns envelopes back into the records that failed."""

from collections.abc import Sequence
from dataclasses import dataclass

from etl_defs.database import Database
from etl_defs.engine.context import StepContext
from etl_defs.engine.failures.raw import keys_in, restored
from etl_defs.engine.handle import Handle
from etl_defs.plan.model import Node
from etl_defs.plan.step import Step
from etl_defs.sql import Columns
from etl_defs.sql.types import NULL_TYPE, TEXT, SqlType


@dataclass(frozen=True)
class Restore(Step):
    operation = "restore"
    purpose = "Turns each envelope back into its record"
    raw_is_input = False
    reads_envelopes = True

    def shape(self, db: Database, inputs: Sequence[Columns]) -> None:
        return None

    def execute(self, context: StepContext, envelopes: Handle) -> Handle:
        envelopes = context.keep_where(envelopes, "raw IS NOT NULL")
        return context.validated(restored(context.db, envelopes, _types_in(context, envelopes)))


def _types_in(context: StepContext, envelopes: Handle) -> Columns:
    """Each column has the type that it had where its records failed. If that is unknown or differs, it is text."""
    origins = context.db.rows(f"SELECT DISTINCT error.nodeId FROM ({envelopes.query})")
    entered = [_entering(context, context.run.plan.nodes[origin]) for (origin,) in origins]

    def type_of(key: str) -> SqlType:
        types = {columns.get(key, TEXT) for columns in entered} - {NULL_TYPE}
        return types.pop() if len(types) == 1 else TEXT

    return {key: type_of(key) for key in keys_in(context.db, envelopes)}


def _entering(context: StepContext, node: Node) -> Columns:
    if not node.inputs or node.inputs[0].catch or not node.step.raw_is_input:
        return {}
    return context.output_of(node.inputs[0].node).columns
