"""Following a run while it goes on."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from etl_defs.report.model import GraphRunReport, NodeReport
from etl_defs.scratch import write_atomically

_RENEW_SECONDS = 2


class ProgressReporter:
    """Follows a run. Override what you need. A reporter that raises is logged, and never fails the run.

    Example:
        >>> class Timings(etl.ProgressReporter):
        ...     def on_node_complete(self, node, node_report):
        ...         print(node.id, node.duration_ms)
        >>> etl.run(orders, reporters=[Timings()])
    """

    def on_run_start(self, pipeline: str, run_id: str, node_ids: list[str]) -> None:
        """The graph is about to start."""

    def on_node_start(self, node_id: str) -> None:
        """A node has begun its work."""

    def on_node_complete(self, node: NodeReport, node_report: Any) -> None:
        """A node has ended, or aborted the run. `node_report` is its entry in the report's `nodeReports`."""

    def on_errors_caught(self, guard: NodeReport, node_id: str, count: int) -> None:
        """A node has sent `count` errors to its guard, whose `caught` and `caught_errors` are those so far."""

    def on_run_end(self, report: GraphRunReport) -> None:
        """The run has ended, whatever its status."""


class ProgressFile(ProgressReporter):
    """Atomically rewrites a JSON file with the run so far, and at the end with its report.

    It renews `updatedAt` every few seconds, so that a reader can tell a long node from a killed run.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._progress: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._ended = threading.Event()

    def on_run_start(self, pipeline: str, run_id: str, node_ids: list[str]) -> None:
        self._ended = threading.Event()
        with self._changing() as progress:
            progress.update(pipeline=pipeline, runId=run_id, nodes=[], nodeReports={}, metrics={}, runningNodes=[])
        threading.Thread(target=self._renew, args=[self._ended], daemon=True).start()

    def on_node_start(self, node_id: str) -> None:
        with self._changing() as progress:
            progress["runningNodes"].append(node_id)

    def on_node_complete(self, node: NodeReport, node_report: Any) -> None:
        with self._changing() as progress:
            progress["runningNodes"].remove(node.id)
            progress["nodes"].append(node.model_dump(mode="json"))
            progress["nodeReports"][node.id] = node_report

    def on_errors_caught(self, guard: NodeReport, node_id: str, count: int) -> None:
        with self._changing() as progress:
            progress["metrics"][f"{node_id}:caught"] = count
            for entry in progress["nodes"]:
                if entry["id"] == guard.id:
                    entry.update(guard.model_dump(mode="json"))

    def on_run_end(self, report: GraphRunReport) -> None:
        with self._lock:
            self._ended.set()
            write_atomically(self.path, report.to_json())

    def _renew(self, ended: threading.Event) -> None:
        while not ended.wait(_RENEW_SECONDS):
            with suppress(OSError), self._changing():
                pass

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Any]]:
        with self._lock:
            yield self._progress
            if not self._ended.is_set():
                self._progress["updatedAt"] = datetime.now(UTC).isoformat(timespec="seconds")
                write_atomically(self.path, json.dumps(self._progress))
