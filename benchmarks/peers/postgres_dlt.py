"""Copies `orders` from $SOURCE to $TARGET. The arguments are dlt's file format and ConnectorX's return type."""

import os
import sys

import dlt
from dlt.sources.sql_database import sql_table

file_format, return_type = sys.argv[1:]
source, target = os.environ["SOURCE"], os.environ["TARGET"]

dlt.config["data_writer.disable_compression"] = True
# Several files are loaded side by side. The last must not be full, since ADBC fails on the empty one that follows.
dlt.config["data_writer.file_max_items"] = 350_000

orders = sql_table(
    source.replace("://", "+psycopg2://"),
    "orders",
    backend="connectorx",
    backend_kwargs={"conn": source, "return_type": return_type},
    chunk_size=100_000,
)
pipeline = dlt.pipeline("copy_orders", destination=dlt.destinations.postgres(target), dataset_name="copy")
pipeline.run(orders, loader_file_format=file_format)
