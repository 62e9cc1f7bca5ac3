"""Excel workbooks: choosing the sheet that holds the table, and reading its rows."""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from operator import itemgetter
from pathlib import Path

import numpy as np

from etl_defs.contracts.model import Column, name_key
from etl_defs.database import Database
from etl_defs.errors import nearest
from etl_defs.files import blocks, limits
from etl_defs.files.arrays import unpacked
from etl_defs.files.base import BlockFormat, RawTable, Survey
from etl_defs.files.blocks import Block, Record, blocks_of, in_parallel
from etl_defs.files.errors import TOTAL_ROW, Fault, FileRefused, empty, listed, too_long
from etl_defs.files.formats.xlsx import markup
from etl_defs.files.formats.xlsx.archive import SheetPart, Workbook, open_workbook, too_large
from etl_defs.files.formats.xlsx.bulk import Parsed, SheetParser
from etl_defs.files.formats.xlsx.cells import Area, SheetRow
from etl_defs.files.header import (
    SAMPLE_ROWS,
    SPACES,
    SURVEY_ROWS,
    Header,
    Row,
    find_header,
    first_rows,
    guess_header,
    is_blank,
    repeated_header,
)
from etl_defs.files.input import InputFile
from etl_defs.files.layout import Layout, NoHeader
from etl_defs.files.stray_records import check_no_records_above, continues_table
from etl_defs.files.typed_cells import UNDECLARED, Cell, Covered, Undeclared, spell
from etl_defs.sql.types import TEXT

_NAME_THE_SHEET = "Or name the table's sheet in the dialect's sheetName."


class Xlsx(BlockFormat):
    has_totals = True

    def recognises(self, start: bytes, suffix: str) -> bool:
        return start.startswith((b"PK\x03\x04", b"PK\x05\x06"))

    def read(self, file: InputFile, layout: Layout) -> RawTable:
        with ExitStack() as stack:
            sheet, header = _choose(stack.enter_context(open_workbook(file.path)), layout)
            layout.names(header.labels, header.line)  # A bad header is refused before the rows are read.
            return RawTable(replace(header, sheet=sheet.name), _blocks(stack.pop_all(), sheet, header, layout))

    def survey(self, db: Database, file: InputFile) -> Survey:
        with open_workbook(file.path) as workbook:
            heads = {sheet.name: list(islice(sheet.head(), SURVEY_ROWS)) for sheet in _sheets(workbook, Layout())}
        fullest_first = sorted(heads, key=lambda name: -sum(bool(cell) for row in heads[name] for cell in row.cells))
        headers = {name: header for name in fullest_first if (header := guess_header(heads[name]))}
        if not headers:
            raise empty()
        return Survey(next(iter(headers.values())), self.is_text, sheets=list(headers))

    def has_content(self, file: InputFile) -> bool:
        return any(rows_by_sheet(file.path, most=1).values())


def rows_by_sheet(path: Path, most: int) -> dict[str, int]:
    """How many rows of each visible sheet hold something, counted up to `most`."""
    with open_workbook(path) as workbook:
        return {
            sheet.name: len(list(islice((row for row in sheet.rows() if row.cells), most)))
            for sheet in _sheets(workbook, Layout())
        }


class SheetReader:
    def __init__(self, workbook: Workbook, name: str, part: str, layout: Layout) -> None:
        self.name = name
        self._workbook, self._part, self._layout = workbook, part, layout
        self._merges = workbook.merges(part)

    def rows(self, after: int = 0, xml: Iterator[bytes] | None = None) -> Iterator[SheetRow]:
        """The rows below a line, with merged cells filled in. One that begins higher up, in the header, is not."""
        covering: dict[int, list[Area]] = defaultdict(list)
        for merge in self._merges:
            for line in merge.lines if merge.lines[0] > after else ():
                covering[line].append(merge)
        values: dict[Area, Cell | None] = {}
        previous: dict[int, Cell] = {}
        stored = self._workbook.rows(self._part, xml) if xml else self._workbook.rows(self._part)
        # A sheet does not store its empty rows, even where a merged cell covers them.
        covered = (SheetRow(line, {}) for line in sorted(covering))
        for line, cells, is_total in heapq.merge(stored, covered, key=itemgetter(0)):
            if line <= after:
                continue
            after = line
            inherited = not cells
            for merge in covering.get(line, ()):
                if line == merge.lines[0]:
                    values[merge] = cells.get(merge.positions[0])
                for position in merge.positions:
                    cells.pop(position, None)
                if (value := values[merge]) is not None:
                    cells |= dict.fromkeys(merge.positions, Covered(value))
                    if line == merge.lines[0]:
                        cells[merge.positions[0]] = value
            # A record whose every cell is merged with the one below is one tall row, not two rows.
            tall = inherited and len(cells) > 1 and _uncovered(cells) == _uncovered(previous)
            yield SheetRow(line, {} if tall or self._is_comment(line, cells) else cells, is_total)
            previous = cells

    def pieces(self, header: Header, columns: list[Column]) -> Iterator[Parsed]:
        """The sheet's plain rows in bulk, beside the XML of the others."""
        workbook, part = self._workbook, self._part
        dialect, special = self._layout.dialect, workbook.special_lines(part)
        parser = SheetParser(workbook.reader, header, columns, dialect, self._merges, special)
        chunks = workbook.chunks(part, blocks.block_bytes(len(columns)))
        return in_parallel(parser.parse, markup.pieces(chunks, "sheetData", "row"))

    def head(self) -> Iterator[Row]:
        """The rows as text, for finding the header and the preamble."""
        preamble = {
            (row, column - 1): self._layout.preamble_columns.get(name) or Column(name, TEXT)
            for name, (row, column) in self._layout.preamble.items()
        }
        last = 0
        for line, cells, _ in self.rows():
            yield from (Row(gap, []) for gap in range(last + 1, line))
            last = line
            columns = [preamble.get((line, position), UNDECLARED) for position in range(max(cells, default=-1) + 1)]
            texts, faults = _as_texts(_uncovered(cells), columns)
            yield Row(line, texts, fault=next((fault for fault in faults if fault.column), None))

    def sample(self, after: int = 0) -> list[Row]:
        """The first rows below a line that hold something."""
        used = (row for row in islice(self.head(), after, None) if not is_blank(row.cells))
        return list(first_rows(used, SAMPLE_ROWS))

    def _is_comment(self, line: int, cells: dict[int, Cell]) -> bool:
        dialect, first = self._layout.dialect, cells.get(0)
        return line in dialect.comment_rows or (type(first) is str and first.startswith(dialect.comment_char or ()))


def _uncovered(cells: dict[int, Cell]) -> dict[int, Cell]:
    return {position: cell.value if isinstance(cell, Covered) else cell for position, cell in cells.items()}


def _as_texts(cells: dict[int, Cell], columns: list[Column]) -> tuple[list[str], list[Fault]]:
    width = len(columns)
    texts = [""] * width
    faults = []
    beyond = False
    for position, cell in cells.items():
        if position >= width:
            beyond = beyond or bool(_text(cell).strip(SPACES))
            continue
        text = cell if type(cell) is str else spell(cell, columns[position])
        if isinstance(text, Fault):
            faults.append(text)
            text = text.value or ""
        texts[position] = text
    if beyond:
        whole = "\t".join(_text(cells[position]) for position in sorted(cells))
        faults = [Fault(None, "too_many_fields", whole, "The row has a value to the right of the header's last column")]
    return texts, faults


def _text(cell: Cell) -> str:
    text = spell(cell, UNDECLARED)
    return text.value or "" if isinstance(text, Fault) else text


def _blocks(workbook: ExitStack, sheet: SheetReader, header: Header, layout: Layout) -> Iterator[Block]:
    """Holds the table to its limits. A sheet does not store its blank rows: they are the gaps between the others."""
    names = layout.names(header.labels, header.line)
    columns = [layout.column(label) or Undeclared(name, TEXT) for label, name in zip(header.labels, names, strict=True)]
    cells = size = 0
    previous = len(header.rows)
    with workbook:
        for block in filter(None, _bulk_and_others(sheet, header, columns, layout)):
            cells += len(block) * len(columns)
            size += sum(len(unpacked(texts)[0]) for texts in block.columns)
            if cells > limits.SHEET_CELLS or size > limits.WORKBOOK_BYTES:
                gigabytes = limits.WORKBOOK_BYTES // 1024**3
                raise too_large(f"has over {limits.SHEET_CELLS:,} cells or {gigabytes} GB of text")
            after_gaps = block.lines[np.diff(block.lines, prepend=previous) > 1]
            previous = int(block.lines[-1])
            yield replace(block, blank_lines=(after_gaps - 1).tolist())


def _bulk_and_others(sheet: SheetReader, header: Header, columns: list[Column], layout: Layout) -> Iterator[Block]:
    parsed: deque[Block] = deque()

    def xml() -> Iterator[bytes]:
        for piece in sheet.pieces(header, columns):
            if piece.block:
                parsed.append(piece.block)
            yield piece.xml

    def is_below_bulk(record: Record) -> bool:
        return bool(parsed) and record.line > parsed[0].last_line

    # The last row of each piece is among the records, so no block of bulk waits long, and none is left at the end.
    records = _records(sheet.rows(len(header.rows), xml()), header, columns, layout)
    for block in blocks_of(records, len(columns), ends_block=is_below_bulk):
        while parsed and parsed[0].last_line < block.last_line:
            block = Block.merged([parsed.popleft(), block])
        if parsed:
            due, parsed[0] = parsed[0].cut(block.last_line)
            block = Block.merged([due, block])
        yield block


def _records(rows: Iterator[SheetRow], header: Header, columns: list[Column], layout: Layout) -> Iterator[Record]:
    # As in a CSV file, nobody minds what a column holds that the contract does not name.
    checked = {column.name for column in layout.columns or columns} | {None}
    for line, cells, is_total in rows:
        texts, faults = _as_texts(cells, columns) if cells else ([], [])
        if not faults and is_blank(texts):
            yield Record(line, None)
            continue
        if repeated := repeated_header(header, Row(line, texts)):
            faults = [repeated]
        elif is_total and not layout.dialect.totals_are_data:
            faults = [TOTAL_ROW._replace(value="\t".join(texts))]
        if sum(map(len, texts)) > limits.LINE_LENGTH:
            raise too_long(line)
        yield Record(line, texts, [fault for fault in faults if fault.column in checked])


def _sheets(workbook: Workbook, layout: Layout) -> list[SheetReader]:
    """The sheet that the dialect names, or else the visible ones."""
    parts = _named(workbook.sheets, layout) or [part for part in workbook.sheets if part.visible]
    return [SheetReader(workbook, name, part, layout) for name, _, part in parts if part]


def _choose(workbook: Workbook, layout: Layout) -> tuple[SheetReader, Header]:
    found: list[tuple[SheetReader, Header]] = []
    refusals: list[tuple[SheetReader, FileRefused]] = []
    for sheet in _sheets(workbook, layout):
        try:
            if any(row.cells for row in sheet.rows()):
                found.append((sheet, find_header(sheet.head(), layout)))
        except FileRefused as refusal:
            if not isinstance(refusal, NoHeader) and refusal.rule != "empty":
                raise
            refusals.append((sheet, refusal))
    preferred = name_key(layout.prefer_sheet or "")
    others = set(map(name_key, layout.other_sheets)) - {preferred}
    if any(name_key(sheet.name) == preferred for sheet, _ in found):
        found = [(sheet, header) for sheet, header in found if name_key(sheet.name) not in others]
    if len(found) == 1:
        sheet, header = found[0]
        sample = sheet.sample(after=len(header.rows))
        check_no_records_above(header, layout, sample)
        for further, _ in refusals:
            if name_key(further.name) not in others:
                _check_no_continuation(further, header, layout, sample)
        return sheet, header
    if found:
        names = listed(sheet.name for sheet, _ in found)
        problem = f"The sheets {names} could each be the table. Keep one."
        raise FileRefused("sheet", problem, advice=_NAME_THE_SHEET)
    if not refusals:
        raise FileRefused("empty", "The workbook has no visible sheet with anything on it, or its agreed one is empty.")
    sheet, best = max(refusals, key=lambda pair: (name_key(pair[0].name) == preferred, getattr(pair[1], "found", -1)))
    where = f' The closest match is on the sheet "{sheet.name}".' if len(workbook.sheets) > 1 else ""
    raise FileRefused(best.rule, best.problem + where, best.line, best.column)


def _check_no_continuation(sheet: SheetReader, header: Header, layout: Layout, sample: list[Row]) -> None:
    if not continues_table(sheet.sample(), header, layout, sample):
        return
    problem = (
        f'The rows on the sheet "{sheet.name}" look like more records of the table. Move them beneath the others or, '
        "if they are none, hide or remove that sheet."
    )
    raise FileRefused("sheet", problem, advice=_NAME_THE_SHEET)


def _named(sheets: list[SheetPart], layout: Layout) -> list[SheetPart]:
    name, number = layout.dialect.sheet_name, layout.dialect.sheet_number
    if number and number > len(sheets):
        raise FileRefused("sheet", f"The table is agreed to be on sheet {number}, but the workbook has {len(sheets)}.")
    if not name:
        return [sheets[number - 1]] if number else []
    exact = [sheet for sheet in sheets if sheet.name == name]
    if named := exact or [sheet for sheet in sheets if name_key(sheet.name) == name_key(name)]:
        return named
    raise FileRefused("sheet", f'The workbook has no sheet "{name}". {nearest(name, (s.name for s in sheets))}')
