"""CSV, TSV and the like: finding the header, and then reading by blocks."""

import io
from collections.abc import Iterator
from pathlib import Path

from etl_defs import sql
from etl_defs.database import Database
from etl_defs.files.base import BlockFormat, RawTable, Survey
from etl_defs.files.blocks import Block, in_parallel
from etl_defs.files.dialect import Dialect
from etl_defs.files.errors import FileRefused
from etl_defs.files.formats.csv.bulk import BlockParser
from etl_defs.files.formats.csv.delimiter import DelimitedFile
from etl_defs.files.formats.json_lines.writer import nested_as_json
from etl_defs.files.input import InputFile
from etl_defs.files.layout import Layout
from etl_defs.files.lines import line_blocks
from etl_defs.files.stray_records import check_no_records_above


class Csv(BlockFormat):
    is_text = True
    has_totals = True
    output_suffixes = (".csv", ".tsv")
    output_dialect = ("delimiter", "quoteChar", "lineTerminator", "nullSequence", "header")

    def recognises(self, start: bytes, suffix: str) -> bool:
        return True

    def read(self, file: InputFile, layout: Layout) -> RawTable:
        text = DelimitedFile(file)
        reading = text.reading(layout)
        header = reading.header
        if header.line and (fault := header.rows[-1].fault):
            raise FileRefused(fault.rule, f"{fault.message}.", header.line)
        layout.names(header.labels, header.line)  # A bad header is refused before the rows are read.
        if header.above:
            check_no_records_above(header, layout, reading.sample)
        head = text.sep_line + "".join(row.text for row in header.rows)
        line = 1 + len(io.StringIO(head, newline="").readlines())
        return RawTable(header, _blocks(file, line, BlockParser(reading, layout), len(header.labels)))

    def write(self, db: Database, query: str, path: Path, dialect: Dialect) -> int:
        """Lists, structs and maps are written as JSON."""
        cells = {name: nested_as_json(sql.quote(name), type_) for name, type_ in db.columns(query).items()}
        # DuckDB quotes an empty text, which tells a record that is all null from a blank row.
        first = next(iter(cells))
        is_all_null = " AND ".join(f"{sql.quote(name)} IS NULL" for name in cells)
        if not dialect.null_sequence:
            cells[first] = f"CASE WHEN {is_all_null} THEN '' ELSE {cells[first]}::VARCHAR END"
        marks = {
            "DELIMITER": dialect.delimiter or ("\t" if path.suffix.lower() == ".tsv" else ","),
            "QUOTE": dialect.quote_char,
            "ESCAPE": dialect.quote_char,
            "NEW_LINE": (dialect.line_terminator or "\n").encode("unicode_escape").decode(),
            "NULLSTR": dialect.null_sequence or "",
        }
        options = ", ".join(f"{name} {sql.literal(mark)}" for name, mark in marks.items())
        copy = f"""
            COPY (SELECT {sql.aliased(cells)} FROM ({query}))
            TO {sql.literal(str(path))} (FORMAT csv, HEADER {dialect.header}, {options})"""
        return int(db.value(copy))

    def survey(self, db: Database, file: InputFile) -> Survey:
        reading = DelimitedFile(file).guess()
        return Survey(reading.header, self.is_text, reading.parser.delimiter)


def _blocks(file: InputFile, start: int, parser: BlockParser, width: int) -> Iterator[Block]:
    splits = parser.split(line_blocks(file, lambda: width, start))
    for blocks in in_parallel(parser.parse, splits):
        yield from blocks
