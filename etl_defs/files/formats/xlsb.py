"""Excel's binary workbooks (.xlsb), through calamine. It shows stored results, but no formulas or number formats."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeAlias
from zipfile import ZipFile

import python_calamine as calamine

from etl_defs.files import limits
from etl_defs.files.formats.workbook.base import (
    SheetPart,
    Workbook,
    check_archive_size,
    checked_merges,
    refusing_damage,
    too_large,
)
from etl_defs.files.formats.workbook.cells import Area, NumberReader, SheetRow, error_cell
from etl_defs.files.formats.workbook.format import WorkbookFormat
from etl_defs.files.typed_cells import Cell, Number, Truncated, Unformatted

_Value: TypeAlias = Cell | float | date | calamine.CellError
_NUMBERS = NumberReader()


class Xlsb(WorkbookFormat):
    def recognises(self, start: bytes, suffix: str) -> bool:
        return start.startswith(b"PK\x03\x04") and (suffix == ".xlsb" or b"xl/workbook.bin" in start)

    @contextmanager
    def open(self, path: Path) -> Iterator[Workbook]:
        with refusing_damage(calamine.CalamineError), path.open("rb") as stream:
            with ZipFile(path) as archive:
                check_archive_size(archive)
            with calamine.CalamineWorkbook.from_filelike(stream) as book:
                yield _Book(book)


class _Book(Workbook):
    def __init__(self, book: calamine.CalamineWorkbook) -> None:
        self.sheets = [
            SheetPart(
                sheet.name,
                sheet.visible == calamine.SheetVisibleEnum.Visible,
                sheet.name if sheet.typ == calamine.SheetTypeEnum.WorkSheet else None,
            )
            for sheet in book.sheets_metadata
        ]
        self._sheet = lru_cache(maxsize=2)(partial(_load, book))

    def rows(self, part: str) -> Iterator[SheetRow]:
        sheet = self._sheet(part)
        if sheet.start is None:
            return
        # The rows begin at the top of the sheet, but their cells at its first column that holds something.
        rows: Iterator[Sequence[_Value]] = sheet.iter_rows(preserve_errors=True)
        for line, row in enumerate(rows, 1):
            cells = enumerate(row, sheet.start[1])
            yield SheetRow(line, {position: _cell(value) for position, value in cells if value != ""})

    def merges(self, part: str) -> list[Area]:
        corners = self._sheet(part).merged_cell_ranges
        areas = [Area(range(top + 1, end + 2), range(left, right + 1)) for (top, left), (end, right) in corners]
        return checked_merges(areas)


def _load(book: calamine.CalamineWorkbook, name: str) -> calamine.CalamineSheet:
    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except calamine.CalamineError as error:
        if "limit exceeded" in str(error):
            raise too_large(f"has a sheet that spans over {limits.SHEET_CELLS:,} cells") from None
        raise


def _cell(value: _Value) -> Cell:
    if isinstance(value, calamine.CellError):
        return error_cell(value.value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        number = _NUMBERS.read_double(float(value), 0)
        return Unformatted(number) if isinstance(number, Number) and not isinstance(number, Truncated) else number
    if isinstance(value, date) and not isinstance(value, datetime):
        return datetime.combine(value, time())
    return value
