"""The values of a block of JSON Lines, key by key, as they are written."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.arrays import Bytes, Mask, Positions, array_of, bytes_at, spanned

QUOTE, NULL = b'"n'
ABSENT = 0


class Values(NamedTuple):
    """Those of one key."""

    texts: pa.Array
    """Without their quotes. Null stands for an absent value, an empty text and null."""
    initials: Bytes
    """The first byte of each, or `ABSENT`."""

    def only(self, is_kept: Mask) -> Self:
        return self if is_kept.all() else type(self)(self.texts.filter(array_of(is_kept)), self.initials[is_kept])

    def or_else(self, other: Self) -> Self:
        return type(self)(pc.coalesce(self.texts, other.texts), np.maximum(self.initials, other.initials))


class Objects(NamedTuple):
    """The outermost keys and values of some lines."""

    is_held: Mask
    """Which lines. Each is one object, with no key twice."""
    keys: list[str]
    values: list[Values]


def values_between(codes: Bytes, starts: Positions, ends: Positions) -> list[Values]:
    """The places have a row for each key and a column for each object. An absent value ends where it starts."""
    initials = bytes_at(codes, starts) * (starts < ends)
    is_text = (initials == QUOTE) & (ends - starts > 1)
    starts, ends = starts + is_text, ends - is_text
    are_valid = (starts < ends) & (initials != NULL)
    return [
        Values(spanned(codes, start, end, is_valid), initial)
        for start, end, is_valid, initial in zip(starts, ends, are_valid, initials, strict=True)
    ]
