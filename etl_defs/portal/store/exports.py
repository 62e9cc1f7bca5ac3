"""Exported deliveries: which one is current, which one a period rests on, and whether a period has them all."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from django.db.models import QuerySet
from django.utils import timezone

from etl_defs.deliveries import Period
from etl_defs.deliveries.package.read import Package, read_package
from etl_defs.errors import ExtractError
from etl_defs.portal.store.due import expected, gaps
from etl_defs.portal.store.models import CLOSED, SEALED, Assignment, Delivery, Provider, Status, is_flagged
from etl_defs.portal.store.storage import Storage


def series(delivery: Delivery) -> QuerySet:
    """The deliveries with the same provider, contract and context, for any period."""
    same = {"provider": delivery.provider_id, "contract": delivery.contract, "context": delivery.context}
    return Delivery.objects.filter(**same).exclude(status=Status.WITHDRAWN).order_by("id")


def versions(delivery: Delivery) -> QuerySet:
    """The delivery, those that it corrects and those that correct it, oldest first."""
    return series(delivery).filter(period_start=delivery.period_start, period_end=delivery.period_end)


def corrected_by(delivery: Delivery) -> QuerySet:
    """The exports that a delivery supersedes, or will once it is exported."""
    return versions(delivery).filter(status__in=SEALED, pk__lt=delivery.pk)


def beside(delivery: Delivery) -> QuerySet:
    """The provider's deliveries for any of the same days with other context values. Their rows count as well."""
    days = {"period_start__lte": delivery.period_end, "period_end__gte": delivery.period_start}
    others = delivery.provider.deliveries.filter(contract=delivery.contract, **days).exclude(context=delivery.context)
    return others.exclude(status__in=(Status.SUPERSEDED, Status.WITHDRAWN)).order_by("id")


def previous_export(delivery: Delivery) -> Delivery | None:
    """The current export of the period that ends the day before this one starts."""
    return series(delivery).filter(status=Status.EXPORTED, period_end=delivery.period.previous.end).last()


def is_first_period(delivery: Delivery) -> bool:
    """Nothing was delivered before it, and nothing was due."""
    due_earlier = delivery.provider.assignments.filter(contract=delivery.contract, since__lt=delivery.period_start)
    return not due_earlier.exists() and not series(delivery).filter(period_end__lt=delivery.period_start).exists()


def package_of(export: Delivery, folder: Path) -> Package:
    """Fetches an export's package, checked against its hash. It gets the name that the provider has now."""
    report = export.revision.export
    path = Storage().fetch(report["key"], folder / f"delivery-{export.pk}.zip", report["sha256"])
    return read_package(path).model_copy(update={"provider": export.provider.name, "delivery": export.pk})


@dataclass(frozen=True)
class Closing:
    """How far one period of a contract is exported."""

    period: Period
    exports: list[int]
    """The numbers of the current exports within it."""
    missing: list[Provider]
    """Those who owe a delivery for it, or have begun one that is not exported."""

    @property
    def complete(self) -> bool:
        return bool(self.exports) and not self.missing


def closings(contract: str, periods: Iterable[Period]) -> list[Closing]:
    """A period takes each delivery within it. One that reaches beyond it cannot be split, so it counts as missing."""
    providers = {provider.pk: provider for provider in Provider.objects.all()}
    since = dict(Assignment.objects.filter(contract=contract).values_list("provider", "since"))
    live = Delivery.objects.filter(contract=contract).exclude(status__in=(Status.SUPERSEDED, Status.WITHDRAWN))
    live = live.order_by("provider__name", "period_start", "id")
    found = []
    for period in periods:
        touching = live.filter(period_start__lte=period.end, period_end__gte=period.start)
        exported, begun, spans = {}, set(), defaultdict[int, list[tuple[date, date]]](list)
        columns = ("pk", "status", "provider", "context", "period_start", "period_end")
        for number, status, provider, context, start, end in touching.values_list(*columns):
            key = (provider, repr(context), start, end)
            is_within = period.start <= start and end <= period.end
            if is_within or status == Status.EXPORTED:
                begun.add(key)
            if is_within and status == Status.EXPORTED:
                exported[key] = number
                spans[provider].append((start, end))
        owing = {provider for provider, *_ in begun - exported.keys()}
        for provider, first_day in since.items():
            if any(start <= end for start, end in gaps(spans[provider], max(first_day, period.start), period.end)):
                owing.add(provider)
        missing = [provider for number, provider in providers.items() if number in owing]
        found.append(Closing(period, list(exported.values()), missing))
    return found


def closing_so_far(contract: str) -> Closing:
    """Every current export, and those who have none for a period whose deadline has passed."""
    ever, today = Period(date.min, date.max), timezone.localdate()
    deliveries = Delivery.objects.filter(contract=contract)
    overdue = {each.period for each in expected(Assignment.objects.filter(contract=contract)) if each.overdue}
    unfinished = deliveries.filter(due_on__lt=today).exclude(status__in=CLOSED)
    overdue |= {Period(*span) for span in unfinished.values_list("period_start", "period_end")}
    everything, *late = closings(contract, [ever, *sorted(overdue)])
    return replace(everything, missing=list(dict.fromkeys(each for closing in late for each in closing.missing)))


def exported_periods(contract: str) -> list[Period]:
    """The periods that have an export, oldest first."""
    exports = Delivery.objects.filter(contract=contract, status=Status.EXPORTED)
    spans = exports.values_list("period_start", "period_end").distinct()
    return sorted(Period(start, end) for start, end in spans)


def packages_of(numbers: list[int], folder: Path) -> list[Package]:
    """For the exports of a `Closing`. Under a contract without `due`, two of them may hold the same days."""
    found = Delivery.objects.select_related("provider", "revision").defer("revision__result").in_bulk(numbers)
    latest: dict[tuple[int, str], Delivery] = {}
    for export in (found[number] for number in numbers):
        key = (export.provider_id, repr(export.context))
        if key in latest and export.period_start <= latest[key].period_end:
            raise ExtractError(
                f"The deliveries {latest[key].pk} and {export.pk} of {export.provider} overlap, so their rows would "
                "count twice. Ask for a period that holds only one of them."
            )
        latest[key] = export
    return [package_of(found[number], folder) for number in numbers]


def flagged_among(numbers: list[int]) -> list[int]:
    flagged = Delivery.objects.filter(is_flagged(), status=Status.EXPORTED)
    return sorted(set(flagged.values_list("pk", flat=True)).intersection(numbers))
