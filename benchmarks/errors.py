"""What failed records cost: `orders-from-files` with none, one in a hundred, and all of its orders malformed."""

import json
import tempfile
from pathlib import Path

from benchmarks.harness import median, options, print_table, timed
from benchmarks.orders_data import etl_run, generate

MALFORMED_PER_THOUSAND = {"none": 0, "1%": 10, "all": 1000}


def main() -> None:
    given = options(__doc__, rows=1_000_000)
    with tempfile.TemporaryDirectory() as scratch:
        folders = {share: Path(scratch) / str(count) for share, count in MALFORMED_PER_THOUSAND.items()}
        for share, folder in folders.items():
            generate(folder, given.rows, malformed=MALFORMED_PER_THOUSAND[share], negative=0)
        # With every order rejected, the envelopes are written and the run fails, to keep the old outputs.
        turns = [
            {share: timed(*etl_run(folder), exit_code=int(share == "all")) for share, folder in folders.items()}
            for _ in range(given.rounds)
        ]
    timings = {share: median([turn[share] for turn in turns]) for share in folders}
    rejected = {share: json.loads(timing.output)["rejected"] for share, timing in timings.items()}
    assert rejected["none"] == 0 < rejected["1%"] < rejected["all"] == given.rows, rejected
    print_table(
        [f"malformed, of {given.rows:,}", "rejected", "seconds", "times the clean run", "peak MB"],
        (
            [
                share,
                f"{rejected[share]:,}",
                f"{timing.seconds:.1f}",
                f"{timing.seconds / timings['none'].seconds:.2f}",
                f"{timing.megabytes:,.0f}",
            ]
            for share, timing in timings.items()
        ),
    )


if __name__ == "__main__":
    main()
