"""The plain rows of a sheet as columns of text, in bulk, the same as they are spelt one cell at a time.

Texts, short numbers and days are spelt by Arrow. Any other cell is spelt in Python, once for each distinct value.
A row with anything more to it, such as a fault, is left to the XML parser and the reader of single rows.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.arrays import Mask, Positions, array_of, emptied, flags_of, taken, texts_of, unpacked, values_of
from etl_defs.contracts.model import Column
from etl_defs.files import blocks, limits
from etl_defs.files.blocks import Block
from etl_defs.files.dialect import Dialect
from etl_defs.files.errors import Fault
from etl_defs.files.formats.workbook.cells import LAST_ROW, Area
from etl_defs.files.formats.xlsx import markup
from etl_defs.files.formats.xlsx.cells import CUT, CellReader
from etl_defs.files.formats.xlsx.numbers import spelt_numbers
from etl_defs.files.formats.xlsx.stored_cells import (
    FORMULA_TEXT,
    INLINE,
    KINDS,
    NUMBER,
    SHARED,
    StoredCells,
    lines_of,
    stored_cells,
)
from etl_defs.files.header import Header
from etl_defs.files.non_records import NonRecords
from etl_defs.files.typed_cells import Covered, Number, spell

_EMPTY = -1
_MOST_GROWTH = 16
"""Cells share their texts, so a little XML can stand for more text than a block may hold."""


class Parsed(NamedTuple):
    xml: bytes
    """What is left for the XML parser."""
    block: Block | None = None


class SheetParser:
    """Any thread may call `parse`, for any piece of the sheet."""

    def __init__(
        self,
        reader: CellReader,
        header: Header,
        columns: Sequence[Column],
        dialect: Dialect,
        merges: Sequence[Area],
        special_lines: Sequence[range],
    ) -> None:
        self._reader, self._columns, self._dialect, self._merges = reader, columns, dialect, merges
        self._merged_lines = np.array([(merge.lines.start, merge.lines.stop) for merge in merges]).reshape(-1, 2)
        self._non_records = NonRecords(header)
        self._is_special = np.zeros(LAST_ROW + 1, bool)
        comments = (range(line, line + 1) for line in dialect.comment_rows)
        for lines in (range(len(header.rows) + 1), *comments, *special_lines):
            self._is_special[lines.start : lines.stop] = True
        self._spelt = lru_cache(1 << 14)(self._spelt_alone)

    def parse(self, piece: bytes | markup.Elements) -> Parsed:
        if isinstance(piece, bytes):
            return Parsed(piece)
        rows = piece.split()
        lines = lines_of(rows)
        if lines is None or lines[-1] > LAST_ROW:
            return Parsed(piece.data)
        cells, is_plain = stored_cells(rows, lines, uncalculated=self._reader.uncalculated)
        is_plain &= ~self._is_special[lines]
        is_plain[[0, -1]] = False  # With these the reader of single rows sees that the pieces are in order.
        is_plain[cells.rows[cells.positions >= len(self._columns)]] = False
        is_used = np.zeros(len(lines), bool)
        is_used[cells.rows] = True
        if len(lines) > 4 * blocks.block_rows(len(self._columns)) or not is_plain.any():
            return Parsed(piece.data)

        grid = np.full((len(self._columns), len(lines)), _EMPTY)
        inside = np.flatnonzero(is_plain[cells.rows])
        grid[cells.positions[inside], cells.rows[inside]] = inside
        groups = self._fill_merges(grid, cells, lines, is_used, is_plain)
        try:
            columns = self._spell_all(grid, cells, is_plain)
        except (pa.ArrowException, _TooMuchText):  # The reader of single rows will name what is wrong.
            return Parsed(piece.data)
        used = np.flatnonzero(is_used)
        doubts = self._non_records.screen(columns)
        doubts = doubts[is_used[doubts] & is_plain[doubts]]
        is_plain[self._non_records.among(columns, doubts)] = False
        if self._dialect.comment_char:
            is_plain &= ~np.asarray(pc.starts_with(columns[0], self._dialect.comment_char).fill_null(False))
        is_plain &= ~np.isin(groups, groups[~is_plain])

        kept = used[is_plain[used]]
        if len(kept) and kept[-1] - kept[0] == len(kept) - 1:
            columns = [texts[kept[0] : kept[-1] + 1] for texts in columns]
        else:
            columns = [taken(texts, kept) for texts in columns]
        return Parsed(markup.xml_of(rows, ~is_plain), Block(columns, lines[kept].astype(np.int64)))

    def _fill_merges(
        self, grid: Positions, cells: StoredCells, lines: Positions, is_used: Mask, is_plain: Mask
    ) -> Positions:
        """Gives each covered cell the value of its merged cell. Rows with the same result are plain only together."""
        tops, bottoms = np.searchsorted(lines, self._merged_lines).T
        is_tied = np.zeros(len(lines), bool)
        for at in np.flatnonzero(tops < bottoms).tolist():
            merge, top, bottom = self._merges[at], tops[at], bottoms[at]
            is_tied[top + 1 : bottom] = True
            is_whole = bottom - top == len(merge.lines) and merge.positions.stop <= len(grid)
            cell = grid[merge.positions.start, top] if is_whole else _EMPTY
            if cell != _EMPTY and is_used[top:bottom].all() and self._may_cover(cells.kinds[cell], merge.positions):
                grid[merge.positions.start : merge.positions.stop, top:bottom] = cell
            else:
                is_plain[top] = False
        return np.cumsum(~is_tied)

    def _may_cover(self, kind: int, positions: range) -> bool:
        sample = "text" if kind in (SHARED, FORMULA_TEXT, INLINE) else Number("1")
        return not any(isinstance(spell(Covered(sample), self._columns[at]), Fault) for at in positions)

    def _spell_all(self, grid: Positions, cells: StoredCells, is_plain: Mask) -> list[pa.Array]:
        columns = []
        room = min(_MOST_GROWTH * blocks.block_bytes(len(grid)) + (1 << 16), limits.LINE_LENGTH)
        for position, places in enumerate(grid):
            rows = np.flatnonzero(places != _EMPTY)
            members = places[rows]
            looks = cells.styles[members] * len(KINDS) + cells.kinds[members]
            spelt_rows, parts = [rows[:0]], [texts_of([])]
            for look in np.unique(looks).tolist():
                style, kind = divmod(look, len(KINDS))
                alike = np.flatnonzero(looks == look)
                texts = self._spell(cells.texts(members[alike]), kind, str(style), position, room)
                room -= len(unpacked(texts)[0])
                is_plain[rows[alike[flags_of(pc.ends_with(texts, CUT)) | flags_of(texts.is_null())]]] = False
                spelt_rows.append(rows[alike])
                parts.append(texts)
            order = np.full(len(places), _EMPTY)
            order[np.concatenate(spelt_rows)] = np.arange(len(rows))
            columns.append(pa.concat_arrays(parts).take(array_of(order, order != _EMPTY)))
        if room < 0:
            raise _TooMuchText
        return columns

    def _spell(self, stored: pa.Array, kind: int, style: str, position: int, room: int) -> pa.Array:
        """Cells of one kind, style and column. Null stands for one whose row is not plain."""
        if kind in (FORMULA_TEXT, INLINE):
            return markup.unescaped(stored)
        if kind == SHARED:
            numbers = stored.cast(pa.uint32())
            if self._reader.text_sizes.take(values_of(numbers, np.uint32), mode="clip").sum() > room:
                raise _TooMuchText
            return emptied(self._reader.texts.take(numbers))
        texts = pa.nulls(len(stored), pa.string())
        if kind == NUMBER:
            values, look = values_of(stored.cast(pa.float64()), np.float64), self._reader.styles.get(style, 0)
            texts = spelt_numbers(values, look, self._columns[position], from_1904=self._reader.numbers.from_1904)
        if not texts.null_count:
            return texts
        others = stored.filter(texts.is_null()).dictionary_encode()
        distinct = markup.unescaped(others.dictionary).to_pylist()
        spelt = texts_of([self._spelt(text, kind, style, position) for text in distinct])
        return pc.replace_with_mask(texts, texts.is_null(), spelt.take(others.indices))

    def _spelt_alone(self, stored: str, kind: int, style: str, position: int) -> str | None:
        text = spell(self._reader.value(KINDS[kind], stored, style), self._columns[position])
        return None if isinstance(text, Fault) else text or None


class _TooMuchText(Exception):
    """The cells stand for more text than one block should hold."""
