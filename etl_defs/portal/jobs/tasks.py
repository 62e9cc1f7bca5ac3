"""What a worker does: it checks a revision or exports one, and records the outcome unless the delivery has moved on."""

import logging
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from django.db import transaction
from django.utils import timezone

from etl_defs import deliveries
from etl_defs.database import Database
from etl_defs.errors import CancelledError, EtlError, redacted
from etl_defs.portal import mail
from etl_defs.portal.errors import Refused
from etl_defs.portal.store import results
from etl_defs.portal.store.models import Delivery, Entry, Job, Person, Revision, Status, Timing, Workspace
from etl_defs.portal.store.snapshots import contract_of, restore
from etl_defs.portal.store.storage import Storage, scratch, sha256_of
from etl_defs.portal.workflow import trail
from etl_defs.portal.workflow.files import File

MOST_ATTEMPTS = 4
_EXPORT_FORMAT = 1
_AUTOMATIC = Person(name="Automatic")
_log = logging.getLogger(__name__)


def perform(job: Job) -> None:
    """Returns when the job is done or is no longer this worker's. If it raises, the job is tried again."""
    with suppress(Refused):
        if job.attempts > MOST_ATTEMPTS:
            _give_up(job, f"It was cut off {MOST_ATTEMPTS} times, perhaps for lack of memory.", None)
            return
        try:
            with scratch() as folder:
                (_check if job.kind == "check" else _export)(job, job.revision, folder)
        except (Refused, CancelledError):
            raise
        except EtlError as error:
            _give_up(job, error.message, error.detail)
        except Exception as error:
            safe = redacted(error, EtlError, "An unexpected error occurred")
            if job.attempts < MOST_ATTEMPTS:
                frames = "".join(traceback.format_tb(error.__traceback__))
                _log.warning("A %s failed, and will be tried again. %s\n%s", job.kind, safe.message, frames)
            else:
                _give_up(job, safe.message, safe.detail)


def _give_up(job: Job, message: str, detail: str | None) -> None:
    reason = "\n".join(filter(None, [message, detail]))
    if job.kind == "check":
        _record_check(job, results.unfinished("The check could not be completed.", reason))
    else:
        _record_failed_export(job, reason)


def _check(job: Job, revision: Revision, folder: Path) -> None:
    storage, delivery, out = Storage(), revision.delivery, folder / "out"
    contract, catalogues = restore(revision.snapshot, folder)
    files = [
        deliveries.DeliveredFile(
            file.role, storage.fetch_content(file.sha256, folder / f"{index}{_suffix(file)}"), file.name
        )
        for index, file in enumerate(File(**stored) for stored in revision.files)
    ]

    def on_stage(stage: str, _milliseconds: float) -> None:
        if stage != "VALIDATED":  # That one comes with the result.
            with suppress(Refused):
                _record_progress(job, stage)

    began_at = timezone.now()
    result = deliveries.check_delivery(
        contract,
        files,
        period=delivery.period,
        provider=delivery.provider.name,
        context=delivery.context,
        out=out,
        catalogues=catalogues,
        keep_delivered=True,
        on_stage=on_stage,
    )
    ended_at = timezone.now()

    previous = _last_checked(revision)
    keys = results.earlier_violations(previous.result) if previous else []
    earlier = [storage.fetch(key, folder / "earlier" / Path(key).name) for key in keys]
    with Database(folder) as db:
        kept = results.index_results(db, result, out, earlier)
    key = f"results/{delivery.pk}/{revision.number}-{job.token}"
    storage.put_folder(out, key)
    with transaction.atomic():
        _record_check(job, {**kept, "folder": key, "comparedWith": previous and previous.number})
        _keep_timing(revision, result.durations, began_at=began_at, ended_at=ended_at, report=result.report)


def _export(job: Job, revision: Revision, folder: Path) -> None:
    storage, delivery, started = Storage(), revision.delivery, time.perf_counter()
    result = deliveries.CheckResult.model_validate({**revision.result, "violations": []})
    for name, sha256 in revision.result["entities"].items():
        storage.fetch(f"{revision.result['folder']}/entities/{name}", folder / "entities" / name, sha256)
    sign_offs = [
        {"action": sign_off.action, "by": str(sign_off.person), "at": sign_off.at}
        for sign_off in revision.sign_offs.filter(void=False)
    ]
    package = folder / "package.zip"
    descriptor = deliveries.write_package(
        package,
        contract_of(revision.snapshot),
        folder,
        omissions=result.omissions,
        provider=delivery.provider.name,
        period=delivery.period,
        context=delivery.context,
        sign_offs=[deliveries.SignOff(**sign_off) for sign_off in sign_offs],
    )
    report = {
        "format": _EXPORT_FORMAT,
        "revision": revision.number,
        "key": f"packages/{delivery.pk}/{job.token}.zip",
        "sha256": sha256_of(package),
        "bytes": package.stat().st_size,
        "resources": [{key: file[key] for key in ("path", "hash")} for file in descriptor["resources"]],
        "omissions": [omission.model_dump() for omission in result.omissions],
        "signOffs": [{**sign_off, "at": sign_off["at"].isoformat()} for sign_off in sign_offs],
    }
    storage.put(package, report["key"])
    with transaction.atomic():
        _record_export(job, report)
        _keep_timing(revision, {"EXPORTED": (time.perf_counter() - started) * 1000})


def _record_progress(job: Job, stage: str) -> None:
    with _reporting(job) as delivery:
        if delivery.stage != stage:
            delivery.stage = stage
            trail.record(delivery, _AUTOMATIC, f"Revision {delivery.revision.number} is {stage.lower()}.")


def _record_check(job: Job, result: dict[str, Any]) -> None:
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


def _record_export(job: Job, report: dict[str, Any]) -> None:
    with _reporting(job) as delivery:
        job.delete()
        delivery.revision.export = report
        delivery.revision.save()
        delivery.stage, delivery.status = "EXPORTED", Status.EXPORTED
        trail.record(delivery, _AUTOMATIC, f"Exported revision {delivery.revision.number}. SHA-256: {report['sha256']}")


def _record_failed_export(job: Job, reason: str) -> None:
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


def _last_checked(revision: Revision) -> Revision | None:
    earlier = revision.delivery.revisions.filter(number__lt=revision.number, result__isnull=False)
    return next((candidate for candidate in earlier.iterator(10) if candidate.result["folder"]), None)


def _suffix(file: File) -> str:
    """The part of a file's name that tells the reader its format, if it is safe in a path."""
    return "".join(suffix for suffix in Path(file.name).suffixes[-2:] if suffix[1:].isalnum() and len(suffix) < 12)


def _keep_timing(revision: Revision, durations: Mapping[Any, float], **details: object) -> None:
    if not Workspace.objects.select_for_update().get().stage_timing:
        return
    timing = Timing.objects.update_or_create(revision=revision, defaults=details)[0]
    for stage, milliseconds in durations.items():
        elapsed = milliseconds + sum(earlier["durationMs"] for earlier in timing.stages.values())
        timing.stages[stage] = {"durationMs": round(milliseconds, 1), "elapsedMs": round(elapsed, 1)}
    timing.save()
