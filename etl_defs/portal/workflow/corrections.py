"""Corrections: starting one, and what an export means for the delivery that it corrects and for the next period."""

from datetime import timedelta

from django.db import transaction

from etl_defs.portal import mail
from etl_defs.portal.errors import Refused
from etl_defs.portal.store import exports
from etl_defs.portal.store.models import CLOSED, Delivery, Person, Status
from etl_defs.portal.store.snapshots import contract_of
from etl_defs.portal.wording import is_first_period
from etl_defs.portal.workflow import trail
from etl_defs.portal.workflow.creation import create_correction
from etl_defs.portal.workflow.files import files_of, under_contract
from etl_defs.portal.workflow.permissions import require
from etl_defs.portal.workflow.revisions import changing, has_newer_basis, revise


def correct(person: Person, delivery: Delivery, *, version: int | None = None) -> Delivery:
    """Starts a correction: a new delivery for the same period, which begins with the files of this one.

    Args:
        person: Who starts it. The contract's `createdBy` must allow that.
        delivery: An exported delivery. It stays current until the correction is exported.
        version: The version of the delivery that the person saw.

    Raises:
        AlreadyExists: A correction is open already.

    Example:
        correction = correct(controller, march)
    """
    require(person, "correct", delivery, version=version)
    with transaction.atomic():
        correction = create_correction(person, delivery)
        correction.uploaders.set(delivery.uploaders.all())
        files = under_contract(contract_of(correction.revision.snapshot), files_of(delivery))
        revise(person, correction, files, f"Took over the files of delivery {delivery.pk}.")
    return correction


def check_again(person: Person, delivery: Delivery, *, version: int | None = None) -> None:
    """Checks a delivery against the previous period's current export, as a new revision under the same contract.

    Args:
        person: Someone of the provider or the organisation.
        delivery: An open delivery whose previous period has been corrected.
        version: The version of the delivery that the person saw.

    Example:
        check_again(bookkeeper, april)
    """
    with changing(person, "check_again", delivery, version):
        if not has_newer_basis(delivery):
            raise Refused("The previous period has not changed since this delivery was checked.")
        _check_against_previous(person, delivery)


def follow_export(export: Delivery) -> None:
    """Supersedes what an export corrects, flags what rested on that, and checks what waited for it.

    Call it in the transaction that records the export.
    """
    for corrected in exports.corrected_by(export).filter(status=Status.EXPORTED):
        corrected.lock()
        corrected.status, corrected.superseded_by = Status.SUPERSEDED, export
        corrected.version += 1
        trail.record(corrected, trail.AUTOMATIC, f"Superseded by delivery {export.pk}.")
        trail.record(export, trail.AUTOMATIC, f"Supersedes delivery {corrected.pk}.")
        for later in exports.series(export).filter(revision__basis=corrected).exclude(status=Status.SUPERSEDED):
            later.lock()
            _flag(later, f"It was checked against delivery {corrected.pk}, which delivery {export.pk} has superseded.")

    following = exports.series(export).filter(period_start=export.period_end + timedelta(days=1))
    for later in following.exclude(status=Status.SUPERSEDED):
        later.lock()
        revision = later.revision
        if revision.gap and later.status not in CLOSED:
            later.version += 1
            _check_against_previous(trail.AUTOMATIC, later)
        elif is_first_period(revision) and not revision.preceded_by_id:
            revision.preceded_by = export
            revision.save(update_fields=["preceded_by"])
            _flag(later, f"It was checked as the first period, and delivery {export.pk} now comes before it.")


def _flag(delivery: Delivery, why: str) -> None:
    trail.record(delivery, trail.AUTOMATIC, f"Flagged. {why}")
    mail.flagged(delivery, why)


def _check_against_previous(person: Person, delivery: Delivery) -> None:
    previous, revision = exports.previous_export(delivery), delivery.revision
    assert previous
    text = f"Started a check against delivery {previous.pk}, for {previous.period}."
    revise(person, delivery, files_of(delivery), text, (revision.snapshot, revision.layout))
