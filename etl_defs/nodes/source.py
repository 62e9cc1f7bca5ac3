"""`Graph.source`: reads records through a connector."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from etl_defs.connectors.base import Extract, Sink, Source
from etl_defs.connectors.custom import FunctionSource
from etl_defs.connectors.databases.source import DatabaseSource
from etl_defs.contracts import Column
from etl_defs.database import Database
from etl_defs.engine.context import StepContext
from etl_defs.engine.diagnosis import blaming_damaged_files
from etl_defs.engine.failures.lineage import RECORD_ID
from etl_defs.engine.handle import Handle, check_files
from etl_defs.engine.passes.feed import feeding
from etl_defs.engine.passes.sharing import lead
from etl_defs.engine.passes.stage import Stage
from etl_defs.engine.validation.faults import fault_stages
from etl_defs.files import ColumnsChanged
from etl_defs.nodes.sink import early_loader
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
    defers_faults: bool = False
    """Whether every path below it leads malformed rows to a contract, where they fail."""

    @property
    def connector(self) -> Source:
        return self.source

    def shape(self, db: Database, inputs: Sequence[Columns]) -> None:
        return None

    def feeding(self, wanted: Sequence[Column], *, only_contracts: bool) -> Self:
        return replace(self, wanted=tuple(wanted), defers_faults=only_contracts)

    def execute(self, context: StepContext) -> Handle:
        # A function's records are shaped for the columns that it is given, so nothing else may read them.
        wanted = context.run.plan.next_columns(context.node) if isinstance(self.source, FunctionSource) else self.wanted
        if stream := self.source.stream(context.user_context, wanted):
            with suppress(ColumnsChanged), feeding(context.db, stream) as feed:
                output = lead(context, feed, self._stages(context, feed.records))
                context.outcome.extracted = feed.count
                return output
        records = replace(Handle.extracted(context.db, self._read(context, wanted)), as_read=True)
        context.outcome.extracted = records.count
        records = records.without(ROW)
        with blaming_damaged_files(context.db, [records]):
            output = lead(context, records, self._stages(context, records))
        check_files([records])
        return output

    def _read(self, context: StepContext, wanted: Sequence[Column]) -> Extract:
        if isinstance(self.source, DatabaseSource) and (on_part := early_loader(context)):
            return self.source.read(context.user_context, wanted, on_part)
        return self.source.read(context.user_context, wanted)

    def _stages(self, context: StepContext, records: Handle) -> list[Stage]:
        stages = []
        if context.run.plan.record_ids:
            id = f"{literal(context.node.id + ':')} || row_number() OVER ()"
            identified = records.in_flight(hidden=(*records.hidden, RECORD_ID), as_read=True)
            stages.append(Stage(records, identified, values={RECORD_ID: id}, is_cheap=False))
            records = identified
        elif _will_be_replaced(context, records):
            stages.append(Stage(records, records.in_flight(as_read=True), is_cheap=False))
        return stages if self.defers_faults else stages + fault_stages(context.db, records)


def _will_be_replaced(context: StepContext, records: Handle) -> bool:
    """Whether a sink of this run writes over a file that would be read in place."""
    read = {str(Path(path).resolve()) for path in records.fingerprints}
    sinks = (connector for _, connector in context.run.plan.connectors() if isinstance(connector, Sink))
    return bool(read) and any(sink.target(context.run.params) in read for sink in sinks)
