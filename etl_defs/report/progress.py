"""Following a run while it goes on."""

import json
from pathlib import Path
from typing import Any
from uuid import uuid4

from etl_defs.report.model import GraphRunReport, NodeReport


class ProgressReporter:
    """Override what you need. A reporter that raises is logged, and never fails a run."""

    def on_run_start(self, pipeline: str, run_id: str, node_ids: list[str]) -> None:
        """The graph is about to start."""

    def on_node_start(self, node_id: str) -> None:
        """A node has begun its work."""

    def on_node_complete(self, node: NodeReport, node_report: Any) -> None:
        """A node has ended, or aborted the run. `node_report` is its entry in the report's `nodeReports`."""

    def on_run_end(self, report: GraphRunReport) -> None:
        """The run has ended, whatever its status."""


class ProgressFile(ProgressReporter):
    """Atomically rewrites a JSON file with the run so far, and at the end with its report."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._progress: dict[str, Any] = {}

    def on_run_start(self, pipeline: str, run_id: str, node_ids: list[str]) -> None:
        self._progress = {"pipeline": pipeline, "runId": run_id, "nodes": [], "nodeReports": {}, "runningNodes": []}
        self._write(json.dumps(self._progress))

    def on_node_start(self, node_id: str) -> None:
        self._progress["runningNodes"].append(node_id)
        self._write(json.dumps(self._progress))

    def on_node_complete(self, node: NodeReport, node_report: Any) -> None:
        self._progress["runningNodes"].remove(node.id)
        self._progress["nodes"].append(node.model_dump(mode="json"))
        self._progress["nodeReports"][node.id] = node_report
        self._write(json.dumps(self._progress))

    def on_run_end(self, report: GraphRunReport) -> None:
        self._write(report.to_json())

    def _write(self, text: str) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_name(f".{self.path.name}.{uuid4().hex}")
        draft.write_text(text, encoding="utf-8")
        draft.replace(self.path)
