"""A catalogue with every kind of trigger."""

import signal
from datetime import date
from pathlib import Path

from etl_defs import (
    Contract,
    Cron,
    Daily,
    DeadLetterSink,
    FileSink,
    FileSource,
    FunctionSource,
    MemorySink,
    MemorySource,
    NewFiles,
    alert,
    pipeline,
)


class Number(Contract):
    n: int


@pipeline("days", schedule=Cron("* * * * *"), partitions=Daily("day", since=date(2026, 3, 1)))
def days(g):
    g.param("day", date)
    g.source("one", MemorySource([{"n": 1}])).sink("kept", MemorySink())


@pipeline("files", sensor=NewFiles("inbox/*.csv", param="file", quiet_seconds=1))
def files(g):
    records = g.source("file", FileSource(g.param("file", Path)))
    valid = records.validate("valid", Number, dead_letter=DeadLetterSink("rejects", MemorySink()))
    valid.sink("kept", FileSink("numbers.parquet"))


@pipeline("killed", sensor=NewFiles("inbox/*.csv", param="file", quiet_seconds=1))
def killed(g):
    g.param("file", Path)
    g.source("last-breath", FunctionSource(lambda: signal.raise_signal(signal.SIGKILL))).sink("kept", MemorySink())


@alert
def keep_report(report):
    (draft := Path("draft")).write_text(report.to_json())
    draft.replace(f"{report.run_id}.json")
