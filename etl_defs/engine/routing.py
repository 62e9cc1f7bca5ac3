"""Where failed records go: to the node's dead-letter sink, else to the nearest guard, else nowhere, which is fatal."""

from dataclasses import replace

from etl_defs.connectors.base import Rows
from etl_defs.engine.envelopes import LAST_CONSUMED, Failure, envelopes_of, first_failures, no_envelopes, united
from etl_defs.engine.failures import ERROR, error_sql
from etl_defs.engine.handle import Handle
from etl_defs.engine.outcome import Abort
from etl_defs.engine.raw import RAW
from etl_defs.engine.work import Work
from etl_defs.errors import LoadError, TransformError, Unisolated, kind_of
from etl_defs.graph.steps import DeadLetterSink, Guard
from etl_defs.report.model import MOST_LISTED, RunError
from etl_defs.sql import FILE, LINE, ROW, aliased, literal


class Fatal(Exception):
    """Ends the run with an error that is already told."""

    def __init__(self, abort: Abort) -> None:
        self.abort = abort


def route(work: Work) -> None:
    failures = united(work.failures)
    by_reason = f"SELECT {ERROR}.reason, count(*) FROM ({failures}) GROUP BY 1 ORDER BY 2 DESC, 1"
    reasons: dict[str, int] = dict(work.db.rows(by_reason)) if work.failures else {}
    count = sum(reasons.values())
    if work.node.dead_letter:
        _reject(work, work.node.dead_letter, failures, reasons)
    elif count and work.node.guard:
        _catch(work, work.node.guard, failures, count)
    elif count:
        [first] = first_failures(work, failures, 1)
        others = f", the first of {count} records that failed" if count > 1 else ""
        raise _fatal(first, f"The rule is {first.reason}{others}, and the node has no dead-letter sink or guard.")


def hand_to_guard(work: Work, unisolated: Unisolated) -> None:
    """An error that cannot be tied to single records reaches the catch branch once, without a record."""
    if work.node.guard:
        error, kind = unisolated.error, kind_of(unisolated.error, TransformError)
        message = literal(f"{error.message}. {error.detail}" if error.detail else error.message)
        values = {
            RAW: literal(None),
            LAST_CONSUMED: literal(unisolated.last_consumed),
            ERROR: error_sql(kind, literal(error.reason or kind.__name__), message, literal(error.message)),
        }
        _record_caught(work, _guard(work, work.node.guard), united([f"SELECT {aliased(values)}"]), 1)


def _reject(work: Work, dead_letter: DeadLetterSink, failures: str, reasons: dict[str, int]) -> None:
    count = sum(reasons.values())
    envelopes = envelopes_of(work, failures, count) if count else no_envelopes()
    ctx = replace(work.ctx, node_id=dead_letter.id)
    try:
        with dead_letter.sink.write(ctx, rows_for(work, envelopes, dead_letter.sink.isolates)[0]) as load:
            if load.written != count:
                raise LoadError(f'The dead-letter sink "{dead_letter.id}" took {load.written} of {count} envelopes.')
    except Unisolated as refusal:
        raise LoadError(f'Dead-letter sink "{dead_letter.id}": {refusal.error.message}') from refusal
    work.outcome.rejected, work.outcome.rejected_reasons = count, reasons
    if overrun := dead_letter.budget.overrun(count, work.outcome.extracted):
        raise _fatal(first_failures(work, failures, 1)[0], f'"{dead_letter.id}" is over its budget: {overrun}.')


def _catch(work: Work, guard_id: str, failures: str, count: int) -> None:
    guard, staging = _guard(work, guard_id), work.run.staging
    if guard.mode == "circuit-breaker":
        failures, count = work.db.stage(f"FROM ({failures}) ORDER BY {FILE}, {LINE} LIMIT 1").query, 1
    first = _record_caught(work, guard, failures, count)
    if guard.budget:
        # Saving before reading lets at least one of two nodes that run side by side see both counts.
        staging.save(work.node.id, work.outcome)
        caught = sum(outcome.caught for node in work.run.plan.scopes[guard_id] if (outcome := staging.outcome(node.id)))
        entered = staging.outcome(guard_id)
        if overrun := guard.budget.overrun(caught, entered.extracted if entered else 0):
            raise _fatal(first, f'The guard "{guard_id}" is over its budget: {overrun}.')


def _record_caught(work: Work, guard: Guard, failures: str, count: int) -> Failure:
    listed = first_failures(work, failures, MOST_LISTED)
    work.outcome.envelopes = envelopes_of(work, failures, count)
    work.outcome.caught = count
    work.outcome.caught_errors = [
        failure.told.model_copy(update={"raw": failure.raw if guard.include_raw_in_report else None})
        for failure in listed
    ]
    return listed[0]


def _fatal(failure: Failure, why: str) -> Fatal:
    told = failure.told.model_dump() | {"message": f"{failure.told.message}. {why}"}
    return Fatal(Abort(error=RunError(**told), detail=f"{failure.message}\nRecord: {failure.raw}"))


def _guard(work: Work, id: str) -> Guard:
    step = work.run.plan.nodes[id].step
    assert isinstance(step, Guard)
    return step


def rows_for(work: Work, records: Handle, numbered: bool) -> tuple[Rows, Handle]:
    """What a sink gets. One that isolates names records by position, so their order is fixed by staging them."""
    if not numbered:
        return Rows(records.records, records.columns, records.count), records
    query = f"SELECT *, row_number() OVER () - 1 AS {ROW} FROM ({work.db.stage(records.query).query})"
    fixed = Handle.of(work.db, query, records.count)
    with_positions = fixed.without(*(name for name in fixed.hidden if name != ROW)).query
    return Rows(fixed.records, fixed.columns, fixed.count, with_positions), fixed
