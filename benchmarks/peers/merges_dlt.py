"""Merges the Parquet file $CHANGES into $TARGET. The arguments are dlt's merge strategy and its file format."""

import os
import sys

import dlt
import pyarrow.parquet as pq

strategy, file_format = sys.argv[1:]
dlt.config["data_writer.disable_compression"] = True

disposition, key = {"disposition": "merge", "strategy": strategy}, {"primary_key": "order_id"}
if strategy == "scd2":  # The file brings each row's hash, which dlt would otherwise compute in Python.
    disposition |= {"row_version_column_name": "row_hash", "validity_column_names": ["valid_from", "valid_to"]}
    key = {"merge_key": "order_id"}
orders = dlt.resource(pq.read_table(os.environ["CHANGES"]), name="orders", write_disposition=disposition, **key)
pipeline = dlt.pipeline("merge", destination=dlt.destinations.postgres(os.environ["TARGET"]), dataset_name="dw")
pipeline.run(orders, loader_file_format=file_format)
