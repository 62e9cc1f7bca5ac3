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
from etl_defs.deliveries.package.descriptor import sha256_of
from etl_defs.errors import CancelledError, EtlError, redacted
from etl_defs.portal import mail
from etl_defs.portal.errors import Refused
from etl_defs.portal.store import exports, results
from etl_defs.portal.store.models import Delivery, Entry, Job, Revision, Status, Timing, Waiver, Workspace
from etl_defs.portal.store.snapshots import contract_of, restore
from etl_defs.portal.store.storage import Storage, scratch
from etl_defs.portal.store.totals import totals_of
from etl_defs.portal.workflow import trail
from etl_defs.portal.workflow.corrections import follow_export
from etl_defs.portal.workflow.files import File
from etl_defs.portal.workflow.trail import AUTOMATIC
from etl_defs.portal.workflow.waivers import waivable_rules, waivers_of

MOST_ATTEMPTS = 4
_EXPORT_FORMAT = 1
_NOT_BLOCKING = {"warning": "warnings", "waived": "waived violations"}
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

    waivers = list(delivery.waivers.filter(revoked=False).select_related("person"))
    began_at = timezone.now()
    result = deliveries.check_delivery(
        contract,
        files,
        period=delivery.period,
        provider=delivery.provider.name,
        context=delivery.context,
        out=out,
        catalogues=catalogues,
        layout=revision.layout or None,
        previous=revision.basis and exports.package_of(revision.basis, folder),
        first_period=not revision.basis and not revision.gap,
        waivers=list(map(_for_the_check, waivers)),
        keep_delivered=True,
        on_stage=on_stage,
    )
    ended_at = timezone.now()

    previous = _last_checked(revision)
    keys = results.earlier_violations(previous.result) if previous else []
    earlier = [storage.fetch(key, folder / "earlier" / Path(key).name) for key in keys]
    with Database(folder) as db:
        kept = results.index_results(db, result, out, earlier)
    kept["waivers"] = _applied(waivers, out)
    key = f"results/{delivery.pk}/{revision.number}-{job.token}"
    storage.put_folder(out, key)
    with transaction.atomic():
        _record_check(job, {**kept, "folder": key, "comparedWith": previous and previous.number})
        _keep_timing(revision, result.durations, began_at=began_at, ended_at=ended_at, report=result.report)
    totals_of(delivery.revision)  # So that no page has to wait for them.


def _for_the_check(waiver: Waiver) -> deliveries.Waiver:
    about = {"rule": waiver.rule, "reason": waiver.reason, "by": str(waiver.person), "at": waiver.at}
    return deliveries.Waiver(fingerprints=waiver.fingerprints, **about)


def _applied(waivers: list[Waiver], out: Path) -> list[dict[str, int]]:
    """The waivers that covered something in a check, and how much."""
    waived = results.waived_fingerprints(out) if waivers else set()
    counts = {waiver.pk: len(waived.intersection(waiver.fingerprints)) for waiver in waivers}
    return [{"number": number, "violations": count} for number, count in counts.items() if count]


def _export(job: Job, revision: Revision, folder: Path) -> None:
    storage, delivery, started = Storage(), revision.delivery, time.perf_counter()
    result = deliveries.CheckResult.model_validate({**revision.result, "violations": []})
    results.fetch_entities(revision.result, folder)
    storage.fetch(f"{revision.result['folder']}/violations.parquet", folder / "violations.parquet")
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
        delivery=delivery.pk,
        revision=revision.number,
        layout=revision.layout or None,
        supersedes=[exports.package_of(earlier, folder).id for earlier in exports.corrected_by(delivery)],
        previous=revision.basis and exports.package_of(revision.basis, folder).id,
        inputs=_inputs(revision),
        waivers=[_for_the_check(waiver) for waiver, _ in waivers_of(revision)],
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


def _inputs(revision: Revision) -> deliveries.Inputs:
    files = [deliveries.InputFile(role=f["role"], name=f["name"], sha256=f["sha256"]) for f in revision.files]
    snapshot = revision.snapshot
    return deliveries.Inputs(contract=snapshot.contract_sha256, catalogues=snapshot.catalogues, files=files)


def _record_progress(job: Job, stage: str) -> None:
    with _reporting(job) as delivery:
        if delivery.stage != stage:
            delivery.stage = stage
            trail.record(delivery, AUTOMATIC, f"Revision {delivery.revision.number} is {stage.lower()}.")


def _record_check(job: Job, result: dict[str, Any]) -> None:
    with _reporting(job) as delivery:
        job.delete()
        delivery.revision.result = result
        delivery.revision.save()
        if result["stage"] == "VALIDATED":
            still_broken = waivable_rules(delivery.revision)
            delivery.waiver_requests = [each for each in delivery.waiver_requests if each["rule"] in still_broken]
        delivery.stage, delivery.health, delivery.error_class = result["stage"], result["health"], result["errorClass"]
        if delivery.health == "blocked":
            delivery.status = Status.BROKEN if delivery.error_class == "system" else Status.BLOCKED
            outcome = f"blocked by a {delivery.error_class} error"
            mail.blocked(delivery)
        else:
            delivery.status = Status.TO_CONFIRM
            severities = {group["severity"] for group in result["groups"]}
            notes = [words for severity, words in _NOT_BLOCKING.items() if severity in severities]
            outcome = f"no errors, but {' and '.join(notes)}" if notes else "no errors"
        trail.record(delivery, AUTOMATIC, f"Checked revision {delivery.revision.number}: {outcome}.")


def _record_export(job: Job, report: dict[str, Any]) -> None:
    with _reporting(job) as delivery:
        job.delete()
        delivery.revision.export = report
        delivery.revision.save()
        delivery.stage, delivery.status = "EXPORTED", Status.EXPORTED
        trail.record(delivery, AUTOMATIC, f"Exported revision {delivery.revision.number}. SHA-256: {report['sha256']}")
        follow_export(delivery)


def _record_failed_export(job: Job, reason: str) -> None:
    with _reporting(job) as delivery:
        job.delete()
        delivery.status = Status.TO_EXPORT
        trail.record(delivery, AUTOMATIC, "The export failed. The delivery stays approved.")
        trail.record(delivery, AUTOMATIC, f"Why the export failed: {reason}", Entry.Type.INTERNAL_NOTE)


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
