"""Reads numbers of the form -1,234.56, in the column's own punctuation."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.arrays import Bytes, Mask, Positions, array_of, bytes_at, filled, flags_of, texts_at, unpacked, values_of
from etl_defs.contracts.model import Column
from etl_defs.sql.types import DOUBLE

_DIGITS = 18
"""So many fit 64 bits."""
_DIGITS_OF_A_DOUBLE = 30
_POWERS = 10 ** np.arange(_DIGITS + 1, dtype=np.int64)
_MINUS, _ZERO = b"-0"
_GROUP = 4
"""A separator and three digits."""


class _Figures(NamedTuple):
    is_usual: Mask
    is_negative: Mask
    codes: Bytes
    offsets: Positions
    """The digits alone."""
    places: Positions
    """How many of them follow the decimal mark."""


def reader(column: Column) -> Callable[[pa.Array], pa.Array] | None:
    type_, marks = column.sql_type, [column.decimal_char, *filter(None, [column.group_char])]
    if column.format or column.negative_marks or not set(marks) <= set(".,' ") or len(set(marks)) < len(marks):
        return None
    if type_ == DOUBLE:
        return partial(_doubles, column)
    return partial(_exact, column) if type_.is_integer or (type_.is_decimal and type_.scale < _DIGITS) else None


def _exact(column: Column, cells: pa.Array) -> pa.Array:
    scale = column.sql_type.scale
    is_usual, is_negative, codes, offsets, places = _figures(column, cells, has_fraction=scale > 0)
    is_usual &= (places <= scale) & (np.diff(offsets) + (scale - places) <= _DIGITS)
    units = values_of(texts_at(codes, offsets, is_usual).cast(pa.int64()), np.int64)
    if scale:
        units = units * _POWERS.take(scale - places, mode="clip")
    if is_negative.any():
        units = units * (1 - 2 * is_negative.view(np.int8))
    return array_of(units, is_usual, pa.decimal64(_DIGITS, scale) if scale else pa.int64())


def _doubles(column: Column, cells: pa.Array) -> pa.Array:
    figures = _figures(column, cells, has_fraction=True)
    texts = texts_at(*unpacked(cells), figures.is_usual & (np.diff(figures.offsets) <= _DIGITS_OF_A_DOUBLE))
    if column.group_char:
        texts = pc.replace_substring(texts, column.group_char, "")
    if column.decimal_char != ".":
        texts = pc.replace_substring(texts, column.decimal_char, ".")
    return texts.cast(pa.float64())


def _figures(column: Column, cells: pa.Array, *, has_fraction: bool) -> _Figures:
    """Takes out each sign and mark that stands where it may. A usual number then has nothing left but digits."""
    codes, offsets = unpacked(cells)
    starts, ends = offsets[:-1], offsets[1:]
    is_usual = filled(cells, offsets)
    is_negative = is_usual & (bytes_at(codes, starts) == _MINUS)
    marks, counts = [starts[is_negative]], is_negative.astype(np.int32)
    whole_starts, whole_ends, places = starts + is_negative, ends, np.zeros(len(cells), np.int32)

    if has_fraction:
        points = values_of(pc.find_substring(cells, column.decimal_char), np.int32)
        has_point = is_usual & (points >= 0)
        whole_ends = np.where(has_point, starts + points, ends)
        places = ends - whole_ends - has_point
        is_usual &= ~has_point | (places > 0)
        marks.append(whole_ends[has_point])
        counts += has_point
    is_usual &= whole_starts < whole_ends

    if column.group_char:
        separator, lengths = ord(column.group_char), whole_ends - whole_starts
        is_grouped = is_usual & (lengths > _GROUP) & (bytes_at(codes, whole_ends - _GROUP) == separator)
        is_usual &= ~is_grouped | ((lengths % _GROUP != 0) & (bytes_at(codes, whole_starts) != _ZERO))
        for back in range(_GROUP, min(lengths.max(initial=0), 2 * _DIGITS_OF_A_DOUBLE), _GROUP):
            is_due = is_grouped & (lengths > back)
            is_there = is_due & (bytes_at(codes, whole_ends - back) == separator)
            is_usual &= is_there == is_due
            marks.append(whole_ends[is_there] - back)
            counts += is_there

    if counts.any():
        codes = np.delete(codes, np.concatenate(marks))
        offsets = offsets - np.concatenate([[0], counts]).cumsum(dtype=np.int32)
    is_usual &= flags_of(pc.ascii_is_decimal(texts_at(codes, offsets)))
    return _Figures(is_usual, is_negative, codes, offsets, places)
