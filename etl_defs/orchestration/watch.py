"""Follows a run's Dagster events, to tell its progress and to notice steps that fail outside the engine."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import dagster as dg

from etl_defs.engine.diagnosis import abort_of
from etl_defs.engine.outcome import Abort, Outcome
from etl_defs.engine.reporting import node_report, own_report
from etl_defs.engine.run import Run
from etl_defs.engine.staging.folder import cancellation
from etl_defs.errors import KINDS, EtlError
from etl_defs.orchestration.layout import Layout
from etl_defs.orchestration.reporter import attempt
from etl_defs.report.progress import ProgressReporter


def tell(reporters: Sequence[ProgressReporter], log: logging.Logger, event: str, *arguments: object) -> None:
    """A reporter need only have the methods that it cares about."""
    for reporter in reporters:
        if method := getattr(reporter, event, None):
            attempt(partial(method, *arguments), "A progress reporter", log)


class Watch:
    """It keeps what it has seen, since staging may fill up or go out of reach before the report is made."""

    def __init__(self, run: Run, layout: Layout, reporters: Sequence[ProgressReporter], log: logging.Logger) -> None:
        self.abort: Abort | None = None
        self.outcomes: dict[str, Outcome] = {}
        self.a_step_failed = False
        self._run = run
        self._node_ids = layout.node_ids_by_step_key()
        self._running: set[str] = set()
        self._tell = partial(tell, reporters, log)
        self._tell("on_run_start", run.plan.name, run.id, list(run.plan.nodes))

    def see(self, event: dg.DagsterEvent) -> None:
        id = self._node_ids.get(event.step_key or "")
        notice = event.engine_event_data if event.is_engine_event else None
        if event.is_step_failure or event.is_resource_init_failure:
            self.a_step_failed = True
            self.stop(self._abort_of(event, id))
        elif notice and notice.error and event.step_key:  # The step's process has died. Its failure will not say how.
            self.stop(self._abort_at(id, event.message or ""))
        elif notice and not notice.error and "steps_interrupted" in notice.metadata:
            self.stop(cancellation())

        # A Celery worker's events come only when its step is over, so the step starts when it is sent.
        if id and id not in self._running and (event.is_step_start or (notice and notice.marker_start)):
            self._read()
            if self._run.plan.nodes[id].catching or not self.abort:
                self._running.add(id)
                self._tell("on_node_start", id)
        elif id in self._running and id and (event.is_step_success or event.is_step_failure):
            self._running.remove(id)
            self._read(id)
            node, outcome = self._run.plan.nodes[id], self.outcomes.get(id)
            self._tell("on_node_complete", node_report(node, outcome), own_report(node, outcome))

    def stop(self, abort: Abort) -> None:
        """The first error stands."""
        with suppress(EtlError, OSError):
            self.abort = self.abort or self._run.staging.aborted()
            self._run.staging.mark_aborted(self.abort or abort)
        self.abort = self.abort or abort

    def finish(self) -> None:
        self._read(*(id for id in self._run.plan.nodes if id not in self.outcomes))

    def _read(self, *node_ids: str) -> None:
        """Whether the run is aborted, and these nodes' outcomes."""
        try:
            self.abort = self.abort or self._run.staging.aborted()
            self.outcomes.update((id, outcome) for id in node_ids if (outcome := self._run.staging.outcome(id)))
        except (EtlError, OSError) as error:
            self.abort = self.abort or abort_of(error, None)

    def _abort_of(self, event: dg.DagsterEvent, id: str | None) -> Abort:
        """No node's code raised this, so it quotes no record: a process died, or staging or a resource failed."""
        info, ours = getattr(event.event_specific_data, "error", None), (*KINDS, EtlError.__name__)
        while info and info.cause and info.cls_name not in ours:
            info = info.cause
        if not info:
            return self._abort_at(id, event.message or "")
        if info.cls_name in ("DagsterExecutionInterruptedError", "KeyboardInterrupt"):
            return cancellation()
        return self._abort_at(id, info.message.partition(": ")[2] if info.cls_name in ours else info.message)

    def _abort_at(self, id: str | None, cause: str) -> Abort:
        return abort_of(EtlError(cause.strip()), self._run.plan.nodes[id] if id else None)
