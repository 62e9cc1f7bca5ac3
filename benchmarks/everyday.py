"""Everyday jobs, each beside the script that an expert would write for it."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import PEERS_PYTHON, Timing, print_table, race, sql, timed

JOBS = {
    "csv": ("CSV with names and quotes", 8_000_000),
    "quoted": ("CSV with every field quoted, and CRLF", 8_000_000),
    "broken": ("CSV with a field too many in 1% of the rows", 8_000_000),
    "line-breaks": ("CSV with a line break in 5% of the rows", 8_000_000),
    "windows": ("Windows-1252 with decimal commas", 8_000_000),
    "files": ("1,000 CSV files", 5_000_000),
    "unique": ("CSV with a unique key, and one repeat", 8_000_000),
    "workbook": ("a workbook, beside fastexcel", 400_000),
    "json": ("JSON Lines", 5_000_000),
    "nested": ("JSON Lines with an object and a list", 3_000_000),
    "sql": ("Parquet through a filter and two maps", 15_000_000),
    "python": ("Parquet through a Python function, beside PyArrow", 1_000_000),
}

_DIGEST = """
COPY (SELECT count(*), sum(price::DECIMAL(18, 2)), bit_xor(hash(parcel, recipient, address, remark, booked::DATE))
      FROM '{0}.parquet') TO '{0}.digest' (FORMAT csv, HEADER false)
"""


def compare(job: str, rows: int, rounds: int) -> tuple[Timing, Timing]:
    with tempfile.TemporaryDirectory() as scratch:
        timed(sys.executable, "-m", "benchmarks.everyday_data", scratch, job, rows)
        commands = {
            "etl": [sys.executable, "-m", "benchmarks.everyday_jobs", scratch, job],
            "peer": [PEERS_PYTHON, "-m", "benchmarks.peers.everyday", scratch, job],
        }
        timings = race(commands, rounds)
        timed(*sql(";".join(_DIGEST.format(Path(scratch, name)) for name in commands)))
        digests = {name: Path(scratch, f"{name}.digest").read_text() for name in commands}
    assert digests["etl"] == digests["peer"], f"the outputs of {job} differ: {digests}"
    return timings["etl"], timings["peer"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"by default all of {', '.join(JOBS)}")
    parser.add_argument("--scale", type=float, default=1, help="a factor for each job's rows")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()

    table, ratios = [], {}
    for job in given.jobs or JOBS:
        title, rows = JOBS[job][0], round(JOBS[job][1] * given.scale)
        ours, peer = compare(job, rows, given.rounds)
        ratios[title] = ours.seconds / peer.seconds
        print(f"{job}: {ours.cpu_seconds:.1f} CPU seconds to {peer.cpu_seconds:.1f}", file=sys.stderr)
        times = [f"{ours.seconds:.1f}", f"{peer.seconds:.1f}", f"{ratios[title]:.2f}"]
        table.append([title, f"{rows:,}", *times, f"{ours.megabytes:,.0f}"])
    print_table(["job", "rows", "seconds", "seconds by hand", "times", "peak MB"], table)
    mean, worst = statistics.geometric_mean(ratios.values()), max(ratios, key=ratios.__getitem__)
    print(f"\nThe geometric mean is {mean:.2f} times the script's time. The worst is {ratios[worst]:.2f}, for {worst}.")


if __name__ == "__main__":
    main()
