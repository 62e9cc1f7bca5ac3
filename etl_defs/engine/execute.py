"""The life of one node: run its step, route what failed, check the counts, and record the outcome."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from pydantic_core import to_json

from etl_defs.connectors.context import Context
from etl_defs.engine.context import StepContext
from etl_defs.engine.diagnosis import abort_of, blaming_damaged_files, frames_of
from etl_defs.engine.dropped_columns import note_dropped_columns
from etl_defs.engine.evaluation.unconverted import unconverted_in
from etl_defs.engine.failures.raw import PLACE, RAW
from etl_defs.engine.handle import Handle, check_files
from etl_defs.engine.outcome import Abort, Outcome
from etl_defs.engine.passes.sharing import share_or_execute
from etl_defs.engine.routing.envelopes import caught_by
from etl_defs.engine.routing.route import Fatal, Stopped, route, tell_guard
from etl_defs.engine.run import Run
from etl_defs.errors import ConfigError, Unisolated
from etl_defs.plan.model import Node
from etl_defs.report.model import Counts
from etl_defs.sql import ROW, nothing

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
    context = StepContext(run, node, ctx, outcome)
    with context.until_saved:
        try:
            run.staging.save(node.id, outcome)
            run.staging.fetch(*inputs)
            _complete(context, inputs)
        except Stopped:
            pass
        except Fatal as fatal:
            _abort(context, fatal.abort)
        except BaseException as error:
            _abort(context, abort_of(error, node, run.plan), frames_of(error))
        outcome.metrics = ctx.metrics
        if node.id not in run.plan.scopes:
            _write_own_report(context, caught=0)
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
        _write_own_report(StepContext(run, node, ctx, outcome), envelopes.count)
        run.staging.save(guard, outcome)
    return envelopes


def _complete(context: StepContext, inputs: Sequence[Handle | None]) -> None:
    step, outcome = context.node.step, context.outcome
    try:
        with blaming_damaged_files(context.db, inputs):
            output = _output(context, inputs)
    except Unisolated as unisolated:
        tell_guard(context, unisolated.error)
        raise unisolated.error from unisolated.error.__cause__
    finally:
        check_files(inputs)
    if output is None:
        return
    if step.validates and step.contract and inputs[0]:
        note_dropped_columns(context.user_context, step.contract, inputs[0].columns)
    route(context)
    outcome.written = output.count
    if step.per_record:
        consulted = filter(None, inputs[len(step.followed(inputs)) :])
        context.check_counts(outcome.extracted - sum(each.count for each in consulted), output.count)
    with blaming_damaged_files(context.db, [output]):
        shared = context.run.staging.share(context.db, _bounded(context, output.without(RAW, PLACE, ROW)))
    check_files([output])
    given = list(filter(None, inputs))
    all_failed = not output.count and _failures_explain(context, given)
    outcome.output = replace(shared, all_failed=all_failed, unconverted=unconverted_in(output, step, given))
    outcome.finished_at = datetime.now(UTC)


def _output(context: StepContext, inputs: Sequence[Handle | None]) -> Handle | None:
    step = context.node.step
    try:
        return share_or_execute(context, lambda: step.execute(context, *inputs))
    except ConfigError:
        # Python that gave no records gave no columns either, so SQL cannot find those that it names.
        if inputs and step.needs_records and all(handle and handle.is_blank for handle in step.followed(inputs)):
            return Handle.of(context.db, nothing(context.node.columns or {}), 0, schemaless=True)
        raise


def _failures_explain(context: StepContext, inputs: Sequence[Handle]) -> bool:
    """Whether failures explain an empty output. Those on its right do not, for a join with nothing on its left."""
    followed = context.node.step.followed(inputs)
    causes = inputs if any(handle.count for handle in followed) else followed
    return bool(context.outcome.rejected or context.outcome.caught) or any(handle.all_failed for handle in causes)


def _bounded(context: StepContext, output: Handle) -> Handle:
    if output.depth <= _DEEPEST_VIEW and (output.depth < 2 or len(output.query) <= _LONGEST_VIEW):
        return output
    return Handle.staged(context.db, output.query, schemaless=output.schemaless, proven=output.proven)


def _abort(context: StepContext, abort: Abort, frames: str = "") -> None:
    context.outcome.aborted = abort.error.node_id == context.node.id
    context.run.staging.mark_aborted(abort)
    frames = "" if abort.is_cancellation else frames
    context.user_context.log.error(
        f"{abort.error.node_id}: {abort.error.type}: {abort.error.message}\n{frames}".strip()
    )


def _write_own_report(context: StepContext, caught: int) -> None:
    node, outcome = context.node, context.outcome
    if node.write_report:
        stats = Counts(extracted=outcome.extracted, written=outcome.written, rejected=outcome.rejected, caught=caught)
        try:
            outcome.own_report = json.loads(
                to_json(node.write_report(context.user_context, stats), inf_nan_mode="null")
            )
        except Exception as error:
            context.user_context.log.warning(f"{node.id}: write_report failed.\n{frames_of(error)}")
