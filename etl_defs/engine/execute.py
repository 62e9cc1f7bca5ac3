"""The life of one node: run its step, route what failed, check the counts, and record the outcome."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from pydantic_core import to_json

from etl_defs.connectors.context import Context
from etl_defs.engine.accounting import check_counts, check_files
from etl_defs.engine.diagnosis import abort_of, frames_of
from etl_defs.engine.handle import Handle
from etl_defs.engine.outcome import Abort, Outcome
from etl_defs.engine.raw import PLACE, RAW
from etl_defs.engine.routing import Fatal, route, tell_guard
from etl_defs.engine.run import Run
from etl_defs.engine.runners import run_step
from etl_defs.engine.runners.guard import caught_by
from etl_defs.engine.runners.sink import Stopped
from etl_defs.engine.unconverted import unconverted_in
from etl_defs.engine.work import Work
from etl_defs.errors import Unisolated
from etl_defs.graph.plan import Node
from etl_defs.graph.steps import Join, Write
from etl_defs.report.model import Counts
from etl_defs.sql import ROW

# Past these, a view is staged, so that a node's time does not grow with the number of nodes above it.
_DEEPEST_VIEW = 8
_LONGEST_VIEW = 100_000


def execute(run: Run, node: Node, inputs: Sequence[Handle | None], log: logging.Logger) -> Outcome | None:
    """Returns None for a node that is not to run. A fatal error is not raised: it marks the run as aborted."""
    abort = run.staging.aborted()
    if abort and (abort.is_cancellation or not node.catching):
        return None
    if None in inputs and not (node.step.final or (node.final and any(inputs))):
        return None
    ctx = Context(run.id, run.plan.name, node.id, run.params, log, run.db)
    outcome = Outcome(started_at=datetime.now(UTC), extracted=sum(handle.count for handle in filter(None, inputs)))
    work = Work(run, node, ctx, outcome)
    with work.until_saved:
        try:
            run.staging.save(node.id, outcome)
            run.staging.fetch(*inputs)
            _complete(work, inputs)
        except Stopped:
            pass
        except Fatal as fatal:
            _abort(work, fatal.abort)
        except BaseException as error:
            _abort(work, abort_of(error, node), frames_of(error))
        outcome.metrics = ctx.metrics
        if node.id not in run.plan.scopes:
            _write_own_report(work, caught=0)
        run.staging.save(node.id, outcome)
    return outcome


def collect(run: Run, guard: str, log: logging.Logger) -> Handle | None:
    """The envelopes that a guard has caught, once its scope has finished. Only then are its counts complete."""
    outcome = run.staging.outcome(guard)
    if not outcome or not outcome.output:
        return None
    envelopes, node = caught_by(run, guard), run.plan.nodes[guard]
    if node.write_report:
        ctx = Context(run.id, run.plan.name, guard, run.params, log, run.db, outcome.metrics)
        _write_own_report(Work(run, node, ctx, outcome), envelopes.count)
        run.staging.save(guard, outcome)
    return envelopes


def _complete(work: Work, inputs: Sequence[Handle | None]) -> None:
    step, outcome = work.node.step, work.outcome
    try:
        output = run_step(work, inputs)
    except Unisolated as unisolated:
        tell_guard(work, unisolated.error)
        raise unisolated.error from unisolated.error.__cause__
    finally:
        check_files(inputs)
    if output is None:
        return
    if not isinstance(step, Write):  # A sink does this around its commit.
        route(work)
        outcome.written = output.count
        if step.per_record and not isinstance(step, Join):  # A join accounts for its left input itself.
            check_counts(work, outcome.extracted, output.count)
    shared = work.run.staging.share(work.db, _bounded(work, output.without(RAW, PLACE, ROW)))
    check_files([output])
    given = list(filter(None, inputs))
    starved = not output.count and _lost_records(work, given)
    outcome.output = replace(shared, starved=starved, unconverted=unconverted_in(output, step, given))
    outcome.finished_at = datetime.now(UTC)


def _lost_records(work: Work, inputs: Sequence[Handle]) -> bool:
    """Whether failures explain an empty output. Those on its right do not, for a join with nothing on its left."""
    causes = inputs[:1] if isinstance(work.node.step, Join) and not inputs[0].count else inputs
    return bool(work.outcome.rejected or work.outcome.caught) or any(handle.starved for handle in causes)


def _bounded(work: Work, output: Handle) -> Handle:
    if output.depth <= _DEEPEST_VIEW and (output.depth < 2 or len(output.query) <= _LONGEST_VIEW):
        return output
    return Handle.staged(work.db, output.query, loose=output.loose, proven=output.proven, attached=output.attached)


def _abort(work: Work, abort: Abort, frames: str = "") -> None:
    work.outcome.aborted = abort.error.node_id == work.node.id
    work.run.staging.mark_aborted(abort)
    frames = "" if abort.is_cancellation else frames
    work.ctx.log.error(f"{abort.error.node_id}: {abort.error.type}: {abort.error.message}\n{frames}".strip())


def _write_own_report(work: Work, caught: int) -> None:
    node, outcome = work.node, work.outcome
    if node.write_report:
        stats = Counts(extracted=outcome.extracted, written=outcome.written, rejected=outcome.rejected, caught=caught)
        try:
            outcome.own_report = json.loads(to_json(node.write_report(work.ctx, stats), inf_nan_mode="null"))
        except Exception as error:
            work.ctx.log.warning(f"{node.id}: write_report failed.\n{frames_of(error)}")
