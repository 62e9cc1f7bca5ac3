"""Records what a worker has done, unless the delivery has moved on meanwhile."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import transaction

from etl_defs.portal import mail
from etl_defs.portal.errors import Refused
from etl_defs.portal.store.models import Delivery, Entry, Job, Person, Status
from etl_defs.portal.workflow import trail

_AUTOMATIC = Person(name="Automatic")


def record_progress(job: Job, stage: str) -> None:
    with _reporting(job) as delivery:
        if delivery.stage != stage:
            delivery.stage = stage
            trail.record(delivery, _AUTOMATIC, f"Revision {delivery.revision.number} is {stage.lower()}.")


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
        trail.record(delivery, _AUTOMATIC, f"Checked revision {delivery.revision.number}: {outcome}.")


def record_export(job: Job, report: dict[str, Any]) -> None:
    with _reporting(job) as delivery:
        job.delete()
        delivery.revision.export = report
        delivery.revision.save()
        delivery.stage, delivery.status = "EXPORTED", Status.EXPORTED
        trail.record(delivery, _AUTOMATIC, f"Exported revision {delivery.revision.number}. SHA-256: {report['sha256']}")


def record_failed_export(job: Job, reason: str) -> None:
    with _reporting(job) as delivery:
        job.delete()
        delivery.status = Status.TO_EXPORT
        trail.record(delivery, _AUTOMATIC, "The export failed. The delivery stays approved.")
        trail.record(delivery, _AUTOMATIC, f"Why the export failed: {reason}", Entry.Type.INTERNAL_NOTE)


@contextmanager
def _reporting(job: Job) -> Iterator[Delivery]:
    """Locks a job's delivery. A new revision deletes the job, and a lapsed lease passes it to another worker."""
    with transaction.atomic():
        delivery = job.revision.delivery
        delivery.lock()
        if not Job.objects.select_for_update().filter(pk=job.pk, token=job.token).first():
            raise Refused("The job is no longer this worker's.")
        yield delivery
