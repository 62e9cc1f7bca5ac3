"""What the cells of an xlsx sheet hold."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import cache
from xml.etree.ElementTree import Element

from etl_defs.files.spelling import Cell, Code, Number, Unreadable

LAST_ROW = 1_048_576
LAST_COLUMN = 16_384
DIGITS = 15
CUT = "… [cut to fit the cell]"
"""The end of a text that `write_workbook` could not hold in full."""

_BUILT_IN = {
    **dict.fromkeys([*range(14, 18), 22, *range(27, 37), *range(50, 59), *range(71, 75), 77, 81], "date"),
    **dict.fromkeys([*range(18, 22), 32, 33, 45, 47, 75, 76, 78, 80], "time"),
    **dict.fromkeys([46, 79], "duration"),
}
_DECORATION = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]|(?<=[s\]])[.,]0+|am/pm')
_ESCAPED = re.compile(r"_x((?![Dd][89A-Fa-f])[0-9A-Fa-f]{4})_")
_NO_RESULT = "the formula has no stored result. Open the workbook in Excel, and save it again"


def number_style(number: int, code: str | None) -> str | int:
    """What a format makes of a number: a "date", "time" or "duration", or else the digits that it pads it to."""
    if code is None:
        return _BUILT_IN.get(number, 0)
    bare = _DECORATION.sub("", code.lower()).partition(";")[0]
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


def text_of(item: Element) -> str:
    """Plain or formatted text, without the phonetic guides."""
    if len(item) == 1 and item[0].tag.endswith("}t"):
        return _unescaped(item[0].text or "")
    return "".join(_unescaped(run.text or "") for path in ("{*}t", "{*}r/{*}t") for run in item.iterfind(path))


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), text) if "_x" in text else text


@dataclass(frozen=True)
class CellReader:
    texts: Sequence[str]
    styles: Mapping[str, str | int]
    from_1904: bool
    uncalculated: bool
    """The program that wrote the file asks Excel to calculate it. Such programs store 0 for every result."""

    def cells(self, row: Element) -> dict[int, Cell]:
        namespace = row.tag.removesuffix("row")
        cell_tag, value_tag, formula_tag = f"{namespace}c", f"{namespace}v", f"{namespace}f"
        cells: dict[int, Cell] = {}
        position = -1
        for element in row.findall(cell_tag):
            reference = element.get("r")
            position = column_index(reference.rstrip("0123456789")) if reference else position + 1
            if not len(element):
                continue
            kind, stored, formula = element.get("t"), element.findtext(value_tag), element.find(formula_tag)
            cell: Cell
            if kind == "inlineStr" and (inline := element.find(f"{namespace}is")) is not None:
                cell = text_of(inline)
            elif formula is not None and self._lacks_result(kind, stored):
                cell = Unreadable("formula", f"={formula.text or ''}", _NO_RESULT)
            elif not stored:
                continue
            elif kind is None or kind == "n":
                cell = self._number(stored, self.styles.get(element.get("s", "0"), 0))
            else:
                cell = self._other(kind, stored)
            if type(cell) is str and cell.endswith(CUT):
                cell = Unreadable("cut", cell, "the text was too long for a cell, and its end is missing")
            if position in cells:
                raise ValueError("A cell occurs twice.")
            if cell != "":
                cells[position] = cell
        return cells

    def _lacks_result(self, kind: str | None, stored: str | None) -> bool:
        return stored is None or (not stored and kind != "str") or (self.uncalculated and stored == "0" and kind != "b")

    def _other(self, kind: str, stored: str) -> Cell:
        match kind:
            case "s" if int(stored) >= 0:
                return self.texts[int(stored)]
            case "str" | "inlineStr":
                return _unescaped(stored)
            case "b":
                return {"1": True, "true": True, "0": False, "false": False}[stored.lower()]
            case "e":
                code = stored if re.fullmatch(r"#[A-Z0-9/_]+[!?]?", stored) else "#ERROR"
                return Unreadable("error_cell", stored, f"the cell shows the error {code}")
            case "d":
                return datetime.fromisoformat(stored) if stored[4:5] == "-" else time.fromisoformat(stored)
        raise ValueError("A cell is of an unknown kind.")

    def _number(self, stored: str, style: str | int) -> Cell:
        value = float(stored)
        if not math.isfinite(value):
            return Unreadable("error_cell", stored, "the cell shows the error #NUM!")
        digits = f"{value + 0:.{DIGITS}g}"
        if "e" in digits:
            digits = f"{Decimal(digits):f}"
        if isinstance(style, int):
            return Code(digits.zfill(style)) if len(digits) < style and digits.isdigit() else Number(digits)
        return self._moment(value, style) or Unreadable("type", digits, "the cell shows no real date or time")

    def _moment(self, days: float, style: str) -> Cell | None:
        try:
            span = timedelta(milliseconds=round(days * 86_400_000))
            if style == "duration":
                return span or "00:00:00"
            if style == "time" and span.days == 0:
                return (datetime.min + span).time()
            if self.from_1904:
                return datetime(1904, 1, 1) + span if span.days >= 0 else None
            if span.days < 1 or span.days == 60:  # Excel has a 0 January and a 29 February 1900.
                return None
            return datetime(1899, 12, 31 if span.days < 60 else 30) + span
        except OverflowError:
            return None
