"""Excel workbooks (.xlsx)."""

from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from etl_defs.contracts.model import Column
from etl_defs.files import blocks
from etl_defs.files.blocks import Block, Record, blocks_of, in_parallel
from etl_defs.files.formats.workbook.base import Workbook
from etl_defs.files.formats.workbook.format import WorkbookFormat
from etl_defs.files.formats.workbook.sheet import SheetReader, records_of
from etl_defs.files.formats.xlsx import markup
from etl_defs.files.formats.xlsx.archive import XlsxWorkbook, open_workbook
from etl_defs.files.formats.xlsx.bulk import SheetParser
from etl_defs.files.header import (
    Header,
)
from etl_defs.files.layout import Layout


class Xlsx(WorkbookFormat):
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
