"""A contract's periods at a glance, and what the organisation does from there."""

from collections.abc import Iterator
from functools import wraps
from typing import Any

from django.contrib import messages
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize
from django.utils.safestring import mark_safe
from django.views.decorators.http import require_POST

from etl_defs.deliveries import Period
from etl_defs.errors import ConfigError
from etl_defs.portal import workflow
from etl_defs.portal.store import exports
from etl_defs.portal.store.models import ORGANISATION, ContractEntry, Provider
from etl_defs.portal.store.overview import STATES, Item, Overview, overview, periods_of
from etl_defs.portal.store.snapshots import current_contracts, outdated
from etl_defs.portal.store.storage import scratch
from etl_defs.portal.web.downloads import attachment
from etl_defs.portal.web.submissions import View, digest, once, previous_page, require_unchanged
from etl_defs.portal.wording import status_label
from etl_defs.portal.workflow.periods import late_by_provider

_COLUMNS = 24
_ENTRIES = 100
_COLUMNS_IN_WORDS = 4
"""With more, only the chosen period has room for words."""


def page(request: HttpRequest, contract: str | None = None) -> HttpResponse:
    request.user.require_role(ORGANISATION)
    current = current_contracts()
    if contract is None and current.contracts:
        return redirect("overview", next(iter(current.contracts)))
    if contract is None:
        return render(request, "portal/periods.html", {"contract_problems": current.problems})
    if contract not in current.contracts:
        raise Http404
    terms = current.contracts[contract]
    periods = periods_of(terms)
    context = {
        "contract": terms,
        "tabs": [(name, current.title(name)) for name in current.contracts],
        "contract_problems": current.problems,
        "trail": ContractEntry.objects.filter(contract=contract).order_by("-id")[:_ENTRIES],
        **_pending(contract),
    }
    if periods:
        chosen = next((each for each in periods if each.label == request.GET.get("period")), periods[0])
        first = periods.index(chosen) // _COLUMNS * _COLUMNS
        table = overview(terms, periods[first : first + _COLUMNS])
        [closing] = exports.closings(contract, [chosen])
        context |= {
            "period": chosen,
            "closing": closing,
            "shown_closing": digest(_exports(closing)),
            "counts": table.counts(chosen),
            "bar": list(_bar(table.counts(chosen))),
            "columns": table.periods,
            "rows": [(provider, _cells(table, provider, chosen)) for provider in table.rows],
            "states": STATES,
            "later": periods[first - 1] if first else None,
            "earlier": next(iter(periods[first + _COLUMNS :]), None),
        }
    return render(request, "portal/periods.html", context)


def _button(action: View) -> View:
    @once
    @require_POST
    @wraps(action)
    def view(request: HttpRequest, contract: str) -> HttpResponse:
        request.user.require_role(ORGANISATION)
        return action(request, contract)

    return view


@_button
def remind(request: HttpRequest, contract: str) -> HttpResponse:
    require_unchanged(request, _reminders(contract, late_by_provider(contract)))
    messages.success(request, workflow.remind(request.user, contract))
    return _back(request, contract)


@_button
@transaction.atomic
def update_all(request: HttpRequest, contract: str) -> HttpResponse:
    locked = outdated(contract).select_for_update(of=["self"], no_key=True)
    require_unchanged(request, {"versions": [(delivery.pk, delivery.version) for delivery in locked]})
    moved = workflow.update_all(request.user, contract)
    messages.success(request, f"Moved {len(moved):,} deliver{pluralize(len(moved), 'y,ies')} to the latest contract.")
    return _back(request, contract)


@_button
def table(request: HttpRequest, contract: str) -> HttpResponse:
    """The page has said who is missing, so the download goes on without them."""
    try:
        period = Period.parse(request.POST.get("period", ""))
    except ConfigError:
        raise Http404 from None
    require_unchanged(request, _exports(exports.closings(contract, [period])[0]))
    entity, format_ = request.POST.get("entity", ""), request.POST.get("format", "")
    with scratch() as folder:
        file, _ = workflow.consolidate(request.user, contract, entity, period, format_, folder, allow_missing=True)
        return attachment(file.open("rb"), file.name)


def _back(request: HttpRequest, contract: str) -> HttpResponse:
    return redirect(previous_page(request)) if "Referer" in request.headers else redirect("overview", contract)


def _pending(contract: str) -> dict[str, Any]:
    """What the two buttons for the whole contract would do."""
    late, movable = late_by_provider(contract), outdated(contract)
    versions = list(movable.values_list("pk", "version"))
    return {
        "late": list(late),
        "shown_late": digest(_reminders(contract, late)),
        "outdated": len(versions),
        "signed": movable.filter(stage__in=("CONFIRMED", "APPROVED")).count(),
        "shown_outdated": digest({"versions": versions}),
    }


def _reminders(contract: str, late: dict[Provider, list[Any]]) -> dict[str, object]:
    """With the last reminder, so that two people who have the page open do not both send one."""
    last = ContractEntry.objects.filter(contract=contract, kind="reminder").last()
    periods = [(provider.pk, [each.period.start for each in found]) for provider, found in late.items()]
    return {"late": periods, "last": last and last.pk}


def _exports(closing: exports.Closing) -> dict[str, object]:
    return {"exports": closing.exports, "missing": [provider.pk for provider in closing.missing]}


def _bar(counts: dict[str, int]) -> Iterator[tuple[str, int, int]]:
    """Each state with where its part of the bar starts and how long it is."""
    start = 0
    for state, count in counts.items():
        if state != "superseded":
            yield state, start, count
            start += count


def _cells(table: Overview, provider: Provider, chosen: Period) -> str:
    """A row's cells. There can be thousands, for which a template is too slow."""
    cells, has_room = [], len(table.periods) <= _COLUMNS_IN_WORDS
    for period, items in zip(table.periods, table.rows[provider], strict=True):
        is_chosen = period == chosen
        marks = "".join(_mark(item, in_words=is_chosen or has_room) for item in items)
        cells.append(f'<td class="chosen">{marks}</td>' if is_chosen else f"<td>{marks}</td>")
    return mark_safe("".join(cells))  # It holds only numbers and our own words.


def _mark(item: Item, *, in_words: bool) -> str:
    """The keyboard passes through those in words alone, and reaches the others by choosing their period."""
    label = status_label(item.status)
    tag = f'a href="/deliveries/{item.number}/"' if item.number else "span"
    end = "</a>" if item.number else "</span>"
    if in_words:
        return f'<{tag} class="state {item.state}">{label}{end}'
    role = 'tabindex="-1"' if item.number else 'role="img"'
    return f'<{tag} class="state {item.state}" {role} title="{label}" aria-label="{label}">{end}'
