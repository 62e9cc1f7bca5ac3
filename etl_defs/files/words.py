"""Finding, quickly, the rows of a block that have a cell that starts or ends with one of some rare words."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from etl_defs.arrays import Bytes, Mask, Positions, matching, taken, texts_at, unpacked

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
        self._heads, self._tails = np.zeros((2, 1 << 15), bool)
        self._heads[_trigrams(codes, offsets[:-1], 1)[0]] = True
        self._tails[_trigrams(codes, offsets[1:] - 1, -1)[0]] = True

    def rows_in(self, columns: Sequence[pa.Array]) -> Positions:
        """The rows in which a cell starts or ends with one of the words."""
        wordy = [cells for cells in columns if _has_letters(cells)]
        if not wordy:
            return _NO_ROWS
        cells = pa.concat_arrays(wordy)
        codes, offsets = unpacked(cells)
        starts, ends = offsets[:-1].astype(np.int64), offsets[1:].astype(np.int64)
        (heads, firsts), (tails, lasts) = _trigrams(codes, starts, 1), _trigrams(codes, ends - 1, -1)
        is_open = self._heads.take(heads) | self._tails.take(tails) | _may_hide(firsts) | _may_hide(lasts)
        places = np.flatnonzero(is_open & (starts < ends))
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


def _trigrams(codes: Bytes, places: Positions, step: int) -> tuple[Positions, Bytes]:
    """A number for the three bytes from each place on, which is the same in any letter case, and the first of them."""
    first, second, third = (codes.take(places + distance * step, mode="clip") for distance in range(3))
    return (first & 31).astype(np.int16) << 10 | (second & 31).astype(np.int16) << 5 | third & 31, first


def _may_hide(ends: Bytes) -> Mask:
    """Any but an ASCII letter or digit at the end of a cell may stand outside a word, or be part of a foreign one."""
    return ((ends | 32) - ord("a") > 25) & (ends - ord("0") > 9)


def rows_with_mark(columns: Sequence[pa.Array], mark: str) -> Positions:
    """The rows in which a cell starts with this ASCII character, after any spaces."""
    marked = (cells for cells in columns if (unpacked(cells)[0] == ord(mark)).any())
    rows = [np.flatnonzero(matching(cells, rf"\A *\x{ord(mark):02x}")) for cells in marked]
    return np.unique(np.concatenate([_NO_ROWS, *rows]))
