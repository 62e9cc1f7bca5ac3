"""The supervisor of our own jobs' runs, and the executor that puts one around the real executor.

A supervisor outlives every step. So the run has a report, and its staging is removed, even if a step is killed.
A run chooses its real executor from `EXECUTORS`, and `ETL_EXECUTOR` names the one for runs that do not choose.
"""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from functools import cached_property
from typing import Any, Self

import dagster as dg

from etl_defs.connectors.drivers import driver
from etl_defs.engine.diagnosis import abort_of, frames_of
from etl_defs.engine.outcome import Abort
from etl_defs.engine.staging.folder import cancellation
from etl_defs.errors import KINDS, ConfigError, EtlError, check_known
from etl_defs.orchestration.asset_map import AssetMap
from etl_defs.orchestration.graph.layout import Layout
from etl_defs.orchestration.history import report_in
from etl_defs.orchestration.params import with_partition
from etl_defs.orchestration.runtime.pipeline_run import PipelineRun
from etl_defs.orchestration.runtime.report_output import ReportOutput
from etl_defs.orchestration.runtime.resources import JOB_REPORT_KEY, SUPERVISED
from etl_defs.orchestration.runtime.run_log import RunLog
from etl_defs.report.failure import error_of
from etl_defs.report.progress import ProgressReporter
from etl_defs.stdout import stdout_to_stderr

EXECUTOR_NAME = "etl"
WHOLE_RUNS_ONLY = "Only a whole run can be executed, since staging ends with each run. Run all steps."

CALLERS_REPORTERS: ContextVar[Sequence[ProgressReporter]] = ContextVar("reporters", default=())
"""How a caller in this process gets its reporters to the executor."""

_INTERRUPTIONS = ("DagsterExecutionInterruptedError", "KeyboardInterrupt")


class Supervisor:
    """Whatever happens in its block, the run is published when the block ends, and nothing is raised."""

    def __init__(self, run: PipelineRun) -> None:
        self.a_step_failed = False
        self._run = run
        self._node_ids = run.layout.node_ids_by_step_key()

    def __enter__(self) -> Self:
        self._token = SUPERVISED.set(self._run)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        SUPERVISED.reset(self._token)
        run = self._run
        try:
            if error and not run.report:
                run.stop(self._abort_for(error))
            elif not run.report:
                run.stop(abort_of(EtlError("Dagster ended the run before its last step."), None))
            run.publish()
        finally:
            run.leave()
        return not isinstance(error, GeneratorExit)

    def follow(self, event: dg.DagsterEvent) -> None:
        """Learns what steps in other processes have done."""
        self.notice_failure(event)
        if report := report_in(event):
            self._run.report, self._run.report_is_logged = report, True
        id = self._node_ids.get(event.step_key or "")
        # A Celery worker's events come only when its step is over, so the step starts when it is sent.
        is_sent = event.is_engine_event and event.engine_event_data.marker_start
        if id and (event.is_step_start or is_sent):
            self._run.node_started(id)
        elif id and (event.is_step_success or event.is_step_failure):
            self._run.node_ended(id)

    def notice_failure(self, event: dg.DagsterEvent) -> None:
        """Aborts the run for what went wrong outside the engine."""
        id = self._node_ids.get(event.step_key or "")
        notice = event.engine_event_data if event.is_engine_event else None
        if event.is_failure or event.is_resource_init_failure or event.event_type == dg.DagsterEventType.RUN_CANCELED:
            self.a_step_failed = True
            self._run.stop(self._abort_in(event, id))
        elif notice and notice.error and event.step_key:  # The step's process has died. Its failure will not say how.
            self._run.stop(self._abort_at(id, event.message or ""))
        elif notice and not notice.error and "steps_interrupted" in notice.metadata:
            self._run.stop(cancellation())

    def _abort_for(self, error: BaseException) -> Abort:
        """What Dagster itself raises involves no record, since a node keeps its own errors from it."""
        if isinstance(error, EtlError | OSError) or not isinstance(error, Exception):
            return abort_of(error, None)
        first_line = str(error).strip().partition("\n")[0]
        message = f"Dagster could not go on. {type(error).__name__}: {first_line}"
        abort = abort_of(EtlError(message), None)
        if not self.a_step_failed:
            with suppress(Exception):  # The event log may be what has failed.
                self._run.log.logger.error(f"{abort.error.message}\n{frames_of(error)}")
        return abort

    def _abort_in(self, event: dg.DagsterEvent, id: str | None) -> Abort:
        """No node's code raised this, so it quotes no record: a process died, or staging or a resource failed."""
        info, ours = getattr(event.event_specific_data, "error", None), (*KINDS, EtlError.__name__)
        while info and info.cause and info.cls_name not in ours:
            info = info.cause
        if not info:
            return self._abort_at(id, event.message or "")
        if info.cls_name in _INTERRUPTIONS:
            return cancellation()
        return self._abort_at(id, info.message.partition(": ")[2] if info.cls_name in ours else info.message)

    def _abort_at(self, id: str | None, cause: str) -> Abort:
        return abort_of(EtlError(cause.strip()), self._run.plan.nodes[id] if id else None)


def supervising_executor(layout: Layout, assets: AssetMap) -> dg.ExecutorDefinition:
    @dg.executor(name=EXECUTOR_NAME, config_schema=execution_field(), requirements=requirements_of)
    def create(context: dg.InitExecutorContext) -> dg.Executor:
        return _SupervisingExecutor(context, layout, assets)

    return create


class _SupervisingExecutor(dg.Executor):
    def __init__(self, context: dg.InitExecutorContext, layout: Layout, assets: AssetMap) -> None:
        self._context = context
        self._layout = layout
        self._assets = assets

    @cached_property
    def _real(self) -> dg.Executor:
        """Made once the run has started, so that a wrong setting gets a report."""
        return chosen_executor(self._context)

    def __getattr__(self, name: str) -> Any:
        """The Celery executor finds its settings through the run's executor."""
        return getattr(self._real, name)

    @property
    def retries(self) -> Any:
        return self._real.retries

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        dagster_run: dg.DagsterRun = plan_context.dagster_run
        settings = _resource_config(dagster_run, JOB_REPORT_KEY)
        prints = settings.pop("stdout", True)
        log = RunLog(self._context.instance, dagster_run.run_id, dagster_run.job_name, plan_context.log)
        output = ReportOutput(**settings, stdout=False, reporters=CALLERS_REPORTERS.get())
        run = PipelineRun(self._layout, self._assets, log, output, supervises=True)

        with stdout_to_stderr() if prints else nullcontext(), Supervisor(run) as supervisor:
            run.params = _resource_config(dagster_run, "params")
            log.record_start(run.plan.name)
            if dagster_run.op_selection or len(execution_plan.step_keys_to_execute) < len(execution_plan.steps):
                raise ConfigError(WHOLE_RUNS_ONLY)
            events = self._real.execute(plan_context, execution_plan)
            run.open(with_partition(self._assets.pipeline, run.params, dagster_run))
            for event in events:
                supervisor.follow(event)
                yield event

        report = run.publish()
        if prints:
            print(report.to_json(), flush=True)
        if report.error and report.error.type == "CancelledError":
            raise dg.DagsterExecutionInterruptedError
        if report.error and not supervisor.a_step_failed:
            raise error_of(report)


def _resource_config(run: dg.DagsterRun, key: str) -> dict[str, Any]:
    config: Any = run.run_config
    resource = (config.get("resources") or {}).get(key) or {}
    return dict(resource.get("config") or {})


@dg.executor(name="celery", config_schema={}, requirements=dg.multiple_process_executor_requirements())
def celery_executor(_: dg.InitExecutorContext) -> dg.Executor:
    for module in ("dagster_celery", "redis"):
        driver(module, "The Celery executor", "dagster-celery==0.29.27", "celery[redis]>=5.6")
    from etl_defs.orchestration.runtime.celery_executor import ClusterExecutor

    return ClusterExecutor()


EXECUTORS = {"in_process": dg.in_process_executor, "multiprocess": dg.multiprocess_executor, "celery": celery_executor}

# A step that is forked from these imports starts five times as fast as one that is spawned.
_FORKING = {"start_method": {"forkserver": {"preload_modules": ["etl_defs.orchestration.job"]}}}
_LONGEST_TEMPORARY_FOLDER = 75
"""The fork server listens on a socket in there, and a socket's path has at most 107 bytes."""


def execution_config(name: str) -> dict[str, Any]:
    keys = {key.replace("_", "-"): key for key in EXECUTORS}
    check_known("executor", [name], keys)
    can_fork = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMPORARY_FOLDER
    return {keys[name]: _FORKING if name == "multiprocess" and can_fork else {}}


def execution_field() -> dg.Field:
    choices = dg.Selector({name: executor.config_schema.as_field() for name, executor in EXECUTORS.items()})
    return dg.Field(choices, default_value=execution_config(os.environ.get("ETL_EXECUTOR") or "in-process"))


def requirements_of(config: Mapping[str, Any]) -> Any:
    [(name, chosen)] = config.items()
    return EXECUTORS[name].get_requirements(chosen)


def chosen_executor(context: dg.InitExecutorContext) -> dg.Executor:
    [(name, chosen)] = context.executor_config.items()
    create = EXECUTORS[name].executor_creation_fn
    assert create
    return create(dg.InitExecutorContext(context.job, EXECUTORS[name], chosen, context.instance))  # type: ignore[arg-type]
