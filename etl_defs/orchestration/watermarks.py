"""Where a run starts reading: where the last comparable run has got to."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from heapq import merge
from typing import Any, NamedTuple

import dagster as dg

from etl_defs.connectors.settings import Param
from etl_defs.engine.reporting import shown_params
from etl_defs.errors import ConfigError
from etl_defs.orchestration import tags
from etl_defs.orchestration.history import logged_reports
from etl_defs.orchestration.names import dagster_name
from etl_defs.plan.model import Plan
from etl_defs.plan.params import checked_value, resolve_params
from etl_defs.report.model import GraphRunReport

_PAGE_SIZE = 100
_MOST_RUNS_TRACED = 30


class _PastRun(NamedTuple):
    report: GraphRunReport
    is_trusted: bool
    """Whether it is known to have skipped no records."""


def watermark_params(plan: Plan) -> dict[str, list[str]]:
    """Each parameter that carries a watermark, with the ids of the sources that use it."""
    sources: dict[str, list[str]] = {}
    for id, connector in plan.connectors():
        if watermark := getattr(connector, "watermark", None):
            sources.setdefault(watermark.param.name, []).append(id)
    return sources


def next_watermarks(instance: dg.DagsterInstance, plan: Plan, given: Mapping[str, object]) -> dict[str, object]:
    """The watermark parameters of a run whose other parameters are `given`, or else their defaults."""
    sources = watermark_params(plan)
    if not sources:
        return {}
    params = _other_params(plan, given)
    # Dagster counts exactly the `ok` runs of our jobs as successes. An asset job may fail in another asset.
    job_runs = dg.RunsFilter(job_name=dagster_name(plan.name), statuses=[dg.DagsterRunStatus.SUCCESS])
    asset_runs = dg.RunsFilter(tags={tags.status_of(plan.name): ["success", "partial"]})
    found = (_comparable(instance, runs, plan.name, params, sources) for runs in (job_runs, asset_runs))
    history = merge(*found, key=lambda past: past.report.started_at, reverse=True)
    defaults = {name: plan.params[name].default for name in sources}
    # A run by hand may have started past the watermark, and so have skipped records. Then it must move nothing.
    marks: dict[str, object] = {}
    for past in reversed(_since_the_last_trusted(history)):
        for name, value in _watermarks_in(past.report, plan).items():
            start, mark = past.report.params.get(name), marks.get(name, defaults[name])
            if past.is_trusted or _is_not_later(plan.params[name], start, mark):
                marks[name] = value
    return marks


def resumed_watermarks(instance: dg.DagsterInstance, plan: Plan, given: Mapping[str, object]) -> dict[str, object]:
    """As `next_watermarks`, for a caller who has asked to go on, and so must hear if there is nothing to go by."""
    _require_a_watermark(plan)
    if not os.environ.get("DAGSTER_HOME"):
        raise ConfigError("Resuming needs Dagster's history of runs, so DAGSTER_HOME must be set.")
    return next_watermarks(instance, plan, given)


def watermarks_after(report: GraphRunReport, plan: Plan, given: Mapping[str, object]) -> dict[str, object]:
    """The watermark parameters that go on from a report. After a failed run, they are those that it started with."""
    _require_a_watermark(plan)
    if report.pipeline != plan.name:
        raise ConfigError(f'The report to go on from is of "{report.pipeline}", not of "{plan.name}".')
    if not report.ok and not report.nodes:
        raise ConfigError(
            "The run to go on from failed before it started, so it has no watermarks. Use the one before."
        )
    watermarks = watermark_params(plan)
    for name, value in _other_params(plan, given).items():
        if report.params.get(name, value) != value:
            raise ConfigError(
                f'The run to go on from had another "{name}", so its watermark could skip records of this one. '
                f"Use a report with the same parameters, or give {', '.join(watermarks)} yourself."
            )
    return _watermarks_in(report, plan)


def _other_params(plan: Plan, given: Mapping[str, object]) -> dict[str, object]:
    """All but the watermarks, as a report shows them."""
    watermarks = watermark_params(plan)
    declared = {name: param for name, param in plan.params.items() if name not in watermarks}
    return shown_params(resolve_params(declared, {name: given[name] for name in given if name not in watermarks}))


def _require_a_watermark(plan: Plan) -> None:
    if not watermark_params(plan):
        raise ConfigError(f'No source of "{plan.name}" has a watermark, so every run reads everything.')


def _watermarks_in(report: GraphRunReport, plan: Plan) -> dict[str, object]:
    values = {name: _reached(plan, report, name, ids) for name, ids in watermark_params(plan).items()}
    return {name: value for name, value in values.items() if value is not None}


def _comparable(
    instance: dg.DagsterInstance,
    runs: dg.RunsFilter,
    pipeline: str,
    params: Mapping[str, object],
    watermarks: Collection[str],
) -> Iterator[_PastRun]:
    for run in filter(_had_own_connectors, _newest_first(instance, runs)):
        report = logged_reports(instance, run.run_id).get(pipeline)
        if report and report.ok and _had_params(run, report, params, watermarks):
            read_everything = all(report.params.get(name) is None for name in watermarks)
            yield _PastRun(report, is_trusted=read_everything or tags.SCHEDULE in run.tags)


def _since_the_last_trusted(history: Iterable[_PastRun]) -> list[_PastRun]:
    """Newest first. Where no schedule has run for long, the oldest of the latest runs is trusted."""
    latest: list[_PastRun] = []
    for past in history:
        latest.append(past._replace(is_trusted=True) if len(latest) == _MOST_RUNS_TRACED else past)
        if latest[-1].is_trusted:
            break
    return latest


def _is_not_later(param: Param[Any], start: object, mark: object) -> bool:
    """A run without a value reads everything, and a watermark without one has read nothing."""
    if start is None or mark is None:
        return start is None
    with suppress(ArithmeticError):  # Also where the parameter is text.
        return Decimal(str(start)) <= Decimal(str(mark))
    return bool(checked_value(param, start) <= checked_value(param, mark))


def _newest_first(instance: dg.DagsterInstance, runs: dg.RunsFilter) -> Iterator[dg.DagsterRun]:
    cursor = None
    while records := instance.get_run_records(runs, limit=_PAGE_SIZE, cursor=cursor):
        yield from (record.dagster_run for record in records)
        cursor = records[-1].dagster_run.run_id


def _had_own_connectors(run: dg.DagsterRun) -> bool:
    """Only the library's `run` can replace connectors, and version 0.2 did not record whether it had."""
    config: Any = run.run_config
    from_the_library = config.get("resources", {}).get("report") == {"config": {"stdout": False}}
    return not from_the_library or bool(run.job_code_origin) or run.tags.get(tags.CONNECTORS) == "own"


def _had_params(
    run: dg.DagsterRun, report: GraphRunReport, params: Mapping[str, object], ignored: Collection[str]
) -> bool:
    """A parameter that was added since makes no difference. One that is gone had its default in a scheduled run."""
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
    if None in reached or not report.ok:
        return report.params.get(param)
    return min(checked_value(plan.params[param], value) for value in reached)
