"""A graph of 100 nodes, as a warehouse's nightly load might have."""

from decimal import Decimal
from typing import NamedTuple

from pydantic import Field

from etl_defs import Contract, Env, FileSink, FileSource, Flow, Graph, NonEmpty, pipeline, sub_pipeline

REGIONS = ["north", "south", "east", "west", "alps", "coast", "islands", "online"]


class Sale(Contract):
    sale_id: NonEmpty
    product: NonEmpty
    store: NonEmpty
    amount: Decimal = Field(max_digits=18, decimal_places=2)


class Product(Contract):
    product: NonEmpty
    category: NonEmpty


class Total(Contract):
    label: str
    total: Decimal = Field(max_digits=38, decimal_places=2)


class Totals(NamedTuple):
    totals: Flow[Total]


class Figures(NamedTuple):
    revenue: Flow[Total]
    refunds: Flow[Total]


@sub_pipeline("totals")
def totals(sales: Flow[Sale]) -> Totals:
    """Totals the sales of each store."""
    return Totals(sales.group_by("sum", by={"label": "store"}, aggregates={"total": "sum(amount)"}))


@sub_pipeline("figures")
def figures(sales: Flow[Sale], least: int = 0) -> Figures:
    """Totals revenue and refunds apart."""
    revenue = totals.instance("revenue-totals")(sales.filter("paid", "amount > $least"))
    refunds = totals.instance("refund-totals")(sales.filter("refunded", "amount < 0"))
    return Figures(revenue.totals, refunds.totals)


@pipeline("nightly-sales", owner="Sales analytics", cadence="Each night")
def nightly_sales(g: Graph) -> None:
    """Loads the sales of eight regions, and builds the marts that reporting reads."""

    def out(name):
        return FileSink(f"{Env('WAREHOUSE')}/{name}.parquet")

    regions = []
    for region in REGIONS:
        sales = g.source(region, FileSource(f"in/{region}.csv")).validate(
            f"check-{region}", Sale, dead_letter=out(f"{region}-rejects")
        )
        sales.sink(f"archive-{region}", out(region))
        regions.append(sales.map(f"tag-{region}", {"region": f"'{region}'"}))
    products = g.source("products", FileSource("in/products.csv")).validate("check-products", Product)
    sales, caught = g.union("all-sales", *regions).join("add-category", products, on="product").guard("guard")
    caught.log("log-errors").sink("errors", out("errors"))
    sales.sink("fact_sales", out("fact_sales"))

    for size, condition in {"small": "< 100", "large": ">= 100", "refunded": "< 0"}.items():
        part = sales.filter(size, f"amount {condition}")
        for key in ("store", "product", "region", "category"):
            part.group_by(f"{size}-by-{key}", by=key, aggregates={"total": "sum(amount)"}).sink(
                f"{size}_{key}", out(f"{size}_{key}")
            )
    for region in REGIONS[:5]:
        sales.filter(f"only-{region}", f"region = '{region}'").sink(f"export_{region}", out(f"export_{region}"))
    ports = figures(sales)
    ports.revenue.sink("revenue", out("revenue"))
    ports.refunds.sink("refunds", out("refunds"))
    sales.sink("fact_sales_copy", out("fact_sales_copy"))
    sales.sink("audit", out("audit"))
