"""What a run leaves in the Dagster instance, and how schedules, sensors and callers read it back."""

import json
import time
import warnings
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import dagster as dg

from etl_defs.connectors.secrets import scrub
from etl_defs.errors import CancelledError, ConfigError, EtlError
from etl_defs.orchestration import tags
from etl_defs.report.model import GraphRunReport
from etl_defs.report.text import closing_line, health_of, node_table

DEAD_AFTER_MINUTES = 10

_Event = dg.DagsterEventType
_Status = dg.DagsterRunStatus
_REPORT_LABEL = "etl_report"
_STARTED = "pipeline.started "
_ENDED = ("pipeline.completed ", "pipeline.failed ")
_BEST_TO_WORST = ("success", "ok", "partial", "warning", "blocked", "failed")


def report_event(report: GraphRunReport) -> dg.ExpectationResult:
    """The one event that a step can log with metadata whether it then succeeds or fails."""
    metadata = {
        "status": dg.MetadataValue.text(report.status),
        "nodes": dg.MetadataValue.md(node_table(report)),
        "report": dg.MetadataValue.json(report.model_dump(mode="json")),
    }
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return dg.ExpectationResult(health_of(report) == "ok", _REPORT_LABEL, closing_line(report), metadata)


def log_report(instance: dg.DagsterInstance, job_name: str, report: GraphRunReport) -> None:
    """For a report that is made outside the steps, where an event can have no metadata."""
    message = f"{closing_line(report)}\n{report.model_dump_json()}"
    instance.report_engine_event(message, job_name=job_name, run_id=report.run_id)


def log_start(instance: dg.DagsterInstance, run: dg.DagsterRun, pipeline: str) -> None:
    instance.report_engine_event(_STARTED + pipeline, run)


def report_in(event: dg.DagsterEvent) -> GraphRunReport | None:
    data: Any = event.event_specific_data
    if event.is_expectation_result and data.expectation_result.label == _REPORT_LABEL:
        return GraphRunReport.model_validate(data.expectation_result.metadata["report"].value)
    if event.is_engine_event and event.message and event.message.startswith(_ENDED):
        logged = data.metadata.get("report")  # Version 0.2 kept it there.
        return GraphRunReport.model_validate(logged.value if logged else json.loads(event.message.partition("\n")[2]))
    return None


def dagster_reports(result: dg.ExecuteInProcessResult | dg.JobExecutionResult) -> dict[str, GraphRunReport]:
    """Gives the report of each pipeline that a Dagster run has executed, by the pipeline's name.

    Args:
        result: What `materialize`, `execute_in_process` or `execute_job` has returned.

    Example:
        >>> result = dg.materialize([etl.assets(orders)], raise_on_error=False)
        >>> etl.dagster_reports(result)["orders"].status
        'partial'
    """
    return _reports_in(result.all_events)


def logged_reports(instance: dg.DagsterInstance, run_id: str) -> dict[str, GraphRunReport]:
    """By the pipeline's name."""
    return _reports_in(events_of(instance, run_id, _Event.STEP_EXPECTATION_RESULT, _Event.ENGINE_EVENT))


def started_pipelines(instance: dg.DagsterInstance, run_id: str) -> list[str]:
    messages = (event.message or "" for event in events_of(instance, run_id, _Event.ENGINE_EVENT))
    return [message.removeprefix(_STARTED) for message in messages if message.startswith(_STARTED)]


def events_of(instance: dg.DagsterInstance, run_id: str, *kinds: dg.DagsterEventType) -> list[dg.DagsterEvent]:
    records = instance.get_records_for_run(run_id, of_type=set(kinds)).records
    return [record.event_log_entry.get_dagster_event() for record in records]


def status_tags(reports: Iterable[GraphRunReport]) -> dict[str, str]:
    statuses, healths = zip(*((report.status, health_of(report)) for report in reports), strict=True)
    return {tags.STATUS: max(statuses, key=_BEST_TO_WORST.index), tags.HEALTH: max(healths, key=_BEST_TO_WORST.index)}


def cause_of_death(instance: dg.DagsterInstance, record: dg.RunRecord) -> EtlError:
    """What Dagster knows of the end of a run that left no report."""
    run = record.dagster_run
    endings = events_of(instance, run.run_id, _Event.ENGINE_EVENT, _Event.RUN_FAILURE, _Event.RUN_CANCELED)
    causes = ["The run ended without a report."]
    for event in [event for event in endings if not report_in(event)][-2:]:  # The last but one tells of a crash.
        error = getattr(event.event_specific_data, "error", None)
        causes += [event.message or "", error.message.partition("\n")[0] if error else ""]
    kind = CancelledError if record.start_time or run.status == _Status.CANCELED else ConfigError
    return kind(scrub(" ".join(" ".join(causes).split())))


def crashed_steps(instance: dg.DagsterInstance, run_id: str) -> dict[str, str]:
    """How the process of each died, by the step's key."""
    notices = events_of(instance, run_id, _Event.ENGINE_EVENT)
    return {
        event.step_key: event.message or "" for event in notices if event.step_key and event.engine_event_data.error
    }


def start_of(record: dg.RunRecord) -> datetime:
    return datetime.fromtimestamp(record.start_time, UTC) if record.start_time else record.create_timestamp


def fail_dead_runs(instance: dg.DagsterInstance, job_names: Iterable[str]) -> None:
    """Dagster does not notice a run that never starts, dies with its machine, or is a killed `etl run`."""
    names = set(job_names)
    in_progress = dg.RunsFilter(statuses=[_Status.STARTING, _Status.STARTED, _Status.CANCELING])
    for record in instance.get_run_records(in_progress):
        run = record.dagster_run
        if run.job_name not in names or time.time() - _last_alive(record) <= DEAD_AFTER_MINUTES * 60:
            continue
        symptom = "has not started in" if run.status == _Status.STARTING else "has given no sign of life for"
        instance.report_run_failed(run, f"The run {symptom} {DEAD_AFTER_MINUTES} minutes.")


def _last_alive(record: dg.RunRecord) -> float:
    if not record.start_time:  # Its last update took it out of the queue, where it may have waited for long.
        return record.update_timestamp.timestamp()
    heartbeat = record.dagster_run.tags.get(tags.LAST_ALIVE)
    # A re-executed run starts with its parent's tags.
    return max(record.start_time, datetime.fromisoformat(heartbeat).timestamp() if heartbeat else 0)


def _reports_in(events: Sequence[dg.DagsterEvent]) -> dict[str, GraphRunReport]:
    reports = filter(None, map(report_in, events))
    return {report.pipeline: report for report in reports}
