"""The orders graph, apart from where its records come from and go to."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import Field

from etl_defs import Contract, DeadLetterSink, Graph, NonEmpty, Sink, Source, Unique
from sub_pipelines.riepilogo_ordini.pipeline import EnrichedOrder, summary


class Order(Contract):
    order_id: NonEmpty
    customer_id: NonEmpty
    amount: Decimal = Field(max_digits=18, decimal_places=2)
    created_at: datetime


class Customer(Contract):
    customer_id: Annotated[NonEmpty, Unique]
    name: NonEmpty
    tier: Literal["gold", "silver", "bronze"]


@dataclass(frozen=True)
class Wiring:
    orders: Source
    customers: Source
    enriched: Sink
    tiers: Sink
    rejects: Sink
    errors: Sink
    fallback: Sink


def declare(g: Graph, io: Wiring, *, include_raw_in_report: bool = False) -> None:
    orders = g.source("orders", io.orders, purpose="Reads the orders").validate(
        "validate-orders",
        Order,
        dead_letter=DeadLetterSink("orders_dead_letter", io.rejects),
        purpose="Rejects malformed orders",
    )
    customers = g.source("customers", io.customers, purpose="Reads the customers").validate(
        "validate-customers", Customer, purpose="Stops the run at a bad or repeated customer"
    )
    guarded, caught = orders.join(
        "enrich",
        customers,
        on="customer_id",
        take={"customer_name": "name", "tier": "tier"},
        purpose="Adds each order's customer, where one is known",
    ).guard("guard", include_raw_in_report=include_raw_in_report)

    ports = summary(guarded)
    saved = ports.fatti.sink("enriched_orders", io.enriched, purpose="Stores the enriched orders")
    ports.per_tier.sink("tier_summary", io.tiers, purpose="Stores each tier's total")

    errors = caught.log("log-errors")
    errors.sink("caught_errors", io.errors, purpose="Stores every caught error with its record")
    refused = errors.born_in("recover-orders", saved).restore("restore-order", EnrichedOrder)
    refused.sink("orders-fallback", io.fallback, purpose="Keeps the orders that enriched_orders refused")
