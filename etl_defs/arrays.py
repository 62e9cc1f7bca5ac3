"""Arrow's arrays as NumPy's, and back, without copying. An array of text is its bytes and their offsets.

PyArrow's own conversions import pandas where that is installed, which takes longer than reading a small file.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Bytes: TypeAlias = NDArray[np.uint8]
Positions: TypeAlias = NDArray[np.signedinteger]
Mask: TypeAlias = NDArray[np.bool_]

NO_TEXT = pa.nulls(1, pa.string())[0]


def texts_at(data: bytes | Bytes, offsets: Positions, valid: Mask | None = None) -> pa.Array:
    """The texts between consecutive offsets. Those that are not `valid` are null."""
    buffers = [
        None if valid is None else _bits(valid),
        pa.py_buffer(offsets.astype(np.int32, copy=False)),
        pa.py_buffer(data),
    ]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def texts_of(texts: Sequence[str | None]) -> pa.Array:
    encoded = [(text or "").encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)])
    return texts_at(
        b"".join(encoded), offsets, np.array([text is not None for text in texts]) if None in texts else None
    )


def joined(texts: pa.Array, separator: str) -> pa.Array:
    """An array of one text, which is null if any is."""
    whole = pa.ListArray.from_arrays(array_of(np.array([0, len(texts)], np.int32)), texts)
    return pc.binary_join(whole, texts_of([separator])[0])


def spans(codes: Bytes, starts: Positions, ends: Positions, valid: Mask | None = None) -> pa.Array:
    """Span n is at index 2n, and what lies between it and the next is at 2n + 1. Nothing is copied."""
    offsets = np.empty(2 * len(starts) + 1, np.int32)
    offsets[0:-1:2], offsets[1::2], offsets[-1] = starts, ends, len(codes)
    if valid is None:
        return texts_at(codes, offsets)
    interleaved = np.zeros(2 * len(starts), bool)
    interleaved[::2] = valid
    return texts_at(codes, offsets, interleaved)


def spanned(codes: Bytes, starts: Positions, ends: Positions, valid: Mask | None = None) -> pa.Array:
    """A copy of the texts between these places. Those that are not `valid` are null."""
    indices = np.arange(0, 2 * len(starts), 2, dtype=np.int32)
    return spans(codes, starts, ends).take(array_of(indices, valid))


def without_bytes(codes: Bytes, offsets: Positions, places: Positions) -> pa.Array:
    """The texts between the offsets, less the bytes at these places, which are in order."""
    return texts_at(np.delete(codes, places), offsets - np.searchsorted(places, offsets))


def taken(values: pa.Array, rows: Positions) -> pa.Array:
    return values.take(array_of(rows))


def places_in(offsets: Positions, is_marked: Mask) -> Positions:
    """Which texts have a byte that is marked."""
    rows = np.searchsorted(offsets, np.flatnonzero(is_marked), "right") - 1
    return rows[np.diff(rows, prepend=-1) > 0] if len(rows) else rows


def has_byte(codes: Bytes, byte: bytes) -> bool:
    """NumPy's search in a text is three times as quick as comparing each byte. It cannot look for a zero."""
    return bool(len(codes) and np.strings.find(codes.view(f"S{len(codes)}"), byte)[0] >= 0)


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


def filled(texts: pa.Array, offsets: Positions) -> Mask:
    """Which texts are neither null nor empty, given their `offsets`."""
    has_bytes: Mask = offsets[:-1] < offsets[1:]
    return has_bytes & flags_of(texts.is_valid()) if texts.null_count else has_bytes


def bytes_at(codes: Bytes, places: Positions) -> Bytes:
    """A place outside the `codes` gives any byte."""
    return codes.take(places, mode="clip") if len(codes) else np.zeros(len(places), np.uint8)


def windows(codes: Bytes, starts: Positions, width: int) -> Bytes:
    """A row of `width` bytes from each of these places."""
    everywhere = np.ndarray(max(0, len(codes) - width + 1), f"V{width}", codes, strides=(1,))
    return everywhere[starts].view(np.uint8).reshape(-1, width)


def array_of(values: NDArray[Any], valid: Mask | None = None, type_: pa.DataType | None = None) -> pa.Array:
    """Numbers or truths, or the bits of another `type_`. Those that are not `valid` are null."""
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    bitmap = None if valid is None or valid.all() else _bits(valid)
    return pa.Array.from_buffers(type_ or pa.from_numpy_dtype(values.dtype), len(values), [bitmap, data])


def values_of(numbers: pa.Array, dtype: type[np.number]) -> NDArray[Any]:
    """A null has any value."""
    return np.frombuffer(numbers.buffers()[1], dtype, numbers.offset + len(numbers))[numbers.offset :]


def flags_of(truths: pa.Array) -> Mask:
    """A null has any value."""
    bits = np.frombuffer(truths.buffers()[1], np.uint8)
    return np.unpackbits(bits, count=truths.offset + len(truths), bitorder="little")[truths.offset :].view(bool)


def no_rows(schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch([pa.nulls(0, type_) for type_ in schema.types], schema=schema)


def _bits(flags: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def byte_set(members: bytes) -> Mask:
    """A table to look bytes up in."""
    table = np.zeros(256, bool)
    table[list(members)] = True
    return table


def matching(texts: pa.Array, pattern: str) -> Mask:
    """Which texts hold a match of an RE2 pattern. A null holds none."""
    matches = pc.match_substring_regex(texts, pattern)
    return flags_of(matches) & flags_of(matches.is_valid()) if matches.null_count else flags_of(matches)


def emptied(texts: pa.Array, marker: str = "") -> pa.Array:
    """With null in place of the marker."""
    return pc.if_else(pc.equal(texts, texts_of([marker])[0]), NO_TEXT, texts)
