"""Proving where the records of a block of delimited text begin, from the places of its quotes.

In a regular record the quotes take turns to open and to close. One that opens follows a delimiter, a line end or the
quote that it doubles, and one that closes precedes the same. Every parser agrees on such text, so no parser's
leniencies matter. A line begins a record if the number of quotes since the last record's beginning is even.

Spaces may stand between a quoted field and its delimiters. They are taken out before the text is parsed.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from etl_defs.arrays import Bytes, Mask, Positions, byte_set
from etl_defs.files import limits
from etl_defs.files.dialect import Dialect
from etl_defs.files.lines import Lines

_SPACE = ord(" ")


def can_prove(dialect: Dialect, delimiter: str) -> bool:
    marks = delimiter + dialect.quote_char + (dialect.escape or "")
    is_plain = len(delimiter) == 1 and marks.isascii() and not set(marks) & set(" \0")
    return is_plain and not dialect.comment_rows


class _Proof(NamedTuple):
    irregular: list[int]
    """The lines where irregular records begin, and last the end of the block."""
    padded: Positions
    """For each line, how many padded quotes there are before it."""


class Quotes:
    """An irregular record may have any number of quotes, so the proof holds for either parity after it."""

    def __init__(self, lines: Lines, dialect: Dialect, delimiter: str) -> None:
        self._lines = lines
        self._quotes = _places(lines, dialect.quote_char)
        doubling = dialect.quote_char if dialect.double_quote else ""
        self._edges = byte_set(f"{delimiter}\r\n{doubling}".encode())
        self._delimiter = ord(delimiter)
        self._separators = byte_set(f"{delimiter}\r\n".encode())
        self.is_padded = dialect.skip_initial_space
        """Whether the regular records found so far may have spaces to take out."""
        self._parities = np.searchsorted(self._quotes, lines.offsets) & 1
        self._foreign = [_places(lines, "\0"), _places(lines, dialect.escape)]
        starts = lines.offsets[:-1]
        if dialect.skip_initial_space:  # A line of nothing but spaces must not turn into an empty one.
            self._foreign.append(starts[lines.codes[starts] == _SPACE])
        if dialect.comment_char:
            self._foreign.append(starts[lines.codes[starts] == dialect.comment_char.encode()[0]])
        self._proofs: dict[int, _Proof] = {}

    def regular_from(self, start: int) -> Mask:
        """From a line that begins a record up to the next irregular record: whether each line begins one."""
        parity = int(self._parities[start])
        if parity not in self._proofs:
            self._proofs[parity] = self._prove(parity)
        irregular, padded = self._proofs[parity]
        stop = irregular[bisect_left(irregular, start)]
        self.is_padded |= bool(padded[start] < padded[stop])
        begins: Mask = self._parities[start:stop] == parity
        return begins

    def _prove(self, parity: int) -> _Proof:
        codes, offsets, end = self._lines.codes, self._lines.offsets, len(self._lines)
        opening, closing = self._quotes[parity::2], self._quotes[1 - parity :: 2]
        padded_opening, stray_opening = self._off_the_edge(opening, -1)
        padded_closing, stray_closing = self._off_the_edge(closing, 1)
        padded = np.zeros(len(offsets), np.int64)
        for places in filter(len, (padded_opening, padded_closing)):
            padded += np.searchsorted(places, offsets)
        unclosed = offsets[-1:][self._parities[-1:] != parity] - 1
        strays = np.concatenate([stray_opening, stray_closing, unclosed, *self._foreign])
        if len(codes) <= limits.LINE_LENGTH and not len(strays) and not len(padded_opening):
            return _Proof([end], padded)
        starts = np.flatnonzero(self._parities == parity)

        def records_at(places: Positions) -> Positions:
            records = np.searchsorted(offsets[starts], places, "right") - 1
            return starts[records[records >= 0]]

        irregular = [records_at(strays), starts[:-1][np.diff(offsets[starts]) > limits.LINE_LENGTH]]
        if len(padded_opening):  # To `csv` such a quote opens nothing, so a delimiter or line end ends its field.
            reopening = records_at(closing[codes.take(closing - 1) == self._delimiter])
            misread = np.concatenate([reopening, starts[:-1][np.diff(starts) > 1]])
            irregular.append(misread[np.isin(misread, records_at(padded_opening))] if len(misread) else misread)
        return _Proof([*np.sort(np.concatenate(irregular)).tolist(), end], padded)

    def _off_the_edge(self, quotes: Positions, step: int) -> tuple[Positions, Positions]:
        """Those that spaces part from the edge of their field, and those that anything else does."""
        codes = self._lines.codes
        loose = quotes[~self._edges.take(codes.take(quotes + step, mode="clip"))]
        if not len(loose):
            return loose, loose
        beyond = loose + step * (1 + _spaces(codes, loose + step, step))
        is_padded = self._separators.take(codes.take(beyond, mode="clip"))
        return loose[is_padded], loose[~is_padded]


def without_padding(data: bytes, dialect: Dialect, delimiter: str) -> bytes:
    """Regular records, less the spaces around quoted fields, and those that the dialect skips."""
    codes = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(codes == ord(dialect.quote_char or "\0"))
    runs = [(quotes[::2] - 1, -1), (quotes[1::2] + 1, 1)]
    if dialect.skip_initial_space:
        delimiters = np.flatnonzero(codes == ord(delimiter))
        runs.append((delimiters[np.searchsorted(quotes, delimiters) & 1 == 0] + 1, 1))
    is_kept = np.ones(len(codes), bool)
    for starts, step in runs:
        counts = _spaces(codes, starts, step)
        within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        is_kept[np.repeat(starts, counts) + step * within] = False
    return codes[is_kept].tobytes()


def _spaces(codes: Bytes, starts: Positions, step: int) -> Positions:
    """How many spaces there are in a row from each place, forwards or backwards."""
    inside = np.flatnonzero((starts >= 0) & (starts < len(codes)))
    spaced = inside[codes[starts[inside]] == _SPACE]
    counts = np.zeros(len(starts), np.int64)
    counts[spaced] = 1
    spaced = spaced[codes.take(starts[spaced] + step, mode="clip") == _SPACE]
    if len(spaced):
        bounds = np.flatnonzero(np.diff(codes == _SPACE, prepend=False, append=False))
        ends = np.searchsorted(bounds, starts[spaced], "right")
        counts[spaced] = bounds[ends] - starts[spaced] if step > 0 else starts[spaced] - bounds[ends - 1] + 1
    return counts


def _places(lines: Lines, mark: str | None) -> Positions:
    if mark and mark.encode() in lines.data:
        return np.flatnonzero(lines.codes == ord(mark))
    return np.empty(0, np.int64)
