"""The orders by hand in DuckDB, with its lenient casts and without line numbers or messages."""

import sys

import duckdb

folder = sys.argv[1]
duckdb.execute(f"""
SET preserve_insertion_order = false;
SET enable_progress_bar = false;
CREATE TEMP TABLE customers AS FROM read_csv('{folder}/customers.csv', all_varchar = true);
CREATE TEMP TABLE orders AS
    WITH typed AS (
        SELECT *, TRY_CAST(amount AS DECIMAL(18, 2)) AS number, TRY_CAST(created_at AS TIMESTAMP) AS instant,
               order_id NOTNULL AND customer_id NOTNULL AND number NOTNULL AND instant NOTNULL AS valid
        FROM read_csv('{folder}/orders.csv', all_varchar = true))
    SELECT order_id, customer_id, number AS amount, instant AS created_at, valid,
           if(valid, NULL, [amount, created_at]) AS delivered
    FROM typed;
CREATE TEMP VIEW enriched AS
    SELECT order_id, customer_id, amount, created_at, name AS customer_name, tier
    FROM orders LEFT JOIN customers USING (customer_id) WHERE valid;
COPY (FROM orders WHERE NOT valid) TO '{folder}/duckdb/orders_dead_letter.parquet';
COPY (FROM enriched WHERE amount <= 0) TO '{folder}/duckdb/caught_errors.parquet';
COPY (FROM enriched WHERE amount > 0) TO '{folder}/duckdb/enriched_orders.parquet';
COPY (SELECT coalesce(tier, 'unknown') AS tier, count(*) AS order_count, sum(amount) AS total_amount
      FROM enriched WHERE amount > 0 GROUP BY 1) TO '{folder}/duckdb/tier_summary.parquet';
""")
