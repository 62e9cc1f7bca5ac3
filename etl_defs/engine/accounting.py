"""What must hold before a node counts as complete, and before a sink commits."""

from collections.abc import Iterable
from pathlib import Path

from etl_defs.engine.handle import Handle
from etl_defs.engine.work import Work
from etl_defs.errors import TransformError
from etl_defs.files import ensure_unchanged


def check_counts(work: Work, entered: int, written: int) -> None:
    counts = work.outcome
    if entered != written + counts.rejected + counts.caught + counts.filtered:
        raise TransformError(
            f"The counts do not add up: {entered} records came in, but {written} were written, "
            f"{counts.rejected} rejected, {counts.caught} caught and {counts.filtered} filtered."
        )


def check_files(handles: Iterable[Handle | None]) -> None:
    """A handle may read a user's file in place, so the file must stay as it was."""
    for handle in filter(None, handles):
        for path, fingerprint in handle.fingerprints.items():
            ensure_unchanged(Path(path), fingerprint)
