"""Pipelines to interrupt. Every record carries its run's `edition`, so that a mix of two runs shows."""

import os
import time
from pathlib import Path

import pyarrow as pa

from etl_defs import DatabaseSink, Env, FileSink, FunctionSource, pipeline

RECORDS = 30_000


def numbers(ctx):
    """With a `gate`, it writes its process's id there, and waits for as long as that file exists."""
    if gate := ctx.params["gate"]:
        (draft := gate.with_suffix(".draft")).write_text(str(os.getpid()))
        draft.replace(gate)
        while gate.exists():
            time.sleep(0.05)
    count = ctx.params["count"]
    yield pa.table({"id": range(count), "edition": [ctx.params["edition"]] * count})


def editions(g):
    g.param("edition", int, 1)
    g.param("count", int, RECORDS)
    g.param("gate", Path, None)
    return g.source("numbers", FunctionSource(numbers))


@pipeline("to-file")
def to_file(g):
    editions(g).sink("csv", FileSink(f"{g.param('out', str, 'out')}/numbers.csv"))


@pipeline("to-all")
def to_all(g):
    out = g.param("out", str, "out")
    records = editions(g).map("hash", {"hash": "md5(id::VARCHAR)"})
    records.sink("parquet", FileSink(f"{out}/numbers.parquet"))
    records.sink("replaced", DatabaseSink(Env("WAREHOUSE"), "replaced", mode="replace", create=True))
    records.sink("upserted", DatabaseSink(Env("WAREHOUSE"), "upserted", mode="upsert", key="id", create=True))
    records.sink("csv", FileSink(f"{out}/numbers.csv"))
