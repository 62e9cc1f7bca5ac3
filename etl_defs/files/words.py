"""Finding, quickly, the rows of a block that have a cell that starts or ends with one of some rare words."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from etl_defs.files.arrays import Positions, matching, texts_at, unpacked

_FIRST_LETTER = ord("A")
"""The bytes of other scripts lie above it too."""
_SPARSE = 8
"""With fewer pairs of letters than one to so many cells, the cells that have any are searched one by one."""


def rows_with_word(columns: Sequence[pa.Array], words: str) -> Positions:
    """`words` is an RE2 pattern. Each has two bytes of letters in a row, so a column of codes or figures has none."""
    wordy: list[pa.Array] = []
    searched: list[tuple[Positions, pa.Array]] = []
    for cells in columns:
        codes, offsets = unpacked(cells)
        is_letter = codes >= _FIRST_LETTER
        pairs = is_letter[:-1] & is_letter[1:]
        count = np.count_nonzero(pairs)
        if count * _SPARSE > len(cells):
            wordy.append(cells)
        elif count:
            rows = np.searchsorted(offsets, np.flatnonzero(pairs), "right") - 1
            searched.append((rows, cells.take(rows)))
    if wordy:  # One search through a whole column is several times as quick as one for each cell.
        texts = [unpacked(cells)[0] for cells in wordy]
        whole = texts_at(np.concatenate(texts), np.cumsum([0, *map(len, texts)]))
        searched += [(np.arange(len(wordy[at])), wordy[at]) for at in np.flatnonzero(matching(whole, f"(?i){words}"))]
    if not searched:
        return np.empty(0, np.int64)
    places, parts = zip(*searched, strict=True)
    pattern = rf"(?i)\A[^a-z0-9]*(?:{words})(?:[^a-z]|\z)|[^a-z](?:{words})[^a-z0-9]*\z"
    found = matching(pa.concat_arrays(parts), pattern)
    return np.unique(np.concatenate(places)[found])


def rows_with_mark(columns: Sequence[pa.Array], mark: str) -> Positions:
    """The rows in which a cell starts with this ASCII character, after any spaces."""
    marked = (cells for cells in columns if ord(mark) in unpacked(cells)[0])
    rows = [np.flatnonzero(matching(cells, rf"\A *\x{ord(mark):02x}")) for cells in marked]
    return np.unique(np.concatenate([np.empty(0, np.int64), *rows]))
