"""A pipeline's schedule."""

from collections.abc import Iterator, Sequence

import dagster as dg

from etl_defs.connectors.base import Sink
from etl_defs.connectors.settings import tells_days_apart
from etl_defs.errors import ConfigError
from etl_defs.graph.pipeline import Pipeline
from etl_defs.graph.triggers import Cron, Daily
from etl_defs.orchestration import tags
from etl_defs.orchestration.history import fail_dead_runs
from etl_defs.orchestration.params import params_config
from etl_defs.orchestration.watermarks import next_watermarks
from etl_defs.plan.model import Plan

_Status = dg.DagsterRunStatus
_UNFINISHED = [_Status.QUEUED, _Status.STARTING, _Status.STARTED, _Status.CANCELING]


def schedule_of(pipeline: Pipeline, cron: Cron, plan: Plan, job: dg.JobDefinition) -> dg.ScheduleDefinition:
    def request(instance: dg.DagsterInstance, day: str | None) -> dg.RunRequest | dg.SkipReason:
        unfinished = dg.RunsFilter(job_name=job.name, statuses=_UNFINISHED, tags={tags.PARTITION: day} if day else {})
        if runs := instance.get_run_records(unfinished, limit=1):
            return dg.SkipReason(f"The run {runs[0].dagster_run.run_id} has not ended yet.")
        given = {pipeline.partitions.param: day} if pipeline.partitions else {}
        config = {"resources": params_config(next_watermarks(instance, plan, given))}
        return dg.RunRequest(day, config, partition_key=day)

    def tick(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        instance = context.instance
        fail_dead_runs(instance, [job.name])
        if not (pipeline.partitions and job.partitions_def):
            yield request(instance, None)
            return
        days = job.partitions_def.get_partition_keys(context.scheduled_execution_time)
        if not days:
            yield dg.SkipReason("The first day has not ended yet.")
            return
        missed = _missed_days(instance, job.name, days) if _keeps_each_day(plan, pipeline.partitions) else []
        answers = [request(instance, day) for day in (*missed, days[-1])]
        yield from [answer for answer in answers if isinstance(answer, dg.RunRequest)] or answers[-1:]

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


def _missed_days(instance: dg.DagsterInstance, job_name: str, days: Sequence[str]) -> list[str]:
    """Those since the schedule's last run, and before the last day, that have had no run at all."""
    scheduled = dg.RunsFilter(job_name=job_name, tags={tags.SCHEDULE: f"{job_name}_schedule"})
    last = instance.get_run_records(scheduled, limit=1)
    if not last:
        return []
    last_day = last[0].dagster_run.tags.get(tags.PARTITION, days[-1])
    return [
        day
        for day in days[:-1]
        if day > last_day
        and not instance.get_run_records(dg.RunsFilter(job_name=job_name, tags={tags.PARTITION: day}), limit=1)
    ]


def _keeps_each_day(plan: Plan, partitions: Daily) -> bool:
    """If not, the run of an earlier day could replace what a later day has written."""
    replacing = (sink for _, sink in plan.connectors() if isinstance(sink, Sink) and sink.mode == "replace")
    return all(any(tells_days_apart(text, partitions.param) for text in sink.texts()) for sink in replacing)
