"""Reading CSV, TSV and the like: in place if the whole file is regular, else through staging."""

import codecs
import io
from collections.abc import Iterator
from itertools import compress, count
from pathlib import Path

import pyarrow as pa

from etl_defs import sql
from etl_defs.database import Database
from etl_defs.files.delimiter import DELIMITERS, DelimitedFile, Reading
from etl_defs.files.header import SPACES, Layout, RecordShape, Row, check_no_records_above, is_blank
from etl_defs.files.records import Splitter
from etl_defs.files.refusal import Fault, FileRefused, repeated_header
from etl_defs.files.regular import Grammar
from etl_defs.files.staging import RowWriter
from etl_defs.files.table import Body, path_in_sql
from etl_defs.files.text import UTF_8, lines_of, open_text

_SHOWN = 500
"""The most characters of a row that a message quotes."""


def read_delimited(db: Database, path: Path, layout: Layout, encoding: str, name: str) -> Body:
    file = DelimitedFile(path, encoding, name)
    reading = file.reading(layout)
    header = reading.header
    if header.line and (fault := header.rows[-1].fault):
        raise FileRefused(fault.rule, f"{fault.message}.", header.line)
    layout.names(header.labels, header.line)  # A bad header is refused before the rows are read.
    check_no_records_above(header, layout, reading.sample)
    head = file.sep_line + "".join(row.text for row in header.rows)
    line = 1 + len(io.StringIO(head, newline="").readlines())
    grammar = _grammar(reading)
    if grammar and encoding == UTF_8:
        with path.open("rb") as stream:
            mark = len(codecs.BOM_UTF8) if stream.read(3) == codecs.BOM_UTF8 else 0
        if proof := grammar.prove_file(path, mark + len(head.encode())):
            scan = grammar.scan(path_in_sql(db, path), line - 1)
            query = f"SELECT *, {line - 1} + row_number() OVER () AS {sql.LINE} FROM {scan}"
            last_line = line + proof.rows - 1 if proof.may_have_totals else None
            return Body(header, query, proof.rows, first_line=line, last_line=last_line, spaceless=proof.spaceless)
    return _stage(db, file, reading, grammar, _RowCheck(reading, layout), head, line)


def _grammar(reading: Reading) -> Grammar | None:
    """The rows are expected to look like the first one."""
    dialect, delimiter = reading.splitter.dialect, reading.splitter.delimiter
    if not reading.sample or not Grammar.suits(dialect, delimiter):
        return None
    first, columns = reading.sample[0], len(reading.header.labels)
    if (width := reading.usual_width) > 2 * columns + 8:
        return None
    ended = first if first.text.endswith("\n") else [first, *reading.header.rows][-1]
    newline = "\r\n" if ended.text.endswith("\r\n") else "\n"
    return Grammar(delimiter, dialect.quote_char, columns, width, newline, reading.header_text)


def _stage(
    db: Database,
    file: DelimitedFile,
    reading: Reading,
    grammar: Grammar | None,
    check: "_RowCheck",
    head: str,
    line: int,
) -> Body:
    """Arrow parses the regular lines of each batch, and `csv` the records that begin on any other."""
    width = len(reading.header.labels)
    writer = RowWriter(db, width)
    number = 1 + len(reading.header.rows)
    with open_text(file.path, file.encoding) as stream:
        stream.read(len(head))
        rest = lines_of(stream)
        while batch := writer.batch(rest):
            is_regular = grammar.regular(pa.array(batch)).to_pylist() if grammar else [False] * len(batch)
            rows = list(_irregular_rows(reading.splitter, batch, is_regular, rest, line, number))
            lines = pa.array(compress(count(line), is_regular), pa.int64())
            with writer.among(grammar.parse(compress(batch, is_regular)) if grammar else [], lines):
                for row in rows:
                    if check.is_blank(row):
                        writer.blank_lines.append(row.line)
                    else:
                        writer.add(row.line, row.cells[:width], len(row.text), check.faults(row))
            line, number = line + len(batch), number + len(rows) + len(lines)
    return writer.finish(reading.header)


def _irregular_rows(
    splitter: Splitter, batch: list[str], is_regular: list[bool], rest: Iterator[str], line: int, number: int
) -> Iterator[Row]:
    """A line inside such a record is marked as irregular too. The last record may lengthen the batch."""
    cursor = 0

    def lines() -> Iterator[tuple[int, str]]:
        nonlocal cursor
        while True:
            if cursor < len(is_regular):
                is_regular[cursor] = False
            elif text := next(rest, ""):
                batch.append(text)
            else:
                return
            cursor += 1
            yield line + cursor - 1, batch[cursor - 1]

    rows = splitter.rows(lines(), number)
    for start in [index for index, regular in enumerate(is_regular) if not regular]:
        if start >= cursor:
            cursor = start
            yield next(rows)


class _RowCheck:
    """Holds a row to the shape of the table."""

    def __init__(self, reading: Reading, layout: Layout) -> None:
        self._splitter = reading.splitter
        self._header_text = reading.header_text
        self._columns, self._width = len(reading.header.labels), reading.usual_width
        self._shape = RecordShape(reading.header, layout, reading.sample)
        self._record_of_nulls = '""' + reading.splitter.delimiter * (self._columns - 1)

    def is_blank(self, row: Row) -> bool:
        """Writers quote the first field of a record that is all null, to tell it from a blank row."""
        if row.fault or not is_blank(row.cells):
            return False
        return row.text.rstrip("\r\n") != self._record_of_nulls

    def faults(self, row: Row) -> list[Fault]:
        if row.fault:
            return [row.fault]
        text = row.text.rstrip("\r\n")
        if text.removeprefix("\ufeff") == self._header_text:
            return [repeated_header(text)]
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
        delimiter = self._splitter.delimiter
        named = DELIMITERS.get(delimiter, f'"{delimiter}"').removesuffix("s")
        cause = f"The likely cause is an unquoted delimiter: put a value that holds a {named} in quotes"
        return Fault(None, "too_many_fields", text, f"{message}. {cause}. The line is: {shown}")

    def _swallows_records(self, text: str) -> bool:
        """Two stray quotes make one field of the rows between them."""
        if "\n" not in text or not self._shape.is_typed:
            return False
        for line in text.splitlines():
            cells = line.replace(self._splitter.dialect.quote_char, "").split(self._splitter.delimiter)
            if len(cells) != self._width or not self._shape.fits(cells):
                return False
        return True
