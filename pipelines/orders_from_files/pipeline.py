from pathlib import Path

from etl_defs import FileSink, FileSource, Graph, pipeline
from pipelines.orders_enriched_daily.graph import Wiring, declare


@pipeline(
    "orders-from-files",
    owner="Data engineering",
    cadence="On demand",
    tests="tests/test_reference_pipelines.py",
)
def orders_from_files(g: Graph) -> None:
    """Adds the customer to each order, and totals the orders by tier, from files to Parquet.

    Each run replaces every file in `out`, those of the failed records too.
    """
    orders = g.param("orders", Path, help="the orders: order_id, customer_id, amount, created_at")
    customers = g.param("customers", Path, help="the customers: customer_id, name, tier")
    out = g.param("out", Path, help="the folder for the results")

    def parquet(name: str) -> FileSink:
        return FileSink(f"{out}/{name}.parquet", mode="replace")

    io = Wiring(
        orders=FileSource(orders),
        customers=FileSource(customers),
        enriched=parquet("enriched_orders"),
        tiers=parquet("tier_summary"),
        rejects=parquet("orders_dead_letter"),
        errors=parquet("caught_errors"),
        fallback=parquet("orders-fallback"),
    )
    declare(g, io)
