"""One reader for every format: a file in, a table of named columns and line numbers out."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from etl_defs import sql
from etl_defs.contracts.model import Column, name_key
from etl_defs.database import Database
from etl_defs.errors import ExtractError
from etl_defs.files.base import Format, InputFile, RawTable, Survey, position_name
from etl_defs.files.dialect import Dialect
from etl_defs.files.encoding import codec_name
from etl_defs.files.errors import FileRefused, empty, listed
from etl_defs.files.formats import format_of
from etl_defs.files.header import Header
from etl_defs.files.layout import Layout
from etl_defs.files.paths import ensure_unchanged, fingerprint_of
from etl_defs.files.totals import mark_totals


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
    first_line: int | None = None
    """Set if row n, counted from 0, is on line `first_line + n`. The query is faster without `sql.LINE`."""
    surplus: tuple[str, ...] = ()
    preamble: Mapping[str, PreambleCell] = field(default_factory=dict)
    sheet: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    """How the file spells each of its columns."""


def read_file(
    db: Database,
    path: Path,
    columns: Sequence[Column] = (),
    *,
    dialect: Dialect | None = None,
    encoding: str | None = None,
    preamble: Mapping[str, tuple[int, int]] = MappingProxyType({}),
    name: str | None = None,
    closed: bool = False,
    ordered: bool = False,
    prefer_sheet: str | None = None,
    other_sheets: Sequence[str] = (),
    partition: Mapping[str, str | None] = MappingProxyType({}),
) -> FileTable:
    """Reads a file of any format.

    Args:
        db: Stages the rows, unless they can be read in place.
        path: The file.
        columns: The declared columns. One that may be absent, and is, is not in the result.
        dialect: What is pinned about the file's layout.
        encoding: That of a text file. By default it is UTF-8.
        preamble: The row and column, from 1, of cells above the header that become columns.
        name: What the file is called, where its path does not say.
        closed: Whether to refuse undeclared columns.
        ordered: Whether to refuse declared columns that are out of order.
        prefer_sheet: The sheet to take, if it holds the header.
        other_sheets: Sheets that belong to other tables.
        partition: The columns in the names of the file's folders. The file's own columns go first.

    Raises:
        FileRefused: The file cannot be read as a whole.
        ExtractError: It cannot be opened, or has changed meanwhile.

    Example:
        >>> table = read_file(db, Path("rents.csv"), [Column("rent", "DECIMAL")])
        >>> db.rows(f"SELECT rent FROM ({table.query})")
    """
    dialect = dialect or Dialect()
    in_folders = dict(zip(Layout(columns).names(list(partition)), partition.values(), strict=True))
    in_file = [
        replace(column, may_be_absent=True) if column.name in in_folders else column
        for column in columns
        if dialect.header or column.name not in in_folders
    ]
    layout = Layout(in_file, dialect, preamble, prefer_sheet, other_sheets)
    with _opened(path, name, encoding) as (file, format_, fingerprint):
        raw = format_.read(db, file, layout)
        header = raw.header
        layout.check_spelling(header.labels, header.line)
        if format_.has_totals:
            raw = mark_totals(db, raw, layout)
        cells = {field: _preamble_cell(header, field, *place) for field, place in preamble.items()}
        selected = _select(db, raw, layout)
        own = set(map(name_key, selected))
        selected |= {field: sql.literal(value) for field, value in in_folders.items() if name_key(field) not in own}
        declared = dict.fromkeys(column.name for column in columns)
        surplus = tuple(column for column in selected if column not in declared)
        if closed and surplus:
            subject = f"Columns {listed(surplus)} are" if surplus[1:] else f"Column {listed(surplus)} is"
            raise FileRefused("surplus_column", f"{subject} not in the agreed format.", header.line, surplus[0])
        if ordered:
            _check_order([column for column in selected if column in declared], list(declared), header.line)
    selected |= {field: sql.literal(cell.value) for field, cell in cells.items()}
    selected |= {column: column for column in ([sql.LINE, sql.FAULTS] if raw.has_faults else [sql.LINE])}
    return FileTable(
        query=f"SELECT {sql.aliased(selected)} FROM ({raw.query})",
        count=raw.rows,
        fingerprint=fingerprint,
        header_line=header.line,
        first_line=raw.first_line,
        surplus=surplus,
        preamble=cells,
        sheet=header.sheet,
        labels=dict(zip(layout.names(header.labels), map(str.strip, header.labels), strict=True)),
    )


def survey(db: Database, path: Path, encoding: str | None = None) -> Survey:
    """Guesses where the table is in a file that has no contract yet. It serves drafts of contracts, never a run."""
    with _opened(path, None, encoding) as (file, format_, _):
        return format_.survey(db, file)


def probe(path: Path, name: str, encoding: str | None = None) -> None:
    """Quickly raises `FileRefused` for a file that is empty, damaged, in another encoding, or without tables."""
    with _opened(path, name, encoding) as (file, format_, _):
        if not format_.has_content(file):
            raise empty()


@contextmanager
def _opened(path: Path, name: str | None, encoding: str | None) -> Iterator[tuple[InputFile, Format, list[int]]]:
    """Puts the file's name into refusals, and blames a change of the file for whatever went wrong meanwhile."""
    file = InputFile(path, name or path.name, codec_name(encoding))
    try:
        if path.exists() and not path.is_file():
            raise ExtractError(f"{file.name} is not a regular file.")
        fingerprint = fingerprint_of(path)
        path.open("rb").close()
    except OSError as error:
        raise ExtractError(f"{file.name} cannot be opened: {error.strerror}.") from error
    try:
        yield file, format_of(file), fingerprint
    except FileRefused as refusal:
        raise refusal.in_file(file.name) from None
    finally:
        ensure_unchanged(path, fingerprint, file.name)


def _select(db: Database, table: RawTable, layout: Layout) -> dict[str, str]:
    """The expression for each of the file's columns. One with neither a label nor a value is only a margin."""
    labels = table.header.labels
    sources = list(map(position_name, range(len(labels))))
    selected = dict(zip(layout.names(labels, table.header.line), sources, strict=True))
    if unlabelled := [source for source, label in zip(sources, labels, strict=True) if not label.strip()]:
        counts = ", ".join(f"count(nullif(trim({source}::VARCHAR), ''))" for source in unlabelled)
        used = dict(zip(unlabelled, db.row(f"SELECT {counts} FROM ({table.query})"), strict=True))
        selected = {name: source for name, source in selected.items() if used.get(source, True)}
    if null := layout.dialect.null_sequence:
        types = db.columns(table.query)
        return {n: f"nullif({s}, {sql.literal(null)})" if types[s] == "VARCHAR" else s for n, s in selected.items()}
    return selected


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
