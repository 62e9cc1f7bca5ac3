"""Excel workbooks (.xlsx)."""

from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from etl_defs import sql
from etl_defs.contracts.model import Column
from etl_defs.database import Database
from etl_defs.errors import LoadError
from etl_defs.files import blocks
from etl_defs.files.blocks import Block, Record, blocks_of, in_parallel
from etl_defs.files.dialect import Dialect
from etl_defs.files.formats.json_lines.writer import nested_as_json
from etl_defs.files.formats.workbook.base import Workbook
from etl_defs.files.formats.workbook.cells import LAST_ROW
from etl_defs.files.formats.workbook.format import WorkbookFormat
from etl_defs.files.formats.workbook.sheet import SheetReader, records_of
from etl_defs.files.formats.xlsx import markup
from etl_defs.files.formats.xlsx.archive import XlsxWorkbook, open_workbook
from etl_defs.files.formats.xlsx.bulk import SheetParser
from etl_defs.files.header import (
    Header,
)
from etl_defs.files.layout import Layout
from etl_defs.sql.types import BOOLEAN, DATE, TIME, TIMESTAMP, TIMESTAMPTZ, SqlType


class Xlsx(WorkbookFormat):
    output_suffixes = (".xlsx",)
    output_dialect = ("sheetName",)

    def recognises(self, start: bytes, suffix: str) -> bool:
        return start.startswith((b"PK\x03\x04", b"PK\x05\x06"))

    def open(self, path: Path) -> AbstractContextManager[Workbook]:
        return open_workbook(path)

    def table(self, sheet: SheetReader, header: Header, columns: list[Column], layout: Layout) -> Iterator[Block]:
        """Plain rows are parsed in bulk, and the XML of the others one row at a time."""
        workbook = sheet.workbook
        assert isinstance(workbook, XlsxWorkbook)
        special = workbook.special_lines(sheet.part)
        parser = SheetParser(workbook.reader, header, columns, layout.dialect, sheet.merges, special)
        chunks = workbook.chunks(sheet.part, blocks.block_bytes(len(columns)))
        parsed: deque[Block] = deque()

        def xml() -> Iterator[bytes]:
            for piece in in_parallel(parser.parse, markup.pieces(chunks, "sheetData", "row")):
                if piece.block:
                    parsed.append(piece.block)
                yield piece.xml

        def is_below_bulk(record: Record) -> bool:
            return bool(parsed) and record.line > parsed[0].last_line

        # The last row of each piece is among the records, so no block of bulk waits long, and none is left at the end.
        records = records_of(sheet.rows(len(header.rows), workbook.rows(sheet.part, xml())), header, columns, layout)
        for block in blocks_of(records, len(columns), ends_block=is_below_bulk):
            while parsed and parsed[0].last_line < block.last_line:
                block = Block.merged([parsed.popleft(), block])
            if parsed:
                due, parsed[0] = parsed[0].cut(block.last_line)
                block = Block.merged([due, block])
            yield block

    def write(self, db: Database, query: str, path: Path, dialect: Dialect) -> int:
        """What a cell cannot hold exactly is written as text. What a sheet cannot hold at all is refused."""
        from etl_defs.files.formats.xlsx.writer import sheet_of, write_workbook

        count = db.count(query)
        if count >= LAST_ROW:
            raise LoadError(f"A sheet holds {LAST_ROW - 1:,} records, and there are {count:,}. Write CSV or Parquet.")
        cells = {name: _as_cell(sql.quote(name), type_) for name, type_ in db.columns(query).items()}
        sheet = sheet_of(db, dialect.sheet_name or "Sheet1", f"SELECT {sql.aliased(cells)} FROM ({query})")
        if write_workbook(path, [sheet]):
            raise LoadError("A text is longer than the 32,767 characters that a cell holds. Write CSV or Parquet.")
        return count


def _as_cell(value: str, type_: SqlType) -> str:
    if type_.is_number or type_ in (BOOLEAN, DATE, TIME, TIMESTAMP, TIMESTAMPTZ):
        return value
    return f"{nested_as_json(value, type_)}::VARCHAR"
