"""The list of deliveries, with those that are due and missing among them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from django.core.paginator import Paginator
from django.db.models import Case, Count, QuerySet, When
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from etl_defs.portal import workflow
from etl_defs.portal.store.due import Expected, expected, update_deadlines
from etl_defs.portal.store.models import (
    UNCHECKED,
    Assignment,
    Delivery,
    Provider,
    Shown,
    Status,
    shown_status,
)
from etl_defs.portal.store.snapshots import current_contracts
from etl_defs.portal.web.forms import Filters

_PAGE = 50
_NOT_YET_LATE = (Shown.TO_ASSIGN, Status.WAITING, Shown.DUE)
_FLAGGED = (Shown.TO_RECHECK, Shown.FLAGGED)


class Tile(NamedTuple):
    label: str
    tone: str
    statuses: tuple[Any, ...]


_FOR_ORGANISATION = {
    "blocked": Tile("Blocked or sent back", "bad", (Status.BROKEN, Status.BLOCKED, Status.SENT_BACK)),
    "approve": Tile("Awaiting approval", "info", (Status.TO_APPROVE, Shown.TO_WAIVE)),
    "flagged": Tile("Flagged", "warn", _FLAGGED),
    "export": Tile("Ready to export", "good", (Status.TO_EXPORT,)),
    "confirm": Tile("Ready to confirm", "info", (Status.TO_CONFIRM,)),
    "overdue": Tile("Overdue", "bad", (Shown.OVERDUE,)),
    "missing": Tile("Waiting for files", "warn", _NOT_YET_LATE),
}
_FOR_PROVIDERS = {
    "blocked": Tile("To correct", "bad", (Status.BLOCKED, Status.SENT_BACK)),
    "flagged": Tile("Flagged", "warn", _FLAGGED),
    "confirm": Tile("To confirm", "info", (Status.TO_CONFIRM,)),
    "overdue": Tile("Overdue", "bad", (Shown.OVERDUE,)),
    "missing": Tile("To send", "warn", _NOT_YET_LATE),
}


class _Chain:
    """Lists and query sets end to end, for a paginator."""

    def __init__(self, *parts: Any) -> None:
        self._parts = [(part, len(part) if isinstance(part, list) else part.count()) for part in parts]

    def __len__(self) -> int:
        return sum(length for _, length in self._parts)

    def __getitem__(self, wanted: slice) -> list[Any]:
        rows, start, stop = [], wanted.start, wanted.stop
        for part, length in self._parts:
            rows += part[max(start, 0) : max(min(stop, length), 0)]
            start, stop = start - length, stop - length
        return rows


def page(request: HttpRequest) -> HttpResponse:
    update_deadlines()
    person, current = request.user, current_contracts()
    tiles = _FOR_ORGANISATION if person.in_organisation else _FOR_PROVIDERS
    assignments, deliveries = Assignment.objects.visible_to(person), Delivery.objects.visible_to(person)
    names = {*assignments.values_list("contract", flat=True), *deliveries.values_list("contract", flat=True).distinct()}

    filters = Filters(request.GET)
    filters.fields["contract"].choices = [
        ("", "All contracts"),
        *((name, current.title(name)) for name in sorted(names)),
    ]
    if not person.in_organisation:
        del filters.fields["provider"]
    filters.is_valid()
    chosen = {name: value for name, value in filters.cleaned_data.items() if value}
    deliveries, missing = _filtered(deliveries, assignments, chosen)

    deliveries = deliveries.annotate(shown=shown_status())
    counts = Counter(dict(deliveries.values_list("shown").annotate(Count("id"))))
    counts.update(row.shown_status for row in missing)
    if shown := tiles.get(request.GET.get("show", "")):
        deliveries = deliveries.filter(shown__in=shown.statuses)
        missing = [row for row in missing if row.shown_status in shown.statuses]

    urgent = [status for tile in tiles.values() for status in tile.statuses if status not in _NOT_YET_LATE]
    deliveries = deliveries.select_related("provider")
    rows = _Chain(
        _ordered(deliveries, urgent),
        [row for row in missing if row.overdue],
        _ordered(deliveries, _NOT_YET_LATE),
        [row for row in missing if not row.overdue],
        _ordered(deliveries, [status for status in (*Shown, *Status) if status not in (*urgent, *_NOT_YET_LATE)]),
    )
    creatable = {name for name in names & current.contracts.keys() if workflow.may_create(person, current.named(name))}
    listed = Paginator(rows, _PAGE).get_page(request.GET.get("page"))
    counted = [(key, tile, sum(counts[status] for status in tile.statuses)) for key, tile in tiles.items()]
    context = {
        "page": listed,
        "rows": [(row, current.title(row.contract)) for row in listed],
        "tiles": [(key, tile, count) for key, tile, count in counted if count or key != "flagged"],
        "filters": filters,
        "filtered": bool(chosen or shown),
        "creatable": creatable,
        "contract_problems": current.problems if person.in_organisation else [],
        "first_steps": not names and person.manages and [bool(current.contracts), Provider.objects.exists()],
    }
    return render(request, "portal/list.html", context)


def _filtered(deliveries: QuerySet, assignments: QuerySet, chosen: dict[str, Any]) -> tuple[QuerySet, list[Expected]]:
    fields = {name: value for name, value in chosen.items() if name != "period"}
    could_be_missing = fields.keys() <= {"provider", "contract"}
    missing = expected(assignments.filter(**fields)) if could_be_missing else []
    if fields.keys() & {"health", "error_class"}:
        deliveries = deliveries.exclude(status__in=UNCHECKED)
    if period := chosen.get("period"):
        fields |= {"period_start__lte": period.end, "period_end__gte": period.start}
        missing = [row for row in missing if row.period.start <= period.end and row.period.end >= period.start]
    return deliveries.filter(**fields), missing


def _ordered(deliveries: QuerySet, statuses: Sequence[Any]) -> QuerySet:
    rank = Case(*(When(shown=status, then=index) for index, status in enumerate(statuses)))
    return deliveries.filter(shown__in=statuses).order_by(rank, "-period_end", "provider__name", "-id")
