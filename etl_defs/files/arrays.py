"""Arrow's arrays of text as NumPy's bytes and offsets, and back, without copying."""

from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Bytes: TypeAlias = NDArray[np.uint8]
Positions: TypeAlias = NDArray[np.signedinteger]
Mask: TypeAlias = NDArray[np.bool_]

NO_TEXT = pa.scalar(None, pa.string())


def texts_at(data: bytes | Bytes, offsets: Positions, valid: Mask | None = None) -> pa.Array:
    """The texts between consecutive offsets. Those that are not `valid` are null."""
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(offsets.astype(np.int32, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def spans(codes: Bytes, starts: Positions, ends: Positions, valid: Mask | None = None) -> pa.Array:
    """Span n is at index 2n, and what lies between it and the next is at 2n + 1. Nothing is copied."""
    offsets = np.empty(2 * len(starts) + 1, np.int32)
    offsets[0:-1:2], offsets[1::2], offsets[-1] = starts, ends, len(codes)
    if valid is None:
        return texts_at(codes, offsets)
    interleaved = np.zeros(2 * len(starts), bool)
    interleaved[::2] = valid
    return texts_at(codes, offsets, interleaved)


def spanned(codes: Bytes, starts: Positions, ends: Positions) -> pa.Array:
    """A copy of the texts between these places, which must rise."""
    return spans(codes, starts, ends).take(np.arange(0, 2 * len(starts), 2, dtype=np.int32))


def is_utf8(data: bytes) -> bool:
    try:
        texts_at(data, np.array([0, len(data)])).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def unpacked(texts: pa.Array) -> tuple[Bytes, Positions]:
    """The bytes of all texts, and the offsets between them."""
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    codes = np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]
    return codes, bounds - bounds[0] if bounds[0] else bounds


def byte_set(members: bytes) -> Mask:
    """A table to look bytes up in."""
    table = np.zeros(256, bool)
    table[list(members)] = True
    return table


def matching(texts: pa.Array, pattern: str) -> Mask:
    """Which texts hold a match of an RE2 pattern. A null holds none."""
    matches = pc.match_substring_regex(texts, pattern)
    return np.array(matches.fill_null(False) if matches.null_count else matches)


def emptied(texts: pa.Array, marker: str = "") -> pa.Array:
    """With null in place of the marker."""
    return pc.if_else(pc.equal(texts, pa.scalar(marker, pa.string())), NO_TEXT, texts)
