"""The sensor that hands a function the report of each failed or partial run."""

import traceback
from collections.abc import Mapping

import dagster as dg
from pydantic import BaseModel

from etl_defs.connectors.custom import function_name
from etl_defs.connectors.secrets import scrub
from etl_defs.graph.triggers import Alert
from etl_defs.orchestration.history import fail_dead_runs, logged_report, report_of_dead_run
from etl_defs.orchestration.names import dagster_name
from etl_defs.report.model import GraphRunReport

MOST_ATTEMPTS = 10
_ENDINGS = (dg.DagsterEventType.RUN_SUCCESS, dg.DagsterEventType.RUN_FAILURE, dg.DagsterEventType.RUN_CANCELED)
_RUNS_PER_TICK = 20


class _Cursor(BaseModel):
    seen: dict[str, int]
    """The last event of each kind of ending."""
    owed: dict[str, int] = {}
    """The runs that are still to be told of, each with the attempts so far."""


def alert_sensor_of(alert: Alert, pipelines: Mapping[str, str]) -> dg.SensorDefinition:
    """`pipelines` has each job's name with its pipeline's."""

    def tick(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        instance, told = context.instance, 0
        cursor = _Cursor.model_validate_json(context.cursor) if context.cursor else _from_now(instance)
        fail_dead_runs(instance, pipelines)
        _advance(instance, cursor)
        for run_id in list(cursor.owed):
            attempts = cursor.owed.pop(run_id) + 1
            try:
                if (report := _report(instance, run_id, pipelines)) and report.status != "success":
                    alert.call(report)
                    told += 1
            except Exception:
                context.log.error(scrub(f"Attempt {attempts} to tell of {run_id} failed.\n{traceback.format_exc()}"))
                if attempts < MOST_ATTEMPTS:
                    cursor.owed[run_id] = attempts
        context.update_cursor(cursor.model_dump_json())
        return dg.SkipReason(f"Reports handed on: {told}. To be tried again: {len(cursor.owed)}.")

    return dg.SensorDefinition(
        dagster_name(function_name(alert.call)),
        evaluation_fn=tick,
        description=alert.call.__doc__ or "Hands on the report of each failed or partial run",
        default_status=dg.DefaultSensorStatus.RUNNING,
    )


def _from_now(instance: dg.DagsterInstance) -> _Cursor:
    latest = {kind.name: instance.fetch_run_status_changes(kind, limit=1).records for kind in _ENDINGS}
    return _Cursor(seen={name: records[0].storage_id if records else 0 for name, records in latest.items()})


def _advance(instance: dg.DagsterInstance, cursor: _Cursor) -> None:
    for kind in _ENDINGS:
        later = dg.RunStatusChangeRecordsFilter(kind, after_storage_id=cursor.seen[kind.name])  # type: ignore[arg-type]
        for record in instance.fetch_run_status_changes(later, _RUNS_PER_TICK, ascending=True).records:
            cursor.seen[kind.name] = record.storage_id
            cursor.owed.setdefault(record.run_id, 0)


def _report(instance: dg.DagsterInstance, run_id: str, pipelines: Mapping[str, str]) -> GraphRunReport | None:
    record = instance.get_run_record_by_id(run_id)
    if not record or not (pipeline := pipelines.get(record.dagster_run.job_name)):
        return None
    report = logged_report(instance, run_id)
    return report if report or record.dagster_run.is_success else report_of_dead_run(instance, record, pipeline)
