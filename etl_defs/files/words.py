"""Finding, quickly, the rows of a block that have a cell that starts or ends with one of some rare words."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from etl_defs.arrays import Bytes, Mask, Positions, bytes_at, has_byte, matching, taken, texts_at, unpacked

_FIRST_LETTER = ord("A")
"""The bytes of other scripts lie above it too."""
_GLANCE = 256
_NO_ROWS = np.empty(0, np.int64)


class Words:
    """Each has two bytes of letters in a row, so a column of codes or figures has none. In ASCII, each has three.

    `pattern` is for RE2, and `spellings` are all that it matches, in small letters.
    """

    def __init__(self, pattern: str, spellings: Sequence[str]) -> None:
        self._anywhere = f"(?i){pattern}"
        self._at_an_end = rf"(?i)\A[^a-z0-9]*(?:{pattern})(?:[^a-z]|\z)|[^a-z](?:{pattern})[^a-z0-9]*\z"
        codes = np.frombuffer("".join(spellings).encode(), np.uint8)
        offsets = np.cumsum([0, *(len(word.encode()) for word in spellings)])
        starts, ends = _ends(codes, offsets)
        self._heads, self._tails = np.zeros((2, 1 << 15), bool)
        self._heads[_trigrams(starts)] = self._tails[_trigrams(ends)] = True

    def rows_in(self, columns: Sequence[pa.Array]) -> Positions:
        """The rows in which a cell starts or ends with one of the words."""
        wordy = [cells for cells in columns if _has_letters(cells)]
        if not wordy:
            return _NO_ROWS
        cells = pa.concat_arrays(wordy)
        codes, offsets = unpacked(cells)
        starts, ends = _ends(codes, offsets)
        is_open = self._heads.take(_trigrams(starts)) | self._tails.take(_trigrams(ends))
        places = np.flatnonzero((is_open | _may_hide(starts[0]) | _may_hide(ends[-1])) & (offsets[:-1] < offsets[1:]))
        if not len(places):
            return _NO_ROWS
        cells = taken(cells, places)
        # One search through all of them is several times as quick as one for each.
        codes, offsets = unpacked(cells)
        if not matching(texts_at(codes, offsets[[0, -1]]), self._anywhere)[0]:
            return _NO_ROWS
        return np.unique(places[matching(cells, self._at_an_end)] % len(wordy[0]))


def _has_letters(cells: pa.Array) -> bool:
    """Whether two bytes of letters stand in a row."""
    codes = unpacked(cells)[0]
    if codes.max(initial=0) < _FIRST_LETTER:
        return False
    parts = (part >= _FIRST_LETTER for part in (codes[:_GLANCE], codes))
    return any((is_letter[:-1] & is_letter[1:]).any() for is_letter in parts)


def _ends(codes: Bytes, offsets: Positions) -> tuple[list[Bytes], list[Bytes]]:
    """The first three bytes of each text, and the last three. A shorter one gets any bytes."""
    starts, ends = offsets[:-1].astype(np.int64), offsets[1:] - np.int64(3)
    return (
        [bytes_at(codes[skipped:], starts) for skipped in range(3)],
        [bytes_at(codes[:-2], ends), bytes_at(codes[1:-1], ends), bytes_at(codes, ends + 2)],
    )


def _trigrams(three: Sequence[Bytes]) -> Positions:
    """A number for three bytes, which is the same in any letter case."""
    first, second, third = (each & 31 for each in three)
    return np.asarray(first * np.int16(1 << 10) + second * np.int16(1 << 5) + third)


def _may_hide(ends: Bytes) -> Mask:
    """Any but an ASCII letter or digit at the end of a cell may stand outside a word, or be part of a foreign one."""
    return ((ends | 32) - ord("a") > 25) & (ends - ord("0") > 9)


def rows_with_mark(columns: Sequence[pa.Array], mark: str) -> Positions:
    """The rows in which a cell starts with this ASCII character, after any spaces."""
    marked = (cells for cells in columns if has_byte(unpacked(cells)[0], mark.encode()))
    rows = [np.flatnonzero(matching(cells, rf"\A *\x{ord(mark):02x}")) for cells in marked]
    return np.unique(np.concatenate([_NO_ROWS, *rows]))
