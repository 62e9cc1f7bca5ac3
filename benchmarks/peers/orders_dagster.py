"""The orders as Dagster ops that pass Polars frames in memory, with dataframely for the contracts."""

import sys

import dagster as dg
import dataframely as dy
import polars as pl

folder = sys.argv[1]


class Order(dy.Schema):
    order_id = dy.String(min_length=1)
    customer_id = dy.String(min_length=1)
    amount = dy.Decimal(precision=18, scale=2)
    created_at = dy.Datetime()


class Customer(dy.Schema):
    customer_id = dy.String(primary_key=True)
    name = dy.String(min_length=1)
    tier = dy.Enum(["gold", "silver", "bronze"])


class EnrichedOrder(Order):
    amount = dy.Decimal(precision=18, scale=2, min_exclusive=0)
    customer_name = dy.String(nullable=True)
    tier = dy.Enum(["gold", "silver", "bronze"], nullable=True)


def write(frame: pl.DataFrame, name: str) -> None:
    frame.write_parquet(f"{folder}/dagster/{name}.parquet", compression="snappy")


@dg.op
def orders() -> pl.DataFrame:
    instant = pl.col("created_at").str.to_datetime("%Y-%m-%dT%H:%M:%S", strict=False, cache=False)
    good, failed = Order.filter(
        pl.read_csv(f"{folder}/orders.csv", infer_schema=False).with_columns(instant), cast=True
    )
    write(failed.invalid(), "orders_dead_letter")
    return good


@dg.op
def customers() -> pl.DataFrame:
    return Customer.validate(pl.read_csv(f"{folder}/customers.csv", infer_schema=False), cast=True)


@dg.op
def enrich(orders: pl.DataFrame, customers: pl.DataFrame) -> pl.DataFrame:
    joined = orders.join(customers.rename({"name": "customer_name"}), on="customer_id", how="left")
    good, failed = EnrichedOrder.filter(joined)
    write(failed.invalid(), "caught_errors")
    return good


@dg.op
def enriched_orders(enriched: pl.DataFrame) -> None:
    write(enriched, "enriched_orders")


@dg.op
def tier_summary(enriched: pl.DataFrame) -> None:
    totals = enriched.group_by("tier").agg(order_count=pl.len(), total_amount=pl.col("amount").sum())
    write(totals.with_columns(pl.col("tier").cast(pl.String).fill_null("unknown")), "tier_summary")


@dg.job
def job() -> None:
    enriched = enrich(orders(), customers())
    enriched_orders(enriched)
    tier_summary(enriched)


job.execute_in_process({"loggers": {"console": {"config": {"log_level": "ERROR"}}}})
