"""Spelling a sheet's numbers and days in bulk, where nothing about them needs a judgement."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from etl_defs.arrays import NO_TEXT, array_of, matching, texts_of
from etl_defs.contracts.model import Column
from etl_defs.files.formats.workbook.cells import DIGITS
from etl_defs.files.typed_cells import NOISE_RUN, NOISY_DIGITS, Number, Percentage, spell

_DOUBT = 10**DIGITS * float(np.finfo(np.longdouble).eps)
"""How far a number may be off, in units of its fifteenth digit, once it is scaled."""
_SMALLEST, _LARGEST = 1e-5, 1e9
"""Between these, Arrow spells a double without an exponent."""
_POWERS = np.array([float(10**exponent) for exponent in range(23)])
_DAY = 86_400
_SAMPLE_DAY = datetime(2001, 2, 3, 4, 5, 6)
_UNIX_DAY_1900, _UNIX_DAY_1904 = 25_569, 24_107
_FIRST_DAY, _LAST_DAY = 61, 2_900_000
"""Excel's calendar is wrong before March 1900."""


def spelt_numbers(values: NDArray[np.float64], style: str | int, column: Column, *, from_1904: bool) -> pa.Array:
    """What `spell` makes of these cells, or null where it must be asked."""
    if style == "date" and spell(_SAMPLE_DAY, column) == _SAMPLE_DAY.isoformat():
        return _moments(values, _UNIX_DAY_1904 if from_1904 else _UNIX_DAY_1900)
    sample = spell(Percentage("1.5") if style == "percent" else Number("1.5"), column)
    if style in (0, "percent") and isinstance(sample, str) and sample[::2] == "15" and len(sample) == len("1.5"):
        digits = _digits(values, column)
        return digits if sample[1] == "." else pc.replace_substring(digits, ".", sample[1])
    return pa.nulls(len(values), pa.string())


def _digits(values: NDArray[np.float64], column: Column) -> pa.Array:
    """At Excel's 15 digits, of the numbers that cannot hold the noise of arithmetic."""
    sizes = np.abs(values)
    is_whole = (sizes < 10**DIGITS) & (values == np.rint(values))
    wholes = array_of(np.where(is_whole, values, 0).astype(np.int64)).cast(pa.string())
    if is_whole.all():
        return wholes
    in_range = (sizes >= _SMALLEST) & (sizes < _LARGEST)
    values = np.where(in_range, values, 1)
    scales = _POWERS.take(DIGITS - 1 - np.floor(np.log10(np.abs(values))).astype(np.int64))
    scaled = values.astype(np.longdouble) * scales
    figures = np.rint(scaled).astype(np.int64)
    is_sure = in_range & (np.abs(scaled - figures) < 0.5 - _DOUBT) & (np.abs(scaled) >= 10 ** (DIGITS - 1))
    is_sure &= np.abs(figures) <= 10**DIGITS
    texts = array_of(figures / scales).cast(pa.string())
    is_short = figures % 10 ** (DIGITS - NOISY_DIGITS + 1) == 0
    if not column.type.is_float and not is_short.all():
        is_sure &= is_short if column.type.is_exact else is_short | ~matching(texts, NOISE_RUN)
    return pc.if_else(array_of(is_whole), wholes, pc.if_else(array_of(is_sure), texts, NO_TEXT))


def _moments(days: NDArray[np.float64], unix_day: int) -> pa.Array:
    """Of whole seconds. A midnight is spelt as its day."""
    in_range = (days >= _FIRST_DAY) & (days < _LAST_DAY)
    milliseconds = np.rint(np.where(in_range, days, 0) * (1000 * _DAY)).astype(np.int64)
    seconds, fraction = np.divmod(milliseconds - unix_day * 1000 * _DAY, 1000)
    whole_days, time = np.divmod(seconds, _DAY)
    texts = array_of(whole_days.astype(np.int32), type_=pa.date32()).cast(pa.string())
    if time.any():
        clock = array_of(time.astype(np.int32), type_=pa.time32("s")).cast(pa.string())
        texts = pc.if_else(array_of(time == 0), texts, pc.binary_join_element_wise(texts, clock, texts_of(["T"])[0]))
    return pc.if_else(array_of(in_range & (fraction == 0)), texts, NO_TEXT)
