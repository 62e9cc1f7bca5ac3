"""The sensor that runs a pipeline for each new file."""

import glob
import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

import dagster as dg

from etl_defs.connectors import s3
from etl_defs.connectors.settings import resolve
from etl_defs.graph.triggers import NewFiles
from etl_defs.orchestration.resources import params_config

MOST_WATCHED = 200
"""How many files wait at a time. The oldest go first."""
_LONGEST_INTERVAL = 30


class _File(NamedTuple):
    modified: float
    path: str
    size: int

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(self).encode()).hexdigest()[:24]


def file_sensor_of(files: NewFiles, job: dg.JobDefinition) -> dg.SensorDefinition:
    """The runs themselves say which files have had one. The cursor has only those that wait, each with since when."""
    tag = f"etl/file/{hashlib.sha256(job.name.encode()).hexdigest()[:8]}"

    def tick(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        done = {key for _, keys in context.instance.get_run_tags([tag]) for key in keys}
        new = sorted(file for file in _matching(resolve(files.pattern, {})) if file.key not in done)[:MOST_WATCHED]
        now, seen = time.time(), json.loads(context.cursor or "{}")
        waiting = {file.key: seen.get(file.key, now) for file in new}
        requests = [
            dg.RunRequest(file.key, {"resources": params_config({files.param: file.path})}, {tag: file.key})
            for file in new
            if now - waiting[file.key] >= files.quiet_seconds
        ]
        skip = None if requests else f"Waiting for {len(new)} to stop growing." if new else "There is no new file."
        return dg.SensorResult(requests, skip, json.dumps(waiting))

    return dg.SensorDefinition(
        f"{job.name}_files",
        job=job,
        evaluation_fn=tick,
        minimum_interval_seconds=min(files.quiet_seconds, _LONGEST_INTERVAL),
        description=str(files),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )


def _matching(pattern: str) -> Iterator[_File]:
    if s3.is_s3(pattern):
        for key, info in s3.filesystem().glob(pattern, detail=True).items():
            if info["type"] == "file" and not key.endswith("/"):
                yield _File(info["LastModified"].timestamp(), f"s3://{key}", info["size"])
        return
    for path in glob.iglob(pattern, recursive=True):  # noqa: PTH207
        with suppress(FileNotFoundError):
            if S_ISREG((status := Path(path).stat()).st_mode):
                yield _File(status.st_mtime, path, status.st_size)
