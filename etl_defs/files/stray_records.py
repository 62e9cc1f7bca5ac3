"""Telling a record that is out of place from a title or a note."""

import re
from collections.abc import Sequence

from etl_defs.contracts.model import Column
from etl_defs.files.errors import FileRefused
from etl_defs.files.header import Header, Row
from etl_defs.files.layout import Layout
from etl_defs.sql.types import BOOLEAN

_NUMBER = re.compile(r"(?!\d+\.\d\d?\.\d)[\W_]*(?:[A-Z]{3}\W*)?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?\W*(?:[^\W\d]{1,3}\W*)?")  # noqa: RUF001
_MOMENT = re.compile(r"(?i)\d[\d.,:/T +Z-]{3,}(?:[ap]m|utc)?|\d{0,4}\W*[^\W\d]{3,9}\W+[\d.,:/ -]{2,}")
_LONGEST_VALUE = 100
_TEXT_RECORDS = 3
"""So many rows of text alone must look alike before they are taken for records."""


class RecordShape:
    """What the records of a table look like, for telling a stray one from a title.

    `sample` has the first rows of the table. A record fills the declared columns that all of them fill.
    """

    def __init__(self, header: Header, layout: Layout, sample: Sequence[Row]) -> None:
        self._width = len(header.labels)
        columns = {at: column for at, label in enumerate(header.labels) if (column := layout.column(label))}
        self._typed = {at: column for at, column in columns.items() if _is_typed(column)}
        self.is_typed = bool(self._typed)
        self._usual = set(columns or range(self._width))
        for row in sample:
            self._usual &= {position for position, cell in enumerate(row.cells) if cell.strip()}

    def fits(self, cells: Sequence[str]) -> bool:
        values = {position: cell.strip() for position, cell in enumerate(cells) if cell.strip()}
        if len(values) < min(2, self._width) or max(values) >= self._width:
            return False
        if values[min(values)].endswith(":"):  # A label, as in "Period:".
            return False
        is_nearly_full = 0 in values and len(values) > max(2, self._width // 2)
        if not self._usual <= values.keys() and not is_nearly_full:
            return False
        if not self._typed:
            return len(set(values.values())) > 1  # A merged title repeats its text.
        typed = [(column, values[at]) for at, column in self._typed.items() if at in values]
        verdicts = [_looks_like(column, text) for column, text in typed if text not in column.missing_values]
        return bool(verdicts) and all(verdicts)


def _is_typed(column: Column) -> bool:
    return column.sql_type.is_number or column.type.is_temporal or column.type == BOOLEAN


def _looks_like(column: Column, text: str) -> bool:
    if column.type == BOOLEAN:
        return text in (*column.true_values, *column.false_values, "TRUE", "FALSE")
    shape = _NUMBER if column.sql_type.is_number else _MOMENT
    return len(text) <= _LONGEST_VALUE and bool(shape.fullmatch(text))


def check_no_records_above(header: Header, layout: Layout, sample: Sequence[Row]) -> None:
    """Sorting a sheet with its header moves that below some records, which must not pass for titles."""
    if layout.dialect.header_rows or not header.line:
        return
    preamble = {row for row, _ in layout.preamble.values()}
    above = [row for number, row in enumerate(header.above, 1) if number not in preamble]
    shape = RecordShape(header, layout, sample)
    strays = [row for row in above if shape.fits(row.cells)]
    if not shape.is_typed:  # Nothing but their number and place tells such rows from titles.
        in_a_block = len(strays) >= _TEXT_RECORDS and strays[-_TEXT_RECORDS:] == above[-_TEXT_RECORDS:]
        strays = strays if in_a_block and len(header.labels) > 2 else []
    if strays:
        problem = (
            f"The row looks like a record, but stands above the header in line {header.line}. "
            "Move the header to the top or, if the row is a title, remove it."
        )
        advice = "Rows above a header that the dialect's headerRows pins are always titles."
        raise FileRefused("misplaced_header", problem, strays[0].line, advice=advice)
