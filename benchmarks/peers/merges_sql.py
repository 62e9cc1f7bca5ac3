"""Merges the Parquet file $CHANGES into $TARGET by hand, with no check or count. The argument is upsert or scd2."""

import io
import os
import sys

import psycopg
import pyarrow.csv
import pyarrow.parquet as pq

COLUMNS = "order_id bigint, customer_id text, amount numeric(18, 2), quantity bigint, due date, row_hash text"
MERGES = {
    "upsert": f"""
        CREATE TABLE IF NOT EXISTS dw.orders ({COLUMNS}, PRIMARY KEY (order_id));
        INSERT INTO dw.orders SELECT * FROM changes ON CONFLICT (order_id) DO UPDATE
        SET (customer_id, amount, quantity, due, row_hash) =
            (excluded.customer_id, excluded.amount, excluded.quantity, excluded.due, excluded.row_hash)""",
    "scd2": f"""
        CREATE TABLE IF NOT EXISTS dw.orders ({COLUMNS}, valid_from timestamptz, valid_to timestamptz);
        UPDATE dw.orders AS o SET valid_to = now() FROM changes AS c
        WHERE o.order_id = c.order_id AND o.valid_to IS NULL AND o.row_hash <> c.row_hash;
        INSERT INTO dw.orders SELECT *, now() FROM changes AS c
        WHERE NOT EXISTS (SELECT FROM dw.orders AS o WHERE o.order_id = c.order_id AND o.valid_to IS NULL)""",
}

pyarrow.csv.write_csv(pq.ParquetFile(os.environ["CHANGES"]).read(), text := io.BytesIO())
with psycopg.connect(os.environ["TARGET"]) as connection:
    connection.execute(f"SET jit = off; CREATE TEMPORARY TABLE changes ({COLUMNS})")
    with connection.cursor().copy("COPY changes FROM STDIN (FORMAT csv, HEADER)") as copy:
        copy.write(text.getbuffer())
    connection.execute(f"ANALYZE changes; {MERGES[sys.argv[1]]}")
