"""Judging a row of delimited text that is not plainly a record."""

from functools import cached_property

from etl_defs.files.blocks import Record
from etl_defs.files.errors import Fault
from etl_defs.files.formats.csv.delimiter import DELIMITERS, Reading
from etl_defs.files.header import SPACES, Row, is_blank, repeated_header
from etl_defs.files.layout import Layout
from etl_defs.files.stray_records import RecordShape

_SHOWN = 500
"""The most characters of a row that a message quotes."""


class RowCheck:
    """Holds a row to the shape of the table."""

    def __init__(self, reading: Reading, layout: Layout) -> None:
        self._parser = reading.parser
        self._header = reading.header
        self._columns, self._width = len(reading.header.labels), reading.usual_width
        self._layout, self._reading = layout, reading
        self._record_of_nulls = '""' + reading.parser.delimiter * (self._columns - 1)

    @cached_property
    def _shape(self) -> RecordShape:
        return RecordShape(self._header, self._layout, self._reading.sample)

    def record(self, row: Row) -> Record:
        if self._is_blank(row):
            return Record(row.line, None)
        return Record(row.line, row.cells[: self._columns], self._faults(row))

    def _is_blank(self, row: Row) -> bool:
        """Writers quote the first field of a record that is all null, to tell it from a blank row."""
        if row.fault or not is_blank(row.cells):
            return False
        return row.text.rstrip("\r\n") != self._record_of_nulls

    def _faults(self, row: Row) -> list[Fault]:
        if fault := row.fault or repeated_header(self._header, row):
            return [fault]
        text = row.text.rstrip("\r\n")
        if not self._has_its_fields(row.cells):
            return [self._wrong_width(row.cells, text)]
        if self._swallows_records(text):
            message = "A quote opens a field that runs on over lines which look like records. Remove the stray quotes"
            return [Fault(None, "quote", text, message)]
        return []

    def _has_its_fields(self, cells: list[str]) -> bool:
        if len(cells) == self._width:
            return self._width == self._columns or is_blank(cells[self._columns :])
        # A row that had lost a delimiter would still end in the habitual empty field.
        return len(cells) == self._columns and bool(cells[-1].strip(SPACES))

    def _wrong_width(self, cells: list[str], text: str) -> Fault:
        fields = len(cells)
        agreed = self._columns if fields == self._width else self._width
        message = f"The row has {fields} field{'s' * (fields != 1)} instead of {agreed}"
        shown = text if len(text) <= _SHOWN else f"{text[:_SHOWN]}…"
        if fields < agreed:
            return Fault(None, "too_few_fields", text, f"{message}: {shown}")
        delimiter = self._parser.delimiter
        named = DELIMITERS.get(delimiter, f'"{delimiter}"').removesuffix("s")
        cause = f"The likely cause is an unquoted delimiter: put a value that holds a {named} in quotes"
        return Fault(None, "too_many_fields", text, f"{message}. {cause}. The line is: {shown}")

    def _swallows_records(self, text: str) -> bool:
        """Two stray quotes make one field of the rows between them."""
        if "\n" not in text or not self._shape.is_typed:
            return False
        for line in text.splitlines():
            cells = line.replace(self._parser.dialect.quote_char, "").split(self._parser.delimiter)
            if len(cells) != self._width or not self._shape.fits(cells):
                return False
        return True
