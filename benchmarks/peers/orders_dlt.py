"""The orders in dlt, on its fastest path: Arrow batches into DuckDB, and the rest in SQL there.

Its pydantic contracts work a record at a time and drop what fails, so the checks are SQL too.
"""

import sys
from collections.abc import Iterator

import dlt
import pyarrow as pa
import pyarrow.csv

folder = sys.argv[1]


def batches(name: str, columns: list[str]) -> Iterator[pa.RecordBatch]:
    options = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(columns, pa.string()), strings_can_be_null=True, null_values=[""]
    )
    yield from pyarrow.csv.open_csv(
        f"{folder}/{name}.csv", pyarrow.csv.ReadOptions(block_size=1 << 24), convert_options=options
    )


tables = {"orders": ["order_id", "customer_id", "amount", "created_at"], "customers": ["customer_id", "name", "tier"]}
destination = dlt.destinations.duckdb(f"{folder}/dlt/orders.duckdb")
pipeline = dlt.pipeline("orders", pipelines_dir=f"{folder}/dlt", destination=destination, dataset_name="raw")
resources = [dlt.resource(batches(name, columns), name=name) for name, columns in tables.items()]
pipeline.run(resources, write_disposition="replace", loader_file_format="parquet")

with pipeline.sql_client() as client:
    client.execute_sql(f"""
    CREATE TEMP TABLE typed AS
        SELECT *, TRY_CAST(amount AS DECIMAL(18, 2)) AS number, TRY_CAST(created_at AS TIMESTAMP) AS instant,
               order_id NOTNULL AND customer_id NOTNULL AND number NOTNULL AND instant NOTNULL AS valid FROM orders;
    CREATE TEMP VIEW enriched AS
        SELECT order_id, customer_id, number AS amount, instant AS created_at, name AS customer_name, tier
        FROM typed LEFT JOIN customers USING (customer_id) WHERE valid;
    COPY (FROM typed WHERE NOT valid) TO '{folder}/dlt/orders_dead_letter.parquet';
    COPY (FROM enriched WHERE amount <= 0) TO '{folder}/dlt/caught_errors.parquet';
    COPY (FROM enriched WHERE amount > 0) TO '{folder}/dlt/enriched_orders.parquet';
    COPY (SELECT coalesce(tier, 'unknown') AS tier, count(*) AS order_count, sum(amount) AS total_amount
          FROM enriched WHERE amount > 0 GROUP BY 1) TO '{folder}/dlt/tier_summary.parquet';
    """)
