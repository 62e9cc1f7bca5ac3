"""What people do to a delivery that exists: its files, its sign-offs, its comments and its downloads."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import IO

from django.db import transaction

from etl_defs.deliveries import DeliveredFile
from etl_defs.deliveries.delivery import with_members
from etl_defs.deliveries.parsing.roles import Sheets
from etl_defs.portal import mail
from etl_defs.portal.errors import Refused
from etl_defs.portal.store.due import deadline, update_deadlines
from etl_defs.portal.store.models import (
    ORGANISATION,
    Delivery,
    Entry,
    Job,
    Person,
    Revision,
    SignOff,
    Status,
)
from etl_defs.portal.store.snapshots import contract_in_layout, contract_of, take_snapshot
from etl_defs.portal.store.storage import Storage
from etl_defs.portal.workflow import trail
from etl_defs.portal.workflow.files import (
    File,
    files_of,
    is_ignored,
    merge_uploads,
    shown_name,
    side_effects,
    store_uploads,
    under_contract,
)
from etl_defs.portal.workflow.permissions import require
from etl_defs.portal.workflow.revisions import assigned_layout, changing, has_newer_basis, revise, void_sign_offs

_UNCHANGED = "Nothing has changed: the delivery already holds exactly that."


def find(person: Person, number: int) -> Delivery | None:
    """The delivery with this number, unless there is none that the person may see."""
    update_deadlines()
    return (
        Delivery.objects.visible_to(person).select_related("provider", "revision__snapshot").filter(pk=number).first()
    )


def upload(
    person: Person,
    delivery: Delivery,
    files: Sequence[DeliveredFile],
    *,
    version: int | None = None,
    move: bool = False,
) -> str:
    """Adds local files, or replaces those of their roles. The check starts once every required role has one.

    Args:
        person: Who uploads.
        delivery: An open delivery.
        files: The files. One without a role gets it from its name or its sheets.
        version: The version of the delivery that the person saw.
        move: Whether the files may be moved into the storage rather than copied.

    Returns:
        What the person must know about the delivery's other files, or "".

    Raises:
        Refused: One of the files is unreadable. None is added.

    Example:
        upload(person, delivery, [DeliveredFile("journal", Path("march.csv"))])
    """
    require(person, "upload", delivery, version=version)
    if not files:
        raise Refused("Choose a file first.")
    contract = contract_in_layout(delivery.revision)
    held, wanted, ignored = files_of(delivery), list[DeliveredFile](), list[DeliveredFile]()
    for file in with_members(contract, files):
        (ignored if is_ignored(contract, held, file) else wanted).append(file)
    left_out = f"Left out, since no role fits: {', '.join(shown_name(file.file_name) for file in ignored)}."
    if not wanted:
        raise Refused(f"{left_out} To deliver a file of another name, upload it for its role.")
    stored, sheets = store_uploads(contract, wanted, move=move)  # It is slow, so it holds no lock.
    notice = add_files(person, delivery, stored, sheets, version=version)
    return f"{notice} {left_out}".strip() if ignored else notice


def add_files(
    person: Person,
    delivery: Delivery,
    uploads: Sequence[File],
    sheets: Mapping[str, Sheets] | None = None,
    *,
    version: int | None = None,
) -> str:
    """As `upload`, for files that are in the storage already."""
    with changing(person, "upload", delivery, version):
        before = files_of(delivery)
        after = merge_uploads(contract_in_layout(delivery.revision), before, uploads, sheets or {})
        notice = _UNCHANGED if set(after) == set(before) else side_effects(before, after, sheets or {})
        revise(person, delivery, after, f"Uploaded {', '.join(file.name for file in uploads)}. {notice}".strip())
    return notice


def assign_file(
    person: Person, delivery: Delivery, name: str, roles: Sequence[str], *, version: int | None = None
) -> str:
    """Gives a role to a file that has none.

    Args:
        person: Who assigns it.
        delivery: An open delivery.
        name: The file's name.
        roles: Its role. A workbook can have several, with a sheet for each.
        version: The version of the delivery that the person saw.

    Returns:
        What the person must know about the delivery's other files, or "".

    Example:
        assign_file(person, delivery, "March.xlsx", ["journal", "rent_roll"])
    """
    with changing(person, "upload", delivery, version):
        if not roles:
            raise Refused(f'First choose what "{name}" is.')
        files = files_of(delivery)
        if not (file := next((file for file in files if file.name == name and not file.role), None)):
            raise Refused(f'The delivery has no file "{name}" without a role.')
        files.remove(file)
        after = merge_uploads(
            contract_in_layout(delivery.revision), files, [replace(file, role=role) for role in roles], {}
        )
        notice = side_effects(files, after, {})
        revise(person, delivery, after, f"Assigned {name} to {', '.join(roles)}. {notice}".strip())
    return notice


def remove_file(person: Person, delivery: Delivery, name: str, role: str | None, *, version: int | None = None) -> None:
    """Takes a file out of a delivery.

    Args:
        person: Who removes it.
        delivery: An open delivery.
        name: The file's name.
        role: Its role. None means the file that has none, or else the only one of its name, in all its roles.
        version: The version of the delivery that the person saw.

    Example:
        remove_file(person, delivery, "deposits.csv", "deposits")
    """
    with changing(person, "upload", delivery, version):
        files = files_of(delivery)
        named = [file for file in files if file.name == name]
        gone = [file for file in named if file.role == role] or ([] if role else named)
        if not gone:
            raise Refused(f'The delivery has no file "{name}"{f" as {role}" if role else ""}.')
        if len({file.sha256 for file in gone}) > 1:
            raise Refused(f'Several files are called "{name}". Give the role of the one to remove.')
        revise(person, delivery, [file for file in files if file not in gone], f"Removed {name}.")


def update_contract(person: Person, delivery: Delivery, *, version: int | None = None) -> None:
    """Moves a delivery to the current contract, catalogues and layout, or checks it again after a system error.

    Args:
        person: Someone of the organisation.
        delivery: An open delivery.
        version: The version of the delivery that the person saw.

    Example:
        update_contract(controller, delivery)
    """
    require(person, "update", delivery)
    snapshot = take_snapshot(delivery.contract)
    with changing(person, "update", delivery, version):
        revision, layout = delivery.revision, assigned_layout(delivery, contract_of(snapshot))
        is_current = (snapshot, layout) == (revision.snapshot, revision.layout) and not has_newer_basis(delivery)
        if is_current and delivery.status != Status.BROKEN:
            raise Refused("This delivery already uses the current contract and catalogues.")
        delivery.due_on = deadline(contract_of(snapshot), delivery.period)
        files = under_contract(contract_of(snapshot), files_of(delivery))
        revise(person, delivery, files, "Moved to the current contract and catalogues.", (snapshot, layout))


def confirm(person: Person, delivery: Delivery, revision: int, *, version: int | None = None) -> None:
    """Confirms that the files are complete and right, which sends them for approval.

    Args:
        person: Someone of the provider or the organisation.
        delivery: A checked delivery without errors.
        revision: The number of the revision that the person looked at.
        version: The version of the delivery that the person saw.

    Example:
        confirm(bookkeeper, delivery, revision=2)
    """
    with changing(person, "confirm", delivery, version, revision):
        SignOff.objects.create(revision=delivery.revision, action="confirmed", person=person)
        delivery.stage, delivery.status = "CONFIRMED", Status.TO_APPROVE
        trail.record(delivery, person, f"Confirmed revision {revision}.")
        mail.approval_waiting(delivery)


def approve(person: Person, delivery: Delivery, revision: int, *, version: int | None = None) -> None:
    """Approves a delivery. Under `approval: dual`, two different people must do so.

    Args:
        person: An approver, admin or owner.
        delivery: A confirmed delivery.
        revision: The number of the revision that the person looked at.
        version: The version of the delivery that the person saw.

    Example:
        approve(approver, delivery, revision=2)
    """
    with changing(person, "approve", delivery, version, revision):
        SignOff.objects.create(revision=delivery.revision, action="approved", person=person)
        if (
            contract_in_layout(delivery.revision).approval == "dual"
            and delivery.revision.signed("approved").count() < 2
        ):
            trail.record(delivery, person, f"Approved revision {revision}. A second approval is needed.")
            mail.approval_waiting(delivery)
        else:
            delivery.stage, delivery.status = "APPROVED", Status.TO_EXPORT
            trail.record(delivery, person, f"Approved revision {revision}.")


def send_back(person: Person, delivery: Delivery, revision: int, reason: str, *, version: int | None = None) -> None:
    """Returns a delivery to its provider, and voids its sign-offs.

    Args:
        person: An approver, admin or owner.
        delivery: A confirmed or approved delivery.
        revision: The number of the revision that the person looked at.
        reason: What should be done. The provider sees it.
        version: The version of the delivery that the person saw.

    Example:
        send_back(approver, delivery, 2, "Entry E4 needs an invoice.")
    """
    with changing(person, "send_back", delivery, version, revision):
        reason = trail.clean_text(reason, "Give a reason, so that the provider knows what to do.")
        mail.sent_back(delivery, person, reason)
        void_sign_offs(delivery)
        delivery.stage, delivery.status = "VALIDATED", Status.SENT_BACK
        delivery.revision.sent_back = {"author": person.name, "email": person.email, "reason": reason}
        delivery.revision.save()
        trail.record(delivery, person, f"Sent back: {reason}")


def export(person: Person, delivery: Delivery, revision: int, *, version: int | None = None) -> None:
    """Queues the job that writes the package.

    Args:
        person: Someone of the organisation.
        delivery: An approved delivery.
        revision: The number of the revision that the person looked at.
        version: The version of the delivery that the person saw.

    Example:
        export(controller, delivery, revision=2)
    """
    with changing(person, "export", delivery, version, revision):
        Job.objects.create(revision=delivery.revision, kind="export")
        delivery.status = Status.EXPORTING
        trail.record(delivery, person, f"Started the export of revision {revision}.")


def withdraw(person: Person, delivery: Delivery, reason: str, *, version: int | None = None) -> None:
    """Closes a delivery that was made by mistake. Its files and its trail stay.

    Args:
        person: Someone of the organisation, or of the provider if that created it and it is empty.
        delivery: An open delivery.
        reason: Why, for the audit trail.
        version: The version of the delivery that the person saw.

    Example:
        withdraw(controller, delivery, "The wrong month.")
    """
    with changing(person, "withdraw", delivery, version):
        reason = trail.clean_text(reason, "Give a reason for withdrawing the delivery.")
        mail.sign_offs_void(delivery, person, "withdrew the delivery")
        void_sign_offs(delivery)
        delivery.status = Status.WITHDRAWN
        trail.record(delivery, person, f"Withdrew the delivery: {reason}")


def comment(person: Person, delivery: Delivery, text: str, *, internal: bool = False) -> None:
    """Adds a comment. It changes nothing, so it is taken from any page and outdates none.

    Args:
        person: Who writes.
        delivery: Any delivery that the person may see.
        text: The comment.
        internal: Whether it is a note that the provider does not see.

    Example:
        comment(controller, delivery, "Ask the auditors.", internal=True)
    """
    with transaction.atomic():
        delivery.lock()
        require(person, "note" if internal else "comment", delivery)
        type_ = Entry.Type.INTERNAL_NOTE if internal else Entry.Type.COMMENT
        text = trail.clean_text(text, "Write something first.")
        trail.record(delivery, person, text, type_)
        mail.commented(delivery, person, text, internal=internal)


def open_package(person: Person, revision: Revision) -> IO[bytes]:
    """The exported ZIP file. It is not for providers, since the entities hold values from the catalogues."""
    person.require_role(ORGANISATION)
    if not revision.export:
        raise Refused("There is no package, since this delivery has not been exported.")
    return Storage().open(revision.export["key"])


def open_violations(revision: Revision) -> IO[bytes]:
    """The violations as a workbook, which holds no technical detail."""
    if not revision.result or not revision.result["folder"]:
        raise Refused("There is no list of violations, since no check of this revision has finished.")
    return Storage().open(f"{revision.result['folder']}/violations.xlsx")
