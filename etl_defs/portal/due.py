"""The deliveries that a contract expects, and that nobody has created."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta

from django.db.models import QuerySet
from django.utils import timezone

from etl_defs.deliveries import DeliveryContract, Period
from etl_defs.portal.models import Assignment, Delivery, Provider, Status
from etl_defs.portal.snapshots import current_contracts

_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Expected:
    assignment: Assignment
    period: Period
    due_on: date

    @property
    def provider(self) -> Provider:
        return self.assignment.provider

    @property
    def contract(self) -> str:
        return self.assignment.contract

    @property
    def overdue(self) -> bool:
        return self.due_on < timezone.localdate()


def deadline(contract: DeliveryContract, period: Period) -> date | None:
    if contract.due is None:
        return None
    return date.fromordinal(min(period.end.toordinal() + contract.due.after_days, date.max.toordinal()))


def expected(assignments: QuerySet) -> list[Expected]:
    """The periods that have ended and that deliveries do not cover, the longest overdue first."""
    contracts, today = current_contracts().contracts, timezone.localdate()
    covered = defaultdict[tuple[int, str], list[tuple[date, date]]](list)
    deliveries = Delivery.objects.exclude(status=Status.WITHDRAWN).filter(provider__in=assignments.values("provider"))
    for provider, name, start, end in deliveries.values_list("provider", "contract", "period_start", "period_end"):
        covered[provider, name].append((start, end))

    found = []
    for assignment in assignments.select_related("provider"):
        contract = contracts.get(assignment.contract)
        if contract is None or contract.due is None:
            continue
        first = Period.around(assignment.since, contract.due.every).start
        for day, last in _gaps(covered[assignment.provider_id, assignment.contract], first, today):
            while day <= last and (period := Period.around(day, contract.due.every)).end < today:
                found.append(Expected(assignment, period, period.end + contract.due.after_days * _DAY))
                day = period.end + _DAY
    return sorted(dict.fromkeys(found), key=lambda missing: missing.due_on)


def _gaps(spans: list[tuple[date, date]], day: date, last: date) -> Iterator[tuple[date, date]]:
    """The runs of days from `day` to `last` that no span holds."""
    for start, end in sorted(spans):
        if start > day:
            yield day, min(start - _DAY, last)
        day = max(day, min(end, last) + _DAY)
    yield day, last
