"""Deliveries as text and JSON, for the commands."""

from collections.abc import Iterable, Iterator
from typing import Any

from django.utils import timezone

from etl_defs.deliveries import Period, Violation
from etl_defs.deliveries.results.summary import printable, violation_line
from etl_defs.portal.errors import Refused
from etl_defs.portal.store import exports
from etl_defs.portal.store.due import expected, update_deadlines
from etl_defs.portal.store.models import (
    CLOSED,
    ORGANISATION,
    Assignment,
    ContractEntry,
    Delivery,
    Person,
    Shown,
    Status,
    Timing,
    shown_status,
)
from etl_defs.portal.store.overview import overview, periods_of
from etl_defs.portal.store.results import waivable_violations
from etl_defs.portal.store.snapshots import contract_of, current_contracts, newer_parts
from etl_defs.portal.store.totals import compare_totals
from etl_defs.portal.wording import error_words, number, status_label
from etl_defs.portal.workflow import trail
from etl_defs.portal.workflow.files import files_of, missing_roles
from etl_defs.portal.workflow.waivers import waivable_rules, waivers_of

_SHOWN = (
    "class",
    "severity",
    "rule",
    "cause",
    "transformer",
    "role",
    "file",
    "line",
    "column",
    "value",
    "message",
    "fingerprint",
)


def status_text(delivery: Delivery) -> str:
    """Where a delivery stands, and what holds it up."""
    return "\n".join(map(printable, _lines(delivery)))


def list_text(person: Person, *, closed: bool) -> str:
    """The table of `etl delivery list`."""
    return _table(_listed(person, closed=closed))


def overview_text(person: Person, contract: str, periods: int, until: Period | None) -> str:
    """The table of `etl delivery overview`, with the latest periods."""
    person.require_role(ORGANISATION)
    terms = current_contracts().named(contract)
    table = overview(terms, [each for each in periods_of(terms) if not until or each.start <= until.end][:periods])
    rows: list[list[object]] = [["PROVIDER", *table.periods]]
    for provider, cells in table.rows.items():
        words = ([f"{item.state} {item.number or ''}".strip() for item in items] for items in cells)
        rows.append([provider.slug, *(", ".join(cell) or "-" for cell in words)])
    rows.append(["COMPLETE", *("yes" if each.complete else "no" for each in exports.closings(contract, table.periods))])
    return _table(rows)


def contract_trail_text(person: Person, contract: str) -> str:
    person.require_role(ORGANISATION)
    entries = ContractEntry.objects.filter(contract=contract)
    return _table((f"{timezone.localtime(each.at):%Y-%m-%d %H:%M}", each.author_email, each.text) for each in entries)


def totals_text(person: Person, delivery: Delivery) -> str:
    """The table of `etl delivery totals`."""
    person.require_role(ORGANISATION)
    totals = compare_totals(delivery.revision)
    if totals is None:
        raise Refused("There are no totals, since no check of this revision has got as far as its entities.")
    corrected = [f"DELIVERY {totals.corrected.pk}"] if totals.corrected else []
    previous = [str(totals.previous.period), "CHANGE"] if totals.previous else []
    rows = [["ENTITY", "FIGURE", str(delivery.period), *corrected, *previous]]
    for each in totals.figures:
        rows.append([each.entity, each.name, number(each.value)])
        rows[-1] += [number(each.corrected)] if corrected else []
        rows[-1] += [number(each.previous), number(each.change, "+")] if previous else []
    return _table(rows)


def waivable_text(delivery: Delivery) -> str:
    """The table of `etl delivery waivable`."""
    rows: list[tuple[object, ...]] = [("RULE", "VIOLATION", "FILE", "LINE", "MESSAGE")]
    for name in waivable_rules(delivery.revision):
        for each in waivable_violations(delivery.revision.result, name).to_pylist():
            rows.append((name, each["fingerprint"], each["file"] or "-", each["line"] or "-", each["message"]))
    return _table(rows)


def _table(cells: Iterable[Iterable[object]]) -> str:
    rows = [[printable(str(cell)) for cell in row] for row in cells]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _status(delivery: Delivery) -> str:
    also = [str(Shown.TO_ASSIGN)] if delivery.overdue and delivery.needs_role else []
    return ". ".join(map(status_label, [delivery.shown_status, *also]))


def _lines(delivery: Delivery) -> Iterator[str]:
    revision, result = delivery.revision, delivery.revision.result
    yield f"Delivery {delivery.pk}, revision {revision.number}: {delivery.stage}. {_status(delivery)}."
    for part in newer_parts(delivery):
        yield f"  There is a newer version of {part}. The organisation can move to it with update."
    if delivery.superseded_by_id:
        yield f"  Delivery {delivery.superseded_by_id} has superseded it."
    elif delivery.flagged and delivery.status != Status.WITHDRAWN:
        command = "correct" if delivery.status == Status.EXPORTED else "check-again"
        if revision.preceded_by_id:
            why = f"as the first period, and delivery {revision.preceded_by_id} now comes before it"
        else:
            why = f"against delivery {revision.basis_id}, which is superseded"
        yield f"  It was checked {why}. Use {command}."
    elif delivery.status == Status.EXPORTED:
        for corrected in exports.corrected_by(delivery).filter(superseded_by=delivery):
            yield f"  It supersedes delivery {corrected.pk}."
            for later in exports.series(delivery).filter(revision__basis=corrected).exclude(status=Status.SUPERSEDED):
                yield f"  Delivery {later.pk}, for {later.period}, rests on that and is flagged."
        for later in exports.series(delivery).filter(revision__preceded_by=delivery).exclude(status=Status.SUPERSEDED):
            yield f"  Delivery {later.pk}, for {later.period}, was checked without this one and is flagged."
    if delivery.status not in CLOSED:
        for other in exports.beside(delivery):
            yield f"  It counts in addition to delivery {other.pk}, which has other context values."
    for file in delivery.unassigned:
        yield f"  {file['name']} has no role. Use assign-file or remove-file."
    if delivery.status == Status.WAITING:
        for role in missing_roles(contract_of(revision.snapshot), files_of(delivery)):
            yield f"  {role} is missing."
    if not result or delivery.status not in (Status.BROKEN, Status.BLOCKED, Status.TO_CONFIRM):
        return
    if delivery.health == "blocked" and (error := error_words(revision)):
        yield f"{error.label}: {error.headline}. {error.who}."
    for group in result["groups"]:
        for each in group["examples"]:
            yield f"  {violation_line(Violation.model_validate(each), each.get('file'))}"
        if more := group["count"] - len(group["examples"]):
            yield f"  and {more:,} more of that kind"
    if changes := result["changes"]:
        yield "Since revision {}: {fixed} fixed, {new} new, {remaining} remaining.".format(
            result["comparedWith"], **changes
        )


def as_json(person: Person, delivery: Delivery) -> dict[str, Any]:
    """The object of `etl delivery show`, with only what the person may see."""
    revision, result = delivery.revision, delivery.revision.result or {}
    shown = (*_SHOWN, "detail") if person.in_organisation else _SHOWN
    timing = Timing.objects.filter(revision=revision).first()
    sign_offs = revision.sign_offs.filter(void=False)
    return {
        "number": delivery.pk,
        "provider": delivery.provider.name,
        "contract": delivery.contract,
        "period": delivery.period.label,
        "context": delivery.context,
        "revision": revision.number,
        "newer": newer_parts(delivery),
        "status": Shown.TO_ASSIGN if delivery.needs_role else delivery.status,
        "overdue": delivery.overdue,
        "flagged": delivery.flagged,
        "supersededBy": delivery.superseded_by_id,
        "previous": revision.basis_id,
        "layout": revision.layout or None,
        "stage": delivery.stage,
        "health": delivery.health,
        "errorClass": delivery.error_class,
        "uploads": [*revision.files, *delivery.unassigned],
        **{key: result.get(key) for key in ("files", "transformers", "rules", "violationCount", "changes")},
        "violations": [{key: v.get(key) for key in shown} for g in result.get("groups", []) for v in g["examples"]],
        "waiverRequests": [{**each, "email": person.shown_address(each["email"])} for each in delivery.waiver_requests],
        "waivers": [
            {"number": w.pk, "rule": w.rule, "violations": count, "reason": w.reason, "by": _named(person, w.person)}
            for w, count in waivers_of(revision)
        ],
        "signOffs": [{"action": s.action, "by": _named(person, s.person), "at": s.at.isoformat()} for s in sign_offs],
        "export": revision.export if person.in_organisation else None,
        "timing": timing and {"beganAt": timing.began_at, "endedAt": timing.ended_at, "stages": timing.stages},
        "trail": [
            {
                "type": entry.type,
                "at": entry.at.isoformat(),
                "by": entry.author,
                "email": person.shown_address(entry.author_email),
                "text": entry.text,
            }
            for entry in trail.visible_to(person, delivery)
        ],
    }


def _named(reader: Person, person: Person) -> str:
    return str(person) if reader.shown_address(person.email) else person.name


def _listed(person: Person, *, closed: bool) -> Iterator[tuple[object, ...]]:
    yield "NUMBER", "PROVIDER", "CONTRACT", "PERIOD", "REVISION", "STAGE", "HEALTH", "ERROR CLASS", "STATUS"
    update_deadlines()
    deliveries = Delivery.objects.visible_to(person).annotate(shown=shown_status())
    deliveries = deliveries.exclude(shown__in=() if closed else CLOSED)
    for row in deliveries.select_related("provider", "revision").defer("revision__result").order_by("id"):
        what = (row.pk, row.provider.slug, row.contract, row.period, row.revision.number, row.stage)
        yield *what, row.health if row.checked else "-", row.error_class or "-", _status(row)
    for missing in expected(Assignment.objects.visible_to(person)):
        status = f"{'Overdue since' if missing.overdue else 'Due on'} {missing.due_on}"
        yield "-", missing.provider.slug, missing.contract, missing.period, "-", "-", "-", "-", status
