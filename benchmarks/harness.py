"""Times whole processes, and prints a benchmark's results as a Markdown table."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
ETL = Path(sys.executable).parent / "etl"
PEERS_PYTHON = os.environ.get("PEERS_PYTHON", ROOT / ".venv" / "peers" / "bin" / "python")
"""The peers have an environment of their own, so that neither side's packages slow the other's imports."""
NO_TELEMETRY = {"DAGSTER_DISABLE_TELEMETRY": "1", "RUNTIME__DLTHUB_TELEMETRY": "false"}


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str


def options(description: str | None, rows: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rows", type=int, default=rows)
    parser.add_argument("--rounds", type=int, default=3)
    return parser.parse_args()


def timed(*command: object, exit_code: int = 0, env: Mapping[str, str] | None = None) -> Timing:
    """A child's peak memory counts from its parent's, so generate big data in a process of its own."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        environment = {**os.environ, **NO_TELEMETRY, **(env or {})}
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, env=environment, cwd=ROOT)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0), errors.seek(0)
        assert process.returncode == exit_code, (
            f"{command[:3]} ended with {process.returncode}: {errors.read()[-2000:]}"
        )
        return Timing(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read())


def sql(script: str) -> list[str]:
    """The command that runs a script in plain DuckDB."""
    return [sys.executable, "-c", "import duckdb, sys; duckdb.execute(sys.argv[1])", script]


def in_turns(commands: Mapping[str, Sequence[object]], rounds: int) -> dict[str, list[Timing]]:
    """Runs the commands in turns, so that a slow spell of the machine hits them all."""
    turns = [{name: timed(*command) for name, command in commands.items()} for _ in range(rounds)]
    return {name: [turn[name] for turn in turns] for name in commands}


def race(commands: Mapping[str, Sequence[object]], rounds: int) -> dict[str, Timing]:
    return {name: median(runs) for name, runs in in_turns(commands, rounds).items()}


def median(timings: Sequence[Timing]) -> Timing:
    """The median times, with the highest peak of memory."""
    return Timing(
        statistics.median(timing.seconds for timing in timings),
        statistics.median(timing.cpu_seconds for timing in timings),
        max(timing.megabytes for timing in timings),
        timings[-1].output,
    )


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Standard output is the benchmark's part of docs/benchmarks.md, so progress belongs on standard error."""
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
