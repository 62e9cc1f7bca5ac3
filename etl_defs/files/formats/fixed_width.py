"""Text whose columns have the widths that the dialect gives."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.arrays import Mask, emptied, matching
from etl_defs.files.base import BlockFormat, RawTable
from etl_defs.files.blocks import Block
from etl_defs.files.dialect import Dialect
from etl_defs.files.errors import Fault, FileRefused
from etl_defs.files.header import SAMPLE_ROWS, Header, Row, find_header, first_rows, is_blank, repeated_header
from etl_defs.files.input import InputFile
from etl_defs.files.layout import Layout
from etl_defs.files.lines import Lines, line_blocks
from etl_defs.files.stray_records import check_no_records_above

_BLANK = r"\A(?:[ \t\x00\x0c\x1a]*|[ +|]*[-=]{3}[-= +|]*)\z"
"""Reports draw rules beneath their header, and old systems end a page or a file with a control character."""
_HABIT = 0.9


class FixedWidth(BlockFormat):
    is_text = has_totals = True

    def recognises(self, start: bytes, suffix: str) -> bool:
        return False

    def is_declared_by(self, dialect: Dialect) -> bool:
        return dialect.widths is not None

    def read(self, file: InputFile, layout: Layout) -> RawTable:
        assert layout.dialect.widths
        table = _Table(layout.dialect)
        rows = table.rows(file)
        header = find_header(rows, layout)
        if not header.line and len(header.labels) != len(layout.dialect.widths):
            problem = f"The dialect has {len(layout.dialect.widths)} widths, for {len(header.labels)} columns."
            raise FileRefused("missing_column", problem, advice="Give each field of a line a width and a column.")
        labels = [*header.labels, *[""] * (len(layout.dialect.widths) - len(header.labels))]
        layout.names(labels, header.line)
        start = len(header.rows) + 1
        sample = list(first_rows((row for row in table.rows(file, start) if not is_blank(row.cells)), SAMPLE_ROWS))
        check_no_records_above(header, layout, sample)
        length = table.usual_length(sample)
        blocks = (table.block(lines, header, length) for lines in line_blocks(file, lambda: len(labels), start))
        return RawTable(Header(labels, header.line, header.rows, header.above), blocks)


class _Table:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._spans = list(pairwise(accumulate(dialect.widths or (), initial=0)))
        self._width = self._spans[-1][1]

    def rows(self, file: InputFile, start: int = 1) -> Iterator[Row]:
        for lines in line_blocks(file, lambda: len(self._spans), start):
            texts = _without_ends(lines)
            for index, is_skipped in enumerate(self._skipped(lines, texts)):
                yield self._row(lines.first + index, "" if is_skipped else texts[index].as_py())

    def usual_length(self, sample: Sequence[Row]) -> int | None:
        """How long each line must be. None where the file's habit is to drop the spaces at the end."""
        if not sample:
            return None
        [(length, count)] = Counter(len(row.text) for row in sample).most_common(1)
        is_padded = any(row.text.endswith(" ") for row in sample if len(row.text) == length)
        is_habit = count >= _HABIT * len(sample) or (is_padded and 2 * count > len(sample))
        return length if is_habit and length >= self._width else None

    def block(self, lines: Lines, header: Header, length: int | None) -> Block:
        texts = _without_ends(lines)
        is_skipped = self._skipped(lines, texts)
        numbers = lines.first + np.arange(len(lines))
        texts = texts.filter(~is_skipped)
        columns = [emptied(pc.ascii_trim(pc.utf8_slice_codeunits(texts, *span), " ")) for span in self._spans]
        lengths = np.asarray(pc.utf8_length(texts))
        is_odd = (
            (lengths != (length or lengths)) | (lengths > self._width) | np.asarray(pc.match_substring(texts, "\t"))
        )
        if header.line:
            is_odd |= np.asarray(pc.starts_with(texts, header.rows[-1].text.rstrip(), ignore_case=True))
        kept = numbers[~is_skipped]
        rows = (self._row(int(kept[index]), texts[index].as_py()) for index in np.flatnonzero(is_odd).tolist())
        faults = {row.line: [fault] for row in rows if (fault := self._fault(row, header, length))}
        return Block(columns, kept, faults, numbers[is_skipped].tolist())

    def _row(self, line: int, text: str) -> Row:
        return Row(line, [text[start:end].strip(" ") for start, end in self._spans], text)

    def _skipped(self, lines: Lines, texts: pa.Array) -> Mask:
        is_skipped = matching(texts, _BLANK) | np.isin(lines.first + np.arange(len(lines)), self._dialect.comment_rows)
        if self._dialect.comment_char:
            is_skipped |= np.asarray(pc.starts_with(texts, self._dialect.comment_char))
        return is_skipped

    def _fault(self, row: Row, header: Header, length: int | None) -> Fault | None:
        size = len(row.text)
        if repeated := repeated_header(header, row):
            return repeated
        if "\t" in row.text:
            return Fault(None, "too_few_fields", row.text, "The row has a tab, so its columns have no fixed places")
        agreed = length or self._width
        if row.text[self._width :].strip(" ") or (length and size != length):
            expected = self._width if size == agreed else agreed
            message = f"The row has {size} characters instead of {expected}, so it may have shifted"
            return Fault(None, "too_few_fields" if size < agreed else "too_many_fields", row.text, message)
        return None


def _without_ends(lines: Lines) -> pa.Array:
    return pc.ascii_rtrim(lines.array, "\r\n")
