"""Merges the Parquet file $CHANGES into $TARGET. The arguments are dlt's merge strategy, and records or arrow."""

import os
import sys

import dlt
import pyarrow.parquet as pq

strategy, form = sys.argv[1:]
changes, options = pq.read_table(os.environ["CHANGES"]), {}
if form == "arrow":  # Its quickest way, on which it looks at no value.
    dlt.config["data_writer.disable_compression"] = True
    options = {"loader_file_format": "csv"}
else:
    changes = changes.to_pylist()

disposition, key = {"disposition": "merge", "strategy": strategy}, {"primary_key": "order_id"}
if strategy == "scd2":  # The file brings each row's hash, which dlt would otherwise compute in Python.
    disposition |= {"row_version_column_name": "row_hash", "validity_column_names": ["valid_from", "valid_to"]}
    key = {"merge_key": "order_id"}
orders = dlt.resource([changes], name="orders", write_disposition=disposition, **key)
pipeline = dlt.pipeline("merge", destination=dlt.destinations.postgres(os.environ["TARGET"]), dataset_name="dw")
pipeline.run(orders, **options)
