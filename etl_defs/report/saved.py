"""A saved report: reading it, and printing it for people."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from etl_defs.errors import ConfigError, first_fault
from etl_defs.report.model import GraphRunReport
from etl_defs.report.text import delivery_health, health_of

_HEALTH_STYLES = {"ok": "bold green", "warning": "bold yellow"}
_COUNTERS = ("caught", "filtered", "unmatched")
_UNLIMITED = 10_000


def read_report(path: Path) -> GraphRunReport:
    """From what `etl run` or `etl delivery check` printed. `-` is standard input."""
    try:
        # From bytes, json also reads the UTF-16 that a redirection in PowerShell writes.
        content = json.loads(sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes())
        match content:
            case {"runningNodes": _}:
                raise ConfigError(f"{path} is the progress of a run that has not ended.")
            case {"report": dict() as report}:
                content = report
        return GraphRunReport.model_validate(content)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except ValidationError as error:
        raise ConfigError(f"{path} is not a run's report: {first_fault(error.errors())}.") from None
    except ValueError as error:
        raise ConfigError(f"{path} is not a run's report, since it is not JSON: {error}.") from None


def print_report(report: GraphRunReport) -> None:
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _UNLIMITED)
    health = health_of(report)
    verdict = f"{report.status}, delivery {health}" if delivery_health(report) and report.ok else report.status
    status = Text(verdict, _HEALTH_STYLES.get(health, "bold red"))
    console.print(Text.assemble((report.pipeline, "bold"), ": ", status, f" in {_duration(report.duration_ms)}"))
    about = [f"{report.started_at:%Y-%m-%d %H:%M:%S %Z}", f"run {report.run_id}", report.env, report.version]
    console.print(", ".join(filter(None, about)), style="dim")
    for name, value in report.params.items():
        console.print(f"{name} = {json.dumps(value, ensure_ascii=False)}", style="dim")
    if report.nodes:
        console.print()
        console.print(_table(report))
        console.print()
    for line in _outcome(report):
        console.print(line, soft_wrap=True)


def _table(report: GraphRunReport) -> Table:
    counts = {
        "in": [node.extracted for node in report.nodes],
        "out": [node.written for node in report.nodes],
        "rejected": [node.rejected for node in report.nodes],
        **{name: [int(report.metrics.get(f"{node.id}:{name}", 0)) for node in report.nodes] for name in _COUNTERS},
    }
    shown = {name: numbers for name, numbers in counts.items() if name in ("in", "out") or any(numbers)}
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column("node", overflow="fold")
    for name in (*shown, "time"):
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column("", no_wrap=True)

    slowest = max(report.nodes, key=lambda node: node.duration_ms)
    for row, node in enumerate(report.nodes):
        note, style = "", ""
        if report.error and report.error.node_id == node.id:
            note, style = "<- failed", "bold red"
        elif not node.finished_at:
            note, style = "not completed", "dim"
        if node is slowest and node.duration_ms:
            note, style = f"{note}, slowest" if note else "<- slowest", style or "bold"
        cells = [
            f"{numbers[row]:,}" if numbers[row] or name in ("in", "out") else "" for name, numbers in shown.items()
        ]
        table.add_row(node.id, *cells, _duration(node.duration_ms) if node.duration_ms else "", note, style=style)
    return table


def _outcome(report: GraphRunReport) -> Iterator[str]:
    yield (
        f"{report.extracted:,} extracted, {report.written:,} written, "
        f"{report.rejected:,} rejected, {report.caught:,} caught"
    )
    for node in report.nodes:
        for reason, count in Counter(node.rejected_reasons).most_common():
            yield f"  {node.id} rejected {count:,}: {reason}"
        for (origin, message), count in Counter((e.node_id, e.message) for e in node.caught_errors).most_common():
            yield f"  {node.id} caught {count:,} from {origin}: {message}"
        if unlisted := node.caught - len(node.caught_errors):
            yield f"  {node.id} caught {unlisted:,} more, which the report does not list"
    for name, value in report.metrics.items():
        if name.rpartition(":")[2] not in ("extracted", "written", *_COUNTERS):
            yield f"  {name} = {value}"
    if error := report.error:
        yield f"{error.type}{f' in {error.node_id}' if error.node_id else ''}: {error.message}"


def _duration(milliseconds: float) -> str:
    return f"{milliseconds:,.0f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:,.1f} s"
