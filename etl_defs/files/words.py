"""Finding, quickly, the rows of a block that have a cell that starts or ends with one of some rare words."""

from collections.abc import Sequence
from itertools import compress
from string import ascii_letters, digits

import numpy as np
import pyarrow as pa

from etl_defs.arrays import Bytes, Positions, byte_set, matching, places_in, taken, texts_at, unpacked

_FIRST_LETTER = ord("A")
"""The bytes of other scripts lie above it too."""
_SPARSE = 8
"""With fewer pairs of letters than one to so many cells, the cells that have any are searched one by one."""
_HIDES = ~byte_set((ascii_letters + digits).encode())
"""At the end of a cell, these bytes may stand outside a word, or be part of one in another script."""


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
        searched = [found for cells in columns if (found := self._worth_searching(cells))]
        if not searched:
            return np.empty(0, np.int64)
        # One search through a whole column is several times as quick as one for each cell.
        texts = [unpacked(cells)[0] for _, cells in searched]
        wholes = texts_at(np.concatenate(texts), np.cumsum([0, *map(len, texts)]))
        searched = list(compress(searched, matching(wholes, self._anywhere)))
        if not searched:
            return np.empty(0, np.int64)
        places, parts = zip(*searched, strict=True)
        return np.unique(np.concatenate(places)[matching(pa.concat_arrays(parts), self._at_an_end)])

    def _worth_searching(self, cells: pa.Array) -> tuple[Positions, pa.Array] | None:
        """Some rows with their cells."""
        codes, offsets = unpacked(cells)
        is_letter = codes >= _FIRST_LETTER
        pairs = is_letter[:-1] & is_letter[1:]
        count = np.count_nonzero(pairs)
        if not count:
            return None
        if count * _SPARSE <= len(cells):
            rows = places_in(offsets, pairs)
        else:
            (heads, firsts), (tails, lasts) = _trigrams(codes, offsets[:-1], 1), _trigrams(codes, offsets[1:] - 1, -1)
            is_open = self._heads.take(heads) | self._tails.take(tails) | _HIDES.take(firsts) | _HIDES.take(lasts)
            rows = np.flatnonzero(is_open & (offsets[:-1] < offsets[1:]))
        if 2 * len(rows) > len(cells):
            return np.arange(len(cells)), cells
        return (rows, taken(cells, rows)) if len(rows) else None


def _trigrams(codes: Bytes, places: Positions, step: int) -> tuple[Positions, Bytes]:
    """A number for the three bytes from each place on, which is the same in any letter case, and the first of them."""
    first, second, third = (codes.take(places + distance * step, mode="clip") for distance in range(3))
    return (first & 31).astype(np.int16) << 10 | (second & 31).astype(np.int16) << 5 | third & 31, first


def rows_with_mark(columns: Sequence[pa.Array], mark: str) -> Positions:
    """The rows in which a cell starts with this ASCII character, after any spaces."""
    marked = (cells for cells in columns if ord(mark) in unpacked(cells)[0])
    rows = [np.flatnonzero(matching(cells, rf"\A *\x{ord(mark):02x}")) for cells in marked]
    return np.unique(np.concatenate([np.empty(0, np.int64), *rows]))
