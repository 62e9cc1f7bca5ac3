"""An executor around the real one, so that each run has one staging folder and gives exactly one report.

A resource's teardown could not do that: under most executors it runs once a step.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import nullcontext
from datetime import UTC, datetime
from typing import Any

import dagster as dg
from dagster._core.events import EngineEventData
from dagster._core.execution.context.system import PlanOrchestrationContext
from dagster._core.execution.plan.plan import ExecutionPlan

from etl_defs.engine.diagnosis import abort_of, frames_of
from etl_defs.engine.reporting import build_report, shown_params
from etl_defs.engine.run import Run, check_connectors, open_run
from etl_defs.errors import ConfigError, EtlError
from etl_defs.graph.params import resolve_params
from etl_defs.orchestration.layout import Layout
from etl_defs.orchestration.reporter import ReportResource
from etl_defs.orchestration.watch import Watch, tell
from etl_defs.report.failure import build_failed_report, error_of
from etl_defs.report.model import GraphRunReport
from etl_defs.report.progress import ProgressReporter
from etl_defs.report.text import closing_line, node_table
from etl_defs.stdout import stdout_to_stderr

EXECUTORS = {"in_process": dg.in_process_executor, "multiprocess": dg.multiprocess_executor}


def reporting_executor(layout: Layout) -> dg.ExecutorDefinition:
    choices = dg.Selector({name: executor.config_schema.as_field() for name, executor in EXECUTORS.items()})

    def requirements(config: Mapping[str, Any]) -> Any:
        [(name, chosen)] = config.items()
        return EXECUTORS[name].get_requirements(chosen)

    @dg.executor(
        name="etl", config_schema=dg.Field(choices, default_value={"in_process": {}}), requirements=requirements
    )
    def create(context: dg.InitExecutorContext) -> dg.Executor:
        [(name, chosen)] = context.executor_config.items()
        create_real = EXECUTORS[name].executor_creation_fn
        assert create_real
        return ReportingExecutor(
            create_real(context._replace(executor_def=EXECUTORS[name], executor_config=chosen)), layout
        )  # type: ignore[arg-type]

    return create


class ReportingExecutor(dg.Executor):
    def __init__(self, real: dg.Executor, layout: Layout) -> None:
        self._real = real
        self._layout = layout
        self._a_step_failed = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    @property
    def retries(self) -> Any:
        return self._real.retries

    def execute(
        self, plan_context: PlanOrchestrationContext, execution_plan: ExecutionPlan
    ) -> Iterator[dg.DagsterEvent]:
        started_at, plan, run_id = datetime.now(UTC), self._layout.plan, plan_context.run_id
        config = plan_context.run_config.get("resources") or {}
        assert isinstance(config, Mapping)
        resource = ReportResource(**(config.get("report") or {}).get("config") or {})
        reporters, given = resource.reporters(), (config.get("params") or {}).get("config") or {}
        try:
            if plan_context.dagster_run.op_selection or len(execution_plan.step_keys_to_execute) < len(
                execution_plan.steps
            ):
                raise ConfigError("Only a whole run can be executed, since staging ends with each run. Run all steps.")
            params = resolve_params(plan.params, given)
            check_connectors(plan, params)
            with open_run(plan, run_id, params) as run, stdout_to_stderr() if resource.stdout else nullcontext():
                report, detail = yield from self._run(run, started_at, reporters, plan_context, execution_plan)
        except (EtlError, OSError) as error:
            told = ConfigError(abort_of(error, None).error.message)
            report = build_failed_report(
                plan.name, told, params=shown_params(given), run_id=run_id, started_at=started_at
            )
            detail = ""

        resource.emit(report, detail, plan_context.log)
        tell(reporters, plan_context.log, "on_run_end", report)
        yield dg.DagsterEvent.engine_event(plan_context, closing_line(report), EngineEventData(_metadata(report)))
        if report.error and report.error.type == "CancelledError":
            raise dg.DagsterExecutionInterruptedError
        if report.error and not self._a_step_failed:
            raise error_of(report)

    def _run(
        self,
        run: Run,
        started_at: datetime,
        reporters: Sequence[ProgressReporter],
        plan_context: PlanOrchestrationContext,
        execution_plan: ExecutionPlan,
    ) -> Generator[dg.DagsterEvent, None, tuple[GraphRunReport, str]]:
        watch = Watch(run, self._layout, reporters, plan_context.log)
        try:
            for event in self._real.execute(plan_context, execution_plan):
                watch.see(event)
                yield event
        except (Exception, KeyboardInterrupt, dg.DagsterExecutionInterruptedError) as error:
            watch.stop(abort := abort_of(error, None))
            if not abort.is_cancellation:
                plan_context.log.error(f"{abort.error.message}\n{frames_of(error)}")
        self._a_step_failed = watch.a_step_failed
        first = watch.abort or run.staging.aborted()
        return build_report(run, started_at, first.error if first else None), first.detail if first else ""


def _metadata(report: GraphRunReport) -> dict[str, Any]:
    return {
        "status": report.status,
        "nodes": dg.MetadataValue.md(node_table(report)),
        "report": dg.MetadataValue.json(report.model_dump(mode="json")),
    }
