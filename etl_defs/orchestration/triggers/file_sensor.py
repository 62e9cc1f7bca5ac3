"""The sensor that runs a pipeline for each new file."""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import dagster as dg

from etl_defs.connectors import s3
from etl_defs.connectors.files import local_files
from etl_defs.connectors.settings import resolve
from etl_defs.graph.triggers import NewFiles
from etl_defs.orchestration import tags
from etl_defs.orchestration.params import params_config

MOST_WATCHED = 200
"""How many files wait at a time. The oldest go first."""
_LONGEST_INTERVAL = 30


class _File(NamedTuple):
    modified: float
    path: str
    size: int


def file_sensor_of(files: NewFiles, job: dg.JobDefinition) -> dg.SensorDefinition:
    """The runs themselves say which files have had one. The cursor has only those that wait, each with since when."""

    def key_of(file: _File) -> str:
        return hashlib.sha256(json.dumps([job.name, *file]).encode()).hexdigest()[:24]

    def tick(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        pattern = resolve(files.pattern, {})
        done = {key for _, keys in context.instance.get_run_tags([tags.FILE_KEY]) for key in keys}
        fresh = ((key, file) for file in sorted(_matching(pattern)) if (key := key_of(file)) not in done)
        new = dict(islice(fresh, MOST_WATCHED))
        now, seen = time.time(), json.loads(context.cursor or "{}")
        waiting = {key: seen.get(key, now) for key in new}
        requests = [
            dg.RunRequest(
                key,
                {"resources": params_config({files.param: file.path})},
                {tags.FILE_KEY: key, tags.FILE_PATH: file.path},
            )
            for key, file in new.items()
            if now - waiting[key] >= files.quiet_seconds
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
        for url, info in s3.listing(pattern).items():
            yield _File(info["LastModified"].timestamp(), url, info["size"])
        return
    for path in local_files(pattern):
        with suppress(FileNotFoundError):
            yield _File((status := Path(path).stat()).st_mtime, path, status.st_size)
