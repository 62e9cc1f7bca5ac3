"""A pipeline's daily partitions and its schedule."""

import dagster as dg
from dagster._core.storage.tags import PARTITION_NAME_TAG

from etl_defs.errors import ConfigError
from etl_defs.graph.pipeline import Pipeline
from etl_defs.graph.triggers import Cron
from etl_defs.orchestration.history import fail_dead_runs
from etl_defs.orchestration.resources import params_config
from etl_defs.orchestration.watermarks import next_watermarks
from etl_defs.plan.model import Plan

_Status = dg.DagsterRunStatus
_UNFINISHED = [_Status.QUEUED, _Status.STARTING, _Status.STARTED, _Status.CANCELING]


def days_of(pipeline: Pipeline) -> dg.DailyPartitionsDefinition | None:
    if not pipeline.partitions:
        return None
    timezone = pipeline.schedule.timezone if pipeline.schedule else "UTC"
    return dg.DailyPartitionsDefinition(pipeline.partitions.since.isoformat(), timezone=timezone)


def schedule_of(pipeline: Pipeline, cron: Cron, plan: Plan, job: dg.JobDefinition) -> dg.ScheduleDefinition:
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
        given = {pipeline.partitions.param: day} if pipeline.partitions else {}
        config = {"resources": params_config(next_watermarks(instance, plan, job.name, given))}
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
