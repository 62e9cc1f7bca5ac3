"""A run's private folder: its staged records, each node's outcome, and the marker that aborts it."""

import hashlib
import json
import multiprocessing
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal, TypeAlias
from uuid import uuid4

from etl_defs.database import Database
from etl_defs.engine.handle import Handle
from etl_defs.engine.outcome import Abort, Outcome
from etl_defs.errors import ConfigError
from etl_defs.report.model import RunError
from etl_defs.scratch import scratch_folder, scratch_path

ALIVE = "alive"
"""The key that is there for as long as the run lasts."""

Role: TypeAlias = Literal["own", "create", "join"]
"""A process that outlives all steps can `own` the staging: it makes it, and removes it in the end. Where there is
none, the first step must `create` it and the last one remove it. Every other process will `join` it."""

_PROCESSES = "processes"
_ORPHANED_AFTER_SECONDS = 24 * 3600


class Staging:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, key: str, text: str, *, replace: bool = True) -> None:
        """Atomically, since other processes read while the run goes on."""
        draft = self.folder / uuid4().hex
        draft.write_text(text, encoding="utf-8")
        if replace:
            draft.replace(self.folder / file_name(key))
        else:
            with suppress(FileExistsError):
                (self.folder / file_name(key)).hardlink_to(draft)

    def read(self, key: str) -> str | None:
        try:
            return (self.folder / file_name(key)).read_text(encoding="utf-8")
        except FileNotFoundError:
            return None

    def share(self, db: Database, handle: Handle) -> Handle:
        """The same records, such that every process of the run can `fetch` them."""
        return handle

    def fetch(self, *handles: Handle | None) -> None:
        """Brings the files that other processes have shared into `folder`."""

    def remove(self) -> None:
        """What cannot be removed now is left to a later run."""
        shutil.rmtree(self.folder, ignore_errors=True)

    def save(self, node_id: str, outcome: Outcome) -> None:
        self.write(f"outcome of {node_id}", outcome.model_dump_json())

    def outcome(self, node_id: str) -> Outcome | None:
        text = self.read(f"outcome of {node_id}")
        return None if text is None else Outcome.model_validate_json(text)

    def mark_aborted(self, abort: Abort) -> None:
        self.write("abort", abort.model_dump_json(), replace=False)

    def aborted(self) -> Abort | None:
        """A step that outlives its run finds it cancelled, and so commits nothing."""
        if (text := self.read("abort")) is not None:
            return Abort.model_validate_json(text)
        return cancellation("The run's staging was removed while it was at work.") if self.read(ALIVE) is None else None


def cancellation(message: str = "The run was cancelled.") -> Abort:
    return Abort(error=RunError(type="CancelledError", message=message))


def file_name(key: str) -> str:
    return f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"


@contextmanager
def local_staging(parent: str | None, name: str, role: Role) -> Iterator[Staging]:
    root = private_root(parent)
    staging = Staging(scratch_path(root, name))
    with ExitStack() as stack:
        if role != "join":
            _remove_orphans(root)
            if role == "own":
                stack.enter_context(scratch_folder(root, name))
            else:
                staging.folder.mkdir(mode=0o700)
                staging.write(_PROCESSES, _processes_of_this_run())
            staging.write(ALIVE, "")
        yield staging


def _processes_of_this_run() -> str:
    """Dagster's multiprocess executor is the parent of each step, and outlives them all."""
    processes = (multiprocessing.current_process(), multiprocessing.parent_process())
    return json.dumps([socket.gethostname(), [process.pid for process in processes if process]])


def _remove_orphans(root: Path) -> None:
    """Of the folders that no process owns, those whose run has died or has been silent for a day."""
    for marker in root.glob(f".*/{file_name(_PROCESSES)}"):
        with suppress(FileNotFoundError):
            host, pids = json.loads(marker.read_text(encoding="utf-8"))
            dead = host == socket.gethostname() and not any(map(_is_running, pids))
            if dead or time.time() - marker.parent.stat().st_mtime > _ORPHANED_AFTER_SECONDS:
                Staging(marker.parent).remove()


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, PermissionError):  # The run's processes were this user's.
        return False
    return True


@contextmanager
def scratch_database() -> Iterator[Database]:
    """For records outside a run. It stages as a run does, but never in a bucket."""
    parent = os.environ.get("ETL_STAGING", "")
    with scratch_folder(private_root(None if "://" in parent else parent)) as path, Database(path) as db:
        yield db


def private_root(parent: str | None = None) -> Path:
    root = Path(parent or tempfile.gettempdir()).absolute() / f"etl-staging-{os.getuid()}"
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot stage in {root}: {error.strerror}. Set ETL_STAGING to another folder.") from None
    status = root.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise ConfigError(f"The staging folder {root} is not private to this user. Remove it, or set ETL_STAGING.")
    return root
