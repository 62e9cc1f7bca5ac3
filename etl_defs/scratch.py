"""Private working folders that do not outlive their process for long, even if it is killed."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_SUFFIX = ".etl-scratch"


def scratch_path(parent: Path, name: str) -> Path:
    return parent / f".{name}{_SUFFIX}"


@contextmanager
def scratch_folder(parent: Path, name: str) -> Iterator[Path]:
    """Makes a folder in `parent`, and first removes those whose process has died and so let go of its lock."""
    for lock in parent.glob(f".*{_SUFFIX}.lock"):  # It is made before its folder, and removed after it.
        with suppress(Timeout, PermissionError), _removing(lock.with_suffix(""), wait=0):
            pass
    folder = scratch_path(parent, name)
    with _removing(folder, wait=10):
        folder.mkdir(mode=0o700)
        yield folder


@contextmanager
def _removing(folder: Path, wait: float) -> Iterator[None]:
    lock = Path(f"{folder}.lock")
    with FileLock(lock, timeout=wait, thread_local=False):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            lock.unlink(missing_ok=True)
