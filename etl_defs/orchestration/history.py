"""What a run leaves in the Dagster instance, and what schedules and sensors read there."""

import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime

import dagster as dg
from dagster._core.events import EngineEventData
from dagster._core.execution.context.system import PlanOrchestrationContext

from etl_defs.connectors.secrets import scrub
from etl_defs.engine.run import Run
from etl_defs.engine.staging.folder import cancellation
from etl_defs.engine.timers import every
from etl_defs.errors import CancelledError, ConfigError
from etl_defs.report.failure import build_failed_report
from etl_defs.report.model import GraphRunReport
from etl_defs.report.text import closing_line, node_table

SECONDS_BETWEEN_SIGNS_OF_LIFE = 30
DEAD_AFTER_MINUTES = 10
_LAST_ALIVE = "etl/last_alive"


def report_event(context: PlanOrchestrationContext, report: GraphRunReport) -> dg.DagsterEvent:
    metadata = {
        "status": dg.MetadataValue.text(report.status),
        "nodes": dg.MetadataValue.md(node_table(report)),
        "report": dg.MetadataValue.json(report.model_dump(mode="json")),
    }
    return dg.DagsterEvent.engine_event(context, closing_line(report), EngineEventData(metadata))


def logged_report(instance: dg.DagsterInstance, run_id: str) -> GraphRunReport | None:
    for event in _latest_first(instance, run_id, dg.DagsterEventType.ENGINE_EVENT):
        if report := event.engine_event_data.metadata.get("report"):
            return GraphRunReport.model_validate(report.value)
    return None


def report_of_dead_run(instance: dg.DagsterInstance, record: dg.RunRecord, pipeline: str) -> GraphRunReport:
    """For a run that failed without a report, from what Dagster knows of its end."""
    run, kinds = record.dagster_run, dg.DagsterEventType
    events = _latest_first(instance, run.run_id, kinds.ENGINE_EVENT, kinds.RUN_FAILURE, kinds.RUN_CANCELED)
    causes = []
    for event in reversed(events[:2]):  # The event before the last tells of a crash.
        error = getattr(event.event_specific_data, "error", None)
        causes += [event.message, error and error.message]
    kind = CancelledError if record.start_time or run.status == dg.DagsterRunStatus.CANCELED else ConfigError
    error = kind(scrub(" ".join(["The run ended without a report.", *" ".join(filter(None, causes)).split()])))
    started_at = datetime.fromtimestamp(record.start_time, UTC) if record.start_time else record.create_timestamp
    return build_failed_report(pipeline, error, run_id=run.run_id, started_at=started_at)


def signs_of_life(instance: dg.DagsterInstance, run: Run) -> AbstractContextManager[None]:
    """Dagster does not notice a run that dies with its machine, or one of `etl run` that is killed."""

    def sign() -> None:
        recorded = instance.get_run_by_id(run.id)
        if recorded and recorded.is_finished:  # Another run may have taken its place by now.
            run.staging.mark_aborted(cancellation("Dagster has ended the run."))
        else:
            instance.add_run_tags(run.id, {_LAST_ALIVE: datetime.now(UTC).isoformat(timespec="seconds")})

    return nullcontext() if instance.is_ephemeral else every(SECONDS_BETWEEN_SIGNS_OF_LIFE, sign)


def fail_dead_runs(instance: dg.DagsterInstance, job_names: Iterable[str]) -> None:
    names, at_work = set(job_names), [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
    for record in instance.get_run_records(dg.RunsFilter(statuses=at_work)):
        run = record.dagster_run
        signed = datetime.fromisoformat(run.tags[_LAST_ALIVE]).timestamp() if _LAST_ALIVE in run.tags else 0
        # A re-executed run starts with its parent's tags.
        last_alive = max(signed, record.start_time or record.create_timestamp.timestamp())
        if run.job_name in names and time.time() - last_alive > DEAD_AFTER_MINUTES * 60:
            instance.report_run_failed(run, f"The run has given no sign of life for {DEAD_AFTER_MINUTES} minutes.")


def _latest_first(instance: dg.DagsterInstance, run_id: str, *kinds: dg.DagsterEventType) -> list[dg.DagsterEvent]:
    records = instance.get_records_for_run(run_id, of_type=set(kinds), ascending=False).records
    return [record.event_log_entry.get_dagster_event() for record in records]
