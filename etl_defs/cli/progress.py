"""A run's progress for people: live on a terminal, and as plain lines elsewhere."""

from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from etl_defs.report.model import GraphRunReport, NodeReport
from etl_defs.report.progress import ProgressReporter
from etl_defs.report.text import node_line


class ConsoleProgress(ProgressReporter):
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._bar = Progress(
            SpinnerColumn(),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
        )
        self._task = self._bar.add_task("")
        self._running: list[str] = []

    def on_run_start(self, pipeline: str, run_id: str, node_ids: list[str]) -> None:
        self._bar.update(self._task, total=len(node_ids))
        if self._console.is_terminal:
            self._bar.start()

    def on_node_start(self, node_id: str) -> None:
        self._running.append(node_id)
        self._bar.update(self._task, description=", ".join(self._running))

    def on_node_complete(self, node: NodeReport, node_report: Any) -> None:
        self._running.remove(node.id)
        self._bar.update(self._task, advance=1, description=", ".join(self._running))
        if node.finished_at:
            self._console.print(node_line(node), style="yellow" if node.rejected else None)

    def on_errors_caught(self, guard: NodeReport, node_id: str, count: int) -> None:
        self._console.print(f"{node_id}: {count:,} caught by {guard.id}", style="yellow")

    def on_run_end(self, report: GraphRunReport) -> None:
        if self._console.is_terminal:
            self._bar.stop()
