"""Follows a run's Dagster events, to tell its progress and to notice steps that fail outside the engine."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import dagster as dg

from etl_defs.connectors.secrets import scrub
from etl_defs.engine.outcome import Abort
from etl_defs.engine.reporting import node_report, own_report
from etl_defs.engine.run import Run
from etl_defs.orchestration.layout import Layout
from etl_defs.orchestration.reporter import attempt
from etl_defs.report.model import RunError
from etl_defs.report.progress import ProgressReporter

_KINDS = {"source": "ExtractError", "sink": "LoadError"}


def tell(reporters: Sequence[ProgressReporter], log: logging.Logger, event: str, *arguments: object) -> None:
    """A reporter need only have the methods that it cares about."""
    for reporter in reporters:
        if method := getattr(reporter, event, None):
            attempt(partial(method, *arguments), "A progress reporter", log)


class Watch:
    def __init__(self, run: Run, layout: Layout, reporters: Sequence[ProgressReporter], log: logging.Logger) -> None:
        self.abort: Abort | None = None
        """Kept here too, since a full disk can stop the marker from being written."""
        self.a_step_failed = False
        self._run = run
        self._node_ids = layout.node_ids_by_step_key()
        self._running: set[str] = set()
        self._tell = partial(tell, reporters, log)
        self._tell("on_run_start", run.plan.name, run.id, list(run.plan.nodes))

    def see(self, event: dg.DagsterEvent) -> None:
        id = self._node_ids.get(event.step_key or "")
        if event.is_step_failure or event.is_resource_init_failure:
            self.a_step_failed = True
            self.stop(self._abort_of(event, id))
        if id and event.is_step_start and (self._run.plan.nodes[id].catching or not self._run.staging.aborted()):
            self._running.add(id)
            self._tell("on_node_start", id)
        elif id in self._running and id and (event.is_step_success or event.is_step_failure):
            self._running.remove(id)
            node, outcome = self._run.plan.nodes[id], self._run.staging.outcome(id)
            self._tell("on_node_complete", node_report(node, outcome), own_report(node, outcome))

    def stop(self, abort: Abort) -> None:
        """The first error stands."""
        self.abort = self.abort or self._run.staging.aborted() or abort
        with suppress(OSError):
            self._run.staging.mark_aborted(self.abort)

    def _abort_of(self, event: dg.DagsterEvent, id: str | None) -> Abort:
        """No node's code raised this, so it quotes no record: a process died, or staging or a resource failed."""
        info = getattr(event.event_specific_data, "error", None)
        while info and info.cause:
            info = info.cause
        node = self._run.plan.nodes[id] if id else None
        cause = info.message.strip() if info else event.message or ""
        kind = _KINDS.get(node.step.kind, "TransformError") if node else "TransformError"
        if info and info.cls_name in ("DagsterExecutionInterruptedError", "KeyboardInterrupt"):
            kind, cause = "CancelledError", "The run was cancelled."
        return Abort(error=RunError(type=kind, message=scrub(cause), stage=node.name if node else None, node_id=id))
