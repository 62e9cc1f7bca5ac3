"""The everyday jobs as an expert would write them by hand. They cast leniently, and check nothing else."""

import os
import sys

TYPES = {
    "parcel": "VARCHAR",
    "account": "BIGINT",
    "recipient": "VARCHAR",
    "address": "VARCHAR",
    "town": "VARCHAR",
    "service": "VARCHAR",
    "pieces": "BIGINT",
    "price": "DECIMAL(12, 2)",
    "booked": "DATE",
    "scanned": "TIMESTAMP",
    "insured": "BOOLEAN",
    "remark": "VARCHAR",
}
NESTED_TYPES = TYPES | {"depot": "STRUCT(town VARCHAR, dock BIGINT)", "labels": "VARCHAR[]"}
GIVEN = f"header = true, auto_detect = false, columns = {TYPES}"
QUERIES = {
    **dict.fromkeys(["csv", "quoted", "line-breaks"], f"FROM read_csv('in.csv', {GIVEN})"),
    "broken": f"FROM read_csv('in.csv', {GIVEN}, store_rejects = true)",
    "windows": f"""FROM read_csv(
        'in.csv', {GIVEN}, delim = ';', encoding = 'latin-1', decimal_separator = ',', dateformat = '%d.%m.%Y')""",
    "files": f"FROM read_csv('in/*.csv', {GIVEN})",
    "unique": "FROM parcels WHERE rowid IN (SELECT min(rowid) FROM parcels GROUP BY parcel)",
    "json": f"FROM read_json('in.jsonl', columns = {TYPES})",
    "nested": f"FROM read_json('in.jsonl', columns = {NESTED_TYPES})",
    "sql": """
        SELECT * REPLACE (price * pieces AS price), lower(town) || '/' || service AS route, year(booked) AS year
        FROM 'in.parquet' WHERE insured AND pieces >= 1""",
}


def in_duckdb(job: str) -> None:
    import duckdb

    if job == "unique":
        duckdb.execute(f"CREATE TABLE parcels AS {QUERIES['csv']}")
    duckdb.execute(f"SET preserve_insertion_order = false; COPY ({QUERIES[job]}) TO 'peer.parquet'")


def workbook() -> None:
    import fastexcel
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table(fastexcel.read_excel("in.xlsx").load_sheet(0).to_arrow()), "peer.parquet")


def python() -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pq.ParquetFile("in.parquet") as file, pq.ParquetWriter("peer.parquet", file.schema_arrow) as writer:
        for batch in file.iter_batches():
            labelled = [parcel | {"recipient": parcel["recipient"].title()} for parcel in batch.to_pylist()]
            writer.write(pa.RecordBatch.from_pylist(labelled, file.schema_arrow))


if __name__ == "__main__":
    folder, job = sys.argv[1:]
    os.chdir(folder)
    if job in QUERIES:
        in_duckdb(job)
    else:
        {"workbook": workbook, "python": python}[job]()
