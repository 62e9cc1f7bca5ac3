"""Sensors for the runs that end: one that tidies up after them, and one for each `@alert`."""

import time
import traceback
from collections.abc import Callable, Mapping

import dagster as dg
from pydantic import BaseModel

from etl_defs.connectors.custom import function_name
from etl_defs.connectors.secrets import scrub
from etl_defs.engine.diagnosis import abort_of
from etl_defs.engine.outcome import Abort
from etl_defs.errors import EtlError
from etl_defs.graph.triggers import Alert
from etl_defs.orchestration import history, tags
from etl_defs.orchestration.graph.layout import layout_of
from etl_defs.orchestration.graph.ops import AssetOps
from etl_defs.orchestration.names import dagster_name
from etl_defs.orchestration.runtime.pipeline_run import PipelineRun
from etl_defs.orchestration.runtime.report_output import ReportOutput
from etl_defs.orchestration.runtime.run_log import RunLog
from etl_defs.plan.model import Plan
from etl_defs.report.failure import build_failed_report
from etl_defs.report.model import GraphRunReport, RunError
from etl_defs.report.text import health_of

MOST_ATTEMPTS = 200
"""With the longest pause between them, they last for about a week."""
_LONGEST_PAUSE_SECONDS = 3600
_FIRST_PAUSE_SECONDS = 15
_ENDINGS = (dg.DagsterEventType.RUN_SUCCESS, dg.DagsterEventType.RUN_FAILURE, dg.DagsterEventType.RUN_CANCELED)
_RUNS_PER_TICK = 50

Handler = Callable[[dg.DagsterInstance, dg.RunRecord, Plan], None]
"""Is called for each pipeline of a run that has ended."""


class _Cursor(BaseModel):
    seen: dict[str, int]
    """The last event of each kind of ending."""
    owed: dict[str, int] = {}
    """The runs that are still to be handled, each with the attempts so far."""
    not_before: dict[str, float] = {}
    handled: dict[str, list[str]] = {}
    """Of those runs, the pipelines that need no further attempt."""


def alert_sensor(alert: Alert, plans: Mapping[str, Plan]) -> dg.SensorDefinition:
    def call(instance: dg.DagsterInstance, record: dg.RunRecord, plan: Plan) -> None:
        report = history.logged_reports(instance, record.dagster_run.run_id).get(plan.name)
        if not report and not record.dagster_run.is_success:
            report = _report_without_counts(instance, record, plan)
        if report and (report.status != "success" or health_of(report) == "blocked"):
            alert.call(report)

    return dg.SensorDefinition(
        dagster_name(function_name(alert.call)),
        evaluation_fn=lambda context: _tick(context, plans, call),
        description=alert.call.__doc__ or "Hands on the report of each failed, partial or blocked run",
        default_status=dg.DefaultSensorStatus.RUNNING,
    )


def housekeeping_sensor(plans: Mapping[str, Plan]) -> dg.SensorDefinition:
    def tick(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        _adopt_runs(context, plans)
        return _tick(context, plans, _report_dead_run)

    return dg.SensorDefinition(
        "etl_housekeeping",
        evaluation_fn=tick,
        description="Gives killed runs their report, and lists the runs of `etl run` under their jobs",
        default_status=dg.DefaultSensorStatus.RUNNING,
    )


def _report_dead_run(instance: dg.DagsterInstance, record: dg.RunRecord, plan: Plan) -> None:
    """With the counts so far, if this machine can see the run's staging, which it then removes."""
    dagster_run = record.dagster_run
    if dagster_run.is_success or plan.name in history.logged_reports(instance, dagster_run.run_id):
        return
    in_asset_job = dagster_run.job_name != dagster_name(plan.name)
    log = RunLog(instance, dagster_run.run_id, dagster_run.job_name, in_asset_job=in_asset_job)
    run = PipelineRun(layout_of(plan), None, log, ReportOutput(stdout=False))
    run.started_at = history.start_of(record)
    run.end_from_outside(_abort_of_dead_run(instance, record, plan))


def _report_without_counts(instance: dg.DagsterInstance, record: dg.RunRecord, plan: Plan) -> GraphRunReport:
    error, started_at = _abort_of_dead_run(instance, record, plan).error, history.start_of(record)
    run_id = record.dagster_run.run_id
    report = build_failed_report(plan.name, EtlError(error.message), run_id=run_id, started_at=started_at)
    return report.model_copy(update={"error": error})


def _abort_of_dead_run(instance: dg.DagsterInstance, record: dg.RunRecord, plan: Plan) -> Abort:
    """In the node whose process has died, if there is one."""
    node_ids, graph = layout_of(plan).node_ids_by_step_key(), dagster_name(plan.name) + AssetOps.graph_suffix
    for step_key, cause in history.crashed_steps(instance, record.dagster_run.run_id).items():
        parent, _, own_key = step_key.partition(".")
        if parent == graph and own_key in node_ids:
            return abort_of(EtlError(cause), plan.nodes[node_ids[own_key]])
    death = history.cause_of_death(instance, record)  # `abort_of` would only say that it was cancelled.
    return Abort(error=RunError(type=type(death).__name__, message=death.message), detail="")


def _adopt_runs(context: dg.SensorEvaluationContext, plans: Mapping[str, Plan]) -> None:
    """`etl run` cannot know which code location has its job, and names the usual one."""
    origin = context.code_location_origin
    here = origin and f"{context.repository_name}@{origin.location_name}"
    if not here or here == tags.DEFAULT_REPOSITORY:
        return
    for name in plans:
        misfiled = {tags.REPOSITORY: tags.DEFAULT_REPOSITORY, tags.CONNECTORS: "own"}
        runs = dg.RunsFilter(job_name=dagster_name(name), tags=misfiled)
        for record in context.instance.get_run_records(runs, limit=_RUNS_PER_TICK):
            context.instance.add_run_tags(record.dagster_run.run_id, {tags.REPOSITORY: here})


def _tick(context: dg.SensorEvaluationContext, plans: Mapping[str, Plan], handle: Handler) -> dg.SkipReason:
    instance = context.instance
    cursor = _Cursor.model_validate_json(context.cursor) if context.cursor else _from_now(instance)
    history.fail_dead_runs(instance, map(dagster_name, plans))
    _advance(instance, cursor)
    due = [run_id for run_id in cursor.owed if cursor.not_before.get(run_id, 0) <= time.time()]
    for run_id in due:
        attempts, handled = cursor.owed.pop(run_id) + 1, cursor.handled.pop(run_id, [])
        cursor.not_before.pop(run_id, None)
        record = instance.get_run_record_by_id(run_id)
        if not record:
            continue
        pending = [name for name in _pipelines_in(instance, record.dagster_run, plans) if name not in handled]
        for name in pending:
            try:
                handle(instance, record, plans[name])
                handled.append(name)
            except Exception:
                context.log.error(scrub(f"Attempt {attempts} for the run {run_id} failed.\n{traceback.format_exc()}"))
        if not set(pending) <= set(handled) and attempts < MOST_ATTEMPTS:
            pause = min(_FIRST_PAUSE_SECONDS * 2 ** (attempts - 1), _LONGEST_PAUSE_SECONDS)
            cursor.owed[run_id], cursor.handled[run_id] = attempts, handled
            cursor.not_before[run_id] = time.time() + pause
    context.update_cursor(cursor.model_dump_json())
    return dg.SkipReason(f"Runs looked at: {len(due)}. To be tried again: {len(cursor.owed)}.")


def _pipelines_in(instance: dg.DagsterInstance, run: dg.DagsterRun, plans: Mapping[str, Plan]) -> list[str]:
    if own := [name for name in plans if dagster_name(name) == run.job_name]:
        return own
    if tags.STATUS not in run.tags or run.tags.get(tags.CONNECTORS) == "replaced":
        return []
    return [name for name in history.started_pipelines(instance, run.run_id) if name in plans]


def _from_now(instance: dg.DagsterInstance) -> _Cursor:
    latest = {kind.name: instance.fetch_run_status_changes(kind, limit=1).records for kind in _ENDINGS}
    return _Cursor(seen={name: records[0].storage_id if records else 0 for name, records in latest.items()})


def _advance(instance: dg.DagsterInstance, cursor: _Cursor) -> None:
    for kind in _ENDINGS:
        later = dg.RunStatusChangeRecordsFilter(kind, after_storage_id=cursor.seen[kind.name])  # type: ignore[arg-type]
        for record in instance.fetch_run_status_changes(later, _RUNS_PER_TICK, ascending=True).records:
            cursor.seen[kind.name] = record.storage_id
            cursor.owed.setdefault(record.run_id, 0)
