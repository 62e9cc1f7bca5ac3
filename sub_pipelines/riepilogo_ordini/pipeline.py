from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from pydantic import Field

from etl_defs import Contract, Flow, NonEmpty, sub_pipeline


class EnrichedOrder(Contract):
    order_id: NonEmpty
    customer_id: NonEmpty
    amount: Decimal = Field(gt=0, max_digits=18, decimal_places=2)
    created_at: datetime
    customer_name: str | None
    tier: str | None


class TierSummary(Contract):
    tier: NonEmpty
    order_count: int
    total_amount: Decimal = Field(max_digits=18, decimal_places=2)


class TierTotal(TierSummary):
    """A sum can outgrow the amounts that it adds up."""

    total_amount: Decimal = Field(max_digits=38, decimal_places=2)


class SummaryPorts(NamedTuple):
    fatti: Flow[EnrichedOrder]
    per_tier: Flow[TierSummary]


@sub_pipeline("riepilogo-ordini", owner="Data engineering")
def summary(orders: Flow[EnrichedOrder], tier_mancante: str = "unknown") -> SummaryPorts:
    """Order summary: passes on the orders with a positive amount, and totals them by tier.

    Orders without a tier count under `tier_mancante`. A total too large for a decimal(18,2) fails at the
    port `per-tier`, alone: the other tiers and the orders themselves go on.
    """
    per_tier = orders.group_by(
        "tier-summary",
        TierTotal,
        by={"tier": "coalesce(tier, $tier_mancante)"},
        aggregates={"order_count": "count(*)", "total_amount": "sum(amount)"},
        purpose="Counts and totals the orders of each tier",
    )
    return SummaryPorts(fatti=orders, per_tier=per_tier)
