"""An executor around the real one, so that each run has one staging folder and gives exactly one report.

A resource's teardown could not do that: under most executors it runs once a step.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import dagster as dg
from dagster._core.execution.context.system import PlanOrchestrationContext
from dagster._core.execution.plan.plan import ExecutionPlan

from etl_defs.engine.diagnosis import abort_of, frames_of
from etl_defs.engine.reporting import build_report, shown_params
from etl_defs.engine.run import Run, check_connectors, finish_sinks, open_run
from etl_defs.errors import ConfigError, EtlError
from etl_defs.graph.triggers import Daily
from etl_defs.orchestration.executors import chosen_executor, execution_field, requirements_of
from etl_defs.orchestration.history import report_event, signs_of_life
from etl_defs.orchestration.layout import Layout
from etl_defs.orchestration.reporter import ReportResource
from etl_defs.orchestration.resources import params_of
from etl_defs.orchestration.settling import settle_fully
from etl_defs.orchestration.watch import Watch, tell
from etl_defs.report.failure import build_failed_report, error_of
from etl_defs.report.model import GraphRunReport
from etl_defs.report.progress import ProgressReporter
from etl_defs.stdout import stdout_to_stderr


def reporting_executor(layout: Layout, partitions: Daily | None) -> dg.ExecutorDefinition:
    @dg.executor(name="etl", config_schema=execution_field(), requirements=requirements_of)
    def create(context: dg.InitExecutorContext) -> dg.Executor:
        return ReportingExecutor(context, layout, partitions)

    return create


class ReportingExecutor(dg.Executor):
    def __init__(self, context: dg.InitExecutorContext, layout: Layout, partitions: Daily | None) -> None:
        self._context = context
        self._layout = layout
        self._partitions = partitions
        self._a_step_failed = False

    @cached_property
    def _real(self) -> dg.Executor:
        """Made once the run has started, so that a wrong setting gets a report."""
        return chosen_executor(self._context)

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
            _refuse_a_subset(plan_context.dagster_run, execution_plan)
            params = params_of(plan, given, plan_context.dagster_run, self._partitions)
            check_connectors(plan, params)
            settle_fully(plan_context.execution_plan)
            events = self._real.execute(plan_context, execution_plan)
            with (
                open_run(plan, run_id, params) as run,
                signs_of_life(plan_context.instance, run),
                stdout_to_stderr() if resource.stdout else nullcontext(),
            ):
                report, detail = yield from self._follow(events, run, started_at, reporters, plan_context)
        except (EtlError, OSError) as error:
            told = ConfigError(abort_of(error, None).error.message)
            report = build_failed_report(
                plan.name, told, params=shown_params(given), run_id=run_id, started_at=started_at
            )
            detail = ""

        tell(reporters, plan_context.log, "on_run_end", report)
        resource.emit(report, detail, plan_context.log)
        yield report_event(plan_context, report)
        if report.error and report.error.type == "CancelledError":
            raise dg.DagsterExecutionInterruptedError
        if report.error and not self._a_step_failed:
            raise error_of(report)

    def _follow(
        self,
        events: Iterator[dg.DagsterEvent],
        run: Run,
        started_at: datetime,
        reporters: Sequence[ProgressReporter],
        plan_context: PlanOrchestrationContext,
    ) -> Generator[dg.DagsterEvent, None, tuple[GraphRunReport, str]]:
        watch = Watch(run, self._layout, reporters, plan_context.log)
        try:
            for event in events:
                watch.see(event)
                yield event
        except (Exception, KeyboardInterrupt, dg.DagsterExecutionInterruptedError) as error:
            watch.stop(abort := abort_of(_in_full(error), None))
            if not abort.is_cancellation and not watch.a_step_failed:
                with suppress(Exception):  # The event log may be what has failed.
                    plan_context.log.error(f"{abort.error.message}\n{frames_of(error)}")
        self._a_step_failed = watch.a_step_failed
        watch.finish()
        if not watch.abort:
            try:
                finish_sinks(run)
            except EtlError as error:
                watch.stop(abort_of(error, None))
        first = watch.abort
        report = build_report(run, watch.outcomes, started_at, first.error if first else None)
        return report, first.detail if first else ""


def _in_full(error: BaseException) -> BaseException:
    """What the executor itself raises involves no record, since a node keeps its own errors from it."""
    if isinstance(error, EtlError) or not isinstance(error, Exception):
        return error
    first_line = str(error).strip().partition("\n")[0]
    return EtlError(f"Dagster could not go on. {type(error).__name__}: {first_line}")


def _refuse_a_subset(run: dg.DagsterRun, execution_plan: ExecutionPlan) -> None:
    if run.op_selection or len(execution_plan.step_keys_to_execute) < len(execution_plan.steps):
        raise ConfigError("Only a whole run can be executed, since staging ends with each run. Run all steps.")
