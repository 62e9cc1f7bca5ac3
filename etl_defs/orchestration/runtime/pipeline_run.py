"""One pipeline in one Dagster run, as one of the run's processes sees it.

The opening op opens it, each node's op runs its node, and the last step closes it, which makes the report.
Steps in other processes join it through staging. Our own jobs also have a supervisor, which outlives every step.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from etl_defs.engine.diagnosis import abort_of
from etl_defs.engine.execute import collect, execute
from etl_defs.engine.handle import Handle
from etl_defs.engine.outcome import Abort, Outcome
from etl_defs.engine.reporting import build_report, guard_report, node_report, own_report, shown_params
from etl_defs.engine.run import Run, check_connectors, finish_sinks, open_staging
from etl_defs.engine.signals import on_cancellation, signals_held
from etl_defs.engine.staging.folder import Role, Staging, cancellation
from etl_defs.engine.timers import every
from etl_defs.errors import CancelledError, ConfigError, EtlError
from etl_defs.orchestration.asset_events import AssetEvent, asset_events
from etl_defs.orchestration.asset_map import AssetMap
from etl_defs.orchestration.graph.layout import CLOSING_OP, Layout
from etl_defs.orchestration.runtime.liveness import wait_for_nodes, working_on
from etl_defs.orchestration.runtime.report_output import ReportOutput, never_fatal
from etl_defs.orchestration.runtime.run_log import RunLog
from etl_defs.plan.model import Node, Outlet
from etl_defs.plan.params import resolve_params
from etl_defs.report.failure import build_failed_report
from etl_defs.report.model import GraphRunReport

HEARTBEAT_SECONDS = 30
STAGING_ERRORS = (EtlError, OSError)

_START, _REPORT = "start", "report"
_HANDLE: TypeAdapter[Handle | None] = TypeAdapter(Handle | None)


class PipelineRun:
    """It keeps what it has seen, since staging may fill up or go out of reach before the report is made."""

    def __init__(
        self, layout: Layout, assets: AssetMap | None, log: RunLog, output: ReportOutput, *, supervises: bool = False
    ) -> None:
        self.layout = layout
        self.plan = layout.plan
        self.log = log
        self.abort: Abort | None = None
        self.report: GraphRunReport | None = None
        self.report_is_logged = False
        self.steps_started = 0
        self.started_at = datetime.now(UTC)
        self.params: Mapping[str, Any] = {}
        self._assets = assets
        self._output = output
        self._supervises = supervises
        self._is_supervised = supervises
        self._run: Run | None = None
        self._outcomes: dict[str, Outcome] = {}
        self._started: set[str] = set()
        self._running: set[str] = set()
        self._made_report = False
        self._published = False
        self._resources = ExitStack()

    def open(self, params: Mapping[str, Any]) -> None:
        """Checks the parameters and the connectors, and makes the staging."""
        self.params = resolve_params(self.plan.params, params)
        check_connectors(self.plan, self.params)
        role: Role = "own" if self._supervises else "create"
        staging = self._resources.enter_context(open_staging(self.plan.name, self.log.run_id, role))
        start = [self.started_at.isoformat(), to_jsonable_python(self.params), self._supervises]
        staging.write(_START, json.dumps(start))
        self._attach(staging)
        self._notify("on_run_start", self.plan.name, self.log.run_id, list(self.plan.nodes))

    def join(self) -> bool:
        """Returns whether the run is open, in this process or another."""
        if self._run or self._supervises:
            return self._run is not None
        staging = self._resources.enter_context(open_staging(self.plan.name, self.log.run_id, "join"))
        if (start := staging.read(_START)) is None:
            return False
        started_at, params, self._is_supervised = json.loads(start)
        self.started_at = datetime.fromisoformat(started_at)
        self.params = resolve_params(self.plan.params, params)
        self._attach(staging)
        return True

    @property
    def is_closed(self) -> bool:
        return bool(self.report or (self._run and self._run.staging.read(_REPORT)))

    def run_node(self, node: Node, log: Any) -> Outcome | None:
        """Returns None if the node was not to run. A fatal error is not raised, but left in `abort`."""
        assert self._run
        if self.abort and not node.catching:
            return None
        with working_on(self._run.staging, node.id):
            self.node_started(node.id)
            try:
                inputs = [self._records_at(outlet) for outlet in node.inputs]
                with on_cancellation(self._run.db.connection.interrupt):
                    outcome = execute(self._run, node, inputs, log)
                if outcome:
                    self._outcomes[node.id] = outcome
            finally:
                self.node_ended(node.id)
        return outcome

    def collect_errors(self, guard: str, log: Any) -> int:
        """Makes the envelopes of a guard's scope the input of its catch branch, and returns their number."""
        assert self._run
        envelopes = collect(self._run, guard, log)
        self._run.staging.write(f"caught by {guard}", _HANDLE.dump_json(envelopes).decode())
        return envelopes.count if envelopes else 0

    def node_started(self, id: str) -> None:
        self.refresh()
        if id not in self._started and (self.plan.nodes[id].catching or not self.abort):
            self._started.add(id)
            self._running.add(id)
            self._notify("on_node_start", id)

    def node_ended(self, id: str) -> None:
        self.refresh(*({id} - self._outcomes.keys()))
        if id not in self._running:
            return
        self._running.remove(id)
        node, outcome = self.plan.nodes[id], self._outcomes.get(id)
        self._notify("on_node_complete", node_report(node, outcome), own_report(node, outcome))
        if node.guard and outcome and outcome.caught:
            guard = guard_report(self.plan, node.guard, self._outcomes)
            self._notify("on_errors_caught", guard, id, outcome.caught)

    def refresh(self, *node_ids: str) -> None:
        """Reads whether the run is aborted, and these nodes' outcomes."""
        if not self._run:
            return
        try:
            self.abort = self.abort or self._run.staging.aborted()
            for id in node_ids:
                if outcome := self._run.staging.outcome(id):
                    self._outcomes[id] = outcome
        except STAGING_ERRORS as error:
            node = self.plan.nodes[node_ids[0]] if len(node_ids) == 1 else None
            self.abort = self.abort or abort_of(error, node)

    def stop(self, abort: Abort) -> bool:
        """Aborts the run, unless an earlier error has. Returns whether the other processes can learn of it."""
        try:
            if self._run:
                self._run.staging.mark_aborted(self.abort or abort)
                self.abort = self.abort or self._run.staging.aborted()
            return self._run is not None
        except STAGING_ERRORS:
            return False
        finally:
            self.abort = self.abort or abort

    def wait_for_other_steps(self) -> None:
        with suppress(*STAGING_ERRORS):
            if self._run:
                wait_for_nodes(self._run.staging, self.plan.nodes)

    def has_work_after_abort(self) -> bool:
        """Whether a catch branch or a final step is still to run."""
        if any(node.step.final for node in self.plan.nodes.values()):
            return True
        self.refresh(*self.plan.scopes)
        return any(self._outcomes[guard].output for guard in self.plan.scopes if guard in self._outcomes)

    def close(self) -> GraphRunReport | None:
        """Makes the report, and returns it unless another call, in whichever process, has made one before."""
        if self.report:
            return None
        self.refresh(*self.plan.nodes)
        self.report = self._build_report()
        self._made_report = True
        if self._run:
            with suppress(*STAGING_ERRORS):
                own = f"{uuid4().hex} {self.report.model_dump_json()}"
                self._run.staging.write(_REPORT, own, replace=False)
                if (first := self._run.staging.read(_REPORT) or own) != own:
                    self.report = GraphRunReport.model_validate_json(first.partition(" ")[2])
                    self._made_report = False
        return self.report if self._made_report else None

    def asset_events(self) -> Iterator[AssetEvent]:
        if self._assets and self.report and self._run:
            yield from asset_events(self._assets, self.report, self._outcomes, self.params)

    def publish(self) -> GraphRunReport:
        """Closes the run if no step has, and hands the report to everyone who is to get it, once."""
        self.close()
        self.refresh()
        report, logger = self.report, self.log.logger
        assert report
        if self._published:
            return report
        self._published = True
        with never_fatal("Recording the report in Dagster", logger):
            if not self.report_is_logged:
                self.log.record_report(report, self.asset_events())
            self.log.record_status(report)
            if report.error and report.error.node_id:
                self.log.mark_step_failed(report, self.layout.step_key(report.error.node_id), CLOSING_OP)
        self._output.emit(report, self.abort.detail if self.abort and report.error else "", logger)
        return report

    def leave(self) -> None:
        """This process has run its last step. Without a supervisor, the one that ends the run publishes it."""
        with signals_held(), self._resources:  # Or a late signal would leave half of the staging behind.
            if self._is_supervised:
                return
            # A process with several steps has had all that will ever run.
            interrupted = self.abort is not None and self.abort.is_cancellation
            if not self.report and self._run and (self.steps_started > 1 or interrupted):
                self.stop(cancellation("The Dagster run ended before the pipeline had finished."))
                self.wait_for_other_steps()
                self.close()
            if self._made_report:
                self.publish()
                if self._run:
                    self._run.staging.remove()

    def end_from_outside(self, abort: Abort) -> None:
        """For a run whose processes are all gone."""
        with self._resources:
            with suppress(*STAGING_ERRORS):
                self.join()
            self.stop(abort)
            self.publish()
            if self._run:
                self._run.staging.remove()

    def _attach(self, staging: Staging) -> None:
        # A supervisor's process runs either all nodes or none.
        run = Run(self.plan, self.log.run_id, self.params, staging, in_one_process=self._supervises)
        self._run = self._resources.enter_context(closing(run))

        def heartbeat() -> None:
            if not self.report and not self.log.heartbeat():  # Another run may have taken its place by now.
                staging.mark_aborted(cancellation("Dagster has ended the run."))

        if not self.log.instance.is_ephemeral:
            self._resources.enter_context(every(HEARTBEAT_SECONDS, heartbeat))

    def _records_at(self, outlet: Outlet) -> Handle | None:
        assert self._run
        if outlet.catch:
            return _HANDLE.validate_json(self._run.staging.read(f"caught by {outlet.node}") or "null")
        outcome = self._outcomes.get(outlet.node) or self._run.staging.outcome(outlet.node)
        return outcome.output if outcome else None

    def _build_report(self) -> GraphRunReport:
        if not self._run:
            assert self.abort
            error = _error_before_start(self.abort)
            params, run_id = shown_params(self.params), self.log.run_id
            return build_failed_report(self.plan.name, error, params=params, run_id=run_id, started_at=self.started_at)
        if not self.abort:
            try:
                finish_sinks(self._run)
            except STAGING_ERRORS as failure:
                self.stop(abort_of(failure, None))
        return build_report(self._run, self._outcomes, self.started_at, self.abort.error if self.abort else None)

    def _notify(self, event: str, *arguments: object) -> None:
        if self._supervises or not self._is_supervised:
            self._output.notify(self.log.logger, event, *arguments)


def _error_before_start(abort: Abort) -> EtlError:
    return (CancelledError if abort.is_cancellation else ConfigError)(abort.error.message)
