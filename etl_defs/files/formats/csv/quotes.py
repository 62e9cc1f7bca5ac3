"""Proving where the records of a block of delimited text begin, from the places of its quotes.

In a regular record the quotes take turns to open and to close. One that opens follows a delimiter, a line end or the
quote that it doubles, and one that closes precedes the same. Every parser agrees on such text, so no parser's
leniencies matter. A line begins a record if the number of quotes since the last record's beginning is even.
"""

from bisect import bisect_left

import numpy as np

from etl_defs.files import limits
from etl_defs.files.arrays import Mask, Positions, byte_set
from etl_defs.files.dialect import Dialect
from etl_defs.files.lines import Lines


def can_prove(dialect: Dialect, delimiter: str) -> bool:
    marks = delimiter + dialect.quote_char + (dialect.escape or "")
    is_plain = len(delimiter) == 1 and marks.isascii() and not set(marks) & set(" \0")
    return is_plain and not dialect.comment_rows and not dialect.skip_initial_space


class Quotes:
    """An irregular record may have any number of quotes, so the proof holds for either parity after it."""

    def __init__(self, lines: Lines, dialect: Dialect, delimiter: str) -> None:
        self._lines = lines
        self._quotes = _places(lines, dialect.quote_char)
        doubling = dialect.quote_char if dialect.double_quote else ""
        self._edges = byte_set(f"{delimiter}\r\n{doubling}".encode())
        self._parities = np.searchsorted(self._quotes, lines.offsets) & 1
        self._foreign = [_places(lines, "\0"), _places(lines, dialect.escape)]
        if dialect.comment_char:
            starts = lines.offsets[:-1]
            self._foreign.append(starts[lines.codes[starts] == dialect.comment_char.encode()[0]])
        self._irregular: dict[int, list[int]] = {}

    def regular_from(self, start: int) -> Mask:
        """From a line that begins a record up to the next irregular record: whether each line begins one."""
        parity = int(self._parities[start])
        if parity not in self._irregular:
            self._irregular[parity] = self._irregular_starts(parity)
        irregular = self._irregular[parity]
        begins: Mask = self._parities[start : irregular[bisect_left(irregular, start)]] == parity
        return begins

    def _irregular_starts(self, parity: int) -> list[int]:
        """The lines where irregular records begin, and last the end of the block."""
        codes, offsets = self._lines.codes, self._lines.offsets
        opening, closing = self._quotes[parity::2], self._quotes[1 - parity :: 2]
        places = [
            opening[~self._edges.take(codes.take(opening - 1, mode="clip"))],
            closing[~self._edges.take(codes.take(closing + 1, mode="clip"))],
            *self._foreign,
        ]
        if self._parities[-1] != parity:  # The last quote is still open.
            places.append(offsets[-1:] - 1)
        if len(codes) <= limits.LINE_LENGTH and not any(map(len, places)):
            return [len(self._lines)]
        starts = np.flatnonzero(self._parities == parity)
        records = np.searchsorted(offsets[starts], np.concatenate(places), "right") - 1
        too_long = np.flatnonzero(np.diff(offsets[starts]) > limits.LINE_LENGTH)
        return [*starts[np.union1d(records[records >= 0], too_long)].tolist(), len(self._lines)]


def _places(lines: Lines, mark: str | None) -> Positions:
    if mark and mark.encode() in lines.data:
        return np.flatnonzero(lines.codes == ord(mark))
    return np.empty(0, np.int64)
