"""A file that is to be read."""

from pathlib import Path, PurePath
from typing import BinaryIO, NamedTuple


class InputFile(NamedTuple):
    path: Path
    name: str
    """What people call it. An upload or a download has another name on the disk."""
    encoding: str

    @property
    def suffix(self) -> str:
        return PurePath(self.name).suffix.lower()

    def open(self) -> BinaryIO:
        """Its bytes from the start. Formats of text read only through this, and never seek."""
        return self.path.open("rb")
