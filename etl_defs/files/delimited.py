"""Reading CSV, TSV and the like: in place if the whole file is regular, else through staging."""

import codecs
import io
from collections.abc import Iterator
from itertools import compress, count
from pathlib import Path

import pyarrow as pa

from etl_defs import sql
from etl_defs.database import Database
from etl_defs.files.delimiter import DelimitedFile, Reading
from etl_defs.files.header import Layout, Row, filled, is_blank
from etl_defs.files.records import Splitter
from etl_defs.files.refusal import Fault, FileRefused, repeated_header
from etl_defs.files.regular import Grammar
from etl_defs.files.staging import RowWriter
from etl_defs.files.table import Body, path_in_sql
from etl_defs.files.text import UTF_8, lines_of, open_text
from etl_defs.files.totals import may_end_in_total


def read_delimited(db: Database, path: Path, layout: Layout, encoding: str) -> Body:
    file = DelimitedFile(path, encoding)
    reading = file.reading(layout)
    header = reading.header
    if header.line and (fault := header.rows[-1].fault):
        raise FileRefused(fault.rule, f"{fault.message}.", header.line)
    layout.names(header.labels, header.line)  # A bad header is refused before the rows are read.
    head = file.sep_line + "".join(row.text for row in header.rows)
    line = 1 + len(io.StringIO(head, newline="").readlines())
    grammar = _grammar(reading)
    if grammar and encoding == UTF_8 and not may_end_in_total(path):
        with path.open("rb") as stream:
            mark = len(codecs.BOM_UTF8) if stream.read(3) == codecs.BOM_UTF8 else 0
        if proof := grammar.prove_file(path, mark + len(head.encode())):
            scan = grammar.scan(path_in_sql(db, path), line - 1)
            query = f"SELECT *, {line - 1} + row_number() OVER () AS {sql.LINE} FROM {scan}"
            return Body(header, query, proof.rows, first_line=line, spaceless=proof.spaceless)
    return _stage(db, file, reading, grammar, head, line)


def _grammar(reading: Reading) -> Grammar | None:
    """The rows are expected to look like the first one."""
    dialect, delimiter = reading.splitter.dialect, reading.splitter.delimiter
    if not reading.sample or not Grammar.suits(dialect, delimiter):
        return None
    first, columns = reading.sample[0], len(reading.header.labels)
    width = len(first.cells) if len(filled(first.cells)) <= columns < len(first.cells) <= 2 * columns + 8 else columns
    ended = first if first.text.endswith("\n") else [first, *reading.header.rows][-1]
    newline = "\r\n" if ended.text.endswith("\r\n") else "\n"
    return Grammar(delimiter, dialect.quote_char, columns, width, newline, reading.header_text)


def _stage(db: Database, file: DelimitedFile, reading: Reading, grammar: Grammar | None, head: str, line: int) -> Body:
    """Arrow parses the regular lines of each batch, and `csv` the records that begin on any other."""
    width, header_text = len(reading.header.labels), reading.header_text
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
                    if row.fault or not is_blank(row.cells):
                        writer.add(row.line, row.cells[:width], len(row.text), _faults(row, width, header_text))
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


def _faults(row: Row, width: int, header_text: str | None) -> list[Fault]:
    if row.fault:
        return [row.fault]
    text = row.text.rstrip("\r\n")
    if text.removeprefix("\ufeff") == header_text:
        return [repeated_header(text)]
    fields = len(row.cells) if len(row.cells) <= width else max(width, len(filled(row.cells)))
    if fields == width:
        return []
    rule = "too_many_fields" if fields > width else "too_few_fields"
    message = f"The row has {fields} field{'s' * (fields != 1)} instead of {width}"
    return [Fault(None, rule, text, message)]
