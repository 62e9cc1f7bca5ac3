"""Where failed records go: to the node's dead-letter sink, else to the nearest guard, else nowhere, which is fatal."""

from dataclasses import replace
from typing import NoReturn

from etl_defs.engine.envelopes import LAST_CONSUMED, envelopes_of, first_failures, no_envelopes
from etl_defs.engine.failures import ERROR, earliest, error_sql, united
from etl_defs.engine.handle import Handle
from etl_defs.engine.loading import rows_for
from etl_defs.engine.outcome import Abort
from etl_defs.engine.raw import RAW
from etl_defs.engine.work import Work
from etl_defs.errors import EtlError, LoadError, TransformError, Unisolated, kind_of
from etl_defs.graph.steps import DeadLetterSink, Guard
from etl_defs.report.model import MOST_LISTED, RunError
from etl_defs.sql import literal


class Fatal(Exception):
    """Ends the run with an error that is already told."""

    def __init__(self, abort: Abort) -> None:
        self.abort = abort


def route(work: Work) -> None:
    by_reason = f"SELECT {ERROR}.reason, count(*) FROM ({united(work.failures)}) GROUP BY 1 ORDER BY 2 DESC, 1"
    reasons: dict[str, int] = dict(work.db.rows(by_reason)) if work.failures else {}
    count = sum(reasons.values())
    if count and not work.node.read_again:
        work.outcome.failed_reasons = reasons
    if work.node.dead_letter:
        _reject(work, work.node.dead_letter, reasons)
    elif count and work.node.guard:
        _catch(work, work.failures, count)
        _check_guards_budget(work)
    elif count:
        others = f" It is the first of {count} records that failed." if count > 1 else ""
        raise _fatal(work, work.failures, f"The node has no dead-letter sink or guard.{others}")


def tolerates_failures(work: Work) -> bool:
    """Whether the run can go on after a record has failed here."""
    return bool(work.node.dead_letter or (work.node.guard and _guard(work)[1].mode != "circuit-breaker"))


def halt(work: Work, failures: list[str], why: str, *, consuming: bool) -> NoReturn:
    """For a node that cannot go on without a failed record. Its guard gets one envelope, and the run fails."""
    first = [work.db.stage(earliest(work.db, failures, 1)).query]
    if work.node.guard:
        consumed = f", {RAW} AS {LAST_CONSUMED}" if consuming else ""
        _catch(work, [f"SELECT * EXCLUDE ({RAW}){consumed} FROM ({first[0]})"], 1)
    raise _fatal(work, first, why)


def tell_guard(work: Work, error: EtlError) -> None:
    """Of a fatal error for which records are to blame, though none in particular."""
    if work.node.guard:
        kind = kind_of(error, TransformError)
        message = literal(f"{error.message}. {error.detail}" if error.detail else error.message)
        told = error_sql(kind, literal(error.reason or kind.__name__), message, literal(error.message))
        _catch(work, [f"SELECT {told} AS {ERROR}"], 1)


def _reject(work: Work, dead_letter: DeadLetterSink, reasons: dict[str, int]) -> None:
    count = sum(reasons.values())
    if work.node.read_again:
        work.outcome.filtered += count
    else:
        _write(work, dead_letter, envelopes_of(work, work.failures, count) if count else no_envelopes())
        work.outcome.rejected, work.outcome.rejected_reasons = count, reasons
    if overrun := dead_letter.budget.overrun(count, work.outcome.extracted):
        raise _fatal(work, work.failures, f'"{dead_letter.id}" is over its budget: {overrun}.')


def _write(work: Work, dead_letter: DeadLetterSink, envelopes: Handle) -> None:
    rows, _ = rows_for(work.db, envelopes, dead_letter.sink, tolerant=False)
    try:
        with dead_letter.sink.write(replace(work.ctx, node_id=dead_letter.id), rows) as load:
            if load.written != envelopes.count:
                raise LoadError(f'The dead-letter sink "{dead_letter.id}" did not take every envelope.')
    except Unisolated as refusal:
        raise LoadError(f'Dead-letter sink "{dead_letter.id}": {refusal.error.message}') from refusal


def _catch(work: Work, failures: list[str], count: int) -> None:
    (id, guard), outcome, staging = _guard(work), work.outcome, work.run.staging
    if guard.mode == "circuit-breaker":
        # Several nodes may trip it: side by side, or on a catch branch, which goes on after a fatal error.
        staging.write(f"who tripped {id}", work.node.id, replace=False)
        if staging.read(f"who tripped {id}") != work.node.id:
            return
        failures, count = [work.db.stage(earliest(work.db, failures, 1)).query], 1
    outcome.envelopes.append(staging.share(work.db, envelopes_of(work, failures, count)))
    outcome.caught += count
    outcome.caught_errors += (
        failure.told.model_copy(update={"raw": failure.raw if guard.include_raw_in_report else None})
        for failure in first_failures(work, failures, MOST_LISTED)
    )


def _check_guards_budget(work: Work) -> None:
    (id, guard), staging = _guard(work), work.run.staging
    if guard.mode == "circuit-breaker":
        raise _fatal(work, work.failures, f'It has tripped the circuit breaker "{id}".')
    if guard.budget:
        # Saving before reading lets at least one of two nodes that run side by side see both counts.
        staging.save(work.node.id, work.outcome)
        caught = sum(outcome.caught for node in work.run.plan.scopes[id] if (outcome := staging.outcome(node.id)))
        if overrun := guard.budget.overrun(caught, work.output_of(id).count):
            raise _fatal(work, work.failures, f'The guard "{id}" is over its budget: {overrun}.')


def _fatal(work: Work, failures: list[str], why: str) -> Fatal:
    [first] = first_failures(work, failures, 1)
    message = f"{first.told.message}. The rule is {first.reason}. {why}"
    error = RunError.model_validate(first.told.model_dump() | {"message": message})
    return Fatal(Abort(error=error, detail=f"{first.message}\nRecord: {first.raw}"))


def _guard(work: Work) -> tuple[str, Guard]:
    node = work.run.plan.nodes[work.node.guards[-1]]
    assert isinstance(node.step, Guard)
    return node.id, node.step
