"""The places, numbers, times and formulas of a sheet's cells."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from etl_defs.files.typed_cells import (
    NOISY_DIGITS,
    Cell,
    Code,
    Double,
    Number,
    Percentage,
    Truncated,
    Unreadable,
    significant_digits,
)

LAST_ROW = 1_048_576
LAST_COLUMN = 16_384
DIGITS = 15

_BUILT_IN = {
    **dict.fromkeys([*range(14, 18), 22, *range(27, 37), *range(50, 59), *range(71, 75), 77, 81], "date"),
    **dict.fromkeys([*range(18, 22), 32, 33, 45, 47, 75, 76, 78, 80], "time"),
    **dict.fromkeys([46, 79], "duration"),
    **dict.fromkeys([9, 10, 67, 68], "percent"),
}
_DECORATION = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]|(?<=[s\]])[.,]0+|am/pm')
_RANGE = re.compile(r"\$?([A-Z]+)\$?(\d+)(?::\$?([A-Z]+)\$?(\d+))?")
_REFERENCE = re.compile(r"(?<![\w$])\$?[A-Z]{1,2}\$?\d+(?::\$?[A-Z]{1,2}\$?\d+)?(?![\w(])")
_SUMMING = re.compile(r"\b(?:SUM(?:IFS?|PRODUCT)?|SUBTOTAL|AGGREGATE|AVERAGE)\(")
MAY_SUM = r"SUM|SUBTOTAL|AGGREGATE|AVERAGE|\+"
"""A formula without a match of this is none for `sums_own_column`."""
_ADDITION = re.compile(r"(?:ROUND\(|\+)?\$?[A-Z]+\$?\d+(?: ?\+ ?\$?[A-Z]+\$?\d+)+(?:, ?\d\))?")
_NO_TOTAL = re.compile(r"[\w)] ?-|!")
"""A remainder, such as 100-SUM(C2:C8), is a record. So is a sum over another sheet."""
_DURATION = re.compile(r"(-?)P(?:0Y)?(?:0M)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?)?")
NO_RESULT = "the formula has no stored result. Open the workbook in Excel, and save it again"


def number_style(number: int, code: str | None) -> str | int:
    """What a format makes of a number: a "date", "time", "duration" or "percent", or the digits it pads it to."""
    if code is None:
        return _BUILT_IN.get(number, 0)
    bare = _DECORATION.sub("", code.lower()).partition(";")[0]
    if "%" in bare:
        return "percent"
    if re.search("[0#?]", bare):
        return bare.count("0") if re.fullmatch("0[0 -]+", bare) else 0
    if "[" in bare:
        return "duration"
    if re.search("[hs]", bare) and not re.search("[dy]", bare):
        return "time"
    return "date" if re.search("[dmy]", bare) else 0


@cache
def column_index(letters: str) -> int:
    index = 0
    for letter in letters:
        index = index * 26 + int(letter, 36) - 9
    if not 0 < index <= LAST_COLUMN:
        raise ValueError("A cell lies outside the sheet.")
    return index - 1


class Area(NamedTuple):
    """A rectangle of cells."""

    lines: range
    positions: range

    @classmethod
    def of(cls, reference: str) -> "Area":
        """From a reference such as B2:C5."""
        if not (match := _RANGE.fullmatch(reference)):
            raise ValueError("A range of cells is misspelt.")
        left, top, right, bottom = match.groups()
        lines = range(int(top), min(int(bottom or top), LAST_ROW) + 1)
        return cls(lines, range(column_index(left), column_index(right or left) + 1))

    @property
    def size(self) -> int:
        return max(1, len(self.lines)) * max(1, len(self.positions))


class SheetRow(NamedTuple):
    line: int
    cells: dict[int, Cell]
    """Those that hold something, by their position from 0."""
    is_total: bool = False
    """Whether the sheet itself says that the row sums up others."""


def error_cell(shown: str) -> Unreadable:
    code = shown if re.fullmatch(r"#[A-Z0-9/_]+[!?]?", shown) else "#ERROR"
    return Unreadable("error_cell", shown, f"the cell shows the error {code}")


@dataclass(frozen=True)
class NumberReader:
    from_1904: bool = False
    keeps_long_numbers: Callable[[], bool] = lambda: False
    """Whether the program that wrote the file stores more than Excel's 15 digits of a whole number."""

    def read_double(self, value: float, style: str | int) -> Cell:
        """For a binary format. Past 2**53, a double's further digits are not those that were entered."""
        if abs(value) > 2**53:
            return self.read(f"{value:.{DIGITS}g}", style)
        return self.read(str(int(value)) if value.is_integer() else repr(value), style)

    def read(self, stored: str, style: str | int) -> Cell:
        value = float(stored)
        if not math.isfinite(value):
            return Unreadable("error_cell", stored, "the cell shows the error #NUM!")
        if abs(value) >= 10**DIGITS and isinstance(style, int):
            return self._long_number(stored)
        digits = f"{value + 0:.{DIGITS}g}"
        if "e" in digits:
            digits = f"{Decimal(digits):f}"
        if style == "percent":
            return Percentage(digits)
        if isinstance(style, str):
            moment = self._moment(value, style)
            return Unreadable("type", digits, "the cell shows no real date or time") if moment is None else moment
        if len(digits) < style and digits.isdigit():
            return Code(digits.zfill(style))
        return Double(digits) if len(digits) > NOISY_DIGITS else Number(digits)

    def _long_number(self, stored: str) -> Number:
        number = Decimal(stored)
        digits = f"{number.to_integral_value():f}"
        kept = significant_digits(digits)
        is_padded = len(number.as_tuple().digits) < len(digits.lstrip("-"))
        if kept < NOISY_DIGITS:  # A round number.
            return Number(digits)
        is_whole = not is_padded if kept > DIGITS else self.keeps_long_numbers()
        return Number(digits) if is_whole else Truncated(digits)

    def _moment(self, days: float, style: str) -> Cell | None:
        try:
            span = timedelta(milliseconds=round(days * 86_400_000))
            if style == "duration":
                return span
            if style == "time" and span.days == 0:
                return (datetime.min + span).time()
            if self.from_1904:
                return datetime(1904, 1, 1) + span if span.days >= 0 else None
            if span.days < 1 or span.days == 60:  # Excel has a 0 January and a 29 February 1900.
                return None
            return datetime(1899, 12, 31 if span.days < 60 else 30) + span
        except OverflowError:
            return None


def sums_own_column(formula: str, line: int, position: int) -> bool:
    """Whether a cell adds up other rows of its column, however rounded or scaled, and uses nothing of its own row."""
    is_addition = bool(_ADDITION.fullmatch(formula))
    if not (is_addition or _SUMMING.search(formula)) or _NO_TOTAL.search(formula):
        return False
    areas = [Area.of(reference) for reference in _REFERENCE.findall(formula)]
    if any(line in area.lines for area in areas):
        return False
    in_column = [position in area.positions for area in areas]
    return all(in_column) if is_addition else any(in_column)


def iso_moment(stored: str, style: str | int) -> Cell:
    """A Strict workbook spells its times out, noise and all: 11:00 may be 10:59:59.99999999999."""
    if duration := _DURATION.fullmatch(stored):
        sign, *parts = duration.groups()
        days, hours, minutes, seconds = (float(part or 0) for part in parts)
        span = timedelta(days, hours=hours, minutes=minutes, milliseconds=round(seconds * 1000))
        return -span if sign else span
    has_day = stored[4:5] == "-"
    moment = datetime.fromisoformat(stored if has_day else f"1899-12-30T{stored.removeprefix('T')}")
    noise = round(moment.microsecond, -3) - moment.microsecond
    if abs(noise) <= 10:
        moment += timedelta(microseconds=noise)
    return moment if has_day and not (style == "time" and moment.year < 1900) else moment.timetz()
