"""The rows of a block as vectors of numbers, to be summed in the search for totals."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from etl_defs.arrays import Mask, matching

Vector: TypeAlias = NDArray[np.float64]

_NO_NUMBER = r"\d[-/:]\d|[A-Za-z]{4}|[A-Za-z].*\d.*[A-Za-z]"
_LONGEST = 30


def vectors_of(columns: Sequence[pa.Array], marks: Mapping[int, str | None]) -> Vector:
    """A row for each row. `marks` has the decimal mark of each column that may hold numbers, or None for either.

    A vector has for each column 1 if it is filled, then the numbers with a decimal point, then those with a decimal
    comma, and last a 1 that counts the row. A number that a cell does not hold is NaN.
    """
    rows = len(columns[0])
    filled = [np.asarray(cells.is_valid()) for cells in columns]
    numbers = [
        _lenient_numbers(columns[position], mark) if agreed in (mark, None) else np.full(rows, np.nan)
        for mark in ".,"
        for position, agreed in marks.items()
    ]
    return np.array([*filled, *numbers, np.ones(rows)], np.float64).T


def add_up(numbers: Vector, sums: Vector) -> Mask:
    """Whether each number that there is equals its sum. The last two axes are the decimal marks and the columns."""
    matches = (np.abs(sums - numbers) <= 0.005 + 1e-11 * np.abs(numbers)).any(axis=-2)
    return np.asarray((matches | np.isnan(numbers).all(axis=-2)).all(axis=-1))


def _lenient_numbers(cells: pa.Array, mark: str) -> Vector:
    """They are only compared, so groups and a short unit are dropped unchecked. A date is no number."""
    ungrouped = pc.replace_substring(cells, "." if mark == "," else ",", "")
    pointed = pc.replace_substring(ungrouped, ",", ".") if mark == "," else ungrouped
    numbers = np.full(len(cells), np.nan)
    is_plain = np.asarray(
        pc.ascii_is_decimal(pc.replace_substring(pointed, ".", "", max_replacements=1)).fill_null(False)
    )
    numbers[is_plain] = _floats(pointed.filter(is_plain))
    others = np.flatnonzero(~is_plain & np.asarray(cells.is_valid()))
    if len(others):
        others = others[~matching(cells.take(others), _NO_NUMBER)]
    if len(others):
        digits = pc.replace_substring_regex(pointed.take(others), r"[^0-9.]+", "")
        is_number = matching(digits, r"\A(?:\d+\.?\d*|\.\d+)\z")
        signs = np.where(matching(cells.take(others), r"[-(\x{2212}]"), -1, 1)
        numbers[others[is_number]] = signs[is_number] * _floats(digits.filter(is_number))
    return numbers


def _floats(digits: pa.Array) -> Vector:
    return np.asarray(pc.binary_slice(digits.view(pa.binary()), 0, _LONGEST).view(pa.string()).cast(pa.float64()))
