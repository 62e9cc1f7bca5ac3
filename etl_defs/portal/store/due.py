"""Which periods a contract expects, by when, and which of them nobody has delivered."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from etl_defs.deliveries import DeliveryContract, Period
from etl_defs.portal.store.models import Assignment, Delivery, Provider, Shown, Status
from etl_defs.portal.store.snapshots import current_contracts

_DAY = timedelta(days=1)
_UNPROVEN = {Status.WAITING, Status.CHECKING, Status.BLOCKED, Status.BROKEN, Status.SENT_BACK}
_WITH_THE_PROVIDER = (Status.WAITING, Status.BLOCKED, Status.SENT_BACK, Status.TO_CONFIRM)


@dataclass(frozen=True)
class Expected:
    """A period that a provider has yet to deliver."""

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

    @property
    def shown_status(self) -> str:
        return str(Shown.OVERDUE if self.overdue else Shown.DUE)


def deadline(contract: DeliveryContract, period: Period) -> date | None:
    """The last day for delivering a period, if the contract has one."""
    if contract.due is None:
        return None
    return date.fromordinal(min(period.end.toordinal() + contract.due.after_days, date.max.toordinal()))


def update_deadlines() -> None:
    """Gives the deliveries that wait for files the deadline of their contract as it is now."""
    contracts = current_contracts().contracts
    waiting = Delivery.objects.filter(~_is_correction(), status=Status.WAITING, contract__in=contracts)
    for name, end, due_on in waiting.values_list("contract", "period_end", "due_on").distinct():
        current = deadline(contracts[name], Period(end, end))
        if current != due_on:
            waiting.filter(contract=name, period_end=end).update(due_on=current)


def expected(assignments: QuerySet, since: date = date.min) -> list[Expected]:
    """The periods that have ended and that deliveries do not cover, the longest overdue first.

    A delivery that has not passed its check stands in only for the very period that the contract expects.
    `since` is the start of the first period that is of interest.
    """
    contracts, today = current_contracts().contracts, timezone.localdate()
    covered = defaultdict[tuple[int, str], list[tuple[date, date]]](list)
    theirs = {"provider__in": assignments.values("provider"), "contract__in": assignments.values("contract")}
    deliveries = Delivery.objects.filter(**theirs, period_end__gte=since)
    deliveries = deliveries.exclude(status__in=(Status.WITHDRAWN, Status.SUPERSEDED))
    spans = deliveries.values_list("provider", "contract", "status", "period_start", "period_end")
    for provider, name, status, start, end in spans:
        due = name in contracts and contracts[name].due
        if due and (status not in _UNPROVEN or Period(start, end) == Period.around(start, due.every)):
            covered[provider, name].append((start, end))

    found = []
    for assignment in assignments.select_related("provider"):
        contract = contracts.get(assignment.contract)
        if contract is None or contract.due is None:
            continue
        first = Period.around(max(assignment.since, since), contract.due.every).start
        for day, last in gaps(covered[assignment.provider_id, assignment.contract], first, today):
            while day <= last and (period := Period.around(day, contract.due.every)).end < today:
                found.append(Expected(assignment, period, period.end + contract.due.after_days * _DAY))
                day = period.end + _DAY
    return sorted(dict.fromkeys(found), key=lambda missing: missing.due_on)


def late(assignments: QuerySet, deliveries: QuerySet) -> list[Expected | Delivery]:
    """The periods past their deadline in which the provider has the next step. A correction has no deadline."""
    update_deadlines()
    unfinished = deliveries.filter(
        ~_is_correction(),
        status__in=_WITH_THE_PROVIDER,
        due_on__lt=timezone.localdate(),
        waiver_requests__0__isnull=True,
    )
    missing = [period for period in expected(assignments) if period.overdue]
    return [*missing, *unfinished.select_related("provider").order_by("due_on", "id")]


def _is_correction() -> Exists:
    same = {name: OuterRef(name) for name in ("provider", "contract", "period_start", "period_end", "context")}
    return Exists(Delivery.objects.filter(**same, status=Status.EXPORTED))


def gaps(spans: list[tuple[date, date]], day: date, last: date) -> Iterator[tuple[date, date]]:
    """The runs of days from `day` to `last` that no span holds."""
    for start, end in sorted(spans):
        if start > day:
            yield day, min(start - _DAY, last)
        day = max(day, min(end, last) + _DAY)
    yield day, last
