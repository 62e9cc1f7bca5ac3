"""A Dagster project of somebody's own, with two pipelines between its assets. It works in the current folder."""

import os
import signal
import time
from pathlib import Path

import dagster as dg
import duckdb
from pydantic import Field

import etl_defs as etl


class Order(etl.Contract):
    id: int
    region: str
    amount: int = Field(gt=0)


@dg.asset
def raw_orders():
    Path("orders.csv").write_text("id,region,amount\n1,eu,5\n2,eu,7\n3,us,-424242\n")
    return "orders.csv"


def sabotage(record, ctx):
    if ctx.params["fault"] == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if ctx.params["fault"] == "raise":
        raise ValueError(record)
    return record


@etl.pipeline("clean", owner="Data platform")
def clean(g):
    g.param("fault", str, "")
    rejects = etl.DeadLetterSink("rejects", etl.FileSink("rejects.parquet"))
    valid = g.source("export", etl.FileSource("orders.csv")).validate("valid", Order, dead_letter=rejects)
    valid.apply("sabotage", sabotage).sink("orders", etl.FileSink("clean.parquet"))


@etl.pipeline("totals")
def totals(g):
    orders = g.source("orders", etl.FileSource("clean.parquet")).map("cents", {"cents": "amount * 100"})
    sums = orders.group_by("sums", by="region", aggregates={"total": "sum(cents)::BIGINT"})
    sums.sink("by-region", etl.FileSink("totals.parquet"))


@dg.asset(deps=[["totals", "by-region"]])
def dashboard():
    with duckdb.connect() as db:
        return db.execute("FROM 'totals.parquet'").fetchall()


class Slow(etl.CustomSink):
    def load(self, records, ctx):
        pass

    def commit(self, ctx):
        Path("committing").touch()
        while not Path("refused").exists():
            time.sleep(0.05)
        time.sleep(1)


class Refusing(etl.CustomSink):
    def load(self, records, ctx):
        while not Path("committing").exists():
            time.sleep(0.05)
        Path("refused").touch()
        raise OSError


@etl.pipeline("race")
def race(g):
    rows = g.source("rows", etl.MemorySource([{"n": 1}]))
    rows.sink("first", etl.MemorySink())
    rows.sink("slow", Slow())
    rows.sink("refusing", Refusing())


ASSETS = [
    raw_orders,
    etl.assets(clean, keys={"orders": "shop/orders"}, deps={"export": raw_orders}),
    etl.assets(totals, deps={"orders": ["shop", "orders"]}),
    dashboard,
]


def everything():
    return dg.Definitions(assets=ASSETS, jobs=[dg.define_asset_job("everything")]).resolve_job_def("everything")


def racing():
    job = dg.define_asset_job("racing", executor_def=dg.multiprocess_executor.configured({"max_concurrent": 2}))
    return dg.Definitions(assets=[etl.assets(race)], jobs=[job]).resolve_job_def("racing")
