"""A run's private folder: its staged records, each node's outcome, and the marker that aborts it."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from etl_defs.database import Database
from etl_defs.engine.handle import Handle
from etl_defs.engine.outcome import Abort, Outcome
from etl_defs.errors import ConfigError
from etl_defs.report.model import RunError
from etl_defs.scratch import scratch_folder, scratch_path

ALIVE = "alive"
"""The key that is there for as long as the run lasts."""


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
def local_staging(parent: str | None, run_id: str) -> Iterator[Staging]:
    """The first process of a run makes the folder and removes it in the end. The others find it there."""
    root = private_root(parent)
    if (folder := scratch_path(root, run_id)).exists():
        yield Staging(folder)
    else:
        with scratch_folder(root, run_id) as folder:
            staging = Staging(folder)
            staging.write(ALIVE, "")
            yield staging


@contextmanager
def scratch_database() -> Iterator[Database]:
    """For records outside a run. It stages as a run does, but never in a bucket."""
    parent = os.environ.get("ETL_STAGING", "")
    with scratch_folder(private_root(None if "://" in parent else parent), uuid4().hex) as path, Database(path) as db:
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
