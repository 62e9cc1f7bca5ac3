"""What the reader asks of a file format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from etl_defs.database import Database
from etl_defs.files.encoding import open_text
from etl_defs.files.header import Header
from etl_defs.files.layout import Layout

TAIL_LINES = 100
"""How far from the end of a table footnotes are looked for."""


class InputFile(NamedTuple):
    path: Path
    name: str
    """What people call it. An upload or a download has another name on the disk."""
    encoding: str

    @property
    def suffix(self) -> str:
        return PurePath(self.name).suffix.lower()


class RawTable(NamedTuple):
    """A file's rows, before its columns have their names."""

    header: Header
    query: str
    """It has a column for each label, named by `position_name`, then `sql.LINE`, and perhaps `sql.FAULTS`."""
    rows: int
    has_faults: bool = False
    first_line: int | None = None
    """Set if the rows are on consecutive lines."""
    last_line: int | None = None
    """Set for rows of text among which there may be a total or a footnote."""
    blank_lines: Sequence[int] = ()
    """The last `TAIL_LINES` of them."""


class Survey(NamedTuple):
    """Where the table seems to be in a file that has no contract yet."""

    header: Header
    is_text: bool
    delimiter: str | None = None
    sheets: Sequence[str] = ()
    """The visible sheets that hold something. The header is that of the first, the likeliest table."""


class Format(ABC):
    """A kind of file. A subclass needs `recognises` and `read`, and an entry in `FORMATS`."""

    is_text = False
    """Whether an encoding applies."""
    has_totals = False
    """Whether people add totals and footnotes to such files. The reader then looks for them."""
    output_suffixes: tuple[str, ...] = ()
    """The extensions for which a `FileSink` calls `write`."""

    @abstractmethod
    def recognises(self, start: bytes, suffix: str) -> bool:
        """Whether a file with these first bytes and this extension is of this format."""

    @abstractmethod
    def read(self, db: Database, file: InputFile, layout: Layout) -> RawTable:
        """Every record becomes a row, with its faults if it has any. Raises `FileRefused` for the whole file."""

    def write(self, db: Database, query: str, path: Path) -> int:
        """Writes the rows so that `read` finds the same values, and returns their number."""
        raise NotImplementedError

    def survey(self, db: Database, file: InputFile) -> Survey:
        return Survey(self.read(db, file, Layout()).header, self.is_text)

    def has_content(self, file: InputFile) -> bool:
        """A quick look, which raises `FileRefused` for damage that is plain without a contract."""
        if not self.is_text:
            return True
        with open_text(file.path, file.encoding) as text:  # All of it, to meet any byte that does not decode.
            return sum(not block.isspace() for block in iter(lambda: text.read(1 << 20), "")) > 0


def position_name(position: int) -> str:
    return f"c{position}"
