"""A pipeline's daily partitions and its schedule."""

from collections.abc import Mapping

import dagster as dg
from dagster._core.storage.tags import PARTITION_NAME_TAG

from etl_defs.errors import ConfigError
from etl_defs.graph.params import checked_value
from etl_defs.graph.pipeline import Pipeline
from etl_defs.graph.plan import Plan
from etl_defs.graph.triggers import Cron
from etl_defs.orchestration.history import fail_dead_runs, logged_report
from etl_defs.orchestration.resources import params_config

_Status = dg.DagsterRunStatus
_UNFINISHED = [_Status.QUEUED, _Status.STARTING, _Status.STARTED, _Status.CANCELING]


def days_of(pipeline: Pipeline) -> dg.DailyPartitionsDefinition | None:
    if not pipeline.partitions:
        return None
    timezone = pipeline.schedule.timezone if pipeline.schedule else "UTC"
    return dg.DailyPartitionsDefinition(pipeline.partitions.since.isoformat(), timezone=timezone)


def schedule_of(cron: Cron, plan: Plan, job: dg.JobDefinition) -> dg.ScheduleDefinition:
    def tick(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        instance, day = context.instance, None
        if job.partitions_def:
            with dg.partition_loading_context(context.scheduled_execution_time):
                if not (day := job.partitions_def.get_last_partition_key()):
                    return dg.SkipReason("The first day has not ended yet.")
        tags = {PARTITION_NAME_TAG: day} if day else {}
        fail_dead_runs(instance, [job.name])
        if runs := instance.get_run_ids(dg.RunsFilter(job_name=job.name, statuses=_UNFINISHED, tags=tags), limit=1):
            return dg.SkipReason(f"The run {runs[0]} has not ended yet.")
        config = {"resources": params_config(_watermarks(instance, plan, job.name, tags))}
        return dg.RunRequest(partition_key=day, run_config=config)

    try:
        return dg.ScheduleDefinition(
            f"{job.name}_schedule",
            job=job,
            cron_schedule=cron.expression,
            execution_timezone=cron.timezone,
            execution_fn=tick,
            description=str(cron),
            default_status=dg.DefaultScheduleStatus.STOPPED if cron.paused else dg.DefaultScheduleStatus.RUNNING,
        )
    except dg.DagsterInvalidDefinitionError:
        raise ConfigError(f'The schedule of "{plan.name}" is not a valid cron expression: {cron.expression}') from None


def _watermarks(instance: dg.DagsterInstance, plan: Plan, job_name: str, tags: Mapping[str, str]) -> dict[str, object]:
    """Where the last run that was `ok` has got to. Dagster counts exactly those runs as successes."""
    params = {id: mark.param for id, source in plan.connectors() if (mark := getattr(source, "watermark", None))}
    ok = dg.RunsFilter(job_name=job_name, statuses=[_Status.SUCCESS], tags=tags)
    last = instance.get_run_ids(ok, limit=1) if params else []
    if not last or not (report := logged_report(instance, last[0])):
        return {}
    values = {param.name: report.params.get(param.name) for param in params.values()}
    for name in values:
        reached = [report.metrics.get(f"{id}:watermark") for id, param in params.items() if param.name == name]
        # Of sources that share a parameter, the one that is furthest behind must miss nothing.
        if None not in reached:
            values[name] = min(checked_value(plan.params[name], value) for value in reached)
    return {name: value for name, value in values.items() if value is not None}
