"""Reading CSV, TSV and the like: in place if the whole file is regular, else block by block into staging."""

import codecs
import io
from itertools import chain
from pathlib import Path

import pyarrow as pa

from etl_defs import sql
from etl_defs.database import Database
from etl_defs.files import regular
from etl_defs.files.delimiter import DelimitedFile, Reading
from etl_defs.files.header import SPACES, Layout, Row, filled, is_blank
from etl_defs.files.refusal import Fault, FileRefused
from etl_defs.files.table import Body, RowWriter, path_in_sql
from etl_defs.files.text import UTF_8, lines_of, open_text


def read_delimited(db: Database, path: Path, layout: Layout, encoding: str) -> Body:
    file = DelimitedFile(path, encoding)
    reading = file.reading(layout)
    header = reading.header
    if header.line and (fault := header.rows[-1].fault):
        raise FileRefused(fault.rule, f"{fault.message}.", header.line)
    layout.names(header.labels, header.line)  # A bad header is refused before the rows are read.
    head = file.sep_line + "".join(row.text for row in header.rows)
    line = 1 + len(_split_lines(head))
    grammar = _grammar(reading)
    if grammar and encoding == UTF_8:
        with path.open("rb") as stream:
            mark = len(codecs.BOM_UTF8) if stream.read(3) == codecs.BOM_UTF8 else 0
        if count := grammar.count_file(path, mark + len(head.encode())):
            scan = grammar.scan(path_in_sql(db, path), line - 1)
            query = f"SELECT *, {line - 1} + row_number() OVER () AS {sql.LINE} FROM {scan}"
            return Body(header, query, count, first_line=line)
    return _stage(db, file, reading, grammar, head, line)


def _grammar(reading: Reading) -> regular.Grammar | None:
    """The rows are expected to look like the first one."""
    dialect, delimiter = reading.splitter.dialect, reading.splitter.delimiter
    if not reading.sample or not regular.Grammar.suits(dialect, delimiter):
        return None
    first, columns = reading.sample[0], len(reading.header.labels)
    width = len(first.cells) if len(filled(first.cells)) <= columns < len(first.cells) <= 2 * columns + 8 else columns
    ended = first if first.text.endswith("\n") else [first, *reading.header.rows][-1]
    return regular.Grammar(
        delimiter, dialect.quote_char, columns, width, "\r\n" if ended.text.endswith("\r\n") else "\n"
    )


def _stage(
    db: Database, file: DelimitedFile, reading: Reading, grammar: regular.Grammar | None, head: str, line: int
) -> Body:
    width = len(reading.header.labels)
    writer = RowWriter(db, width)
    number = 1 + len(reading.header.rows)
    with open_text(file.path, file.encoding) as stream:
        stream.read(len(head))
        rest = lines_of(stream)
        while block := stream.read(regular.BLOCK // 2):
            block += next(rest, "")
            if grammar and (count := grammar.count(data := block.encode())):
                writer.add_columns(grammar.parse(data), pa.arange(line, line + count))
                line, number = line + count, number + count
                continue
            size = 0
            for row in reading.splitter.rows(chain(_split_lines(block), rest), line, number):
                if len(row.cells) == width and row.cells[0].strip(SPACES) and not row.fault:
                    writer.add(row.line, row.cells, len(row.text))
                elif row.fault or not is_blank(row.cells):
                    writer.add(row.line, row.cells[:width], len(row.text), _faults(row, width))
                number += 1
                size += len(row.text)
                if size >= len(block):
                    line = row.line + len(_split_lines(row.text))
                    break
    return writer.finish(reading.header)


def _faults(row: Row, width: int) -> list[Fault]:
    if row.fault:
        return [row.fault]
    count = len(row.cells) if len(row.cells) <= width else max(width, len(filled(row.cells)))
    if count == width:
        return []
    rule = "too_many_fields" if count > width else "too_few_fields"
    message = f"The row has {count} field{'s' * (count != 1)} instead of {width}"
    return [Fault(None, rule, row.text.rstrip("\r\n"), message)]


def _split_lines(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()
