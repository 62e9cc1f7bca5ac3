"""The resources of a pipeline's ops."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any

import dagster as dg

from etl_defs.orchestration.asset_map import AssetMap
from etl_defs.orchestration.graph.layout import Layout
from etl_defs.orchestration.runtime.pipeline_run import PipelineRun
from etl_defs.orchestration.runtime.report_output import ReportOutput
from etl_defs.orchestration.runtime.run_log import RunLog

JOB_REPORT_KEY, ASSET_REPORT_KEY, IO_MANAGER_KEY = "report", "etl_report", "etl_io_manager"

SUPERVISED: ContextVar[PipelineRun | None] = ContextVar("supervised", default=None)
"""Python objects cannot pass through a run's config, so a supervisor in this process leaves its run here."""


class PipelineRuns:
    """The pipelines of one Dagster run that have a step in this process."""

    def __init__(self, context: dg.InitResourceContext, stack: ExitStack, in_asset_job: bool) -> None:
        assert context.run and context.instance and context.log
        self._config = context.resource_config
        self._log = RunLog(context.instance, context.run.run_id, context.run.job_name, context.log, in_asset_job)
        self._stack = stack
        self._runs: dict[str, PipelineRun] = {}
        supervised = SUPERVISED.get()
        if supervised and supervised.log.run_id == context.run.run_id:
            supervised.log.logger = context.log
            self._runs[supervised.plan.name] = supervised
            stack.callback(_publish_if_decided, supervised)

    def get(self, layout: Layout, assets: AssetMap) -> PipelineRun:
        name = layout.plan.name
        if name not in self._runs:
            self._runs[name] = PipelineRun(layout, assets, self._log, ReportOutput(**self._config))
            self._stack.callback(self._runs[name].leave)
        return self._runs[name]


def _publish_if_decided(run: PipelineRun) -> None:
    """Before Dagster ends the run, so that a sensor that sees its end finds its report and tags."""
    if run.report or (run.abort and run.abort.is_cancellation):
        run.publish()


_REPORT_CONFIG = {
    "folder": dg.Field(
        dg.Noneable(str), is_required=False, description="Gets <pipeline>/<run id>.json. The default is ETL_REPORTS"
    ),
    "stdout": dg.Field(bool, default_value=True, description="Print the report"),
    "show_values": dg.Field(
        bool, default_value=False, description="Print a fatal error in full, although it may quote a record"
    ),
}
_PROGRESS = dg.Field(
    dg.Noneable(str), is_required=False, description="A JSON file that is rewritten as the run goes on"
)
_DESCRIPTION = "Emits each pipeline's report, once a run. It is always in the run's event log as well"


@dg.resource({**_REPORT_CONFIG, "progress": _PROGRESS}, description=_DESCRIPTION)
def _job_report(context: dg.InitResourceContext) -> Iterator[PipelineRuns]:
    with ExitStack() as stack:
        yield PipelineRuns(context, stack, in_asset_job=False)


@dg.resource(_REPORT_CONFIG, description=_DESCRIPTION)
def _asset_report(context: dg.InitResourceContext) -> Iterator[PipelineRuns]:
    with ExitStack() as stack:
        yield PipelineRuns(context, stack, in_asset_job=True)


class _NoValues(dg.IOManager):
    def handle_output(self, context: dg.OutputContext, obj: None) -> None:
        """Records pass through staging, and a sink has written its asset itself."""

    def load_input(self, context: dg.InputContext) -> None:
        raise dg.Failure("A pipeline's asset is a file or a table, not a Python value. Name it in deps=[...] instead.")


_IO_MANAGER = dg.IOManagerDefinition.hardcoded_io_manager(_NoValues(), "Keeps pipelines away from your I/O manager")

ASSET_RESOURCES = {ASSET_REPORT_KEY: _asset_report, IO_MANAGER_KEY: _IO_MANAGER}
"""Dagster lets assets share a resource's key only if they share the very object."""


def job_resources(params_schema: Mapping[str, dg.Field]) -> dict[str, Any]:
    @dg.resource(params_schema, description="The pipeline's parameters")
    def params(context: dg.InitResourceContext) -> Any:
        return context.resource_config

    return {"params": params, JOB_REPORT_KEY: _job_report, IO_MANAGER_KEY: _IO_MANAGER}
