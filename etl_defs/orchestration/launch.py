"""Runs a pipeline's job from this process, for the library and for `etl run`."""

import signal
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

import dagster as dg

from etl_defs.connectors.base import Connector
from etl_defs.connectors.custom import Item
from etl_defs.connectors.memory import MemorySink
from etl_defs.engine.reporting import shown_params
from etl_defs.errors import ConfigError, EtlError
from etl_defs.exiting import exit_quickly_if_safe
from etl_defs.graph.pipeline import Pipeline
from etl_defs.graph.sub_pipeline import SubPipeline, alone
from etl_defs.orchestration import tags
from etl_defs.orchestration.asset_map import map_assets
from etl_defs.orchestration.graph.layout import layout_of
from etl_defs.orchestration.job import build_job
from etl_defs.orchestration.names import dagster_name
from etl_defs.orchestration.params import params_config
from etl_defs.orchestration.runtime.executor import CALLERS_REPORTERS, Supervisor, execution_config
from etl_defs.orchestration.runtime.instance import instance_for_a_run
from etl_defs.orchestration.runtime.pipeline_run import PipelineRun
from etl_defs.orchestration.runtime.report_output import ReportOutput
from etl_defs.orchestration.runtime.run_log import RunLog
from etl_defs.orchestration.watermarks import resumed_watermarks, watermarks_after
from etl_defs.plan.model import Plan
from etl_defs.plan.params import resolve_params
from etl_defs.report.failure import build_failed_report, error_of
from etl_defs.report.model import GraphRunReport
from etl_defs.report.progress import ProgressReporter
from etl_defs.sql import Record


def run(
    pipeline: Pipeline,
    params: Mapping[str, object] | None = None,
    *,
    connectors: Mapping[str, Connector] | None = None,
    reporters: Sequence[ProgressReporter] = (),
    after: GraphRunReport | None = None,
    resume: bool = False,
) -> GraphRunReport:
    """Runs a pipeline in this process, and returns its report.

    If `DAGSTER_HOME` is set, the run is recorded there.

    Args:
        pipeline: What `@pipeline` has declared.
        params: Values for its parameters, by name.
        connectors: Replacements for its connectors, by node id. They make the run a preview, which moves no
            watermark and materializes no asset.
        reporters: They are told of each node as it starts and ends.
        after: The report of an earlier run with the same parameters. This run goes on from its watermarks.
        resume: Goes on from the watermarks of the last such run in Dagster's history, as a schedule does.

    Raises:
        EtlError: The run's fatal error, with its concrete type. `report_of(error)` gives the report.

    Example:
        >>> kept = etl.MemorySink()
        >>> etl.run(orders, {"day": "2026-03-02"}, connectors={"warehouse": kept}).status
        'success'
    """
    report = launch(pipeline, params or {}, connectors=connectors, reporters=reporters, after=after, resume=resume)
    return raise_if_failed(report)


def run_sub_pipeline(
    sub: SubPipeline[Any, ..., Any], records: Iterable[Item], /, **params: object
) -> dict[str, list[Record]]:
    """Runs a sub-pipeline alone, and returns the records of each port by its field's name.

    Args:
        sub: What `@sub_pipeline` has declared.
        records: Its input.
        **params: Values for its parameters.

    Raises:
        EtlError: The run's fatal error, as from `run`.

    Example:
        >>> etl.run_sub_pipeline(summary, [{"tier": "gold", "amount": 5}])["per_tier"]
        [{'tier': 'gold', 'total': 5}]
    """
    sinks = {field: MemorySink() for field in sub.signature.ports}
    raise_if_failed(launch(alone(sub, records, sinks), params, preview=True))
    return {field: sink.records for field, sink in sinks.items()}


def launch(
    pipeline: Pipeline,
    params: Mapping[str, object],
    *,
    connectors: Mapping[str, Connector] | None = None,
    after: GraphRunReport | None = None,
    resume: bool = False,
    preview: bool = False,
    reporters: Sequence[ProgressReporter] = (),
    verbose: bool = False,
    report_config: Mapping[str, Any] | None = None,
    executor: str = "in-process",
    reloadable: Any = None,
) -> GraphRunReport:
    """Returns the report whatever its status.

    An `executor` with other processes needs a `reloadable` job, from `build_reconstructable_job`.
    """
    exit_quickly_if_safe()
    ending, preview = _Ending(), preview or bool(connectors)
    reporters, report_config = [*reporters, ending], {"stdout": False, **(report_config or {})}
    try:
        plan = pipeline.plan(connectors)
        values = resolve_params(plan.params, {**_watermarks(plan, params, after, resume), **params})
        run_tags = {tags.CONNECTORS: "replaced"} if preview else _tags_of_the_job(pipeline, values)
        config = {
            "resources": {**params_config(values), "report": {"config": report_config}},
            "loggers": {"console": {"config": {"log_level": "DEBUG"}}} if verbose else {"plain": {"config": {}}},
        }
        with instance_for_a_run(shared=reloadable is not None, verbose=verbose) as instance, _keeping_sigterm():
            if reloadable:
                config["execution"] = {"config": execution_config(executor)}
                _execute_elsewhere(reloadable, instance, config, run_tags, reporters)
            else:
                asset_map = map_assets(pipeline, plan)
                job = build_job(pipeline, plan, asset_map, preview=preview)
                log = RunLog(instance, str(uuid4()), job.name, silent=instance.is_ephemeral)
                output = ReportOutput(**report_config, reporters=reporters)
                recorded_assets = None if preview or log.silent else asset_map
                pipeline_run = PipelineRun(layout_of(plan), recorded_assets, log, output, supervises=True)
                _execute_here(job, pipeline_run, config, run_tags)
        assert ending.report
        return ending.report
    except EtlError as error:
        return ending.report or build_failed_report(pipeline.name, error, params=shown_params(params))
    except (Exception, KeyboardInterrupt):
        if not ending.report:
            raise
        return ending.report  # Nothing that happens once the run has ended changes what it did.


def _watermarks(
    plan: Plan, params: Mapping[str, object], after: GraphRunReport | None, resume: bool
) -> Mapping[str, object]:
    if after and resume:
        raise ConfigError("A run goes on either after a report or from Dagster's history, not both.")
    if resume:
        with instance_for_a_run(shared=False, verbose=False) as instance:
            return resumed_watermarks(instance, plan, params)
    return watermarks_after(after, plan, params) if after else {}


class _Ending(ProgressReporter):
    report: GraphRunReport | None = None

    def on_run_end(self, report: GraphRunReport) -> None:
        self.report = report


def raise_if_failed(report: GraphRunReport) -> GraphRunReport:
    if report.error:
        raise error_of(report)
    return report


def _tags_of_the_job(pipeline: Pipeline, params: Mapping[str, object]) -> dict[str, str]:
    """Those by which the UI finds a run under its job and its partition."""
    run_tags = {tags.CONNECTORS: "own", tags.REPOSITORY: tags.DEFAULT_REPOSITORY}
    if pipeline.partitions and (day := params[pipeline.partitions.param]):
        run_tags[tags.PARTITION] = str(day)
        run_tags[tags.PARTITION_SET] = f"{dagster_name(pipeline.name)}_partition_set"
    return run_tags


def _execute_here(
    job: dg.JobDefinition, pipeline_run: PipelineRun, config: Mapping[str, Any], run_tags: Mapping[str, str]
) -> None:
    """`execute_in_process` ignores the job's executor, so the caller supervises the run in its place."""
    with Supervisor(pipeline_run) as supervisor:
        log = pipeline_run.log
        result = job.execute_in_process(config, log.instance, raise_on_error=False, run_id=log.run_id, tags=run_tags)
        if not pipeline_run.report:
            for event in result.all_events:
                supervisor.notice_failure(event)


def _execute_elsewhere(
    job: Any,
    instance: dg.DagsterInstance,
    config: Mapping[str, Any],
    run_tags: Mapping[str, str],
    reporters: Sequence[ProgressReporter],
) -> None:
    token = CALLERS_REPORTERS.set(reporters)
    try:
        result = dg.execute_job(job, instance, config, run_tags)
    finally:
        CALLERS_REPORTERS.reset(token)
    if not result.success:
        errors = (getattr(event.event_specific_data, "error", None) for event in result.all_events)
        cause = next((str(error.message).strip() for error in errors if error), "")
        raise ConfigError(f"Dagster could not start the run. {cause}")


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Dagster leaves the handler of SIGINT in the place of SIGTERM's."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) != handler:
            signal.signal(signal.SIGTERM, handler)
