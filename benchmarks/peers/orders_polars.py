"""The orders by hand in streaming Polars, with all four outputs from one pass."""

import sys

import polars as pl

folder = sys.argv[1]
customers = pl.scan_csv(f"{folder}/customers.csv", infer_schema=False).rename({"name": "customer_name"})
orders = pl.scan_csv(f"{folder}/orders.csv", infer_schema=False).with_columns(
    number=pl.col("amount").cast(pl.Decimal(18, 2), strict=False),
    instant=pl.col("created_at").str.to_datetime("%Y-%m-%dT%H:%M:%S", strict=False, cache=False),
)
valid = pl.all_horizontal(pl.col("order_id", "customer_id", "number", "instant").is_not_null())
enriched = (
    orders.filter(valid)
    .select("order_id", "customer_id", amount="number", created_at="instant")
    .join(customers, on="customer_id", how="left")
)
positive = enriched.filter(pl.col("amount") > 0)
outputs = {
    "orders_dead_letter": orders.filter(~valid),
    "caught_errors": enriched.filter(pl.col("amount") <= 0),
    "enriched_orders": positive,
    "tier_summary": positive.group_by(pl.col("tier").fill_null("unknown")).agg(
        order_count=pl.len(), total_amount=pl.col("amount").sum()
    ),
}
pl.collect_all(
    [
        frame.sink_parquet(f"{folder}/polars/{name}.parquet", compression="snappy", maintain_order=False, lazy=True)
        for name, frame in outputs.items()
    ],
    engine="streaming",
)
