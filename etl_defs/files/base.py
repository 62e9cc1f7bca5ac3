"""What the reader asks of a file format."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from etl_defs.database import Database
from etl_defs.files.blocks import Block
from etl_defs.files.dialect import Dialect
from etl_defs.files.encoding import open_text
from etl_defs.files.header import Header
from etl_defs.files.input import InputFile
from etl_defs.files.layout import Layout


class RawTable(NamedTuple):
    """A file's rows as text, before its columns have their names."""

    header: Header
    blocks: Iterator[Block]
    """They are read as they are asked for, so they too may raise `FileRefused`."""
    is_keyed: bool = False
    """Whether the records name their fields. The header's labels then grow as the blocks are read."""


class RawQuery(NamedTuple):
    """A file's rows in their own types, before its columns have their names."""

    header: Header
    query: str
    """It has a column for each label, named by `position_name`, and then `sql.LINE`."""
    rows: int


class Survey(NamedTuple):
    """Where the table seems to be in a file that has no contract yet."""

    header: Header
    is_text: bool
    delimiter: str | None = None
    sheets: Sequence[str] = ()
    """The visible sheets that hold something. The header is that of the first, the likeliest table."""


class Format(ABC):
    """A kind of file. A new one subclasses `BlockFormat` or `QueryFormat`, and gets an entry in `FORMATS`."""

    is_text = False
    """Whether an encoding applies."""
    output_suffixes: tuple[str, ...] = ()
    """The extensions for which a `FileSink` calls `write`."""
    output_dialect: tuple[str, ...] = ()
    """The keys of a dialect that `write` follows."""

    @abstractmethod
    def recognises(self, start: bytes, suffix: str) -> bool:
        """Whether a file with these first bytes and this extension is of this format."""

    def is_declared_by(self, dialect: Dialect) -> bool:
        """Whether a dialect says that text is of this format."""
        return False

    @abstractmethod
    def survey(self, db: Database, file: InputFile) -> Survey:
        """Guesses where the table is."""

    def write(self, db: Database, query: str, path: Path, dialect: Dialect) -> int:
        """Writes the rows so that reading finds the same values, and returns their number."""
        raise NotImplementedError

    def has_content(self, file: InputFile) -> bool:
        """A quick look, which raises `FileRefused` for damage that is plain without a contract."""
        if not self.is_text:
            return True
        with open_text(file) as text:  # All of it, to meet any byte that does not decode.
            return sum(not block.isspace() for block in iter(lambda: text.read(1 << 20), "")) > 0


class BlockFormat(Format):
    """A format that is read into blocks of text. A subclass needs `recognises` and `read`."""

    has_totals = False
    """Whether people add totals and footnotes to such files. The reader then looks for them."""

    @abstractmethod
    def read(self, file: InputFile, layout: Layout) -> RawTable:
        """Every record becomes a row, with its faults if it has any. Raises `FileRefused` for the whole file."""

    def survey(self, db: Database, file: InputFile) -> Survey:
        table = self.read(file, Layout())
        for _ in table.blocks:  # A keyed table has all its labels only at its end.
            pass
        return Survey(table.header, self.is_text)


class QueryFormat(Format):
    """A format with types of its own, which DuckDB reads in place. A subclass needs `recognises` and `query`."""

    @abstractmethod
    def query(self, db: Database, file: InputFile, layout: Layout) -> RawQuery:
        """Raises `FileRefused` for the whole file."""

    def verify(self, db: Database, file: InputFile) -> None:
        """Reads all of the file, and raises `FileRefused` for damage that only shows then."""

    def survey(self, db: Database, file: InputFile) -> Survey:
        return Survey(self.query(db, file, Layout()).header, self.is_text)


def position_name(position: int) -> str:
    return f"c{position}"
