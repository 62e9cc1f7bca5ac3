"""`Flow.sink`: writes records through a connector, and commits only if the run allows it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from etl_defs.connectors.base import Extract, Load, Rows, Sink
from etl_defs.connectors.databases.sink import DatabaseSink
from etl_defs.connectors.refusals import Refusals
from etl_defs.contracts import Column
from etl_defs.database import Database
from etl_defs.engine.context import StepContext
from etl_defs.engine.diagnosis import abort_of
from etl_defs.engine.failures.queries import ERROR, failures_of
from etl_defs.engine.handle import Handle, check_files
from etl_defs.engine.routing.route import Fatal, Stopped, route, rows_for, tolerates_failures
from etl_defs.engine.signals import signals_held
from etl_defs.errors import LoadError
from etl_defs.plan.model import Node, Outlet
from etl_defs.plan.step import Step
from etl_defs.sql import ROW, Columns
from etl_defs.sql.types import MAX_DIGITS, OPEN_DECIMAL, SqlType

_ALL_FAILED = "Every record for this sink has failed, so it keeps its old content."


@dataclass(frozen=True)
class Write(Step):
    operation = "sink"
    purpose = "Writes records"
    kind = "sink"
    needs_records = False

    sink: Sink

    @property
    def isolates(self) -> bool:
        return self.sink.isolates

    @property
    def connector(self) -> Sink:
        return self.sink

    def execute(self, context: StepContext, records: Handle) -> Handle:
        if context.node.id == context.run.order.lead_sink:
            _refuse_emptied_sinks(context)
        rows, fixed = _rows(context, self.sink, records)
        with self._writing(context, rows) as load:
            if load.refused:
                context.failures.append(_refused_among(context.db, fixed, load.refused))
                route(context)
            context.check_counts(records.count, load.written)
            check_files([records])
            if _replaces(context.node) and not load.written and (load.refused or records.all_failed):
                raise LoadError(_ALL_FAILED)
            if context.node.is_ordinary_sink and context.run.staging.aborted():
                raise Stopped
            context.until_saved.enter_context(signals_held())  # What is committed must be reported.
        context.outcome.written = load.written
        # If nothing was refused, the dead-letter sink completes only now: it may share a database that has one writer.
        return Handle(records.query, load.written, records.columns)

    def _writing(self, context: StepContext, rows: Rows) -> AbstractContextManager[Load]:
        if isinstance(self.sink, DatabaseSink) and (early := context.run.early_loads.pop(context.node.id, None)):
            return self.sink.write(context.user_context, rows, early)
        return self.sink.write(context.user_context, rows)


def early_loader(source: StepContext) -> Callable[[Extract], None] | None:
    """What takes the parts of a source's records, if the first sink needs nothing else and can begin with them."""
    run = source.run
    node = run.plan.nodes.get(run.order.lead_sink or "")
    is_next = node and run.order.needs[Outlet(node.id)] == (Outlet(source.node.id),) and not run.plan.scopes
    if not (run.in_one_process and node and is_next and isinstance(sink := node.step.connector, DatabaseSink)):
        return None
    context = replace(source, node=node, user_context=replace(source.user_context, node_id=node.id))
    if not (early := sink.early_load(context.user_context)):
        return None
    run.early_loads[node.id] = early
    return lambda part: early.add(_rows(context, sink, Handle.extracted(context.db, part))[0])


def _rows(context: StepContext, sink: Sink, records: Handle) -> tuple[Rows, Handle]:
    rows, fixed = rows_for(context.db, records, sink, tolerant=tolerates_failures(context))
    parquet = context.db.path_of(records.draft_file) if records.draft_file else None
    return replace(rows, inferred=_inferred_decimals(records, context.node.columns), parquet=parquet), fixed


def _refuse_emptied_sinks(context: StepContext) -> None:
    """Before the first commit, so that the other sinks keep their old content too."""
    for node in filter(_replaces, context.run.plan.nodes.values()):
        above = context.run.staging.outcome(node.inputs[0].node)
        if above and above.output and above.output.all_failed:
            raise Fatal(abort_of(LoadError(_ALL_FAILED), node))


def _replaces(node: Node) -> bool:
    return node.is_ordinary_sink and node.sink_mode == "replace"


def _refused_among(db: Database, fixed: Handle, refusals: Refusals) -> str:
    """The failures, from the handle that `rows_for` gave."""
    summary = "'The sink refused the record' || coalesce(', which breaks ' || broken, ' (' || reason || ')')"
    error = f"{{'type': type, 'reason': reason, 'message': message, 'summary': {summary}}}"
    errors = f"SELECT {ROW}, {error} AS {ERROR} FROM ({refusals.query})"
    return db.stage(failures_of(fixed, ERROR, f"({fixed.query}) JOIN ({errors}) USING ({ROW}) ORDER BY {ROW}")).query


def _inferred_decimals(records: Handle, planned: Columns | None) -> frozenset[str]:
    """The decimal columns whose size nothing declares. A scale that comes from the data has 38 digits around it."""

    def is_inferred(name: str, type_: SqlType) -> bool:
        if planned and name in planned:
            return planned[name] != type_ or type_ == Column(name, OPEN_DECIMAL).sql_type
        return type_.precision == MAX_DIGITS or records.schemaless

    return frozenset(name for name, type_ in records.columns.items() if type_.is_decimal and is_inferred(name, type_))
