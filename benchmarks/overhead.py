"""What a run costs apart from its data: the in-memory reference pipeline, `etl --help`, and long graphs."""

import statistics
import sys

from benchmarks.harness import ETL, in_turns, median, options, print_table, race

IDLE = "a Dagster job of 17 ops that do nothing"


def main() -> None:
    given = options(__doc__, rows=2000)
    commands = {
        IDLE: [sys.executable, "-m", "benchmarks.peers.idle_dagster"],
        "`etl run orders-enriched-daily`": [ETL, "run", "orders-enriched-daily"],
        "`etl --help`": [ETL, "--help"],
    }
    timings = race(commands, given.rounds * 3)
    print_table(
        ["command", "seconds", "times the idle job"],
        ([name, f"{t.seconds:.2f}", f"{t.seconds / timings[IDLE].seconds:.2f}"] for name, t in timings.items()),
    )
    print()

    sizes = [given.rows // 100, given.rows // 10, given.rows]
    chains = in_turns({str(size): [sys.executable, "-m", "benchmarks.chain", size] for size in sizes}, given.rounds)
    rows = []
    for size, runs in zip(sizes, chains.values(), strict=True):
        whole, inside = median(runs), statistics.median(float(run.output) for run in runs)
        rows.append([f"{size:,}", f"{whole.seconds:.1f}", f"{inside / size * 1000:.0f}", f"{whole.megabytes:,.0f}"])
    print_table(["nodes in a chain", "seconds", "ms a node", "peak MB"], rows)


if __name__ == "__main__":
    main()
