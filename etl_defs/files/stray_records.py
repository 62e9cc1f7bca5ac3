"""Telling a record that is out of place from a title or a note."""

import re
from collections.abc import Mapping, Sequence

from etl_defs.contracts.model import Column
from etl_defs.files.errors import FileRefused
from etl_defs.files.header import Header, Row, is_wording
from etl_defs.files.layout import Layout
from etl_defs.sql.types import BOOLEAN

_NUMBER = re.compile(r"(?!\d+\.\d\d?\.\d)[\W_]*(?:[A-Z]{3}\W*)?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?\W*(?:[^\W\d]{1,3}\W*)?")  # noqa: RUF001
_MOMENT = re.compile(r"(?i)\d[\d.,:/T +Z-]{3,}(?:[ap]m|utc)?|\d{0,4}\W*[^\W\d]{3,9}\W+[\d.,:/ -]{2,}")
_YEAR = re.compile(r"(?:19|20)\d\d")
_DETAIL = re.compile(
    r"(?i)(?:.*\W)?(?:number|no|nr|id|code|date|year|period|month|version|page|rows|records|as (?:of|at))\W*"
    r"|\w*(?:nummer|nr|datum|jahr|zeitraum|monat)\W*"
    r"|(?:exported|generated|printed|created|erstellt|number of|anzahl)\b.*"
    r"|account|client|customer|company|branch|currency|iban|from|to|konto|kunde|mandant|blz|stand|seite|von|bis"
)
"""What an export says about itself, as in "Account number;12345678"."""
_TITLE = re.compile(r"(?i)\b(?:continued|cont'?d|cont\.|fortsetzung|suite|(?:page|seite|sheet|blatt|part|teil) \d)|:$")
_LONGEST_VALUE = 100
_TEXT_RECORDS = 3
"""So many rows of text alone must look alike before they are taken for records."""


class RecordShape:
    """What the records of a table look like, for telling a stray one from a title.

    `sample` has the first rows of the table.
    """

    def __init__(self, header: Header, layout: Layout, sample: Sequence[Row]) -> None:
        self._width = len(header.labels)
        columns = {at: column for at, label in enumerate(header.labels) if (column := layout.column(label))}
        self._typed = {at: column for at, column in columns.items() if _is_typed(column)}
        self.is_typed = bool(self._typed)
        self._required = {at for at, column in columns.items() if column.required and column.default is None}
        records = [_values(row.cells) for row in sample]
        self._usual = set(columns or range(self._width)).intersection(*records)
        self._seen = {(at, _outline(text)) for record in records for at, text in record.items()}

    def fits(self, cells: Sequence[str]) -> bool:
        """Whether the cells could be a record, also one with empty cells."""
        values = _values(cells)
        if len(values) < min(2, self._width) or max(values) >= self._width or self._is_detail(values):
            return False
        lacking = self._usual - values.keys()
        is_nearly_full = 0 in values and len(values) > max(2, self._width // 2)
        is_full = not lacking or is_nearly_full
        verdicts = [
            _looks_like(column, values[at])
            for at, column in self._typed.items()
            if at in values and values[at] not in column.missing_values
        ]
        if verdicts:
            is_half_full = len(lacking) <= len(values) and not lacking & self._required
            is_mostly_right = 2 * sum(verdicts) > len(verdicts)
            return is_mostly_right and (is_full or is_half_full or self.is_familiar(cells))
        if len(set(values.values())) < min(2, self._width):  # A merged title repeats its text.
            return False
        lacks_only_figures = len(values) > 2 and lacking <= self._typed.keys()
        return self.is_familiar(cells) or (lacks_only_figures if self._typed else is_full)

    def is_familiar(self, cells: Sequence[str]) -> bool:
        """Whether the table has one of these words in the same column, or a code or figure of the same form."""
        return any((at, _outline(text)) in self._seen for at, text in _values(cells).items())

    def _is_detail(self, values: Mapping[int, str]) -> bool:
        """Whether the row is a label and its value, as in "Period:;March" or "Rent roll;2026"."""
        (label_at, label), *others = values.items()
        if label.endswith(":"):
            return True
        if len(others) != 1 or len(label) > _LONGEST_VALUE or (label_at, _outline(label)) in self._seen:
            return False
        at, value = others[0]
        is_dated_title = _YEAR.fullmatch(value) and is_wording([label]) and (at, _outline(value)) not in self._seen
        return bool(_DETAIL.fullmatch(label) or is_dated_title)


def _values(cells: Sequence[str]) -> dict[int, str]:
    return {position: cell.strip() for position, cell in enumerate(cells) if cell.strip()}


def _outline(text: str) -> str:
    return re.sub(r"\d", "9", text[:_LONGEST_VALUE])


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
    if not above:
        return
    shape = RecordShape(header, layout, sample)
    strays = [row for row in above if shape.fits(row.cells)]
    if not shape.is_typed:  # Only their number and place, or values like the table's, tell such rows from titles.
        in_a_block = len(strays) >= _TEXT_RECORDS and strays[-_TEXT_RECORDS:] == above[-_TEXT_RECORDS:]
        if not in_a_block or len(header.labels) <= 2:
            strays = [row for row in strays if shape.is_familiar(row.cells)]
    if strays:
        problem = (
            f"The row looks like a record, but stands above the header in line {header.line}. "
            "Move the header to the top or, if the row is a title, remove it."
        )
        advice = "Rows above a header that the dialect's headerRows pins are always titles."
        raise FileRefused("misplaced_header", problem, strays[0].line, advice=advice)


def continues_table(rows: Sequence[Row], header: Header, layout: Layout, sample: Sequence[Row]) -> bool:
    """Whether a further sheet's first rows are more records. A header of their own makes them another table."""
    shape = RecordShape(header, layout, sample)
    # Titles and notes stand alone in their rows, or are merged across them.
    table = [row.cells for row in rows if len(set(_values(row.cells).values())) > 1 or shape.fits(row.cells)]
    if not table:
        return False
    margin = min(_values(header.labels), default=0)
    own_margin = min(min(_values(cells)) for cells in table)
    aligned = [[*[""] * margin, *cells[own_margin:]] for cells in table]
    return any(_are_records(each, shape, layout) for each in (table, aligned))


def _are_records(table: Sequence[Sequence[str]], shape: RecordShape, layout: Layout) -> bool:
    fitting = [index for index, cells in enumerate(table) if shape.fits(cells)]
    if not fitting or len(fitting) < (len(table) - fitting[0]) / 2:
        return False
    if fitting[0] == 0:
        return True
    above = _values(table[fitting[0] - 1])
    used = {position for index in fitting for position in _values(table[index])}
    is_title = not used <= above.keys() or not is_wording(above.values()) or any(map(_TITLE.search, above.values()))
    return is_title or bool(layout.found(above.values()))
