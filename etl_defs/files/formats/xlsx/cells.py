"""What the cells of an xlsx sheet hold."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache, cached_property
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
import pyarrow as pa

from etl_defs.files.arrays import Positions, unpacked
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
CUT = "… [cut to fit the cell]"
"""The end of a text that `write_workbook` could not hold in full."""

_BUILT_IN = {
    **dict.fromkeys([*range(14, 18), 22, *range(27, 37), *range(50, 59), *range(71, 75), 77, 81], "date"),
    **dict.fromkeys([*range(18, 22), 32, 33, 45, 47, 75, 76, 78, 80], "time"),
    **dict.fromkeys([46, 79], "duration"),
    **dict.fromkeys([9, 10, 67, 68], "percent"),
}
_DECORATION = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]|(?<=[s\]])[.,]0+|am/pm')
_ESCAPED = re.compile(r"_x((?![Dd][89A-Fa-f])[0-9A-Fa-f]{4})_")
_RANGE = re.compile(r"\$?([A-Z]+)\$?(\d+)(?::\$?([A-Z]+)\$?(\d+))?")
_REFERENCE = re.compile(r"(?<![\w$])\$?[A-Z]{1,2}\$?\d+(?::\$?[A-Z]{1,2}\$?\d+)?(?![\w(])")
_SUMMING = re.compile(r"\b(?:SUM(?:IFS?|PRODUCT)?|SUBTOTAL|AGGREGATE|AVERAGE)\(")
MAY_SUM = r"SUM|SUBTOTAL|AGGREGATE|AVERAGE|\+"
"""A formula without a match of this is none for `sums_own_column`."""
_ADDITION = re.compile(r"(?:ROUND\(|\+)?\$?[A-Z]+\$?\d+(?: ?\+ ?\$?[A-Z]+\$?\d+)+(?:, ?\d\))?")
_NO_TOTAL = re.compile(r"[\w)] ?-|!")
"""A remainder, such as 100-SUM(C2:C8), is a record. So is a sum over another sheet."""
_DURATION = re.compile(r"(-?)P(?:0Y)?(?:0M)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?)?")
_NO_RESULT = "the formula has no stored result. Open the workbook in Excel, and save it again"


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


def text_of(item: Element) -> str:
    """Plain or formatted text, without the phonetic guides."""
    if len(item) == 1 and item[0].tag.rpartition("}")[2] == "t":
        return _unescaped(item[0].text or "")
    return "".join(_unescaped(run.text or "") for path in ("{*}t", "{*}r/{*}t") for run in item.iterfind(path))


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), text) if "_x" in text else text


@dataclass(frozen=True)
class CellReader:
    texts: pa.Array
    styles: Mapping[str, str | int]
    from_1904: bool
    uncalculated: bool
    """The program that wrote the file asks Excel to calculate it. Such programs store 0 for every result."""
    keeps_long_numbers: Callable[[], bool]
    """Whether that program stores more than Excel's 15 digits of a whole number."""

    def row(self, row: Element, line: int, in_arrays: set[int], on_array: Callable[[Area], None]) -> SheetRow:
        """Only the first cell of an array formula names it. `on_array` adds the others to `in_arrays`."""
        namespace = row.tag.removesuffix("row")
        cell_tag, value_tag, formula_tag = f"{namespace}c", f"{namespace}v", f"{namespace}f"
        cells: dict[int, Cell] = {}
        position, is_total = -1, False
        for element in row.findall(cell_tag):
            reference = element.get("r")
            position = column_index(reference.rstrip("0123456789")) if reference else position + 1
            if not len(element):
                continue
            kind, stored, formula = element.get("t"), element.findtext(value_tag), element.find(formula_tag)
            code = None if formula is None else formula.text or ""
            if formula is not None and formula.get("t") in ("array", "dataTable"):
                on_array(Area.of(formula.attrib["ref"]))
            if code and sums_own_column(code, line, position):
                is_total = True
            cell: Cell
            if kind == "inlineStr" and (inline := element.find(f"{namespace}is")) is not None:
                cell = text_of(inline)
            elif (code is not None or position in in_arrays) and self._lacks_result(kind, stored):
                cell = Unreadable("formula", f"={code or ''}", _NO_RESULT)
            elif not stored:
                cell = ""
            else:
                cell = self.value(kind or "n", stored, element.get("s", "0"))
            if type(cell) is str and cell.endswith(CUT):
                cell = Unreadable("cut", cell, "the text was too long for a cell, and its end is missing")
            if position in cells:
                raise ValueError("A cell occurs twice.")
            if cell != "":
                cells[position] = cell
            in_arrays.discard(position)
        if in_arrays:
            cells |= dict.fromkeys(in_arrays, Unreadable("formula", "=", _NO_RESULT))
        return SheetRow(line, cells, is_total)

    def value(self, kind: str, stored: str, style: str) -> Cell:
        look = self.styles.get(style, 0)
        return self._number(stored, look) if kind == "n" else self._other(kind, stored, look)

    @cached_property
    def text_sizes(self) -> Positions:
        return np.append(np.diff(unpacked(self.texts)[1]), 0)

    def _lacks_result(self, kind: str | None, stored: str | None) -> bool:
        return stored is None or (not stored and kind != "str") or (self.uncalculated and stored == "0" and kind != "b")

    def _other(self, kind: str, stored: str, style: str | int) -> Cell:
        match kind:
            case "s" if int(stored) >= 0:
                return str(self.texts[int(stored)].as_py())
            case "str" | "inlineStr":
                return _unescaped(stored)
            case "b":
                return {"1": True, "true": True, "0": False, "false": False}[stored.lower()]
            case "e":
                code = stored if re.fullmatch(r"#[A-Z0-9/_]+[!?]?", stored) else "#ERROR"
                return Unreadable("error_cell", stored, f"the cell shows the error {code}")
            case "d":
                return _iso_moment(stored, style)
        raise ValueError("A cell is of an unknown kind.")

    def _number(self, stored: str, style: str | int) -> Cell:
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


def _iso_moment(stored: str, style: str | int) -> Cell:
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
