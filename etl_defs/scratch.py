"""Writing files safely: private working folders, which outlive no process for long, and drafts that replace a file."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from etl_defs.errors import LoadError

_SUFFIX = ".etl-scratch"


def scratch_path(parent: Path, name: str) -> Path:
    return parent / f".{name}{_SUFFIX}"


@contextmanager
def scratch_folder(parent: Path, name: str | None = None) -> Iterator[Path]:
    """Makes a folder in `parent`, and first removes those whose process has died and so let go of its lock.

    Drafts go into one beside their targets, since a rename is atomic only within one file system.
    """
    parent.mkdir(parents=True, exist_ok=True)
    for lock in parent.glob(f".*{_SUFFIX}.lock"):  # It is made before its folder, and removed after it.
        with suppress(Timeout, PermissionError), _removing(lock.with_suffix(""), wait=0):
            pass
    folder = scratch_path(parent, name or uuid4().hex)
    with _removing(folder, wait=10):
        folder.mkdir(mode=0o700)
        yield folder


def write_atomically(path: Path, text: str) -> None:
    """A reader finds the old text or the new one, and never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid4().hex}")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def sync_file(path: Path) -> None:
    """Waits until the disk has it."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def translating_write_errors(target: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LoadError(f"Cannot write {target}: {error.strerror}.") from None


@contextmanager
def _removing(folder: Path, wait: float) -> Iterator[None]:
    lock = Path(f"{folder}.lock")
    with FileLock(lock, timeout=wait, thread_local=False):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            lock.unlink(missing_ok=True)
