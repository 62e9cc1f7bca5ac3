"""Staging for machines that share no disk. Each process works in a folder of its own, and they meet in a bucket."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from etl_defs.connectors import s3
from etl_defs.database import Database, staged_names
from etl_defs.engine.handle import Handle
from etl_defs.engine.staging.folder import ALIVE, Role, Staging, file_name, private_root
from etl_defs.engine.timers import every
from etl_defs.errors import EtlError
from etl_defs.scratch import scratch_folder

ABANDONED_AFTER = timedelta(minutes=15)
_SECONDS_BETWEEN_SIGNS_OF_LIFE = 60


class S3Staging(Staging):
    def __init__(self, folder: Path, url: str) -> None:
        super().__init__(folder)
        self._url = url
        self._in_both: set[str] = set()

    def write(self, key: str, text: str, *, replace: bool = True) -> None:
        with self._objects() as objects, suppress(FileExistsError):
            objects.pipe_file(f"{self._url}/{file_name(key)}", text.encode(), mode="overwrite" if replace else "create")

    def read(self, key: str) -> str | None:
        with self._objects() as objects, suppress(FileNotFoundError):
            return str(objects.cat_file(f"{self._url}/{file_name(key)}"), "utf-8")
        return None

    def share(self, db: Database, handle: Handle) -> Handle:
        if handle.fingerprints:  # It reads a file that only this machine may have.
            staged = Handle.staged(db, handle.query)
            handle = replace(handle, query=staged.query, columns=staged.columns, depth=0, fingerprints={})
        for name in set(staged_names(handle.query)) - self._in_both:
            s3.upload(self.folder / name, f"{self._url}/{name}")
            self._in_both.add(name)
        return handle

    def fetch(self, *handles: Handle | None) -> None:
        for name in {name for handle in handles if handle for name in staged_names(handle.query)} - self._in_both:
            s3.download(f"{self._url}/{name}", self.folder / name)
            self._in_both.add(name)

    def remove(self) -> None:
        with suppress(EtlError), self._objects() as objects:
            objects.rm_file(f"{self._url}/{file_name(ALIVE)}")
            if left := objects.find(self._url):
                objects.rm(left)

    def create(self) -> None:
        self.write(ALIVE, "")
        with suppress(EtlError):
            self._remove_abandoned()

    def _remove_abandoned(self) -> None:
        """By the bucket's own clock, for which this run's first object stands."""
        with self._objects() as objects:
            found = objects.find(self._url.rpartition("/")[0], detail=True)
            written = {key: info["LastModified"] for key, info in found.items()}
            limit, by_run = max(written.values()) - ABANDONED_AFTER, defaultdict(list)
            for key in written:
                by_run[key.rpartition("/")[0]].append(key)
            for keys in by_run.values():
                if all(written[key] < limit for key in keys):
                    objects.rm(keys)

    @contextmanager
    def _objects(self) -> Iterator[Any]:
        with s3.translating_errors(EtlError, f"Cannot stage in {self._url}"):
            yield s3.filesystem()


@contextmanager
def s3_staging(parent: str, name: str, role: Role) -> Iterator[Staging]:
    with scratch_folder(private_root()) as folder, ExitStack() as stack:
        staging = S3Staging(folder, f"{parent.rstrip('/')}/etl-staging/{name}")
        if role != "join":
            staging.create()
        if role == "own":
            stack.callback(staging.remove)
            stack.enter_context(every(_SECONDS_BETWEEN_SIGNS_OF_LIFE, lambda: staging.write(ALIVE, "")))
        yield staging
