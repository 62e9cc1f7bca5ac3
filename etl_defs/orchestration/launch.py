"""Runs a pipeline's job from this process, for the library and for `etl run`."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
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
from etl_defs.graph.params import resolve_params
from etl_defs.graph.pipeline import Pipeline
from etl_defs.graph.sub_pipeline import SubPipeline
from etl_defs.orchestration.job import build_job
from etl_defs.orchestration.reporter import CALLERS_REPORTERS
from etl_defs.orchestration.resources import params_config
from etl_defs.report.failure import build_failed_report, error_of
from etl_defs.report.model import GraphRunReport
from etl_defs.report.progress import ProgressReporter
from etl_defs.sql import Record

_NO_TELEMETRY = {"telemetry": {"enabled": False}, "nux": {"enabled": False}}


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
    execution: Mapping[str, object] | None = None,
    reloadable: ReconstructableJob | None = None,
) -> GraphRunReport:
    """Returns the report whatever its status. An `execution` in other processes needs a job that they can load."""
    ending = _Ending()
    token = CALLERS_REPORTERS.set([*reporters, ending])
    try:
        plan = pipeline.plan(connectors)
        resources = params_config(resolve_params(plan.params, params))
        config = {
            "resources": {**resources, "report": {"config": {"stdout": False, **(report_config or {})}}},
            "loggers": {"console": {"config": {"log_level": "DEBUG"}}} if verbose else {"plain": {"config": {}}},
            "execution": {"config": execution or {"in_process": {}}},
        }
        job = reloadable or InMemoryJob(build_job(plan, pipeline.about.purpose))
        with _instance(shared=reloadable is not None) as instance:
            result = _execute(job, instance, config)
        if not ending.report:
            raise ConfigError(f"Dagster could not start the run. {_first_error(result)}")
        return ending.report
    except EtlError as error:
        return ending.report or build_failed_report(pipeline.name, error, params=shown_params(params))
    finally:
        CALLERS_REPORTERS.reset(token)


class _Ending(ProgressReporter):
    report: GraphRunReport | None = None

    def on_run_end(self, report: GraphRunReport) -> None:
        self.report = report


def _execute(job: IJob, instance: dg.DagsterInstance, config: Mapping[str, object]) -> dg.JobExecutionResult:
    # `execute_in_process` would ignore the job's executor, and `execute_job` takes no job that exists only in memory.
    origin = job.get_python_origin() if isinstance(job, ReconstructableJob) else None
    dagster_run = instance.create_run_for_job(job.get_definition(), run_config=config, job_code_origin=origin)
    return execute_run(job, dagster_run, instance)


def _first_error(result: dg.JobExecutionResult) -> str:
    errors = (getattr(event.event_specific_data, "error", None) for event in result.all_events)
    return next((str(error.message).strip() for error in errors if error), "")


@contextmanager
def _instance(shared: bool) -> Iterator[dg.DagsterInstance]:
    if os.environ.get("DAGSTER_HOME"):
        try:
            instance = dg.DagsterInstance.get()
        except dg.DagsterError as error:
            raise ConfigError(f"Cannot use DAGSTER_HOME. {error}") from None
        with instance:
            yield instance
    elif shared:
        with tempfile.TemporaryDirectory() as home, dg.DagsterInstance.local_temp(home, _NO_TELEMETRY) as instance:
            yield instance
    else:
        with dg.DagsterInstance.ephemeral(settings=_NO_TELEMETRY) as instance:
            yield instance
