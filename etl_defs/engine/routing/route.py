"""Where failed records go: to the node's dead-letter sink, else to the nearest guard, else nowhere, which is fatal."""

from dataclasses import replace
from typing import NoReturn

from etl_defs.connectors.base import Rows, Sink
from etl_defs.connectors.databases.sink import DatabaseSink
from etl_defs.database import ROWS_SO_FAR, Database
from etl_defs.engine.context import StepContext
from etl_defs.engine.dropped_columns import note_dropped_columns
from etl_defs.engine.failures.queries import ERROR, earliest, error_sql
from etl_defs.engine.failures.raw import RAW
from etl_defs.engine.handle import Handle
from etl_defs.engine.outcome import Abort
from etl_defs.engine.routing.envelopes import LAST_CONSUMED, envelopes_of, first_failures, no_envelopes
from etl_defs.engine.validation import split_valid
from etl_defs.errors import EtlError, LoadError, TransformError, Unisolated, kind_of
from etl_defs.plan.failures import DeadLetterSink, GuardPolicy
from etl_defs.report.model import MOST_LISTED, RunError
from etl_defs.sql import ROW, aliased, literal, names, quote, union_by_name


class Fatal(Exception):
    """Aborts the run with an error that is ready for the report."""

    def __init__(self, abort: Abort) -> None:
        self.abort = abort


class Stopped(Exception):
    """The run was aborted elsewhere, so this sink must not commit."""


def route(context: StepContext) -> None:
    """Sends on the node's failed records, unless it has done so itself, as a sink does before it commits."""
    if context.routed:
        return
    context.routed = True
    failures = union_by_name(context.failures)
    by_reason = f"SELECT {ERROR}.reason, count(*) FROM ({failures}) GROUP BY 1 ORDER BY 2 DESC, 1"
    reasons: dict[str, int] = dict(context.db.rows(by_reason)) if context.failures else {}
    count = sum(reasons.values())
    if count and not context.node.read_again:
        context.outcome.failed_reasons = reasons
    if context.node.dead_letter:
        _reject(context, context.node.dead_letter, reasons)
    elif count and context.node.guard:
        _catch(context, context.failures, count)
        _check_guards_budget(context)
    elif count:
        others = f" It is the first of {count} records that failed." if count > 1 else ""
        raise _fatal(context, context.failures, f"The node has no dead-letter sink or guard.{others}")


def tolerates_failures(context: StepContext) -> bool:
    """Whether the run can go on after a record has failed here."""
    return bool(context.node.dead_letter or (context.node.guard and _guard(context)[1].mode != "circuit-breaker"))


def halt(context: StepContext, failures: list[str], why: str, *, consuming: bool) -> NoReturn:
    """For a node that cannot go on without a failed record. Its guard gets one envelope, and the run fails."""
    first = [context.db.stage(earliest(context.db, failures, 1)).query]
    if context.node.guard:
        consumed = f", {RAW} AS {LAST_CONSUMED}" if consuming else ""
        _catch(context, [f"SELECT * EXCLUDE ({RAW}){consumed} FROM ({first[0]})"], 1)
    raise _fatal(context, first, why)


def validated_whole(context: StepContext, result: Handle) -> Handle:
    """The result of a node that cannot fail one record, once all of it meets the node's contract."""
    step = context.node.step
    if not step.contract:
        return result
    passed, failures = split_valid(context.db, result, step.contract)
    if passed.count < result.count:
        why = f"Its whole result must meet {step.contract.name}. A node below it could fail single records."
        halt(context, failures, why, consuming=False)
    note_dropped_columns(context.user_context, step.contract, result.columns)
    return passed


def tell_guard(context: StepContext, error: EtlError) -> None:
    """Of a fatal error for which records are to blame, though none in particular."""
    if context.node.guard:
        kind = kind_of(error, TransformError)
        message = literal(f"{error.message}. {error.detail}" if error.detail else error.message)
        described = error_sql(kind, literal(error.reason or kind.__name__), message, literal(error.message))
        _catch(context, [f"SELECT {described} AS {ERROR}"], 1)


def _reject(context: StepContext, dead_letter: DeadLetterSink, reasons: dict[str, int]) -> None:
    count = sum(reasons.values())
    if context.node.read_again:
        context.outcome.filtered += count
    else:
        _write(context, dead_letter, envelopes_of(context, context.failures, count) if count else no_envelopes())
        context.outcome.rejected, context.outcome.rejected_reasons = count, reasons
    if overrun := dead_letter.budget.overrun(count, context.outcome.extracted):
        raise _fatal(context, context.failures, f'"{dead_letter.id}" is over its budget: {overrun}.')


def _write(context: StepContext, dead_letter: DeadLetterSink, envelopes: Handle) -> None:
    rows, _ = rows_for(context.db, envelopes, dead_letter.sink, tolerant=False)
    ctx = replace(context.user_context, node_id=dead_letter.id)
    if isinstance(dead_letter.sink, DatabaseSink):  # Its counts of rows would pass for the node's own.
        ctx = replace(ctx, metrics={})
    try:
        with dead_letter.sink.write(ctx, rows) as load:
            if load.written != envelopes.count:
                raise LoadError(f'The dead-letter sink "{dead_letter.id}" did not take every envelope.')
    except Unisolated as refusal:
        raise LoadError(f'Dead-letter sink "{dead_letter.id}": {refusal.error.message}') from refusal


def _catch(context: StepContext, failures: list[str], count: int) -> None:
    (id, guard), outcome, staging = _guard(context), context.outcome, context.run.staging
    if guard.mode == "circuit-breaker":
        # Several nodes may trip it: side by side, or on a catch branch, which goes on after a fatal error.
        staging.write(f"who tripped {id}", context.node.id, replace=False)
        if staging.read(f"who tripped {id}") != context.node.id:
            return
        failures, count = [context.db.stage(earliest(context.db, failures, 1)).query], 1
    outcome.envelopes.append(staging.share(context.db, envelopes_of(context, failures, count)))
    outcome.caught += count
    outcome.caught_errors += (
        failure.summary.model_copy(update={"raw": failure.raw if guard.include_raw_in_report else None})
        for failure in first_failures(context, failures, MOST_LISTED)
    )


def _check_guards_budget(context: StepContext) -> None:
    (id, guard), staging = _guard(context), context.run.staging
    if guard.mode == "circuit-breaker":
        raise _fatal(context, context.failures, f'It has tripped the circuit breaker "{id}".')
    if guard.budget:
        # Saving before reading lets at least one of two nodes that run side by side see both counts.
        staging.save(context.node.id, context.outcome)
        caught = sum(outcome.caught for node in context.run.plan.scopes[id] if (outcome := staging.outcome(node.id)))
        if overrun := guard.budget.overrun(caught, context.output_of(id).count):
            raise _fatal(context, context.failures, f'The guard "{id}" is over its budget: {overrun}.')


def _fatal(context: StepContext, failures: list[str], why: str) -> Fatal:
    [first] = first_failures(context, failures, 1)
    message = f"{first.summary.message}. The rule is {first.reason}. {why}"
    error = RunError.model_validate(first.summary.model_dump() | {"message": message})
    return Fatal(Abort(error=error, detail=f"{first.message}\nRecord: {first.raw}"))


def _guard(context: StepContext) -> tuple[str, GuardPolicy]:
    node = context.run.plan.nodes[context.node.guards[-1]]
    assert node.step.guard_policy
    return node.id, node.step.guard_policy


def rows_for(db: Database, records: Handle, sink: Sink, *, tolerant: bool) -> tuple[Rows, Handle]:
    """A sink that isolates names records by their position, so their order must be fixed."""
    if not sink.isolates:
        return Rows(records.records, records.columns, records.count), records
    query = db.stage(records.query).query if records.shuffled or records.fingerprints else records.query
    outputs = {name: quote(name) for name in (*records.columns, *records.hidden)} | {ROW: ROWS_SO_FAR}
    fixed = Handle.of(db, f"SELECT {aliased(outputs)} FROM ({query})", records.count)
    numbered = f"SELECT {names([*fixed.columns, ROW])} FROM ({fixed.query})"
    return Rows(fixed.records, fixed.columns, fixed.count, numbered, tolerant), fixed
