"""Runs a pipeline's job from this process, for the library and for `etl run`."""

import signal
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import dagster as dg
from dagster._core.definitions.job_base import IJob, InMemoryJob
from dagster._core.definitions.reconstruct import ReconstructableJob
from dagster._core.execution.api import execute_run

from etl_defs.connectors.base import Connector
from etl_defs.connectors.custom import Item
from etl_defs.connectors.memory import MemorySink
from etl_defs.engine.reporting import shown_params
from etl_defs.errors import ConfigError, EtlError
from etl_defs.graph.alone import alone
from etl_defs.graph.pipeline import Pipeline
from etl_defs.graph.sub_pipeline import SubPipeline
from etl_defs.orchestration import tags
from etl_defs.orchestration.executors import execution_config
from etl_defs.orchestration.instance import instance_for_a_run
from etl_defs.orchestration.job import build_job
from etl_defs.orchestration.reporter import CALLERS_REPORTERS
from etl_defs.orchestration.resources import params_config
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
) -> GraphRunReport:
    """Runs a pipeline in this process. `connectors` replaces connectors by node id.

    A fatal error is raised with its concrete type, and `report_of` gives its report.
    """
    report = launch(pipeline, params or {}, connectors=connectors, reporters=reporters)
    if report.error:
        raise error_of(report)
    return report


def run_sub_pipeline(
    sub: SubPipeline[Any, ..., Any], records: Iterable[Item], /, **params: object
) -> dict[str, list[Record]]:
    """Runs a sub-pipeline alone, and returns the records of each port by its field's name."""
    sinks = {field: MemorySink() for field in sub.signature.ports}
    run(alone(sub, records, sinks), params)
    return {field: sink.records for field, sink in sinks.items()}


def launch(
    pipeline: Pipeline,
    params: Mapping[str, object],
    *,
    connectors: Mapping[str, Connector] | None = None,
    reporters: Sequence[ProgressReporter] = (),
    verbose: bool = False,
    report_config: Mapping[str, object] | None = None,
    executor: str = "in-process",
    reloadable: ReconstructableJob | None = None,
) -> GraphRunReport:
    """Returns the report whatever its status. An `executor` with other processes needs a job that they can load."""
    ending = _Ending()
    token = CALLERS_REPORTERS.set([*reporters, ending])
    try:
        plan = pipeline.plan(connectors)
        values = resolve_params(plan.params, params)
        config = {
            "resources": {**params_config(values), "report": {"config": {"stdout": False, **(report_config or {})}}},
            "loggers": {"console": {"config": {"log_level": "DEBUG"}}} if verbose else {"plain": {"config": {}}},
            "execution": {"config": execution_config(executor)},
        }
        job = reloadable or InMemoryJob(build_job(pipeline, plan, preview=bool(connectors)))
        run_tags = {tags.CONNECTORS: "replaced" if connectors else "own"}
        if pipeline.partitions and not connectors and (day := values[pipeline.partitions.param]):
            run_tags[tags.PARTITION] = str(day)
        with instance_for_a_run(shared=reloadable is not None, verbose=verbose) as instance:
            result = _execute(job, instance, config, run_tags)
        if not ending.report:
            raise ConfigError(f"Dagster could not start the run. {_first_error(result)}")
        return ending.report
    except EtlError as error:
        return ending.report or build_failed_report(pipeline.name, error, params=shown_params(params))
    except (Exception, KeyboardInterrupt):
        if not ending.report:
            raise
        return ending.report  # Nothing that happens once the run has ended changes what it did.
    finally:
        CALLERS_REPORTERS.reset(token)


class _Ending(ProgressReporter):
    report: GraphRunReport | None = None

    def on_run_end(self, report: GraphRunReport) -> None:
        self.report = report


def _execute(
    job: IJob, instance: dg.DagsterInstance, config: Mapping[str, object], tags: Mapping[str, str]
) -> dg.JobExecutionResult:
    # `execute_in_process` would ignore the job's executor, and `execute_job` takes no job that exists only in memory.
    origin = job.get_python_origin() if isinstance(job, ReconstructableJob) else None
    dagster_run = instance.create_run_for_job(
        job.get_definition(), run_config=config, tags=tags, job_code_origin=origin
    )
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        return execute_run(job, dagster_run, instance)
    finally:
        if signal.getsignal(signal.SIGTERM) != on_sigterm:  # Dagster leaves the handler of SIGINT in its place.
            signal.signal(signal.SIGTERM, on_sigterm)


def _first_error(result: dg.JobExecutionResult) -> str:
    errors = (getattr(event.event_specific_data, "error", None) for event in result.all_events)
    return next((str(error.message).strip() for error in errors if error), "")
