"""The rows of one sheet, with merged cells filled in, as text."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice

from etl_defs.contracts.model import Column
from etl_defs.files import limits
from etl_defs.files.blocks import Record
from etl_defs.files.errors import TOTAL_ROW, Fault, too_long
from etl_defs.files.formats.workbook.base import Workbook
from etl_defs.files.formats.workbook.cells import Area, SheetRow
from etl_defs.files.header import (
    SAMPLE_ROWS,
    SPACES,
    Header,
    Row,
    first_rows,
    is_blank,
    repeated_header,
)
from etl_defs.files.layout import Layout
from etl_defs.files.typed_cells import UNDECLARED, Cell, Covered, spell
from etl_defs.sql.types import TEXT


class SheetReader:
    def __init__(self, workbook: Workbook, name: str, part: str, layout: Layout) -> None:
        self.name = name
        self.workbook, self.part, self._layout = workbook, part, layout
        self.merges = workbook.merges(part)

    def rows(self, after: int = 0, stored: Iterator[SheetRow] | None = None) -> Iterator[SheetRow]:
        """The rows below a line, with merged cells filled in. One that begins higher up, in the header, is not."""
        covering: dict[int, list[Area]] = defaultdict(list)
        for merge in self.merges:
            for line in merge.lines if merge.lines[0] > after else ():
                covering[line].append(merge)
        values: dict[Area, Cell | None] = {}
        previous: dict[int, Cell] = {}
        reach = 0

        def with_covered(rows: Iterator[SheetRow]) -> Iterator[SheetRow]:
            """A sheet does not store its empty rows, even where a merged cell that holds something covers them."""
            last = after
            for row in chain(rows, [None]):
                while last < reach and (not row or last + 1 < row.line):
                    last += 1
                    yield SheetRow(last, {})
                if row and row.line > last:
                    last = row.line
                    yield row

        for line, cells, is_total in with_covered(stored or self.workbook.rows(self.part)):
            inherited = not cells
            for merge in covering.get(line, ()):
                if line == merge.lines[0]:
                    values[merge] = cells.get(merge.positions[0])
                    reach = reach if values[merge] is None else max(reach, merge.lines[-1])
                for position in merge.positions:
                    cells.pop(position, None)
                if (value := values.get(merge)) is not None:
                    cells |= dict.fromkeys(merge.positions, Covered(value))
                    if line == merge.lines[0]:
                        cells[merge.positions[0]] = value
            # A record whose every cell is merged with the one below is one tall row, not two rows.
            tall = inherited and len(cells) > 1 and _uncovered(cells) == _uncovered(previous)
            yield SheetRow(line, {} if tall or self._is_comment(line, cells) else cells, is_total)
            previous = cells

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


def records_of(rows: Iterator[SheetRow], header: Header, columns: list[Column], layout: Layout) -> Iterator[Record]:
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
