"""What a run costs apart from its data: the in-memory reference pipeline, `etl --help`, and long graphs."""

import json
import sys

from benchmarks.harness import ETL, options, print_table, race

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

    sizes = [2, given.rows // 100, given.rows // 10, given.rows]
    chains = race({str(size): [sys.executable, "-m", "benchmarks.chain", size] for size in sizes}, given.rounds)
    for size, timing in chains.items():
        report = json.loads(timing.output)
        assert (len(report["nodes"]), report["written"]) == (int(size), 100)
    shortest = chains.pop("2")
    print_table(
        ["nodes in a chain", "seconds", "ms a node, beyond the first two", "peak MB"],
        (
            [
                f"{int(size):,}",
                f"{t.seconds:.1f}",
                f"{(t.seconds - shortest.seconds) / (int(size) - 2) * 1000:.0f}",
                f"{t.megabytes:,.0f}",
            ]
            for size, t in chains.items()
        ),
    )


if __name__ == "__main__":
    main()
