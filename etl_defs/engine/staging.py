"""A run's private folder: its staged records, each node's outcome, and the marker that aborts it."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from etl_defs.engine.outcome import Abort, Outcome
from etl_defs.errors import ConfigError
from etl_defs.scratch import scratch_folder, scratch_path


@dataclass(frozen=True)
class Staging:
    folder: Path

    def write(self, key: str, text: str, *, replace: bool = True) -> None:
        """Atomically, since other processes read while the run goes on."""
        draft = self.folder / uuid4().hex
        draft.write_text(text, encoding="utf-8")
        if replace:
            draft.replace(self._path(key))
        else:
            with suppress(FileExistsError):
                self._path(key).hardlink_to(draft)

    def read(self, key: str) -> str | None:
        try:
            return self._path(key).read_text(encoding="utf-8")
        except FileNotFoundError:
            return None

    def save(self, node_id: str, outcome: Outcome) -> None:
        self.write(f"outcome of {node_id}", outcome.model_dump_json())

    def outcome(self, node_id: str) -> Outcome | None:
        text = self.read(f"outcome of {node_id}")
        return None if text is None else Outcome.model_validate_json(text)

    def mark_aborted(self, abort: Abort) -> None:
        self.write("abort", abort.model_dump_json(), replace=False)

    def aborted(self) -> Abort | None:
        text = self.read("abort")
        return None if text is None else Abort.model_validate_json(text)

    def _path(self, key: str) -> Path:
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"


@contextmanager
def staging_of(run_id: str) -> Iterator[Staging]:
    """The first process of a run makes the folder and removes it in the end. The others find it there."""
    root = _private_root()
    if (folder := scratch_path(root, run_id)).exists():
        yield Staging(folder)
    else:
        with scratch_folder(root, run_id) as folder:
            yield Staging(folder)


def _private_root() -> Path:
    root = Path(os.environ.get("ETL_STAGING") or tempfile.gettempdir()).absolute() / f"etl-staging-{os.getuid()}"
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot stage in {root}: {error.strerror}. Set ETL_STAGING to another folder.") from None
    status = root.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise ConfigError(f"The staging folder {root} is not private to this user. Remove it, or set ETL_STAGING.")
    return root
