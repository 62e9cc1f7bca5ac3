"""Parsing delimited text by blocks. Arrow parses the regular records, and `RecordParser` each of the others."""

import codecs
from collections.abc import Iterator, Sequence
from heapq import merge
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from etl_defs.arrays import Mask, Positions, array_of, byte_set, flags_of, taken, texts_at, texts_of, values_of
from etl_defs.files.base import position_name
from etl_defs.files.blocks import Block, blocks_of, interleaved
from etl_defs.files.formats.csv.delimiter import Reading
from etl_defs.files.formats.csv.quotes import Quotes, can_prove, without_padding
from etl_defs.files.formats.csv.row_check import RowCheck
from etl_defs.files.header import Row
from etl_defs.files.layout import Layout
from etl_defs.files.lines import Lines
from etl_defs.files.non_records import NonRecords

_LINE_ENDS = byte_set(b"\r\n")


class Split(NamedTuple):
    """Whole records."""

    lines: Lines
    begins: Mask
    """For each line, whether a record begins there."""
    regular: list[tuple[int, int]]
    """The runs of lines whose records are proven regular."""
    rows: list[Row]
    """The other records, parsed."""
    is_padded: bool


class _Unfinished(Exception):
    """A record goes on in the next block."""


class BlockParser:
    def __init__(self, reading: Reading, layout: Layout) -> None:
        self._parser = reading.parser
        self._dialect, self._delimiter = reading.parser.dialect, reading.parser.delimiter
        self._check = RowCheck(reading, layout)
        self._columns, self._width = len(reading.header.labels), reading.usual_width
        self._in_bulk = can_prove(self._dialect, self._delimiter) and self._width <= 2 * self._columns + 8
        self._row_number = 1 + len(reading.header.rows)
        """For the dialect's `commentRows`, with which no row is parsed in bulk."""
        self._non_records = NonRecords(reading.header)

    def split(self, blocks: Iterator[Lines]) -> Iterator[Split]:
        """This part must go through the file in order, since only a record's end tells where the next begins."""
        rest, tried = None, 0
        for block in blocks:
            rest = rest + block if rest else block
            if len(rest.data) < 2 * tried:  # Or a record of many blocks would be parsed again for each.
                continue
            split = self._split(rest, is_last=False)
            rest = rest[len(split.lines) :]
            tried = len(rest.data)
            if split.lines:
                yield split
        if rest:
            yield self._split(rest, is_last=True)

    def _split(self, lines: Lines, *, is_last: bool) -> Split:
        quotes = Quotes(lines, self._dialect, self._delimiter) if self._in_bulk else None
        count, cursor = len(lines), 0

        def feed() -> Iterator[tuple[int, str]]:
            nonlocal cursor
            while cursor < count:
                cursor += 1
                yield lines.first + cursor - 1, lines.text(cursor - 1)
            if not is_last:
                raise _Unfinished

        parsed = self._parser.rows(feed(), self._row_number)
        begins, regular, rows = np.ones(count, bool), [], []
        while cursor < count:
            run = quotes.regular_from(cursor) if quotes else ()
            if len(run):
                regular.append((cursor, cursor + len(run)))
                begins[cursor : cursor + len(run)] = run
                cursor += len(run)
                continue
            start = cursor
            try:
                rows.append(next(parsed))
            except _Unfinished:
                lines, begins = lines[:start], begins[:start]
            begins[start + 1 : cursor] = False
        self._row_number += len(rows)
        return Split(lines, begins, regular, rows, bool(quotes and quotes.is_padded))

    def parse(self, split: Split) -> list[Block]:
        """Any thread may do this, for any block."""
        bulk, doubtful = self._parse_regular(split) if split.regular else (Block.of([], self._columns), [])
        rows = merge(split.rows, doubtful, key=attrgetter("line"))
        return list(interleaved(bulk, list(blocks_of(map(self._check.record, rows), self._columns))))

    def _parse_regular(self, split: Split) -> tuple[Block, list[Row]]:
        """The rows that are plainly records, and the others, which may be blank or of the wrong width."""
        lines = split.lines
        bounds = np.append(np.flatnonzero(split.begins), len(lines))
        offsets = lines.offsets[bounds]
        is_regular = np.ones(len(bounds) - 1, bool)
        is_regular[np.searchsorted(bounds, [row.line - lines.first for row in split.rows])] = False
        is_empty = is_regular & _LINE_ENDS.take(lines.codes.take(offsets[:-1]))
        records = np.flatnonzero(is_regular & ~is_empty)

        columns, refused = self._read(split, has_breaks=len(bounds) <= len(lines)) if len(records) else ([], [])
        others, records = records[refused], np.delete(records, refused)
        assert all(len(column) == len(records) for column in columns), "Arrow found other records than the proof"
        doubts = self._doubts(columns, records, texts_at(lines.data, offsets), bounds) if len(records) else records
        if len(doubts):
            kept = array_of(np.delete(np.arange(len(records)), doubts))
            columns = [column.take(kept) for column in columns]
            others, records = np.union1d(others, records[doubts]), np.delete(records, doubts)

        indices = (index for at in others.tolist() for index in range(bounds[at], bounds[at + 1]))
        rows = list(self._parser.rows((lines.first + index, lines.text(index)) for index in indices))
        blank_lines = (lines.first + bounds[:-1][is_empty]).tolist()
        columns = columns[: self._columns] or [texts_of([])] * self._columns
        return Block(columns, lines.first + bounds[records], blank_lines=blank_lines), rows

    def _read(self, split: Split, *, has_breaks: bool) -> tuple[list[pa.Array], list[int]]:
        """The columns of the regular records that are not empty, less those of another width, and which these are."""
        offsets, data = split.lines.offsets, split.lines.data
        if split.rows:
            data = b"".join(memoryview(data)[offsets[start] : offsets[stop]] for start, stop in split.regular)
        if split.is_padded:
            data = without_padding(data, self._dialect, self._delimiter)
        if data.startswith(codecs.BOM_UTF8):  # At the very start, Arrow would drop it.
            data = b"\n" + data
        refused: list[int] = []

        def refuse(row: pyarrow.csv.InvalidRow) -> str:
            refused.append(row.number - 1)
            return "skip"

        names = list(map(position_name, range(self._width)))
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=self._delimiter,
                quote_char=self._dialect.quote_char or False,
                newlines_in_values=has_breaks,
                invalid_row_handler=refuse,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        return [cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks() for cells in table.columns], refused

    def _doubts(self, columns: Sequence[pa.Array], records: Positions, texts: pa.Array, bounds: Positions) -> Positions:
        """The parsed rows that `RowCheck` must see. `records` has the place of each among the `texts`."""
        doubts = [self._non_records.among(columns, self._non_records.screen(columns))]
        doubts += [np.flatnonzero(flags_of(cells.is_valid())) for cells in columns[self._columns :]]
        if len(bounds) <= bounds[-1]:  # Two stray quotes would make one record of lines that each have all delimiters.
            heights = np.diff(bounds)[records]
            tall = np.flatnonzero(heights > 1)
            delimiters = values_of(pc.count_substring(taken(texts, records[tall]), self._delimiter), np.int32)
            doubts.append(tall[delimiters >= heights[tall] * (self._width - 1)])
        return np.unique(np.concatenate(doubts)).astype(np.int64)
