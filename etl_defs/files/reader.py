"""One reader for every format: a file in, a table of named columns and line numbers out."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

from etl_defs import sql
from etl_defs.contracts.model import Column, name_key
from etl_defs.database import Database
from etl_defs.errors import ExtractError
from etl_defs.files.delimited import read_delimited
from etl_defs.files.dialect import Dialect
from etl_defs.files.formats import format_of
from etl_defs.files.header import Header, Layout
from etl_defs.files.json_lines import read_json_lines
from etl_defs.files.parquet import read_parquet
from etl_defs.files.refusal import FileRefused, listed
from etl_defs.files.table import Body, FileTable, PreambleCell, ensure_unchanged, fingerprint_of, position_name
from etl_defs.files.text import codec_name
from etl_defs.files.totals import mark_totals
from etl_defs.files.workbook import read_workbook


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
    """Reads a delimited file, JSON Lines, Parquet or a workbook, or raises `FileRefused`.

    A declared column that may be absent, and is, is not in the result. `preamble` gives the row and column, from 1,
    of cells above the header; one that is also among `columns` is spelt as that column expects. `name` is what the
    file is called, where its path does not say. `closed` refuses undeclared columns, and `ordered` declared ones
    that are out of order. Where `prefer_sheet` holds the header, `other_sheets`, which are other tables', give way.
    `partition` has the columns in the names of the file's folders, for a file that lacks them.
    """
    name = name or path.name
    dialect = dialect or Dialect()
    declared_layout = Layout(columns)
    in_folders = dict(zip(declared_layout.names(list(partition)), partition.values(), strict=True))
    in_file = [
        replace(column, may_be_absent=True) if column.name in in_folders else column
        for column in columns
        if dialect.header or column.name not in in_folders
    ]
    layout = Layout(in_file, dialect, preamble, prefer_sheet, other_sheets)
    with reading(path, name) as fingerprint:
        body = read_body(db, path, name, layout, codec_name(encoding))
        layout.check_spelling(body.header.labels, body.header.line)
        cells = {field: _preamble_cell(body.header, field, *place) for field, place in preamble.items()}
        selected = _select(db, body, layout)
        own = set(map(name_key, selected))
        in_folders = {field: value for field, value in in_folders.items() if name_key(field) not in own}
        selected |= {field: sql.literal(value) for field, value in in_folders.items()}
        declared = dict.fromkeys(column.name for column in columns)
        surplus = tuple(column for column in selected if column not in declared)
        if closed and surplus:
            raise _not_agreed(surplus, body.header.line)
        if ordered:
            _check_order([column for column in selected if column in declared], list(declared), body.header.line)
    spaceless = tuple(column for column in selected if body.spaceless and column not in (*cells, *in_folders))
    selected |= {field: sql.literal(cell.value) for field, cell in cells.items()}
    selected |= {column: column for column in ([sql.LINE, sql.FAULTS] if body.faulty else [sql.LINE])}
    query = f"SELECT {sql.aliased(selected)} FROM ({body.query})"
    header = body.header
    labels = dict(zip(layout.names(header.labels), map(str.strip, header.labels), strict=True))
    return FileTable(
        query, body.rows, fingerprint, header.line, body.first_line, surplus, cells, header.sheet, spaceless, labels
    )


@contextmanager
def reading(path: Path, name: str) -> Iterator[list[int]]:
    """Puts the file's name into refusals, and blames a change of the file for whatever went wrong meanwhile."""
    try:
        if path.exists() and not path.is_file():
            raise ExtractError(f"{name} is not a regular file.")
        fingerprint = fingerprint_of(path)
        path.open("rb").close()
    except OSError as error:
        raise ExtractError(f"{name} cannot be opened: {error.strerror}.") from error
    try:
        yield fingerprint
    except FileRefused as refusal:
        raise refusal.in_file(name) from None
    finally:
        ensure_unchanged(path, fingerprint, name)


def read_body(db: Database, path: Path, name: str, layout: Layout, encoding: str) -> Body:
    match format_of(path, name, encoding):
        case "delimited":
            return mark_totals(db, read_delimited(db, path, layout, encoding, name), layout)
        case "json_lines":
            return read_json_lines(db, path, layout, encoding)
        case "parquet":
            return read_parquet(db, path, layout)
        case "workbook":
            return mark_totals(db, read_workbook(db, path, layout), layout)


def _select(db: Database, body: Body, layout: Layout) -> dict[str, str]:
    """The expression for each of the file's columns. One with neither a label nor a value is only a margin."""
    labels = body.header.labels
    sources = list(map(position_name, range(len(labels))))
    selected = dict(zip(layout.names(labels, body.header.line), sources, strict=True))
    if unlabelled := [source for source, label in zip(sources, labels, strict=True) if not label.strip()]:
        counts = ", ".join(f"count(nullif(trim({source}::VARCHAR), ''))" for source in unlabelled)
        used = dict(zip(unlabelled, db.row(f"SELECT {counts} FROM ({body.query})"), strict=True))
        selected = {name: source for name, source in selected.items() if used.get(source, True)}
    if null := layout.dialect.null_sequence:
        types = db.columns(body.query)
        return {n: f"nullif({s}, {sql.literal(null)})" if types[s] == "VARCHAR" else s for n, s in selected.items()}
    return selected


def _not_agreed(surplus: Sequence[str], line: int | None) -> FileRefused:
    subject = f"Columns {listed(surplus)} are" if surplus[1:] else f"Column {listed(surplus)} is"
    return FileRefused("surplus_column", f"{subject} not in the agreed format.", line, surplus[0])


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
