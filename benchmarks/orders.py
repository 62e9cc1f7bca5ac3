"""`orders-from-files` beside the same work in DuckDB, Polars, Dagster and dlt, and on ten times the rows."""

import json
import tempfile
from pathlib import Path

from benchmarks.harness import PEERS_PYTHON, Timing, options, print_table, race, sql, timed
from benchmarks.orders_data import etl_run, generate

NAMES = {
    "etl": "**etl-defs**",
    "duckdb": "DuckDB by hand",
    "polars": "streaming Polars by hand",
    "dagster": "Dagster ops with Polars and dataframely",
    "dlt": "dlt into DuckDB",
}

_DIGEST = """
COPY (SELECT count(*), sum(amount), count(tier), bit_xor(hash(order_id, customer_name, epoch(created_at))),
             (SELECT count(*) FROM '{0}/orders_dead_letter.parquet'),
             (SELECT count(*) FROM '{0}/caught_errors.parquet'),
             (SELECT list((tier, order_count::BIGINT, total_amount::DECIMAL(38, 2)) ORDER BY tier)
              FROM '{0}/tier_summary.parquet')
      FROM '{0}/enriched_orders.parquet') TO '{0}/digest.csv'
"""


def compare(rows: int, peers: list[str], rounds: int) -> dict[str, Timing]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        generate(folder, rows)
        for peer in peers:
            (folder / peer).mkdir()
        commands = {peer: [PEERS_PYTHON, "-m", f"benchmarks.peers.orders_{peer}", folder] for peer in peers}
        timings = race({"etl": etl_run(folder), **commands}, rounds)
        digests = {}
        for name in timings:
            timed(*sql(_DIGEST.format(folder / name)))
            digests[name] = (folder / name / "digest.csv").read_text().splitlines()[1]
        assert len(set(digests.values())) == 1, f"the outputs differ: {digests}"
        return timings


def scale(rows: int, rounds: int) -> dict[str, Timing]:
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        folders = {rows: Path(small), rows * 10: Path(large)}
        for count, folder in folders.items():
            generate(folder, count)
        timings = race({f"{count:,}": etl_run(folder) for count, folder in folders.items()}, rounds)
    for count, timing in zip(folders, timings.values(), strict=True):
        assert next(node["extracted"] for node in json.loads(timing.output)["nodes"] if node["id"] == "orders") == count
    return timings


def main() -> None:
    given = options(__doc__, rows=10_000_000)
    races = {
        given.rows // 10: compare(given.rows // 10, ["duckdb", "dlt"], given.rounds),
        given.rows: compare(given.rows, ["duckdb", "polars", "dagster"], given.rounds),
    }
    print_table(
        ["orders", "tool", "seconds", "times DuckDB", "peak MB"],
        (
            [
                f"{rows:,}",
                NAMES[name],
                f"{timing.seconds:.1f}",
                f"{timing.seconds / timings['duckdb'].seconds:.2f}",
                f"{timing.megabytes:,.0f}",
            ]
            for rows, timings in races.items()
            for name, timing in timings.items()
        ),
    )
    print()

    sizes = scale(given.rows, given.rounds)
    first = next(iter(sizes.values()))
    print_table(
        ["orders", "seconds", "times the first", "peak MB"],
        (
            [rows, f"{t.seconds:.1f}", f"{t.seconds / first.seconds:.1f}", f"{t.megabytes:,.0f}"]
            for rows, t in sizes.items()
        ),
    )


if __name__ == "__main__":
    main()
