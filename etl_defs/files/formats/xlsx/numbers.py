"""Spelling a sheet's numbers and days in bulk, where nothing about them needs a judgement."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from etl_defs.contracts.model import Column
from etl_defs.files.arrays import NO_TEXT
from etl_defs.files.formats.workbook.cells import DIGITS
from etl_defs.files.typed_cells import NOISY_DIGITS, Number, Percentage, spell

_SHORT = NOISY_DIGITS - 1
_SAME_IN_15_DIGITS = 3e-16
"""Half a unit of the fifteenth digit is at least 5e-16 of a number, and a double is off by up to 1.2e-16."""
_SMALLEST, _LARGEST = 1e-5, 1e9
"""Between these, Arrow spells a double without an exponent."""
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
        digits = _digits(values)
        return digits if sample[1] == "." else pc.replace_substring(digits, ".", sample[1])
    return pa.nulls(len(values), pa.string())


def _digits(values: NDArray[np.float64]) -> pa.Array:
    """Of whole numbers, and of those that someone could have typed, whatever noise their sixteenth digit holds."""
    sizes = np.abs(values)
    is_whole = (sizes < 10**DIGITS) & (values == np.rint(values))
    wholes = pa.array(np.where(is_whole, values, 0).astype(np.int64)).cast(pa.string())
    if is_whole.all():
        return wholes
    in_range = (sizes >= _SMALLEST) & (sizes < _LARGEST)
    values = np.where(in_range, values, 1)
    scales = 10.0 ** (_SHORT - 1 - np.floor(np.log10(np.abs(values))))
    rounded = np.rint(values * scales) / scales
    is_short = in_range & (np.abs(values - rounded) <= _SAME_IN_15_DIGITS * np.abs(values))
    return pc.if_else(is_whole, wholes, pc.if_else(is_short, pa.array(rounded).cast(pa.string()), NO_TEXT))


def _moments(days: NDArray[np.float64], unix_day: int) -> pa.Array:
    """Of whole seconds. A midnight is spelt as its day."""
    in_range = (days >= _FIRST_DAY) & (days < _LAST_DAY)
    milliseconds = np.rint(np.where(in_range, days, 0) * (1000 * _DAY)).astype(np.int64)
    seconds, fraction = np.divmod(milliseconds - unix_day * 1000 * _DAY, 1000)
    whole_days, time = np.divmod(seconds, _DAY)
    texts = pa.array(whole_days.astype(np.int32), pa.date32()).cast(pa.string())
    if time.any():
        clock = pa.array(time.astype(np.int32), pa.time32("s")).cast(pa.string())
        texts = pc.if_else(time == 0, texts, pc.binary_join_element_wise(texts, clock, "T"))
    return pc.if_else(in_range & (fraction == 0), texts, NO_TEXT)
