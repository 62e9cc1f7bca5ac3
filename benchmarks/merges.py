"""Merges a night's changes into a large PostgreSQL table, as an upsert and as history, beside SQL and dlt."""

import sys
import tempfile
from pathlib import Path

import duckdb

from benchmarks.harness import PEERS_PYTHON, ROOT, median, options, print_table, timed
from benchmarks.postgres import execute
from tests.servers import Postgres

COLUMNS = "order_id, customer_id, amount, quantity, due, row_hash"
# DuckDB and PostgreSQL both run this. A row's `night` is that of its last change.
ORDERS = """
    SELECT id::bigint AS order_id, 'C' || (id % 50000) AS customer_id,
        ((id % 100000 + night) * 0.01)::numeric(18, 2) AS amount, (id % 7)::bigint AS quantity,
        date '2026-01-01' + (id % 365)::int AS due, md5(id || '/' || night) AS row_hash
    FROM ({ids}) AS ids (id, night)"""
DIGEST = "SELECT count(*), sum(hashtext((order_id, amount::numeric(18, 2), row_hash)::text)) FROM {rows}"

OURS = """
import sys
import etl_defs as etl

@etl.pipeline("merge-orders")
def merge_orders(g):
    sink = etl.DatabaseSink(etl.Env("TARGET"), "dw.orders", mode=sys.argv[1], key="order_id", create=True)
    g.source("changes", etl.FileSource(etl.Env("CHANGES"))).sink("orders", sink)

etl.run(merge_orders)
"""
DLT = (PEERS_PYTHON, ROOT / "benchmarks" / "peers" / "merges_dlt.py")
BY_HAND = (sys.executable, ROOT / "benchmarks" / "peers" / "merges_sql.py")
JOBS = {
    "upsert": {
        "etl-defs": (sys.executable, "-c", OURS, "upsert"),
        "SQL by hand": (*BY_HAND, "upsert"),
        "dlt: delete-insert, records, its defaults": (*DLT, "delete-insert", "records"),
        "dlt: delete-insert, Arrow, CSV by COPY": (*DLT, "delete-insert", "arrow"),
        "dlt: upsert, Arrow, CSV by COPY": (*DLT, "upsert", "arrow"),
    },
    "scd2": {
        "etl-defs": (sys.executable, "-c", OURS, "scd2"),
        "SQL by hand": (*BY_HAND, "scd2"),
        "dlt: scd2, records, its defaults": (*DLT, "scd2", "records"),
        "dlt: scd2, Arrow, CSV by COPY": (*DLT, "scd2", "arrow"),
    },
}


def changed_ids(rows, changes, night):
    """Four fifths are spread over the table, and the others are new. No two nights share an id."""
    old, new = changes * 4 // 5, changes // 5
    return f"""
        SELECT n * {rows // old} + {night}, {night} FROM generate_series(0, {old - 1}) AS series (n)
        UNION ALL SELECT {rows + (night - 1) * new} + n, {night} FROM generate_series(1, {new}) AS series (n)"""


def measure(server, job, program, rows, changes, nights):
    """The program makes its own table from one row. SQL fills it, and checks it after the last night."""
    execute(target := server.new_database(), "CREATE SCHEMA dw")
    with tempfile.TemporaryDirectory() as folder:
        variables = {"TARGET": target, "CHANGES": str(Path(folder) / "changes.parquet"), "DLT_DATA_DIR": folder}

        def load(ids):
            duckdb.execute(f"COPY ({ORDERS.format(ids=ids)}) TO '{variables['CHANGES']}'")
            server.execute("CHECKPOINT")
            return timed(*program, env=variables)

        load("SELECT 1, 0")
        others = ORDERS.format(ids=f"SELECT n, 0 FROM generate_series(2, {rows}) AS n")
        added = {"valid_from": "timestamptz '2026-01-01'"} if job == "scd2" else {}
        if "records" in program:
            added |= {"_dlt_load_id": "'1'", "_dlt_id": "order_id::text"}
        names, values = ", ".join([COLUMNS, *added]), ", ".join(["*", *added.values()])
        execute(target, f"INSERT INTO dw.orders ({names}) SELECT {values} FROM ({others}) AS others")
        if not execute(target, "SELECT count(*) FROM pg_indexes WHERE indexdef LIKE '%dw.orders%(order_id%'")[0]:
            execute(target, "CREATE INDEX ON dw.orders (order_id)")
        execute(target, "VACUUM ANALYZE dw.orders")
        timings = [load(changed_ids(rows, changes, night)) for night in range(1, nights + 1)]

    changed = " UNION ALL ".join(changed_ids(rows, changes, night) for night in range(1, nights + 1))
    log = f"(SELECT n, 0 FROM generate_series(1, {rows}) AS n UNION ALL {changed}) AS log (id, night)"
    expected = ORDERS.format(ids=f"SELECT id, night FROM {log}" if job == "scd2" else _latest(log))
    assert execute(target, DIGEST.format(rows="dw.orders")) == execute(target, DIGEST.format(rows=f"({expected}) AS e"))
    if job == "scd2":
        assert execute(target, "SELECT count(valid_to) FROM dw.orders") == (nights * (changes * 4 // 5),)
    server.execute(f"DROP DATABASE {target.rpartition('/')[2]}")
    return median(timings)


def _latest(log):
    return f"SELECT id, max(night) FROM {log} GROUP BY id"


def main():
    arguments = options(__doc__, rows=10_000_000)
    changes, results = arguments.rows // 100, []
    # With less memory, the NOT IN of dlt's scd2 takes quadratic time.
    with Postgres(fsync="on", max_wal_size="8GB", work_mem="256MB") as server:
        for job, rows in {"upsert": arguments.rows, "scd2": arguments.rows // 10}.items():
            for name, program in JOBS[job].items():
                timing = measure(server, job, program, rows, changes, arguments.rounds)
                figures = f"{timing.seconds:.1f}", f"{timing.cpu_seconds:.1f}", f"{timing.megabytes:.0f}"
                results.append([job, f"{changes:,} into {rows:,}", name, *figures])
    print_table(["job", "rows", "program", "seconds", "CPU seconds, client", "peak MB"], results)


if __name__ == "__main__":
    main()
