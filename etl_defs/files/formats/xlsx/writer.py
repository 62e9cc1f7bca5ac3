"""Writing xlsx workbooks in constant memory. No value changes on the way, and no text becomes a formula or a link."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import xlsxwriter
from xlsxwriter.utility import quote_sheetname, xl_range_abs

from etl_defs.database import Database
from etl_defs.errors import LoadError
from etl_defs.files.formats.workbook.cells import DIGITS, LAST_COLUMN, LAST_ROW
from etl_defs.files.formats.xlsx.cells import CUT

_CELL_LENGTH = 32_767
_NAME_LENGTH = 31
_ROWS_MEASURED = 200
_WIDTHS = (10, 60)
_OVERLAPPING_ESCAPES = re.compile("(?:_x[0-9A-Fa-f]{4}){2}_")
_DAY_ZERO = datetime(1899, 12, 30)
_FIRST_DAY = datetime(1900, 3, 1)
"""Spreadsheet programs disagree on the days before it."""


@dataclass(frozen=True)
class SheetColumn:
    name: str
    format: str | None = None
    """An Excel number format, also for the empty cells below the rows. "@" keeps what people type as text."""
    note: str | None = None
    choices: Sequence[str] = ()
    hidden: bool = False


@dataclass(frozen=True)
class Sheet:
    name: str
    columns: Sequence[str | SheetColumn]
    rows: Iterable[Sequence[object]] = ()
    header_row: int = 1
    above: Mapping[tuple[int, int], SheetColumn] = field(default_factory=dict)
    """Empty cells to fill in above the header, by row and column from 1."""


def sheet_of(db: Database, name: str, query: str) -> Sheet:
    rows = (row for batch in db.batches(query) for row in zip(*batch.to_pydict().values(), strict=True))
    return Sheet(name, list(db.columns(query)), rows)


def write_workbook(path: Path, sheets: Iterable[Sheet]) -> int:
    """Writes the file whole or not at all. Returns how many texts were too long for a cell; each says so at its end."""
    with TemporaryDirectory(dir=path.parent, prefix=".workbook") as folder:
        draft = Path(folder, "draft.xlsx")
        with xlsxwriter.Workbook(draft, {"constant_memory": True, "tmpdir": folder, "use_zip64": True}) as book:
            writer = _Writer(book)
            for sheet in sheets:
                writer.write(sheet)
            writer.write_choices()
        draft.replace(path)
    return writer.cut


def sheet_name(text: str) -> str:
    """The name that Excel allows for it."""
    return _shortened(re.sub(r"[\[\]:*?/\\\x00-\x1f]", "_", text), _NAME_LENGTH).strip("' ") or "Sheet"


class _Writer:
    def __init__(self, book: xlsxwriter.Workbook) -> None:
        self.cut = 0
        self._book = book
        self._book.set_properties({"created": datetime(2000, 1, 1)})  # The same rows give the same bytes.
        self._bold = book.add_format({"bold": True})
        self._formats: dict[str | None, Any] = {None: None}
        self._choices: list[tuple[Any, tuple[int, int, int, int], Sequence[str]]] = []

    def write(self, sheet: Sheet) -> None:
        columns = [SheetColumn(column) if isinstance(column, str) else column for column in sheet.columns]
        if len(columns) > LAST_COLUMN:
            raise LoadError(f'"{sheet.name}" has more than the {LAST_COLUMN:,} columns that a sheet can hold.')
        rows: Iterator[Sequence[object]] = iter(sheet.rows)
        measured = following = list(islice(rows, _ROWS_MEASURED))
        while True:
            page = self._begin(sheet, columns, measured)
            rows = chain(following, rows)
            for line, row in enumerate(islice(rows, LAST_ROW - sheet.header_row), sheet.header_row):
                for position, (column, value) in enumerate(zip(columns, row, strict=True)):
                    if value is not None:
                        self._cell(page, line, position, value, column.format)
            if not (following := list(islice(rows, 1))):
                return

    def write_choices(self) -> None:
        """Drop-down lists come from a hidden sheet, since one given in place is short and cannot hold a comma."""
        if not self._choices:
            return
        lists = self._add_sheet("Choices")
        lists.hide()
        line = 0
        for page, cells, choices in self._choices:
            source = f"={quote_sheetname(lists.name)}!{xl_range_abs(line, 0, line + len(choices) - 1, 0)}"
            page.data_validation(*cells, {"validate": "list", "source": source})
            for choice in choices:
                self._text(lists, line, 0, choice, None)
                line += 1

    def _add_sheet(self, name: str) -> Any:
        taken = {"history", *(page.name.lower() for page in self._book.worksheets())}  # Excel keeps one for itself.
        suffixes = chain([""], (f" ({number})" for number in count(2)))
        names = (sheet_name(_shortened(name, _NAME_LENGTH - len(suffix)) + suffix) for suffix in suffixes)
        return self._book.add_worksheet(next(name for name in names if name.lower() not in taken))

    def _begin(self, sheet: Sheet, columns: Sequence[SheetColumn], measured: Sequence[Sequence[object]]) -> Any:
        page = self._add_sheet(sheet.name)
        page.freeze_panes(sheet.header_row, 0)
        for (row, number), cell in sorted(sheet.above.items()):
            page.write_blank(row - 1, number - 1, None, self._format(cell.format or "General"))
            self._explain(page, cell, row - 1, number - 1, range(row - 1, row))
        for position, column in enumerate(columns):
            longest = max(len(str(value)) for value in [column.name, *(row[position] for row in measured)])
            width = min(max(longest + 2, _WIDTHS[0]), _WIDTHS[1])
            page.set_column(position, position, width, self._format(column.format), {"hidden": column.hidden})
            self._text(page, sheet.header_row - 1, position, column.name, self._bold)
            self._explain(page, column, sheet.header_row - 1, position, range(sheet.header_row, LAST_ROW))
        return page

    def _explain(self, page: Any, column: SheetColumn, line: int, position: int, entered: range) -> None:
        """Puts the note on one cell, and the drop-down list on the lines where values are entered."""
        if column.note:
            height = 40 + 18 * sum(1 + len(text) // 40 for text in column.note.splitlines())
            page.write_comment(line, position, _fitting(column.note), {"width": 300, "height": min(height, 600)})
        if column.choices:
            self._choices.append((page, (entered[0], position, entered[-1], position), column.choices))

    def _cell(self, page: Any, line: int, position: int, value: object, format_: str | None) -> None:
        if isinstance(value, bool):
            page.write_boolean(line, position, value)
        elif format_ != "@" and (exact := _as_number(value)):
            page.write_number(line, position, exact[0], self._format(format_ or exact[1]))
        else:
            self._text(page, line, position, _as_text(value), self._format("@"))

    def _text(self, page: Any, line: int, position: int, text: str, format_: Any) -> None:
        fitting = _fitting(text)
        self.cut += fitting != text
        if _OVERLAPPING_ESCAPES.search(fitting):  # XlsxWriter would protect only the first, but runs keep them apart.
            page.write_rich_string(line, position, *re.split("(?<=_)(?=x)", fitting), *filter(None, [format_]))
        else:
            page.write_string(line, position, fitting, format_)

    def _format(self, code: str | None) -> Any:
        if code not in self._formats:
            self._formats[code] = self._book.add_format({"num_format": code})
        return self._formats[code]


def _as_number(value: object) -> tuple[float, str | None] | None:
    """The number and format with which Excel holds a value, if it can hold it exactly."""
    if isinstance(value, int | float | Decimal):
        exact = Decimal(str(value))
        if not exact.is_finite() or Decimal(f"{float(exact):.{DIGITS}g}") != exact:
            return None
        places = min(30, -int(exact.as_tuple().exponent))
        return float(exact), None if isinstance(value, float) else f"0.{'0' * places}".rstrip(".")
    if isinstance(value, datetime):
        moment = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
        return _days(moment - _DAY_ZERO, "yyyy-mm-dd hh:mm:ss") if moment >= _FIRST_DAY else None
    if isinstance(value, date):
        return ((value - _DAY_ZERO.date()).days, "yyyy-mm-dd") if value >= _FIRST_DAY.date() else None
    if isinstance(value, time) and not value.tzinfo:
        return _days(datetime.combine(date.min, value) - datetime.min, "hh:mm:ss")
    return None


def _days(span: timedelta, code: str) -> tuple[float, str] | None:
    if span.microseconds % 1000:
        return None
    return span / timedelta(days=1), f"{code}.000" if span.microseconds else code


def _as_text(value: object) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=_as_text)
    return value.hex() if isinstance(value, bytes) else str(value)


def _fitting(text: str) -> str:
    if len(text) * 2 <= _CELL_LENGTH or _shortened(text, _CELL_LENGTH) == text:
        return text
    return _shortened(text, _CELL_LENGTH - len(CUT)) + CUT


def _shortened(text: str, length: int) -> str:
    """Excel counts an emoji as two characters."""
    return text.encode("utf-16-le")[: 2 * length].decode("utf-16-le", "ignore")
