"""Finds the texts that need no trimming."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from etl_defs.arrays import array_of, byte_set, bytes_at, filled, unpacked
from etl_defs.contracts.model import Column
from etl_defs.sql.types import TEXT

_SPACES = [chr(code).encode() for code in (*range(0x21), 0xA0, 0x1680, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000)]
"""All of `readers.base.SPACE`, and the other control characters."""
_STARTS_A_SPACE = byte_set(bytes(space[0] for space in _SPACES))
_ENDS_A_SPACE = byte_set(bytes(space[-1] for space in _SPACES))


def reader(column: Column) -> Callable[[pa.Array], pa.Array] | None:
    has_accents = not all(str(choice).isascii() for choice in column.enum or ())  # SQL respells those.
    return _untrimmed if column.type == TEXT and column.trim and not has_accents else None


def _untrimmed(cells: pa.Array) -> pa.Array:
    codes, offsets = unpacked(cells)
    firsts, lasts = bytes_at(codes, offsets[:-1]), bytes_at(codes, offsets[1:] - 1)
    stays = filled(cells, offsets) & (np.minimum(firsts, lasts) > ord(" "))
    foreign = np.flatnonzero((firsts | lasts) > 127)  # Looking a byte up takes fifteen times as long as comparing it.
    stays[foreign] &= ~(_STARTS_A_SPACE[firsts[foreign]] | _ENDS_A_SPACE[lasts[foreign]])
    return array_of(np.ones(len(cells), bool), stays)
