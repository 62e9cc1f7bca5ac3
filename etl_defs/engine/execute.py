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
from etl_defs.engine.raw import RAW
from etl_defs.engine.routing import Fatal, hand_to_guard, route
from etl_defs.engine.run import Run
from etl_defs.engine.runners import run_step
from etl_defs.engine.runners.sink import Stopped
from etl_defs.engine.work import Work
from etl_defs.errors import Unisolated
from etl_defs.graph.plan import Node
from etl_defs.graph.steps import Join, Write
from etl_defs.report.model import Counts

# Past these, a view is staged, so that a node's time does not grow with the number of nodes above it.
_DEEPEST_VIEW = 8
_LONGEST_VIEW = 100_000


def execute(run: Run, node: Node, inputs: Sequence[Handle | None], log: logging.Logger) -> Outcome | None:
    """Returns None for a node that is not to run. It never raises: a fatal error marks the run as aborted."""
    abort = run.staging.aborted()
    if abort and (abort.is_cancellation or not node.catching):
        return None
    if None in inputs and not node.step.final:
        return None
    ctx = Context(run.id, run.plan.name, node.id, run.params, log, run.db)
    outcome = Outcome(started_at=datetime.now(UTC), extracted=sum(handle.count for handle in filter(None, inputs)))
    work = Work(run, node, ctx, outcome)
    try:
        run.staging.save(node.id, outcome)
        _complete(work, inputs)
    except Stopped:
        pass
    except Fatal as fatal:
        _abort(work, fatal.abort)
    except BaseException as error:
        _abort(work, abort_of(error, node), frames_of(error))
    outcome.metrics = ctx.metrics
    outcome.own_report = _own_report(work)
    run.staging.save(node.id, outcome)
    return outcome


def _complete(work: Work, inputs: Sequence[Handle | None]) -> None:
    step, outcome = work.node.step, work.outcome
    try:
        output = run_step(work, inputs)
    except Unisolated as unisolated:
        hand_to_guard(work, unisolated)
        raise unisolated.error from unisolated.error.__cause__
    finally:
        check_files(inputs)
    if output is None:
        return
    if not isinstance(step, Write):  # A sink has done this before it committed.
        route(work)
        outcome.written = output.count
        if isinstance(step, Join):
            if not step.many and inputs[0]:
                check_counts(work, inputs[0].count, output.count)
        elif step.per_record:
            check_counts(work, outcome.extracted, output.count)
    failed_above = outcome.rejected or outcome.caught or any(handle.starved for handle in filter(None, inputs))
    outcome.output = replace(_bounded(work, output.without(RAW)), starved=bool(failed_above) and not output.count)
    outcome.finished_at = datetime.now(UTC)


def _bounded(work: Work, output: Handle) -> Handle:
    if output.depth <= _DEEPEST_VIEW and (output.depth < 2 or len(output.query) <= _LONGEST_VIEW):
        return output
    staged = Handle.staged(work.db, output.query, loose=output.loose, proven=output.proven, attached=output.attached)
    check_files([output])
    return staged


def _abort(work: Work, abort: Abort, frames: str = "") -> None:
    work.outcome.aborted = abort.error.node_id == work.node.id
    work.run.staging.mark_aborted(abort)
    frames = "" if abort.is_cancellation else frames
    work.ctx.log.error(f"{abort.error.node_id}: {abort.error.type}: {abort.error.message}\n{frames}".strip())


def _own_report(work: Work) -> object:
    node, outcome = work.node, work.outcome
    if node.write_report:
        stats = Counts(**outcome.model_dump(include=set(Counts.model_fields)))
        try:
            return json.loads(to_json(node.write_report(work.ctx, stats), inf_nan_mode="null"))
        except Exception as error:
            work.ctx.log.warning(f"{node.id}: write_report failed.\n{frames_of(error)}")
    return None
