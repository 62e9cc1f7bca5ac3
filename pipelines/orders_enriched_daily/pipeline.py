from etl_defs import Graph, LoadError, MemorySink, MemorySource, Record, pipeline
from pipelines.orders_enriched_daily.graph import Wiring, declare

CUSTOMERS = [
    {"customer_id": "c1", "name": "Customer 1", "tier": "gold"},
    {"customer_id": "c2", "name": "Customer 2", "tier": "silver"},
    {"customer_id": "c3", "name": "Customer 3", "tier": "bronze"},
]

ORDERS = [
    {"order_id": "o1", "customer_id": "c1", "amount": "120.50", "created_at": "2026-03-02T09:15:00Z"},
    {"order_id": "o2", "customer_id": "c2", "amount": "80.00", "created_at": "2026-03-02T10:40:00+01:00"},
    {"order_id": "o3", "customer_id": "c1", "amount": "19.99", "created_at": "2026-03-02"},
    # Malformed, so it is rejected.
    {"order_id": "o4", "customer_id": "c3", "amount": "twelve", "created_at": "2026-03-02T11:00:00Z"},
    # An unknown customer, so it has no tier.
    {"order_id": "o5", "customer_id": "c9", "amount": "45.00", "created_at": "2026-03-02T12:30:00Z"},
    # Not positive, so the guard catches them.
    {"order_id": "o6", "customer_id": "c2", "amount": "0.00", "created_at": "2026-03-02T13:05:00Z"},
    {"order_id": "o7", "customer_id": "c3", "amount": "-15.00", "created_at": "2026-03-02T14:20:00Z"},
    # Refused by enriched_orders, so it goes to the fallback.
    {"order_id": "o8", "customer_id": "c3", "amount": "25000.00", "created_at": "2026-03-02T16:45:00Z"},
]


def refuse_large_orders(order: Record) -> None:
    if order["amount"] > 10_000:
        raise LoadError(f"{order['amount']} is more than this table takes", reason="too-large")


@pipeline(
    "orders-enriched-daily",
    owner="Data engineering",
    cadence="Daily",
    tests="tests/test_reference_pipelines.py",
    runbook="A partial run needs no restart: see orders_dead_letter and caught_errors. If it fails, fix the customers.",
)
def orders_enriched_daily(g: Graph) -> None:
    """Adds the customer to each order, and totals the orders by tier, on sample records in memory.

    A malformed order is rejected. One whose amount is not positive is caught. An unknown customer is no
    error: the order goes on without a name or a tier. A bad customer stops the run.
    """
    io = Wiring(
        orders=MemorySource(ORDERS),
        customers=MemorySource(CUSTOMERS),
        enriched=MemorySink(refuse_large_orders),
        tiers=MemorySink(),
        rejects=MemorySink(),
        errors=MemorySink(),
        fallback=MemorySink(),
    )
    # The records are made up, so the report may show them.
    declare(g, io, include_raw_in_report=True)
