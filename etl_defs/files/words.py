"""Finding, quickly, the rows of a block that hold one of some rare words."""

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
    found = matching(pa.concat_arrays(parts), rf"(?i)(?:\A|[^a-z])(?:{words})(?:[^a-z]|\z)")
    return np.unique(np.concatenate(places)[found])


def rows_with_mark(columns: Sequence[pa.Array], mark: str) -> Positions:
    """The rows in which a cell holds this ASCII character."""
    rows = [np.empty(0, np.int64)]
    for codes, offsets in map(unpacked, columns):
        is_mark = codes == ord(mark)
        if is_mark.any():
            rows.append(np.searchsorted(offsets, np.flatnonzero(is_mark), "right") - 1)
    return np.unique(np.concatenate(rows))
