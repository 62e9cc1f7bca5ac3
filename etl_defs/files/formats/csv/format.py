"""CSV, TSV and the like: read in place if the whole file is regular, and otherwise through staging."""

import codecs
import io
from collections.abc import Iterator
from itertools import compress, count
from pathlib import Path

import pyarrow as pa

from etl_defs import sql
from etl_defs.database import Database
from etl_defs.files.base import Format, InputFile, RawTable, Survey
from etl_defs.files.encoding import UTF_8, lines_of, open_text
from etl_defs.files.errors import Fault, FileRefused
from etl_defs.files.formats.csv.delimiter import DELIMITERS, DelimitedFile, Reading
from etl_defs.files.formats.csv.fast_path import Grammar
from etl_defs.files.formats.csv.parser import RecordParser
from etl_defs.files.formats.json_lines import nested_as_json
from etl_defs.files.header import SPACES, Row, is_blank, repeated_header
from etl_defs.files.layout import Layout
from etl_defs.files.paths import path_in_sql
from etl_defs.files.staging import RowWriter
from etl_defs.files.stray_records import RecordShape, check_no_records_above

_SHOWN = 500
"""The most characters of a row that a message quotes."""


class Csv(Format):
    is_text = True
    has_totals = True
    output_suffixes = (".csv", ".tsv")

    def recognises(self, start: bytes, suffix: str) -> bool:
        return True

    def read(self, db: Database, file: InputFile, layout: Layout) -> RawTable:
        text = DelimitedFile(file)
        reading = text.reading(layout)
        header = reading.header
        if header.line and (fault := header.rows[-1].fault):
            raise FileRefused(fault.rule, f"{fault.message}.", header.line)
        layout.names(header.labels, header.line)  # A bad header is refused before the rows are read.
        check_no_records_above(header, layout, reading.sample)
        head = text.sep_line + "".join(row.text for row in header.rows)
        line = 1 + len(io.StringIO(head, newline="").readlines())
        grammar = _grammar(reading)
        if grammar and file.encoding == UTF_8:
            with file.path.open("rb") as stream:
                mark = len(codecs.BOM_UTF8) if stream.read(3) == codecs.BOM_UTF8 else 0
            if proof := grammar.prove_file(file.path, mark + len(head.encode())):
                scan = grammar.scan(path_in_sql(db, file.path), line - 1)
                query = f"SELECT *, {line - 1} + row_number() OVER () AS {sql.LINE} FROM {scan}"
                last_line = line + proof.rows - 1 if proof.may_have_totals else None
                return RawTable(header, query, proof.rows, first_line=line, last_line=last_line)
        return _stage(db, file, reading, grammar, layout, head, line)

    def write(self, db: Database, query: str, path: Path) -> int:
        """Lists, structs and maps are written as JSON."""
        cells = {name: nested_as_json(sql.quote(name), type_) for name, type_ in db.columns(query).items()}
        # DuckDB quotes an empty text, which tells a record that is all null from a blank row.
        first = next(iter(cells))
        is_all_null = " AND ".join(f"{sql.quote(name)} IS NULL" for name in cells)
        cells[first] = f"CASE WHEN {is_all_null} THEN '' ELSE {cells[first]}::VARCHAR END"
        delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
        copy = f"""
            COPY (SELECT {sql.aliased(cells)} FROM ({query}))
            TO {sql.literal(str(path))} (FORMAT csv, HEADER, DELIMITER {sql.literal(delimiter)})"""
        return int(db.value(copy))

    def survey(self, db: Database, file: InputFile) -> Survey:
        reading = DelimitedFile(file).guess()
        return Survey(reading.header, self.is_text, reading.parser.delimiter)


def _grammar(reading: Reading) -> Grammar | None:
    """The grammar of rows that look like the first ones, unless the dialect needs the general parser."""
    dialect, delimiter = reading.parser.dialect, reading.parser.delimiter
    if not reading.sample or not Grammar.suits(dialect, delimiter):
        return None
    first, columns = reading.sample[0], len(reading.header.labels)
    if (width := reading.usual_width) > 2 * columns + 8:
        return None
    ended = first if first.text.endswith("\n") else [first, *reading.header.rows][-1]
    newline = "\r\n" if ended.text.endswith("\r\n") else "\n"
    return Grammar(delimiter, dialect.quote_char, columns, width, newline, reading.header)


def _stage(
    db: Database,
    file: InputFile,
    reading: Reading,
    grammar: Grammar | None,
    layout: Layout,
    head: str,
    line: int,
) -> RawTable:
    """Arrow parses the regular lines of each batch, and `csv` the records that begin on any other."""
    width, check = len(reading.header.labels), _RowCheck(reading, layout)
    writer = RowWriter(db, width)
    number = 1 + len(reading.header.rows)
    with open_text(file.path, file.encoding) as stream:
        stream.read(len(head))
        rest = lines_of(stream)
        while batch := writer.batch(rest):
            is_regular = grammar.regular(pa.array(batch)).to_pylist() if grammar else [False] * len(batch)
            rows = list(_irregular_rows(reading.parser, batch, is_regular, rest, line, number))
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
    parser: RecordParser, batch: list[str], is_regular: list[bool], rest: Iterator[str], line: int, number: int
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

    rows = parser.rows(lines(), number)
    for start in [index for index, regular in enumerate(is_regular) if not regular]:
        if start >= cursor:
            cursor = start
            yield next(rows)


class _RowCheck:
    """Holds a row to the shape of the table."""

    def __init__(self, reading: Reading, layout: Layout) -> None:
        self._parser = reading.parser
        self._header = reading.header
        self._columns, self._width = len(reading.header.labels), reading.usual_width
        self._shape = RecordShape(reading.header, layout, reading.sample)
        self._record_of_nulls = '""' + reading.parser.delimiter * (self._columns - 1)

    def is_blank(self, row: Row) -> bool:
        """Writers quote the first field of a record that is all null, to tell it from a blank row."""
        if row.fault or not is_blank(row.cells):
            return False
        return row.text.rstrip("\r\n") != self._record_of_nulls

    def faults(self, row: Row) -> list[Fault]:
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
