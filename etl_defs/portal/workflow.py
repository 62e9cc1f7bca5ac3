"""The rules of a delivery's life. The pages, the commands, the inbox and the workers all act through this module.

Every change locks the delivery's row, checks the rules, and commits together with its audit entry and its mail.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from etl_defs.deliveries import DeliveryContract, Period
from etl_defs.portal import mail
from etl_defs.portal.due import deadline
from etl_defs.portal.filing import File, as_a_whole, as_stored, missing_roles, under_contract, with_arrivals
from etl_defs.portal.models import (
    APPROVERS,
    CLOSED,
    EVERYONE,
    ORGANISATION,
    Assignment,
    Delivery,
    Entry,
    Job,
    Person,
    Provider,
    Revision,
    SignOff,
    Snapshot,
    Status,
)
from etl_defs.portal.refusal import Forbidden, Refused, require_role
from etl_defs.portal.snapshots import contract_of, take_snapshot

Action = Literal["comment", "note", "upload", "update", "confirm", "approve", "send_back", "export", "withdraw"]

LONGEST_TEXT = 10_000
SENT_BACK = "Sent back: "
_AUTOMATIC = Person(name="Automatic")
_OPEN = frozenset(Status) - set(CLOSED)
_RULES: dict[Action, tuple[frozenset[Any], frozenset[Any]]] = {
    # action: (who may do it, in which statuses)
    "comment": (EVERYONE, frozenset(Status)),
    "note": (ORGANISATION, frozenset(Status)),
    "upload": (EVERYONE, _OPEN - {Status.EXPORTING}),
    "update": (ORGANISATION, _OPEN),
    "confirm": (EVERYONE, frozenset({Status.TO_CONFIRM, Status.SENT_BACK})),
    "approve": (APPROVERS, frozenset({Status.TO_APPROVE})),
    "send_back": (APPROVERS, frozenset({Status.TO_APPROVE, Status.TO_EXPORT})),
    "export": (ORGANISATION, frozenset({Status.TO_EXPORT})),
    "withdraw": (ORGANISATION, _OPEN),
}
_BECAUSE = {
    Status.BROKEN: "it is blocked by a system error",
    Status.BLOCKED: "it is blocked by errors",
    Status.SENT_BACK: "it was sent back, and has not been confirmed again",
    Status.TO_APPROVE: "it is confirmed, and awaits approval",
    Status.TO_EXPORT: "it is already approved",
    Status.TO_CONFIRM: "it has not been confirmed",
    Status.WAITING: "it is waiting for files",
    Status.CHECKING: "it is being checked",
    Status.EXPORTING: "it is being exported",
    Status.EXPORTED: "it is exported, and never changes. A correction is a new delivery",
    Status.WITHDRAWN: "it was withdrawn",
}


def require(person: Person, action: Action, delivery: Delivery) -> None:
    """Raises `Refused`, with the reason, unless the person can do this now."""
    roles, statuses = _RULES[action]
    require_role(person, roles)
    _require_own(person, delivery.provider)
    if delivery.status not in statuses:
        raise Refused(f"That cannot be done to this delivery: {_BECAUSE[delivery.status]}.")
    if action in ("confirm", "approve", "export") and delivery.unassigned:  # It may be a correction.
        raise Refused(f'First give "{delivery.unassigned[0]["name"]}" its role, or remove it.')
    if action == "approve" and _approvals(delivery).filter(person=person).exists():
        raise Refused("You have already approved this delivery. The second approval must be someone else's.")


def possible_actions(person: Person, delivery: Delivery) -> set[Action]:
    possible = set()
    for action in _RULES:
        try:
            require(person, action, delivery)
        except Refused:
            continue
        possible.add(action)
    return possible


def may_create(person: Person, contract: DeliveryContract) -> bool:
    return contract.created_by in ("both", "organisation" if person.in_organisation else "provider")


def create(person: Person, provider: Provider, contract: str, period: Period, context: Mapping[str, str]) -> Delivery:
    require_role(person, EVERYONE)
    _require_own(person, provider)
    assignment = Assignment.objects.filter(provider=provider, contract=contract).first()
    if assignment is None:
        raise Refused(f'{provider} does not deliver under the contract "{contract}".')
    snapshot = take_snapshot(contract)
    if not may_create(person, contract_of(snapshot)):
        raise Forbidden(f"Under this contract only the {contract_of(snapshot).created_by} creates deliveries.")
    if not person.in_organisation and (fixed := sorted(context.keys() & assignment.context.keys())):
        raise Refused(f'The context value "{fixed[0]}" is set by the organisation.')
    bound = {
        "provider": provider,
        "contract": contract,
        "period_start": period.start,
        "period_end": period.end,
        "context": {**assignment.context, **context},
    }
    with transaction.atomic():
        Provider.objects.select_for_update(no_key=True).get(pk=provider.pk)
        if twin := Delivery.objects.filter(**bound).exclude(status__in=CLOSED).first():
            raise Refused(f"{provider} already has an open delivery for {period}: number {twin.pk}.")
        delivery = Delivery.objects.create(
            **bound, due_on=deadline(contract_of(snapshot), period), created_by=person if person.pk else None
        )
        delivery.revision = Revision.objects.create(delivery=delivery, number=1, snapshot=snapshot)
        _record(delivery, person, f"Created the delivery for {period}.")
    return delivery


def add_files(person: Person, delivery: Delivery, arrivals: Sequence[File]) -> None:
    """The files' content must be in the storage already."""
    with _changing(person, "upload", delivery):
        files = with_arrivals(_contract(delivery), files_of(delivery), as_a_whole(files_of(delivery), arrivals))
        _revise(person, delivery, files, f"Uploaded {', '.join(file.name for file in arrivals)}.")


def assign_file(person: Person, delivery: Delivery, name: str, roles: Sequence[str]) -> None:
    """Gives a role to a file that has none. A workbook can have several, with a sheet for each."""
    with _changing(person, "upload", delivery):
        if not roles:
            raise Refused(f'First choose what "{name}" is.')
        file, others = _pick(delivery, name, None)
        files = with_arrivals(_contract(delivery), others, [replace(file, role=role) for role in roles])
        _revise(person, delivery, files, f"Assigned {name} to {', '.join(roles)}.")


def remove_file(person: Person, delivery: Delivery, name: str, role: str | None) -> None:
    with _changing(person, "upload", delivery):
        _revise(person, delivery, _pick(delivery, name, role)[1], f"Removed {name}.")


def update_contract(person: Person, delivery: Delivery) -> None:
    """Moves a delivery to the current contract and catalogues. After a system error it is checked again anyway."""
    require(person, "update", delivery)
    snapshot = take_snapshot(delivery.contract)
    with _changing(person, "update", delivery):
        if snapshot == delivery.revision.snapshot and delivery.status != Status.BROKEN:
            raise Refused("This delivery already uses the current contract and catalogues.")
        delivery.due_on = deadline(contract_of(snapshot), delivery.period)
        files = under_contract(contract_of(snapshot), files_of(delivery))
        _revise(person, delivery, files, "Moved to the current contract and catalogues.", snapshot)


def confirm(person: Person, delivery: Delivery, revision: int) -> None:
    with _changing(person, "confirm", delivery, revision):
        SignOff.objects.create(revision=delivery.revision, action="confirmed", person=person)
        delivery.stage, delivery.status = "CONFIRMED", Status.TO_APPROVE
        _record(delivery, person, f"Confirmed revision {revision}.")
        mail.approval_waiting(delivery)


def approve(person: Person, delivery: Delivery, revision: int) -> None:
    with _changing(person, "approve", delivery, revision):
        SignOff.objects.create(revision=delivery.revision, action="approved", person=person)
        if _contract(delivery).approval == "dual" and _approvals(delivery).count() < 2:
            _record(delivery, person, f"Approved revision {revision}. A second approval is needed.")
            mail.approval_waiting(delivery)
        else:
            delivery.stage, delivery.status = "APPROVED", Status.TO_EXPORT
            _record(delivery, person, f"Approved revision {revision}.")


def send_back(person: Person, delivery: Delivery, revision: int, reason: str) -> None:
    with _changing(person, "send_back", delivery, revision):
        reason = _written(reason, "Give a reason, so that the provider knows what to do.")
        mail.sent_back(delivery, person, reason)
        _void(delivery)
        delivery.stage, delivery.status = "VALIDATED", Status.SENT_BACK
        _record(delivery, person, SENT_BACK + reason)


def export(person: Person, delivery: Delivery, revision: int) -> None:
    with _changing(person, "export", delivery, revision):
        Job.objects.create(revision=delivery.revision, kind="export")
        delivery.status = Status.EXPORTING
        _record(delivery, person, f"Started the export of revision {revision}.")


def withdraw(person: Person, delivery: Delivery, reason: str) -> None:
    """Closes a delivery that was made by mistake. Its files and its trail stay."""
    with _changing(person, "withdraw", delivery):
        reason = _written(reason, "Give a reason for withdrawing the delivery.")
        _void(delivery)
        delivery.status = Status.WITHDRAWN
        _record(delivery, person, f"Withdrew the delivery: {reason}")


def comment(person: Person, delivery: Delivery, text: str, *, internal: bool = False) -> None:
    with _changing(person, "note" if internal else "comment", delivery):
        type_ = Entry.Type.INTERNAL_NOTE if internal else Entry.Type.COMMENT
        _record(delivery, person, _written(text, "Write something first."), type_)


def record_progress(job: Job, stage: str) -> None:
    with _reporting(job) as delivery:
        if delivery.stage != stage:
            delivery.stage = stage
            _record(delivery, _AUTOMATIC, f"Revision {delivery.revision.number} is {stage.lower()}.")


def record_check(job: Job, result: dict[str, Any]) -> None:
    with _reporting(job) as delivery:
        job.delete()
        delivery.revision.result = result
        delivery.revision.save()
        delivery.stage, delivery.health, delivery.error_class = result["stage"], result["health"], result["errorClass"]
        if delivery.health == "blocked":
            delivery.status = Status.BROKEN if delivery.error_class == "system" else Status.BLOCKED
            outcome = f"blocked by a {delivery.error_class} error"
            mail.blocked(delivery)
        else:
            delivery.status = Status.TO_CONFIRM
            outcome = "no errors, but warnings" if delivery.health == "warning" else "no errors"
        _record(delivery, _AUTOMATIC, f"Checked revision {delivery.revision.number}: {outcome}.")


def record_export(job: Job, report: dict[str, Any]) -> None:
    with _reporting(job) as delivery:
        job.delete()
        delivery.revision.export = report
        delivery.revision.save()
        delivery.stage, delivery.status = "EXPORTED", Status.EXPORTED
        _record(delivery, _AUTOMATIC, f"Exported revision {delivery.revision.number}. SHA-256: {report['sha256']}")


def record_failed_export(job: Job, reason: str) -> None:
    with _reporting(job) as delivery:
        job.delete()
        delivery.status = Status.TO_EXPORT
        _record(delivery, _AUTOMATIC, "The export failed. The delivery stays approved.")
        _record(delivery, _AUTOMATIC, f"Why the export failed: {reason}", Entry.Type.INTERNAL_NOTE)


def files_of(delivery: Delivery) -> list[File]:
    return File.all_of([*delivery.revision.files, *delivery.unassigned])


def trail_of(person: Person, delivery: Delivery) -> QuerySet:
    entries = delivery.entries.all()
    return entries if person.in_organisation else entries.exclude(type=Entry.Type.INTERNAL_NOTE)


@contextmanager
def _changing(person: Person, action: Action, delivery: Delivery, revision: int | None = None) -> Iterator[None]:
    """Locks and refreshes `delivery`. A sign-off names the `revision` that the person saw."""
    with transaction.atomic():
        _lock(delivery)
        require_role(person, _RULES[action][0])
        if revision not in (None, delivery.revision.number):
            raise Refused(
                f"The delivery has changed: you saw revision {revision}, and it is now at revision "
                f"{delivery.revision.number}. Nothing was done. Look at it again."
            )
        require(person, action, delivery)
        yield


@contextmanager
def _reporting(job: Job) -> Iterator[Delivery]:
    """Locks a job's delivery. A new revision deletes the job, and a lapsed lease passes it to another worker."""
    with transaction.atomic():
        delivery = job.revision.delivery
        _lock(delivery)
        if not Job.objects.select_for_update().filter(pk=job.pk, token=job.token).first():
            raise Refused("The job is no longer this worker's.")
        yield delivery


def _lock(delivery: Delivery) -> None:
    delivery.refresh_from_db(from_queryset=Delivery.objects.select_for_update(no_key=True))


def _revise(person: Person, delivery: Delivery, files: list[File], text: str, snapshot: Snapshot | None = None) -> None:
    delivery.unassigned = as_stored([file for file in files if not file.role])
    assigned = as_stored([file for file in files if file.role])
    revision = delivery.revision
    if snapshot is None and assigned == revision.files:
        _record(delivery, person, text)
        return
    if revision.complete:
        voided = " The sign-offs are void." if _void(delivery) else ""
        revision = Revision(delivery=delivery, number=revision.number + 1, snapshot=revision.snapshot)
        text += f" This makes revision {revision.number}.{voided}"
    revision.files, revision.snapshot = assigned, snapshot or revision.snapshot
    revision.complete = bool(assigned) and not missing_roles(contract_of(revision.snapshot), files)
    revision.save()
    delivery.revision, delivery.health, delivery.error_class = revision, "ok", None
    delivery.stage, delivery.status = "CREATED", Status.WAITING
    if revision.complete:
        delivery.stage, delivery.status = "UPLOADED", Status.CHECKING
        Job.objects.create(revision=revision, kind="check")
    _record(delivery, person, text)


def _void(delivery: Delivery) -> int:
    """Calls off the work on the current revision, and returns how many sign-offs it had."""
    Job.objects.filter(revision=delivery.revision).delete()
    return delivery.revision.sign_offs.filter(void=False).update(void=True)


def _record(delivery: Delivery, person: Person, text: str, type_: Any = Entry.Type.STATUS_CHANGE) -> None:
    if type_ != Entry.Type.INTERNAL_NOTE:  # A provider must not learn of a note from the time of the last change.
        delivery.changed_at = timezone.now()
        delivery.save()
    delivery.entries.create(
        revision=delivery.revision.number,
        type=type_,
        stage=delivery.stage,
        author=person.name,
        author_email=person.email,
        text=text,
    )


def _require_own(person: Person, provider: Provider) -> None:
    if not person.in_organisation and person.provider != provider:
        raise Forbidden("You can only work on your own deliveries.")


def _pick(delivery: Delivery, name: str, role: str | None) -> tuple[File, list[File]]:
    """One of a delivery's files, and the others."""
    files = files_of(delivery)
    for file in files:
        if (file.name, file.role) == (name, role):
            return file, [other for other in files if other is not file]
    raise Refused(f'The delivery has no file "{name}" {f"as {role}" if role else "without a role"}.')


def _written(text: str, if_empty: str) -> str:
    text = text.replace("\0", "").replace("\r\n", "\n").strip()
    if not text or len(text) > LONGEST_TEXT:
        raise Refused(f"The text is longer than {LONGEST_TEXT:,} characters." if text else if_empty)
    return text


def _contract(delivery: Delivery) -> DeliveryContract:
    return contract_of(delivery.revision.snapshot)


def _approvals(delivery: Delivery) -> QuerySet:
    return delivery.revision.sign_offs.filter(action="approved", void=False)
