import os
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from etl_defs import Contract, DatabaseSink, DatabaseSource, DltSource, Env, Graph, NonEmpty, Watermark, pipeline

SHOP, WAREHOUSE = Env("SHOP_URL"), Env("WAREHOUSE_URL")


class Customer(Contract):
    id: int
    name: NonEmpty
    tier: Literal["bronze", "silver", "gold"]
    updated_at: datetime


class Parcel(Contract):
    parcel: NonEmpty
    order_id: int
    status: NonEmpty
    grams: int = Field(gt=0)
    scanned_at: datetime


def carrier_scans() -> Any:
    """The carrier's API, as a dlt resource. dlt is imported only when a run needs it."""
    from dlt.sources.rest_api import rest_api_resources

    endpoint = {
        "path": "scans",
        "data_selector": "scans",
        "paginator": {"type": "json_link", "next_url_path": "next"},
        "params": {"since": "{incremental.start_value}"},
        "incremental": {"cursor_path": "scanned_at", "initial_value": "2020-01-01T00:00:00Z"},
    }
    api: Any = {
        "client": {"base_url": os.environ["CARRIER_URL"]},
        "resources": [{"name": "scans", "endpoint": endpoint}],
    }
    return rest_api_resources(api)[0]


@pipeline(
    "shop-warehouse",
    owner="Data engineering",
    runbook="Run it again after any failure. Correct rejected records with `etl rejects` and `etl replay`.",
)
def shop_warehouse(g: Graph) -> None:
    """Loads what has changed in a shop's tables and in its carrier's API into a warehouse.

    `dim_customer` keeps every version of a customer. `fact_order` mirrors the shop's orders, with any new column and
    without the deleted ones. `fact_parcel` has the last scan of each parcel. Rejected records go to `rejects`.
    It needs `SHOP_URL`, `WAREHOUSE_URL`, `CARRIER_URL` and the extra `dlt`.
    """
    rejects = DatabaseSink(WAREHOUSE, "rejects", create=True)

    def changes(table: str, column: str) -> Watermark:
        return Watermark(column, g.param(f"{table}_since", datetime, None, help=f"the watermark of the {table}"))

    customers = g.source("customers", DatabaseSource(SHOP, "customers", watermark=changes("customers", "updated_at")))
    history = DatabaseSink(WAREHOUSE, "dim_customer", mode="scd2", key="id", version="updated_at", create=True)
    customers.validate("valid-customers", Customer, dead_letter=rejects).sink("dim_customer", history)

    orders = g.source("orders", DatabaseSource(SHOP, "orders", watermark=changes("orders", "updated_at")))
    mirror = DatabaseSink(
        WAREHOUSE,
        "fact_order",
        mode="upsert",
        key="id",
        version="updated_at",
        delete_when="status = 'deleted'",
        new_columns="add",
        create=True,
    )
    orders.sink("fact_order", mirror, dead_letter=rejects)

    scans = g.source("scans", DltSource(carrier_scans, watermark=changes("scans", "scanned_at")))
    parcels = DatabaseSink(WAREHOUSE, "fact_parcel", mode="upsert", key="parcel", version="scanned_at", create=True)
    (
        scans.explode("parcels", "parcels", purpose="Makes a record of each parcel in a scan")
        .map("flatten", {"parcel": "parcels.code", "grams": "parcels.grams"}, drop="parcels")
        .validate("valid-parcels", Parcel, dead_letter=rejects)
        .latest("last-scan", key="parcel", by="scanned_at")
        .sink("fact_parcel", parcels)
    )
