"""Where a schedule's next run starts reading: where the last comparable run has got to."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from etl_defs.engine.reporting import shown_params
from etl_defs.orchestration import tags
from etl_defs.orchestration.history import logged_report
from etl_defs.plan.model import Plan
from etl_defs.plan.params import checked_value, resolve_params
from etl_defs.report.model import GraphRunReport

_PAGE_SIZE = 100


def next_watermarks(
    instance: dg.DagsterInstance, plan: Plan, job_name: str, given: Mapping[str, object]
) -> dict[str, object]:
    """The watermark parameters of a scheduled run whose other parameters are `given`, or else defaults."""
    sources: dict[str, list[str]] = {}
    for id, connector in plan.connectors():
        if watermark := getattr(connector, "watermark", None):
            sources.setdefault(watermark.param.name, []).append(id)
    if not sources:
        return {}

    params = shown_params(resolve_params(plan.params, given))
    for run in _successful_runs(instance, job_name):
        report = logged_report(instance, run.run_id) if _had_own_connectors(run) else None
        if report and _has_params(run, report, params, ignored=sources):
            values = {name: _reached(plan, report, name, ids) for name, ids in sources.items()}
            return {name: value for name, value in values.items() if value is not None}
    return {}


def _successful_runs(instance: dg.DagsterInstance, job_name: str) -> Iterator[dg.DagsterRun]:
    """Newest first. Dagster counts exactly the `ok` runs as successes."""
    successes = dg.RunsFilter(job_name=job_name, statuses=[dg.DagsterRunStatus.SUCCESS])
    cursor = None
    while records := instance.get_run_records(successes, limit=_PAGE_SIZE, cursor=cursor):
        yield from (record.dagster_run for record in records)
        cursor = records[-1].dagster_run.run_id


def _had_own_connectors(run: dg.DagsterRun) -> bool:
    """Only the library's `run` can replace connectors, and version 0.2 did not record whether it had."""
    report_config: Any = run.run_config.get("resources", {}).get("report", {}).get("config")
    from_the_library = report_config == {"stdout": False} and not run.job_code_origin
    return not from_the_library or run.tags.get(tags.CONNECTORS) == "own"


def _has_params(
    run: dg.DagsterRun, report: GraphRunReport, params: Mapping[str, object], ignored: Mapping[str, object]
) -> bool:
    """A parameter that was added since makes no difference. One that is gone was the default in a scheduled run."""
    for name, value in report.params.items():
        if name in ignored:
            continue
        if name in params and params[name] != value:
            return False
        if name not in params and tags.SCHEDULE not in run.tags:
            return False
    return True


def _reached(plan: Plan, report: GraphRunReport, param: str, sources: list[str]) -> object:
    """Of sources that share a parameter, the one that is furthest behind must miss nothing."""
    reached = [report.metrics.get(f"{id}:watermark") for id in sources]
    if None in reached:
        return report.params.get(param)
    return min(checked_value(plan.params[param], value) for value in reached)
