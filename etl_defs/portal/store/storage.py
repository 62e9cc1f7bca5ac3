"""The store's files, in a local folder or on S3. No key is ever made from a name that someone gave."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO
from uuid import uuid4

from django.conf import settings
from filelock import FileLock
from fsspec import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from etl_defs.deliveries.package.descriptor import sha256_of
from etl_defs.errors import ConfigError, LoadError
from etl_defs.scratch import scratch_folder

_S3 = {"use_listings_cache": False, "default_cache_type": "none", "max_concurrency": 2}


class Storage:
    def __init__(self) -> None:
        url = settings.PORTAL_FILES
        self._fs, self._root = url_to_fs(url, **(_S3 if url.startswith("s3://") else {}))
        self._local = isinstance(self._fs, LocalFileSystem)

    def check_writable(self) -> None:
        try:
            with scratch() as folder:
                (folder / "empty").touch()
                self.put(folder / "empty", "content/.writable")
        except Exception as error:  # S3's client has exceptions of its own.
            raise ConfigError(f"Cannot write to {settings.PORTAL_FILES}, the portal's files: {error}") from None

    def path(self, key: str) -> str:
        return f"{self._root}/{key}"

    def open(self, key: str) -> IO[bytes]:
        return self._fs.open(self.path(key), "rb")

    def put(self, file: Path, key: str) -> None:
        """Uses `file` up. The key appears whole or not at all, and is on disk when this returns."""
        if not self._local:
            self._fs.put_file(str(file), self.path(key))
            return
        target = Path(self.path(key))
        with _beside(file, target) as arriving:
            arriving.replace(target)

    def put_content(self, file: Path) -> str:
        """Uses `file` up, keeps it under its SHA-256, and returns that.

        A local file that holds this content already is left alone, since a check may be reading it
        in place. One that is damaged is mended.
        """
        digest = sha256_of(file)
        key = f"content/{digest}"
        target = Path(self.path(key))
        if not self._local:
            self.put(file, key)
        elif not _holds(target, digest):
            with _beside(file, target) as arriving, FileLock(settings.PORTAL_HOME / "content.lock"):
                if not _holds(target, digest):  # The same content may have arrived meanwhile.
                    arriving.replace(target)
        return digest

    def put_copy(self, file: Path) -> str:
        """As `put_content`, but leaves `file` where it is."""
        with scratch() as folder:
            return self.put_content(shutil.copyfile(file, folder / "copy"))

    def put_folder(self, folder: Path, key: str) -> None:
        for file in sorted(path for path in folder.rglob("*") if path.is_file()):
            self.put(file, f"{key}/{file.relative_to(folder).as_posix()}")

    def fetch(self, key: str, target: Path, sha256: str | None = None) -> Path:
        """Makes the key readable at `target`, which must not be written to."""
        target.parent.mkdir(parents=True, exist_ok=True)
        if self._local:
            target.symlink_to(self.path(key))
        else:
            self._fs.get_file(self.path(key), str(target))
        if sha256 and sha256_of(target) != sha256:
            raise LoadError(f'The stored file "{key}" has changed since it was written. Restore it from a backup.')
        return target

    def fetch_content(self, sha256: str, target: Path) -> Path:
        return self.fetch(f"content/{sha256}", target, sha256)


def scratch() -> AbstractContextManager[Path]:
    """A working folder in the portal's home, from which local files reach the store without a copy."""
    return scratch_folder(settings.PORTAL_HOME / "scratch")


def _holds(file: Path, sha256: str) -> bool:
    return file.is_file() and sha256_of(file) == sha256


@contextmanager
def _beside(file: Path, target: Path) -> Iterator[Path]:
    """Moves a file next to `target`, ready to be renamed. If that does not happen, none of it stays."""
    target.parent.mkdir(parents=True, exist_ok=True)
    arriving = target.with_name(f".{uuid4().hex}")
    try:
        shutil.move(file, arriving)
        _flush(arriving)
        yield arriving
        _flush(target.parent)
    finally:
        arriving.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
