"""One reader for every format: a file in, rows with named columns and line numbers out."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from etl_defs import sql
from etl_defs.arrays import array_of, emptied, texts_of
from etl_defs.contracts.model import Column, name_key
from etl_defs.database import Database
from etl_defs.errors import ExtractError
from etl_defs.files.archives import Member, members_of
from etl_defs.files.base import BlockFormat, Format, QueryFormat, Survey, position_name
from etl_defs.files.blocks import BLOCK_BYTES, Block
from etl_defs.files.dialect import Dialect
from etl_defs.files.encoding import codec_name
from etl_defs.files.errors import FileRefused, empty, listed
from etl_defs.files.formats import format_of
from etl_defs.files.header import Header
from etl_defs.files.input import InputFile
from etl_defs.files.layout import Layout
from etl_defs.files.paths import ensure_unchanged, fingerprint_of
from etl_defs.files.staging import Part, stage, unite
from etl_defs.files.totals import mark_totals

_TINY_BYTES = 128 * 1024


class PreambleCell(NamedTuple):
    line: int
    column: int
    value: str | None


@dataclass(frozen=True)
class FileTable:
    """A file that has been read."""

    query: str
    """The rows in the file's order: its columns, the preamble's, `sql.LINE`, and `sql.FAULTS` if a row has one."""
    count: int
    fingerprint: list[int]
    header_line: int | None = None
    surplus: tuple[str, ...] = ()
    preamble: Mapping[str, PreambleCell] = field(default_factory=dict)
    sheet: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    """How the file spells each of its columns."""


@dataclass(frozen=True)
class Reader:
    """Reads the files of one table, in any format.

    Attributes:
        columns: The declared columns. One that may be absent, and is, is not in the result.
        dialect: What is pinned about a file's layout.
        encoding: That of a text file. By default it is UTF-8.
        preamble: The row and column, from 1, of cells above the header that become columns.
        closed: Whether to refuse undeclared columns.
        ordered: Whether to refuse declared columns that are out of order.
        prefer_sheet: The sheet to take, if it holds the header.
        other_sheets: Sheets that belong to other tables.
        filename: The column among a file's `partition` that names it. The file itself must not have it.
    """

    columns: Sequence[Column] = ()
    dialect: Dialect | None = None
    encoding: str | None = None
    preamble: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    closed: bool = False
    ordered: bool = False
    prefer_sheet: str | None = None
    other_sheets: Sequence[str] = ()
    filename: str | None = None
    spellings: dict[str, str] = field(default_factory=dict, init=False)
    """An undeclared column is spelt as in the first file that has it."""

    def open(
        self,
        path: Path,
        name: str | None = None,
        partition: Mapping[str, str | None] = MappingProxyType({}),
        member: Member | None = None,
    ) -> "OpenFile":
        """`name` is what the file is called, where its path does not say. `partition` has its folders' columns."""
        return OpenFile(self, InputFile(path, name or path.name, codec_name(self.encoding), member), partition)


class OpenFile:
    """A file whose format is known. Its header and what follows from that are known once it has been read."""

    def __init__(self, reader: Reader, file: InputFile, partition: Mapping[str, str | None]) -> None:
        self._reader, self._file = reader, file
        self.fingerprint = _fingerprint(file)
        with _blaming(self._file, self.fingerprint):
            self._content, self.format = _recognised(file, reader.dialect)
            self._size = self._content.size
        dialect = reader.dialect or Dialect()
        names = Layout(reader.columns).names(list(partition)) if partition else []
        self._in_folders = dict(zip(names, partition.values(), strict=True))
        in_file = [
            replace(column, may_be_absent=True) if column.name in self._in_folders else column
            for column in reader.columns
            if dialect.header or column.name not in self._in_folders
        ]
        self._layout = Layout(in_file, dialect, reader.preamble, reader.prefer_sheet, reader.other_sheets)
        self.header = Header([])
        self.preamble: dict[str, PreambleCell] = {}
        self.surplus: tuple[str, ...] = ()
        self._ahead: Iterator[Block] | None = None

    @property
    def is_typed(self) -> bool:
        """Whether it is read in place, by `query`, and not by `batches`."""
        return isinstance(self.format, QueryFormat)

    @property
    def labels(self) -> dict[str, str]:
        """How the file spells each of its columns."""
        return dict(zip(self._layout.names(self.header.labels), map(str.strip, self.header.labels), strict=True))

    def read(self, db: Database) -> FileTable:
        parts = [self.query(db)] if self.is_typed else list(stage(db, self.batches(), self._reader.columns))
        query, count = unite(db, parts, self._reader.columns)
        return FileTable(
            query=query,
            count=count,
            fingerprint=self.fingerprint,
            header_line=self.header.line,
            surplus=self.surplus,
            preamble=self.preamble,
            sheet=self.header.sheet,
            labels=self.labels,
        )

    def query(self, db: Database, *, verify: bool = True) -> Part:
        """Without `verify`, whoever fails to run the query must call `ensure_sound`, which blames the file."""
        assert isinstance(self.format, QueryFormat)
        is_copy = self._content.path != self._file.path
        with _blaming(self._file, self.fingerprint):
            self.header, query, count = self.format.query(db, self._content, self._layout)
            if verify or is_copy:
                self.format.verify(db, self._content)
            self._layout.check_spelling(self.header.labels, self.header.line)
            positions, constants = self._select(self.header.labels, margins=set())
        selected = {name: position_name(position) for name, position in positions.items()}
        if null := self._layout.dialect.null_sequence:
            types = db.columns(query)
            selected |= {n: f"nullif({s}, {sql.literal(null)})" for n, s in selected.items() if types[s] == "VARCHAR"}
        selected |= {name: sql.literal(value) for name, value in constants.items()}
        query = f"SELECT {sql.aliased(selected)}, {sql.LINE} FROM ({query})"
        return Part(db.stage(query).query if is_copy else query, count)

    @property
    def gains_by_reading_ahead(self) -> bool:
        """A large file keeps several threads busy by itself. In a tiny one, they would only wait for Python's lock."""
        return not self.is_typed and _TINY_BYTES < self._size <= BLOCK_BYTES

    def read_ahead(self) -> None:
        """Does most of the work on a file of one block, on any thread."""
        with suppress(Exception):  # `batches` meets it again, when it is this file's turn.
            blocks = self._blocks()
            self._ahead = chain([next(blocks)], blocks)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """At least one. Each has columns of text, `sql.LINE` and `sql.FAULTS`. A later one may have more columns."""
        with _blaming(self._file, self.fingerprint):
            null = self._layout.dialect.null_sequence
            width, margins, is_selected = 0, set[int](), False
            blocks, self._ahead = self._ahead or self._blocks(), None
            for block in blocks:
                labels = self.header.labels[: len(block.columns)]
                unlabelled = {*margins, *(at for at in range(width, len(labels)) if not labels[at].strip())}
                unused = {at for at in unlabelled if _is_unused(block.columns[at])}
                if not is_selected or (len(labels), unused) != (width, margins):
                    width, margins, is_selected = len(labels), unused, True
                    positions, constants = self._select(labels, margins)
                columns = {name: block.columns[position] for name, position in positions.items()}
                if null:
                    columns = {name: emptied(cells, null) for name, cells in columns.items()}
                for name, value in constants.items():
                    columns[name] = pa.repeat(texts_of([value])[0], len(block))
                yield pa.record_batch({**columns, sql.LINE: array_of(block.lines), sql.FAULTS: block.fault_array()})

    def _blocks(self) -> Iterator[Block]:
        format_, layout = self.format, self._layout
        assert isinstance(format_, BlockFormat)
        self.header, blocks, is_keyed = format_.read(self._content, layout)
        if not is_keyed:
            layout.check_spelling(self.header.labels, self.header.line)
        if format_.has_totals and not layout.dialect.totals_are_data:
            columns = list(map(layout.column, self.header.labels))
            blocks = mark_totals(blocks, columns, again=lambda: format_.read(self._content, layout).blocks)
        has_rows = False
        for block in filter(None, blocks):
            has_rows = True
            yield block
        if is_keyed:
            layout.check_spelling(self.header.labels, self.header.line)
        if not has_rows:
            yield Block.of([], len(self.header.labels))

    def _select(self, labels: Sequence[str], margins: set[int]) -> tuple[dict[str, int], dict[str, str | None]]:
        """The position of each column, and the value of each that is the same in all rows.

        A column with neither a label nor a value is only a margin.
        """
        reader, line = self._reader, self.header.line
        positions = {name: at for at, name in enumerate(self._layout.names(labels, line)) if at not in margins}
        self.preamble = {name: _preamble_cell(self.header, name, *place) for name, place in reader.preamble.items()}
        own = set(map(name_key, positions)) if self._in_folders else ()
        if reader.filename and name_key(reader.filename) in own:
            problem = f'The file has a column "{reader.filename}" of its own. Give "filename" another name.'
            raise FileRefused("duplicate_column", problem, line, reader.filename)
        constants = {name: value for name, value in self._in_folders.items() if name_key(name) not in own}
        declared = dict.fromkeys(column.name for column in reader.columns)
        self.surplus = surplus = tuple(name for name in (*positions, *constants) if name not in declared)
        if reader.closed and surplus:
            subject = f"Columns {listed(surplus)} are" if surplus[1:] else f"Column {listed(surplus)} is"
            raise FileRefused("surplus_column", f"{subject} not in the agreed format.", line, surplus[0])
        if reader.ordered:
            _check_order([name for name in (*positions, *constants) if name in declared], list(declared), line)
        # A key that no record has had yet is a column all the same: if none ever has it, the file is refused.
        constants |= dict.fromkeys(self._layout.missing(labels))
        constants |= {name: cell.value for name, cell in self.preamble.items()}
        agreed = _respelling(surplus, reader.spellings)
        return (
            {agreed.get(name, name): position for name, position in positions.items()},
            {agreed.get(name, name): value for name, value in constants.items()},
        )


def read_file(
    db: Database,
    path: Path,
    columns: Sequence[Column] = (),
    *,
    name: str | None = None,
    member: Member | None = None,
    **options: Any,
) -> FileTable:
    """Reads a file of any format.

    Args:
        db: Stages the rows, unless they can be read in place.
        path: The file.
        columns: The declared columns.
        name: What the file is called, where its path does not say.
        member: The file to read, where `path` is a zip archive of several.
        options: Those of a `Reader`.

    Raises:
        FileRefused: The file cannot be read as a whole.
        ExtractError: It cannot be opened, or has changed meanwhile.

    Example:
        >>> table = read_file(db, Path("rents.csv"), [Column("rent", "DECIMAL")])
        >>> db.rows(f"SELECT rent FROM ({table.query})")
    """
    return Reader(columns, **options).open(path, name, member=member).read(db)


def survey(db: Database, path: Path, encoding: str | None = None, member: Member | None = None) -> Survey:
    """Guesses where the table is in a file that has no contract yet. It serves drafts of contracts, never a run."""
    file = InputFile(path, member.name if member else path.name, codec_name(encoding), member)
    with _blaming(file, _fingerprint(file)):
        content, format_ = _recognised(file)
        return format_.survey(db, content)


def probe(path: Path, name: str, encoding: str | None = None) -> None:
    """Quickly raises `FileRefused` for a file that is empty, damaged, in another encoding, or without tables."""
    file = InputFile(path, name, codec_name(encoding))
    with _blaming(file, _fingerprint(file)):
        content, format_ = _recognised(file)
        if not format_.has_content(content):
            raise empty()


def ensure_sound(db: Database, path: Path) -> None:
    """Raises `FileRefused` if the file is one that is read in place, and is damaged."""
    file = InputFile(path, path.name, codec_name(None))
    try:
        format_ = format_of(file)
    except (FileRefused, OSError):  # It was read in some other way, or has gone.
        return
    if isinstance(format_, QueryFormat) and not file.is_packed:
        with _blaming(file, _fingerprint(file)):
            format_.verify(db, file)


def _recognised(file: InputFile, dialect: Dialect | None = None) -> tuple[InputFile, Format]:
    """What to read, and its format. A zip archive of one file stands for that file."""
    if not file.member and (members := members_of(file.path, file.name)):
        if members[1:]:
            raise FileRefused("file_type", f"The zip archive has {len(members):,} files, where one table is expected.")
        file = replace(file, name=members[0].name, member=members[0])
    format_ = format_of(file, dialect)
    return (file.unpacked() if not format_.is_text and file.is_packed else file), format_


def _fingerprint(file: InputFile) -> list[int]:
    try:
        if file.path.exists() and not file.path.is_file():
            raise ExtractError(f"{file.name} is not a regular file.")
        fingerprint = fingerprint_of(file.path)
        file.path.open("rb").close()
    except OSError as error:
        raise ExtractError(f"{file.name} cannot be opened: {error.strerror}.") from error
    return fingerprint


@contextmanager
def _blaming(file: InputFile, fingerprint: list[int]) -> Iterator[None]:
    """Puts the file's name into refusals, and blames a change of the file for whatever went wrong meanwhile."""
    try:
        yield
    except Exception as error:
        ensure_unchanged(file.path, fingerprint, file.name)
        if isinstance(error, FileRefused):
            raise error.in_file(file.name) from None
        raise
    ensure_unchanged(file.path, fingerprint, file.name)


def _is_unused(cells: pa.Array) -> bool:
    return cells.null_count == len(cells) or not pc.max(pc.binary_length(pc.ascii_trim(cells, " "))).as_py()


def _respelling(surplus: Sequence[str], spellings: dict[str, str]) -> dict[str, str]:
    """Two undeclared columns that match each other keep their names."""
    keys = {name: name_key(name) for name in surplus}
    uses = Counter(keys.values())
    return {name: spellings.setdefault(key, name) for name, key in keys.items() if uses[key] == 1}


def _check_order(present: Sequence[str], declared: Sequence[str], line: int | None) -> None:
    for found, agreed in zip(present, sorted(present, key=declared.index), strict=True):
        if found != agreed:
            problem = f'Column "{found}" stands where the agreed format has "{agreed}".'
            raise FileRefused("column_order", problem, line, found)


def _preamble_cell(header: Header, name: str, row: int, column: int) -> PreambleCell:
    if row > len(header.above):
        problem = f'"{name}" is agreed to be in row {row}, column {column}, above the header, but that row is missing.'
        raise FileRefused("missing_preamble", problem, header.line, name)
    line, cells, _, fault = header.above[row - 1]
    if fault and fault.column in (None, name):
        raise FileRefused(fault.rule, f"{fault.message}.", line, name)
    return PreambleCell(line, column, (cells[column - 1] or None) if column <= len(cells) else None)
