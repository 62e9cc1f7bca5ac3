"""Copies a table from one PostgreSQL database to another, beside a pipe of psql and dlt with ConnectorX."""

import sys
import tempfile

import psycopg

from benchmarks.harness import PEERS_PYTHON, ROOT, median, options, print_table, timed
from tests.servers import Postgres, program

ORDERS = """
    CREATE TABLE orders AS SELECT
        i::bigint AS order_id,
        'C' || i % 50000 AS customer_id,
        (i % 100000 / 100.0)::numeric(18, 2) AS amount,
        i % 7 AS quantity,
        i % 3 = 0 AS paid,
        date '2026-01-01' + i % 365 AS due,
        timestamptz '2026-01-01 00:00+00' + i * interval '1.000001 second' AS created_at,
        CASE WHEN i % 10 > 0 THEN md5(i::text) END AS note
    FROM generate_series(1, {rows}) AS i
"""
DIGEST = """
    SELECT count(*), sum(hashtext(
        (order_id, customer_id, amount::numeric(18, 2), quantity, paid, due, created_at::timestamptz, note)::text
    )) FROM {table}
"""

OURS = """
import etl_defs as etl

@etl.pipeline("copy-orders")
def copy_orders(g):
    orders = g.source("orders", etl.DatabaseSource(etl.Env("SOURCE"), "orders"))
    orders.sink("copy", etl.DatabaseSink(etl.Env("TARGET"), "copy.orders", create=True))

etl.run(copy_orders)
"""
REFUSING = OURS.replace("create=True)", 'create=True), dead_letter=etl.FileSink(etl.Env("REJECTS"))')
PIPE = """
    "$PSQL" -qc 'CREATE TABLE copy.orders ({columns})' "$TARGET" &&
    "$PSQL" -qc 'COPY orders TO STDOUT (FORMAT binary)' "$SOURCE" |
    "$PSQL" -qc 'COPY copy.orders FROM STDIN (FORMAT binary)' "$TARGET"
"""
COLUMNS = """order_id bigint, customer_id text, amount numeric(18, 2), quantity integer, paid boolean, due date,
    created_at timestamptz, note text"""
DLT = (PEERS_PYTHON, ROOT / "benchmarks" / "peers" / "postgres_dlt.py")
PROGRAMS = {
    "etl-defs": (sys.executable, "-c", OURS),
    "psql: a pipe of binary COPY": ("sh", "-c", PIPE.format(columns=COLUMNS)),
    "dlt: ConnectorX streamed, CSV by COPY": (*DLT, "csv", "arrow_stream"),
    "dlt: ConnectorX streamed, Parquet by ADBC": (*DLT, "parquet", "arrow_stream"),
    "dlt: ConnectorX in memory, Parquet by ADBC": (*DLT, "parquet", "arrow"),
}


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.description and cursor.fetchone()


def orders(server, rows):
    """The URL of a database with that many orders, and their digest."""
    execute(url := server.new_database(), ORDERS.format(rows=rows))
    execute(url, "VACUUM ANALYZE orders")
    return url, execute(url, DIGEST.format(table="orders"))


def copy(server, source, digest, command):
    """Into an empty database, and checked."""
    execute(target := server.new_database(), "CREATE SCHEMA copy")
    server.execute("CHECKPOINT")
    with tempfile.TemporaryDirectory() as state:
        variables = {"SOURCE": source, "TARGET": target, "DLT_DATA_DIR": state, "PSQL": program("psql")}
        timing = timed(*command, env=variables)
    assert execute(target, DIGEST.format(table="copy.orders")) == digest
    server.execute(f"DROP DATABASE {target.rpartition('/')[2]}")
    return timing


def copy_with_refusals(server, rows):
    """The table's check refuses three rows in ten."""
    source, _ = orders(server, rows)
    target = server.new_database()
    execute(target, f"CREATE SCHEMA copy; CREATE TABLE copy.orders ({COLUMNS}, CHECK (order_id % 10 >= 3))")
    with tempfile.TemporaryDirectory() as folder:
        variables = {"SOURCE": source, "TARGET": target, "REJECTS": f"{folder}/rejects.parquet"}
        timing = timed(sys.executable, "-c", REFUSING, env=variables)
    kept = "orders WHERE order_id % 10 >= 3"
    assert execute(target, DIGEST.format(table="copy.orders")) == execute(source, DIGEST.format(table=kept))
    return timing


def main():
    arguments = options(__doc__, rows=3_000_000)
    with Postgres(fsync="on", max_wal_size="8GB") as server:
        table = orders(server, arguments.rows)
        turns = [{name: copy(server, *table, one) for name, one in PROGRAMS.items()} for _ in range(arguments.rounds)]
        results = [(name, arguments.rows, median([turn[name] for turn in turns])) for name in PROGRAMS]
        few = arguments.rows // 30
        results.append(("etl-defs, with 30% of the rows refused", few, copy_with_refusals(server, few)))
    print_table(
        ["program", "rows", "seconds", "rows a second", "CPU seconds, client", "peak MB"],
        (
            [
                name,
                f"{rows:,}",
                f"{t.seconds:.1f}",
                f"{rows / t.seconds:,.0f}",
                f"{t.cpu_seconds:.1f}",
                f"{t.megabytes:.0f}",
            ]
            for name, rows, t in results
        ),
    )


if __name__ == "__main__":
    main()
