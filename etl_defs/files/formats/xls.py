"""Excel 97-2003 workbooks (.xls), through xlrd. It shows each cell's format and stored result, but no formula."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from etl_defs.files.formats.workbook.base import SheetPart, Workbook, checked_merges, has_password, refusing_damage
from etl_defs.files.formats.workbook.cells import Area, NumberReader, SheetRow, error_cell, number_style
from etl_defs.files.formats.workbook.format import WorkbookFormat
from etl_defs.files.typed_cells import Cell

_NUMBER, _DATE, _BOOLEAN, _ERROR = range(2, 6)
"""xlrd's kinds of cell."""


class Xls(WorkbookFormat):
    def recognises(self, start: bytes, suffix: str) -> bool:
        return start.startswith(b"\xd0\xcf\x11\xe0")

    @contextmanager
    def open(self, path: Path) -> Iterator[Workbook]:
        import xlrd

        with refusing_damage(xlrd.XLRDError, xlrd.compdoc.CompDocError, struct.error, AssertionError, TypeError):
            try:
                book = xlrd.open_workbook(path, io.StringIO(), formatting_info=True, ragged_rows=True, use_mmap=False)
            except xlrd.XLRDError as error:
                if "encrypted" in str(error) or "Can't find workbook" in str(error):
                    raise has_password() from None
                raise
            yield _Book(book, xlrd.error_text_from_code)


class _Book(Workbook):
    def __init__(self, book: Any, errors: dict[int, str]) -> None:
        self._book, self._errors = book, errors
        self.sheets = [SheetPart(sheet.name, not sheet.visibility, sheet.name) for sheet in book.sheets()]
        self._numbers = NumberReader(from_1904=bool(book.datemode))
        codes = {number: format_.format_str for number, format_ in book.format_map.items()}
        self._styles = [number_style(style.format_key, codes.get(style.format_key)) for style in book.xf_list]

    def rows(self, part: str) -> Iterator[SheetRow]:
        for line, row in enumerate(self._book.sheet_by_name(part).get_rows(), 1):
            yield SheetRow(line, {position: self._cell(cell) for position, cell in enumerate(row) if cell.value != ""})

    def merges(self, part: str) -> list[Area]:
        merged = self._book.sheet_by_name(part).merged_cells
        return checked_merges([Area(range(top + 1, end + 1), range(left, right)) for top, end, left, right in merged])

    def _cell(self, cell: Any) -> Cell:
        if cell.ctype in (_NUMBER, _DATE):
            return self._numbers.read_double(float(cell.value), self._styles[cell.xf_index])
        if cell.ctype == _ERROR:
            return error_cell(self._errors.get(cell.value, "#ERROR"))
        return bool(cell.value) if cell.ctype == _BOOLEAN else str(cell.value)
