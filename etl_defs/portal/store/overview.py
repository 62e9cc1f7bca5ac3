"""A contract at a glance: where each provider stands in each period."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.db.models import Max, Min
from django.utils import timezone

from etl_defs.deliveries import DeliveryContract, Period
from etl_defs.portal.store.due import expected, update_deadlines
from etl_defs.portal.store.models import Assignment, Delivery, Provider, Shown, Status, shown_status

STATES: dict[str, tuple[Any, ...]] = {
    "exported": (Status.EXPORTED,),
    "flagged": (Shown.FLAGGED,),
    "waiting": (
        *(Status.WAITING, Status.CHECKING, Status.TO_CONFIRM, Status.TO_APPROVE, Status.TO_EXPORT, Status.EXPORTING),
        Shown.TO_ASSIGN,
    ),
    "blocked": (Status.BLOCKED, Status.BROKEN, Status.SENT_BACK, Shown.TO_WAIVE, Shown.TO_RECHECK, Shown.GAP),
    "overdue": (Shown.OVERDUE,),
    "missing": (Shown.DUE,),
    "superseded": (Status.SUPERSEDED,),
}
"""The few states that the overview tells apart, each with its statuses."""
_STATE_OF = {status: state for state, statuses in STATES.items() for status in statuses}


class Item(NamedTuple):
    """A delivery, or without a number a period that has none."""

    status: str
    number: int | None = None

    @property
    def state(self) -> str:
        return _STATE_OF[self.status]


@dataclass(frozen=True)
class Overview:
    periods: list[Period]
    rows: dict[Provider, list[list[Item]]]
    """For each provider and period, its deliveries with the newest first."""

    def counts(self, period: Period) -> dict[str, int]:
        """How many deliveries are in each state, in the order of `STATES`."""
        column = self.periods.index(period)
        counts = Counter(item.state for cells in self.rows.values() for item in cells[column])
        return {state: counts[state] for state in STATES if counts[state]}


def periods_of(contract: DeliveryContract) -> list[Period]:
    """The periods that have been due or delivered, newest first."""
    deliveries = Delivery.objects.filter(contract=contract.name).exclude(status=Status.WITHDRAWN)
    if contract.due is None:
        spans = deliveries.values_list("period_start", "period_end").distinct()
        return sorted((Period(start, end) for start, end in spans), reverse=True)
    every, delivered = contract.due.every, deliveries.aggregate(first=Min("period_start"), last=Max("period_end"))
    since = Assignment.objects.filter(contract=contract.name).aggregate(first=Min("since"))["first"]
    last_ended = Period.around(timezone.localdate(), every).previous.end
    first = min(filter(None, [since, delivered["first"]]), default=None)
    period, periods = Period.around(max(last_ended, delivered["last"] or last_ended), every), []
    while first and period.end >= first:
        periods.append(period)
        period = period.previous
    return periods


def overview(contract: DeliveryContract, periods: list[Period]) -> Overview:
    """A delivery for a longer span than the contract's stands in each period that it touches."""
    update_deadlines()
    assignments = Assignment.objects.filter(contract=contract.name)
    cells = defaultdict[tuple[int, Period], list[Item]](list)
    shown = set(periods)
    for missing in expected(assignments, periods[-1].start) if periods else []:
        cells[missing.assignment.provider_id, missing.period].append(Item(missing.shown_status))

    deliveries = Delivery.objects.filter(contract=contract.name).exclude(status=Status.WITHDRAWN).order_by("-id")
    if periods:
        deliveries = deliveries.filter(period_end__gte=periods[-1].start, period_start__lte=periods[0].end)
    providers = set(assignments.values_list("provider", flat=True))
    columns = ("provider", "period_start", "period_end", shown_status(), "pk")
    for provider, start, end, status, number in deliveries.values_list(*columns):
        own = Period(start, end)
        is_its_own_column = own in shown or contract.due is None
        for period in [own] if is_its_own_column else [p for p in periods if p.start <= end and p.end >= start]:
            cells[provider, period].append(Item(status, number))
        providers.add(provider)

    listed = (provider for provider in Provider.objects.all() if provider.pk in providers)
    return Overview(periods, {each: [cells.get((each.pk, period), []) for period in periods] for each in listed})
