"""The ops of a pipeline: one that opens the run, one for each node, one for each guard's errors, and one that closes.

Dagster abandons all that waits for an op that raises. So a node that fails raises only if no catch branch is still to
run. Otherwise it leaves the abort in staging, and the closing op raises for it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, ClassVar, TypeAlias

import dagster as dg

from etl_defs.engine.diagnosis import abort_of
from etl_defs.engine.outcome import Outcome
from etl_defs.engine.reporting import metrics_of
from etl_defs.engine.signals import signals_held
from etl_defs.engine.staging.folder import cancellation
from etl_defs.errors import ConfigError, EtlError
from etl_defs.orchestration.asset_events import AssetEvent, table_schema
from etl_defs.orchestration.asset_map import AssetMap
from etl_defs.orchestration.graph.layout import CLOSING_OP, OPENING_OP, Layout
from etl_defs.orchestration.history import logged_reports, report_event
from etl_defs.orchestration.names import UniqueNames, dagster_name
from etl_defs.orchestration.params import with_partition
from etl_defs.orchestration.runtime.executor import EXECUTOR_NAME, WHOLE_RUNS_ONLY
from etl_defs.orchestration.runtime.pipeline_run import STAGING_ERRORS, PipelineRun
from etl_defs.orchestration.runtime.resources import ASSET_REPORT_KEY, IO_MANAGER_KEY, JOB_REPORT_KEY
from etl_defs.orchestration.watermarks import next_watermarks
from etl_defs.plan.model import Node, Outlet
from etl_defs.report.failure import with_report
from etl_defs.report.model import GraphRunReport
from etl_defs.report.text import closing_line, health_of

RECORDS, AFTER = "records", "after"

Context: TypeAlias = dg.OpExecutionContext
Compute: TypeAlias = Callable[[Context, PipelineRun], Iterator[Any]]

_NO_STAGING = (
    "This step cannot see the run's staging. A pipeline runs only as a whole, "
    "and steps on several machines need the same s3:// ETL_STAGING."
)


def input_names(node: Node) -> list[str]:
    if node.step.input_names:
        names = UniqueNames(AFTER)
        return [names.new(name) for name in node.step.input_names]
    return [RECORDS] if len(node.inputs) == 1 else [f"{RECORDS}_{n + 1}" for n in range(len(node.inputs))]


class Ops(ABC):
    """Makes the ops of one graph. A job's and the assets' differ only in how they open and close."""

    resource_key: ClassVar[str]
    graph_suffix: ClassVar[str]

    def __init__(self, layout: Layout, asset_map: AssetMap) -> None:
        self.layout = layout
        self.asset_map = asset_map
        self.graph_name = dagster_name(layout.plan.name) + self.graph_suffix
        self.inputs: dict[dg.AssetKey, str] = {}
        """The opening op's input for each upstream asset."""
        self.output_names: list[str] = []
        """The closing op's."""

    def definition_name(self, path: Iterable[str]) -> str:
        """Definitions must differ across a whole project. The graph shows each under its short name."""
        return "__".join((self.graph_name, *path))

    @abstractmethod
    def opening_op(self) -> dg.OpDefinition: ...

    def node_op(self, node: Node, position: int) -> dg.OpDefinition:
        waits = not node.inputs or self.layout.order.waits.get(node.id)
        return self._op(
            self.layout.paths[Outlet(node.id)],
            partial(self._run_node, node),
            f"`{node.id}`: {node.purpose}",
            ins=[*input_names(node), *([AFTER] if waits else [])],
            position=position,
            tags={"kind": node.step.kind, "etl/node": node.id},
        )

    def collector_op(self, guard: str) -> dg.OpDefinition:
        path = self.layout.paths[Outlet(guard, catch=True)]
        description = f"Collects the errors that `{guard}` has caught"
        return self._op(path, partial(self._collect, guard), description, ins=[AFTER], tags={"kind": "catch"})

    def closing_op(self) -> dg.OpDefinition:
        description = "Gives the report, records the assets and checks, and fails the run if a node has aborted it"
        return self._op([CLOSING_OP], self._close, description, ins=[AFTER], outs=self.output_names)

    def _op(
        self,
        path: Iterable[str],
        compute: Compute,
        description: str,
        *,
        ins: Iterable[str] = (),
        outs: Iterable[str] = (RECORDS,),
        position: int = 0,
        tags: Mapping[str, str] | None = None,
        resources: Iterable[str] = (),
        config_schema: Mapping[str, dg.Field] | None = None,
    ) -> dg.OpDefinition:
        def start(context: Context, _: Mapping[str, Any]) -> Iterator[Any]:
            runs = getattr(context.resources, self.resource_key)
            run: PipelineRun = runs.get(self.layout, self._assets_in(context))
            run.steps_started += 1
            return _cancellable(run, context, compute)

        # Nodes run in the order of their declaration, and before other assets, so that staging does not linger.
        # Celery has only ten priorities. It gets its default, without which it warns.
        priorities = {"dagster/priority": len(self.layout.plan.nodes) - position, "dagster-celery/priority": 5}
        return dg.OpDefinition(
            start,
            self.definition_name(path),
            ins={name: dg.In(dg.Nothing) for name in ins},
            outs={name: dg.Out(dg.Nothing, is_required=False, io_manager_key=IO_MANAGER_KEY) for name in outs},
            description=description,
            config_schema=config_schema,
            required_resource_keys={self.resource_key, *resources},
            tags={**(tags or {}), **priorities},
        )

    def _assets_in(self, context: Context) -> AssetMap:
        return self.asset_map

    def _open(self, context: Context, run: PipelineRun, params: Callable[[], Mapping[str, Any]]) -> Iterator[Any]:
        try:
            run.log.record_start(run.plan.name)
            self._refuse_a_subset(context)
            run.open(params())
        except STAGING_ERRORS as error:
            run.stop(abort_of(error, None))
        if run.abort:
            yield from self._report(context, run)
        yield dg.Output(None, RECORDS)

    def _refuse_a_subset(self, context: Context) -> None:
        prefix = str(context.op_handle).removesuffix(OPENING_OP)
        own = {prefix + ".".join(path) for path in (*self.layout.paths.values(), [CLOSING_OP])}
        selected = context.run.step_keys_to_execute
        if context.run.op_selection or (selected is not None and not own <= set(selected)):
            raise ConfigError(WHOLE_RUNS_ONLY)

    def _run_node(self, node: Node, context: Context, run: PipelineRun) -> Iterator[Any]:
        outcome, must_raise = None, False
        try:
            if not _is_open(context, run):
                # After a step has raised, a skipped output can leave Dagster's in-process executor waiting for ever.
                yield from _not_run(context, run, node, skip=False)
                return
            if context.retry_number:
                raise EtlError("The step's process has died. It may have committed, so it is not tried again.")
            outcome = run.run_node(node, context.log)
        except STAGING_ERRORS as error:
            must_raise = not run.stop(abort_of(error, node))

        if outcome and outcome.output:
            yield dg.Output(None, RECORDS, _output_metadata(outcome))
            return
        if run.abort and run.abort.is_cancellation:
            raise dg.DagsterExecutionInterruptedError
        failed_here = run.abort is not None and (outcome is not None or run.abort.error.node_id == node.id)
        if failed_here and not must_raise and run.abort and run.abort.error.node_id in self._blamed_by(node):
            run.wait_for_other_steps()
            must_raise = not run.has_work_after_abort()
        if must_raise:
            yield from self._report(context, run)
        may_skip = Outlet(node.id) not in self.layout.never_skipped and _waits_for_steps(context)
        if outcome:
            yield from () if may_skip else [dg.Output(None, RECORDS)]
        else:
            yield from _not_run(context, run, node, skip=may_skip)

    def _blamed_by(self, node: Node) -> Collection[str]:
        """The nodes for which this one can abort the run. The first sink checks on all the others."""
        if node.id == self.layout.order.lead_sink:
            return self.layout.order.waits
        return [node.id]

    def _collect(self, guard: str, context: Context, run: PipelineRun) -> Iterator[Any]:
        caught, must_raise = 0, False
        try:
            if _is_open(context, run):
                caught = run.collect_errors(guard, context.log)
        except STAGING_ERRORS as error:
            must_raise = not run.stop(abort_of(error, run.plan.nodes[guard]))
        if must_raise:
            yield from self._report(context, run)
        yield dg.Output(None, RECORDS, {"caught": caught})

    def _close(self, context: Context, run: PipelineRun) -> Iterator[Any]:
        try:
            if not _is_open(context, run):
                raise dg.Failure("The pipeline has failed.", allow_retries=False)
        except STAGING_ERRORS as error:
            run.stop(abort_of(error, None))
        run.refresh()
        if run.abort and run.abort.is_cancellation:
            raise dg.DagsterExecutionInterruptedError
        yield from self._report(context, run, owns_outputs=True)

    def _report(self, context: Context, run: PipelineRun, *, owns_outputs: bool = False) -> Iterator[Any]:
        """Closes the run, logs its report and its assets, and raises if it has failed."""
        with signals_held():
            report = run.close()
        if report:
            yield report_event(report)
            run.report_is_logged = True
            for event in run.asset_events():
                yield self._as_output(context, event) if owns_outputs else event
        assert run.report
        if self._fails_the_step(run.report):
            raise with_report(dg.Failure(closing_line(run.report), allow_retries=False), run.report)

    def _as_output(self, context: Context, event: AssetEvent) -> Any:
        return event

    def _fails_the_step(self, report: GraphRunReport) -> bool:
        return not report.ok


class JobOps(Ops):
    resource_key = JOB_REPORT_KEY
    graph_suffix = "__job"

    def opening_op(self) -> dg.OpDefinition:
        def compute(context: Context, run: PipelineRun) -> Iterator[Any]:
            if context.job_def.executor_def.name == EXECUTOR_NAME:  # It has opened the run.
                yield dg.Output(None, RECORDS)
                return
            run.params = given = context.resources.params
            yield from self._open(context, run, partial(with_partition, self.asset_map.pipeline, given, context.run))

        return self._op([OPENING_OP], compute, _OPENING_DESCRIPTION, resources=["params"])


class AssetOps(Ops):
    """The closing op owns the output of every asset and check, since only it runs whatever else has failed."""

    resource_key = ASSET_REPORT_KEY
    graph_suffix = "_pipeline"

    def __init__(self, layout: Layout, asset_map: AssetMap, config_schema: Mapping[str, dg.Field]) -> None:
        super().__init__(layout, asset_map)
        self._config_schema = config_schema
        names = UniqueNames()
        feeding = {id for sink in asset_map.sinks.values() for id in asset_map.upstream[sink.node.id]}
        self.inputs = {source.key: names.new(id) for id, source in asset_map.sources.items() if id in feeding}
        self.sink_outputs = {sink.key: names.new(id) for id, sink in asset_map.sinks.items()}
        self.check_outputs = {key: names.new(f"check_{key.name}") for key in asset_map.checks.values()}
        self.output_names = [*self.sink_outputs.values(), *self.check_outputs.values()]

    def opening_op(self) -> dg.OpDefinition:
        def compute(context: Context, run: PipelineRun) -> Iterator[Any]:
            run.params = context.op_config
            yield from self._open(context, run, partial(self._params, context))

        inputs = self.inputs.values()
        return self._op([OPENING_OP], compute, _OPENING_DESCRIPTION, ins=inputs, config_schema=self._config_schema)

    def _params(self, context: Context) -> dict[str, Any]:
        if not context.selected_asset_keys:
            raise ConfigError("A contract is checked while its pipeline writes. Materialize the asset instead.")
        given = with_partition(self.asset_map.pipeline, context.op_config, context.run)
        return next_watermarks(context.instance, self.layout.plan, given) | given

    def _assets_in(self, context: Context) -> AssetMap:
        """Dagster may have changed the keys since the ops were made, as `key_prefix` does."""
        inputs, outputs = context.assets_def.node_keys_by_input_name, context.assets_def.node_keys_by_output_name
        new = {key: inputs.get(name, key) for key, name in self.inputs.items()}
        new |= {key: outputs.get(name, key) for key, name in self.sink_outputs.items()}
        return self.asset_map.with_keys(new)

    def _as_output(self, context: Context, event: AssetEvent) -> Any:
        """The whole pipeline runs whichever of its assets are selected, but only those may have an output."""
        if isinstance(event, dg.AssetMaterialization) and event.asset_key in context.selected_asset_keys:
            return dg.Output(None, context.output_for_asset_key(event.asset_key), event.metadata)
        if isinstance(event, dg.AssetCheckEvaluation) and event.asset_check_key in context.selected_asset_check_keys:
            return dg.AssetCheckResult(
                passed=event.passed,
                asset_key=event.asset_key,
                check_name=event.check_name,
                metadata=event.metadata,
                severity=event.severity,
                description=event.description,
            )
        return event

    def _fails_the_step(self, report: GraphRunReport) -> bool:
        """Nothing downstream may build on a blocked delivery."""
        return health_of(report) in ("blocked", "failed")


_OPENING_DESCRIPTION = "Checks the parameters and the connectors, and makes the run's staging"


def _cancellable(run: PipelineRun, context: Context, compute: Compute) -> Iterator[Any]:
    try:
        if context.run.is_finished:  # The step has waited for a worker for longer than its run did.
            raise dg.DagsterExecutionInterruptedError
        yield from compute(context, run)
    except (KeyboardInterrupt, dg.DagsterExecutionInterruptedError):
        run.stop(cancellation())
        raise


def _is_open(context: Context, run: PipelineRun) -> bool:
    """False once a step that failed has closed the run, and perhaps removed its staging."""
    if run.report or run.join():
        return not run.is_closed
    if run.plan.name in logged_reports(context.instance, context.run.run_id):
        return False
    raise ConfigError(_NO_STAGING)


def _waits_for_steps(context: Context) -> bool:
    """An executor that waits for outputs instead would wait for ever for one that is skipped."""
    return "'require_upstream_step_success': False" not in repr(context.run.run_config.get("execution"))


def _not_run(context: Context, run: PipelineRun, node: Node, *, skip: bool) -> Iterator[Any]:
    """Dagster has no way for a step that has started to count as skipped."""
    if run.abort or not skip:
        context.log.warning(f"{node.id} did not run, since the run had stopped before it.", extra={"console": False})
    if not skip:
        yield dg.Output(None, RECORDS, {"ran": False})


def _output_metadata(outcome: Outcome) -> dict[str, Any]:
    assert outcome.output
    return {
        **outcome.model_dump(include={"extracted", "written", "rejected"}),
        **dict(metrics_of(outcome)),
        "columns": table_schema(outcome.output.columns),
    }
