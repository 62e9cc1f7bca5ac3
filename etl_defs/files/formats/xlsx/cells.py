"""What the cells of an xlsx sheet hold."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from xml.etree.ElementTree import Element

import numpy as np
import pyarrow as pa

from etl_defs.arrays import Positions, unpacked
from etl_defs.files.formats.workbook.cells import (
    NO_RESULT,
    Area,
    NumberReader,
    SheetRow,
    column_index,
    error_cell,
    iso_moment,
    sums_own_column,
)
from etl_defs.files.typed_cells import (
    Cell,
    Unreadable,
)

CUT = "… [cut to fit the cell]"
"""The end of a text that `write_workbook` could not hold in full."""

_ESCAPED = re.compile(r"_x((?![Dd][89A-Fa-f])[0-9A-Fa-f]{4})_")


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
    numbers: NumberReader
    uncalculated: bool
    """The program that wrote the file asks Excel to calculate it. Such programs store 0 for every result."""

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
                cell = Unreadable("formula", f"={code or ''}", NO_RESULT)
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
            cells |= dict.fromkeys(in_arrays, Unreadable("formula", "=", NO_RESULT))
        return SheetRow(line, cells, is_total)

    def value(self, kind: str, stored: str, style: str) -> Cell:
        look = self.styles.get(style, 0)
        return self.numbers.read(stored, look) if kind == "n" else self._other(kind, stored, look)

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
                return error_cell(stored)
            case "d":
                return iso_moment(stored, style)
        raise ValueError("A cell is of an unknown kind.")
