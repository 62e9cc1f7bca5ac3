"""`Graph.source`: reads records through a connector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from etl_defs.connectors.base import Sink, Source
from etl_defs.connectors.custom import FunctionSource
from etl_defs.contracts import Column
from etl_defs.database import Database
from etl_defs.engine.context import StepContext
from etl_defs.engine.failures.lineage import RECORD_ID
from etl_defs.engine.failures.queries import split_faults
from etl_defs.engine.handle import Handle, check_files
from etl_defs.plan.step import Step
from etl_defs.sql import ROW, Columns, literal


@dataclass(frozen=True)
class Read(Step):
    operation = "source"
    purpose = "Reads records"
    kind = "source"

    source: Source
    wanted: tuple[Column, ...] = ()
    """The columns that the contracts straight below it declare."""
    feeds_contracts: bool = False
    """Whether every path below it leads malformed rows to a contract, where they fail."""

    @property
    def connector(self) -> Source:
        return self.source

    def shape(self, db: Database, inputs: Sequence[Columns]) -> None:
        return None

    def feeding(self, wanted: Sequence[Column], *, only_contracts: bool) -> Self:
        return replace(self, wanted=tuple(wanted), feeds_contracts=only_contracts)

    @property
    def defers_faults(self) -> bool:
        return self.feeds_contracts

    def execute(self, context: StepContext) -> Handle:
        # A function's records are shaped for the columns that it is given, so nothing else may read them.
        wanted = context.run.plan.next_columns(context.node) if isinstance(self.source, FunctionSource) else self.wanted
        records = Handle.extracted(context.db, self.source.read(context.user_context, wanted))
        context.outcome.extracted = records.count
        kept = records.without(ROW)
        if context.run.plan.record_ids:
            id = f"{literal(context.node.id + ':')} || row_number() OVER ()"
            kept = Handle.staged(
                context.db, f"SELECT *, {id} AS {RECORD_ID} FROM ({kept.query})", schemaless=records.schemaless
            )
        elif _will_be_replaced(context, records):
            kept = Handle.staged(context.db, kept.query)
        if not self.defers_faults:
            kept = context.keep(split_faults(context.db, kept))
        check_files([records])
        return replace(kept, as_read=True)


def _will_be_replaced(context: StepContext, records: Handle) -> bool:
    """Whether a sink of this run writes over a file that would be read in place."""
    read = {str(Path(path).resolve()) for path in records.fingerprints}
    sinks = (connector for _, connector in context.run.plan.connectors() if isinstance(connector, Sink))
    return bool(read) and any(sink.target(context.run.params) in read for sink in sinks)
