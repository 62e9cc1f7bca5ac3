"""A pipeline with each kind of node, as it was written for 0.2.0. Its recorded plan depends on this text."""

from decimal import Decimal
from typing import Annotated

from pydantic import Field

import etl_defs as etl


class Order(etl.Contract):
    id: Annotated[str, etl.Unique]
    customer: str
    amount: Decimal = Field(max_digits=18, decimal_places=2, gt=0)
    quantity: int


class Total(etl.Contract):
    customer: str
    orders: int


def shout(record):
    return {**record, "customer": record["customer"].upper()}


@etl.pipeline("shop")
def shop(g: etl.Graph) -> None:
    suffix = g.param("suffix", str, "parquet")
    read = g.source("read", etl.FileSource("orders.csv"))
    valid = read.validate("valid", Order, dead_letter=etl.FileSink(f"rejected.{suffix}", mode="replace"))
    guarded, caught = valid.guard("guard")
    caught.sink("caught", etl.FileSink(f"caught.{suffix}", mode="replace"))
    priced = guarded.map("price", {"unit": "round(amount / quantity, 2)", "cents": "(amount * 100)::INT // quantity"})
    kept = priced.filter("large", "amount > 1")
    kept.sink("books", etl.DatabaseSink("sqlite:///books.db", "orders", mode="upsert", key="id", create=True))

    tiers = g.source("tiers", etl.MemorySource([{"customer": "a", "tier": "gold"}]))
    joined = valid.join("join", tiers, on="customer").apply("shout", shout)
    totals = joined.group_by("totals", Total, by="customer", aggregates={"orders": "count(*)"})
    g.query("best", "SELECT max(orders) AS most FROM t", {"t": totals}).sink("most", etl.FileSink("most.csv"))
