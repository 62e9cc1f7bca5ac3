"""The Dagster sensors for the providers' inbox folders and for complete periods. Loading them opens no store."""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

import dagster as dg

from etl_defs.errors import EtlError
from etl_defs.files import listed
from etl_defs.graph.triggers import CompletePeriods
from etl_defs.orchestration import tags
from etl_defs.orchestration.params import params_config
from etl_defs.portal.store import open_store, visiting_store

QUIET_SECONDS = 60
"""A folder is taken once nothing in it has changed for this long, so that no half-written file is."""

_UNFINISHED = (".part", ".filepart", ".partial", ".tmp", ".crdownload")


class Folder(dg.Config):
    path: str
    """Relative to the inbox: PROVIDER/CONTRACT/PERIOD."""


def period_sensor_of(periods: CompletePeriods, job: dg.JobDefinition) -> dg.SensorDefinition:
    """A run's key stands for its period's exports, so a correction makes a new one. The cursor has those requested."""

    def tick(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        with visiting_store():
            from etl_defs.portal.store import exports

            closings = exports.closings(periods.contract, exports.exported_periods(periods.contract))
        complete = {
            f"{each.period}/{hashlib.sha256(repr(sorted(each.exports)).encode()).hexdigest()[:16]}": each.period.label
            for each in closings
            if each.complete
        }
        requested = json.loads(context.cursor or "[]")
        requests = [
            dg.RunRequest(key, {"resources": params_config({periods.param: label})}, {tags.PERIOD: label})
            for key, label in complete.items()
            if key not in requested
        ]
        waiting = [f" {each.period} waits for {listed(map(str, each.missing))}." for each in closings if each.missing]
        skip = None if requests else f"No period is newly complete or corrected.{''.join(waiting[-3:])}"
        return dg.SensorResult(requests, skip, json.dumps(list(complete)))

    return dg.SensorDefinition(
        f"{job.name}_periods",
        job=job,
        evaluation_fn=tick,
        minimum_interval_seconds=30,
        description=str(periods),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )


def inbox_definitions() -> dg.Definitions:
    """Empty unless `ETL_PORTAL_INBOX` names a folder."""
    if not os.environ.get("ETL_PORTAL_INBOX"):
        return dg.Definitions()
    inbox = Path(os.environ["ETL_PORTAL_INBOX"]).resolve()

    @dg.op
    def take_inbox_files(context: dg.OpExecutionContext, config: Folder) -> None:
        if not (files := dict(_ready(inbox)).get(config.path)):
            context.log.info("The folder has no files that are ready.")
            return
        open_store()
        from etl_defs.portal.inbox import take
        from etl_defs.portal.wording import status_label

        try:
            delivery = take(inbox / config.path, files)
        except EtlError as error:
            raise dg.Failure(error.message) from None
        context.log.info(f"Delivery {delivery.pk}: {status_label(delivery.shown_status)}.")

    @dg.job(executor_def=dg.in_process_executor)
    def delivery_inbox() -> None:
        take_inbox_files()

    @dg.sensor(job=delivery_inbox, minimum_interval_seconds=30, default_status=dg.DefaultSensorStatus.RUNNING)
    def delivery_inbox_sensor() -> Iterator[dg.RunRequest]:
        for path, files in _ready(inbox):
            # With the hour in the key, files that are still there after a failed run are tried again.
            state = [path, time.time() // 3600, *((file.name, file.stat().st_ctime_ns) for file in files)]
            yield dg.RunRequest(
                run_key=hashlib.sha256(repr(state).encode()).hexdigest(),
                run_config=dg.RunConfig(ops={"take_inbox_files": Folder(path=path)}),
            )

    return dg.Definitions(jobs=[delivery_inbox], sensors=[delivery_inbox_sensor])


def _ready(inbox: Path) -> Iterator[tuple[str, list[Path]]]:
    """Follows no link, since one could lead to a file that is not the provider's."""
    for folder in sorted(inbox.glob("*/*/*/")):
        if folder.resolve() != folder:
            continue
        files = [file for file in sorted(folder.iterdir()) if file.is_file() and not file.is_symlink()]
        files = [file for file in files if not file.name.startswith((".", "~$"))]
        quiet = all(time.time() - file.stat().st_ctime >= QUIET_SECONDS for file in files)
        if quiet and (finished := [file for file in files if not file.name.endswith(_UNFINISHED)]):
            yield folder.relative_to(inbox).as_posix(), finished
