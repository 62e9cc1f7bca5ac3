"""How a delivery changes: under its lock, and by a new revision once the current one has been checked."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction

from etl_defs.deliveries import DeliveryContract
from etl_defs.portal import mail
from etl_defs.portal.errors import Refused
from etl_defs.portal.store import exports
from etl_defs.portal.store.models import Delivery, Job, Person, Revision, Snapshot, Status, Timing
from etl_defs.portal.store.snapshots import contract_of
from etl_defs.portal.workflow import trail
from etl_defs.portal.workflow.files import File, as_stored, missing_roles
from etl_defs.portal.workflow.permissions import Action, require


@contextmanager
def changing(
    person: Person, action: Action, delivery: Delivery, version: int | None, revision: int | None = None
) -> Iterator[None]:
    """The transaction of one action, which the person may take on the delivery as they saw it."""
    with transaction.atomic():
        delivery.lock()
        require(person, action, delivery, revision, version)
        delivery.version += 1
        if action == "upload" and person.pk:
            delivery.uploaders.add(person)
        yield


def revise(
    person: Person, delivery: Delivery, files: list[File], text: str, terms: tuple[Snapshot, str] | None = None
) -> None:
    """Gives a delivery these files, and records `text`. With `terms`, a snapshot and a layout, it is always checked."""
    delivery.unassigned = as_stored([file for file in files if not file.role])
    assigned = as_stored([file for file in files if file.role])
    revision = delivery.revision
    if terms is None and assigned == revision.files:
        trail.record(delivery, person, text)
        return
    snapshot, layout = terms or (revision.snapshot, revision.layout)
    if revision.complete:
        deed = "changed the contract" if snapshot != revision.snapshot else "had it checked again"
        mail.sign_offs_void(delivery, person, deed if terms else "changed the files")
        voided = " The sign-offs are void." if void_sign_offs(delivery) else ""
        revision = Revision(delivery=delivery, number=revision.number + 1)
        text += f" This makes revision {revision.number}.{voided}"

    contract = contract_of(snapshot)
    revision.files, revision.snapshot, revision.layout = assigned, snapshot, layout
    revision.complete = bool(assigned) and not missing_roles(contract, files)
    if revision.complete and contract.reads_previous:
        revision.basis = exports.previous_export(delivery)
        revision.gap = not revision.basis and not exports.is_first_period(delivery)
    revision.save()
    delivery.revision, delivery.health, delivery.error_class = revision, "ok", None
    delivery.stage, delivery.status = "CREATED", Status.WAITING
    if revision.complete:
        queue_check(delivery)
    trail.record(delivery, person, text)


def queue_check(delivery: Delivery) -> None:
    """Has the current revision checked, for the first time or after its waivers have changed."""
    delivery.stage, delivery.status, delivery.health, delivery.error_class = "UPLOADED", Status.CHECKING, "ok", None
    Timing.objects.filter(revision=delivery.revision).delete()
    Job.objects.create(revision=delivery.revision, kind="check")


def void_sign_offs(delivery: Delivery) -> int:
    """Calls off the work on the current revision, and returns how many sign-offs it had."""
    Job.objects.filter(revision=delivery.revision).delete()
    return delivery.revision.sign_offs.filter(void=False).update(void=True)


def has_newer_basis(delivery: Delivery) -> bool:
    """Whether the previous period has been exported or corrected since the current revision was made."""
    revision = delivery.revision
    if not revision.complete or not contract_of(revision.snapshot).reads_previous:
        return False
    return exports.previous_export(delivery) != revision.basis


def assigned_layout(delivery: Delivery, contract: DeliveryContract) -> str:
    """The layout that the delivery's provider has now. It keeps its own if the assignment has ended."""
    assignment = delivery.provider.assignments.filter(contract=delivery.contract).first()
    layout = (assignment or delivery.revision).layout
    if layout and layout not in [each.name for each in contract.layouts]:
        raise Refused(f'The contract no longer has the layout "{layout}". {delivery.provider} must be given another.')
    return layout
