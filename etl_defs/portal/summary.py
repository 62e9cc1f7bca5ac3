"""Deliveries as text and JSON, for the commands."""

from collections.abc import Iterator
from typing import Any

from etl_defs.deliveries import Violation
from etl_defs.deliveries.results.summary import printable, told
from etl_defs.portal.store.due import expected, update_deadlines
from etl_defs.portal.store.models import CLOSED, TO_ASSIGN, Assignment, Delivery, Person, Status, Timing
from etl_defs.portal.store.snapshots import contract_of, newer_parts
from etl_defs.portal.wording import ERROR_CLASSES, status_label
from etl_defs.portal.workflow import trail
from etl_defs.portal.workflow.files import files_of, missing_roles

_SHOWN = ("class", "severity", "rule", "cause", "transformer", "role", "file", "line", "column", "value", "message")


def status_text(delivery: Delivery) -> str:
    """Where a delivery stands, and what holds it up."""
    return "\n".join(map(printable, _lines(delivery)))


def list_text(person: Person, *, closed: bool) -> str:
    """The table of `etl delivery list`."""
    rows = [[printable(str(cell)) for cell in row] for row in _listed(person, closed=closed)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _status(delivery: Delivery) -> str:
    also = [TO_ASSIGN] if delivery.overdue and delivery.needs_role else []
    return ". ".join(map(status_label, [delivery.shown_status, *also]))


def _lines(delivery: Delivery) -> Iterator[str]:
    revision, result = delivery.revision, delivery.revision.result
    yield f"Delivery {delivery.pk}, revision {revision.number}: {delivery.stage}. {_status(delivery)}."
    for part in newer_parts(delivery):
        yield f"  There is a newer version of {part}. The organisation can move to it with update."
    for file in delivery.unassigned:
        yield f"  {file['name']} has no role. Use assign-file or remove-file."
    if delivery.status == Status.WAITING:
        for role in missing_roles(contract_of(revision.snapshot), files_of(delivery)):
            yield f"  {role} is missing."
    if not result or delivery.status not in (Status.BROKEN, Status.BLOCKED, Status.TO_CONFIRM):
        return
    if delivery.health == "blocked":
        error = ERROR_CLASSES[delivery.error_class]
        yield f"{error.label}: {error.headline}. {error.who}."
    for group in result["groups"]:
        for each in group["examples"]:
            yield f"  {told(Violation.model_validate(each), each.get('file'))}"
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
        "status": TO_ASSIGN if delivery.needs_role else delivery.status,
        "overdue": delivery.overdue,
        "stage": delivery.stage,
        "health": delivery.health,
        "errorClass": delivery.error_class,
        "uploads": [*revision.files, *delivery.unassigned],
        **{key: result.get(key) for key in ("files", "transformers", "rules", "violationCount", "changes")},
        "violations": [{key: v.get(key) for key in shown} for g in result.get("groups", []) for v in g["examples"]],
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
    deliveries = Delivery.objects.visible_to(person).exclude(status__in=() if closed else CLOSED)
    for row in deliveries.select_related("provider", "revision").defer("revision__result").order_by("id"):
        what = (row.pk, row.provider.slug, row.contract, row.period, row.revision.number, row.stage)
        yield *what, row.health if row.checked else "-", row.error_class or "-", _status(row)
    for missing in expected(Assignment.objects.visible_to(person)):
        status = f"{'Overdue since' if missing.overdue else 'Due on'} {missing.due_on}"
        yield "-", missing.provider.slug, missing.contract, missing.period, "-", "-", "-", "-", status
