"""The base of the formats of workbooks."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from etl_defs.arrays import unpacked
from etl_defs.contracts.model import Column
from etl_defs.database import Database
from etl_defs.files import limits
from etl_defs.files.base import BlockFormat, RawTable, Survey
from etl_defs.files.blocks import Block, blocks_of
from etl_defs.files.errors import empty
from etl_defs.files.formats.workbook.base import Workbook, too_large
from etl_defs.files.formats.workbook.choice import choose_sheet, sheets_of
from etl_defs.files.formats.workbook.sheet import SheetReader, records_of
from etl_defs.files.header import (
    SURVEY_ROWS,
    Header,
    guess_header,
)
from etl_defs.files.input import InputFile
from etl_defs.files.layout import Layout
from etl_defs.files.typed_cells import Undeclared
from etl_defs.sql.types import TEXT


class WorkbookFormat(BlockFormat):
    """A subclass needs `recognises` and `open`."""

    has_totals = True

    @abstractmethod
    def open(self, path: Path) -> AbstractContextManager[Workbook]:
        """Damage that shows while it is open raises `FileRefused`."""

    def read(self, file: InputFile, layout: Layout) -> RawTable:
        with ExitStack() as stack:
            sheet, header = choose_sheet(stack.enter_context(self.open(file.path)), layout)
            layout.names(header.labels, header.line)  # A bad header is refused before the rows are read.
            return RawTable(replace(header, sheet=sheet.name), self._blocks(stack.pop_all(), sheet, header, layout))

    def survey(self, db: Database, file: InputFile) -> Survey:
        with self.open(file.path) as workbook:
            heads = {sheet.name: list(islice(sheet.head(), SURVEY_ROWS)) for sheet in sheets_of(workbook, Layout())}
        fullest_first = sorted(heads, key=lambda name: -sum(bool(cell) for row in heads[name] for cell in row.cells))
        headers = {name: header for name in fullest_first if (header := guess_header(heads[name]))}
        if not headers:
            raise empty()
        return Survey(next(iter(headers.values())), self.is_text, sheets=list(headers))

    def has_content(self, file: InputFile) -> bool:
        return any(self.rows_by_sheet(file.path, most=1).values())

    def rows_by_sheet(self, path: Path, most: int) -> dict[str, list[list[object]]]:
        """For each visible sheet, the filled cells of its first `most` filled rows."""
        with self.open(path) as workbook:
            return {
                sheet.name: list(islice(([*row.cells.values()] for row in sheet.rows() if row.cells), most))
                for sheet in sheets_of(workbook, Layout())
            }

    def table(self, sheet: SheetReader, header: Header, columns: list[Column], layout: Layout) -> Iterator[Block]:
        """The rows below the header."""
        return blocks_of(records_of(sheet.rows(len(header.rows)), header, columns, layout), len(columns))

    def _blocks(self, workbook: ExitStack, sheet: SheetReader, header: Header, layout: Layout) -> Iterator[Block]:
        """Holds the table to its limits. A sheet does not store its blank rows: they are the gaps in the lines."""
        names = layout.names(header.labels, header.line)
        columns = [
            layout.column(label) or Undeclared(name, TEXT) for label, name in zip(header.labels, names, strict=True)
        ]
        cells = size = 0
        previous = len(header.rows)
        with workbook:
            for block in filter(None, self.table(sheet, header, columns, layout)):
                cells += len(block) * len(columns)
                size += sum(len(unpacked(texts)[0]) for texts in block.columns)
                if cells > limits.SHEET_CELLS or size > limits.WORKBOOK_BYTES:
                    gigabytes = limits.WORKBOOK_BYTES // 1024**3
                    raise too_large(f"has over {limits.SHEET_CELLS:,} cells or {gigabytes} GB of text")
                after_gaps = block.lines[np.diff(block.lines, prepend=previous) > 1]
                previous = int(block.lines[-1])
                yield replace(block, blank_lines=(after_gaps - 1).tolist())
