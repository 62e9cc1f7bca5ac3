"""Orders and customers for `orders-from-files`."""

from pathlib import Path

from benchmarks.harness import ETL, sql, timed

CUSTOMERS = 100_000

_GENERATE = """
COPY (SELECT 'c' || n AS customer_id, 'Customer ' || n AS name, ['gold', 'silver', 'bronze'][n % 3 + 1] AS tier
      FROM range({customers}) r(n)) TO '{folder}/customers.csv';
COPY (SELECT 'o' || n AS order_id,
             'c' || hash(n, 1) % {mentioned} AS customer_id,
             CASE WHEN hash(n, 2) % 1000 < {malformed} THEN 'n/a'
                  WHEN hash(n, 3) % 1000 < {negative} THEN '-5.00'
                  ELSE ((hash(n, 4) % 99999 + 1)::DECIMAL(18, 0) * 0.01)::VARCHAR END AS amount,
             strftime(TIMESTAMP '2026-01-01' + to_seconds(n % 31536000), '%Y-%m-%dT%H:%M:%S') AS created_at
      FROM range({rows}) r(n)) TO '{folder}/orders.csv';
"""


def generate(folder: Path, rows: int, *, malformed: int = 7, negative: int = 5) -> None:
    """The faults are per thousand. One order in fifty has an unknown customer."""
    folder.mkdir(exist_ok=True)
    mentioned = CUSTOMERS * 102 // 100
    script = _GENERATE.format(
        folder=folder, rows=rows, customers=CUSTOMERS, mentioned=mentioned, malformed=malformed, negative=negative
    )
    timed(*sql(script))


def etl_run(folder: Path) -> list[object]:
    params = {"orders": folder / "orders.csv", "customers": folder / "customers.csv", "out": folder / "etl"}
    return [ETL, "run", "orders-from-files", *(f"-p{name}={path}" for name, path in params.items())]
