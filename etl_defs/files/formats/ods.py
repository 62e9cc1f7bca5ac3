"""OpenDocument spreadsheets (.ods). Libraries hide their merged cells, so the XML is read here."""

import pickle
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO
from xml.etree.ElementTree import Element, iterparse
from zipfile import ZipFile

from etl_defs.files import limits
from etl_defs.files.errors import too_long
from etl_defs.files.formats.workbook.base import (
    SheetPart,
    Workbook,
    check_archive_size,
    checked_merges,
    has_password,
    refusing_damage,
    too_large,
)
from etl_defs.files.formats.workbook.cells import (
    LAST_COLUMN,
    LAST_ROW,
    NO_RESULT,
    Area,
    NumberReader,
    SheetRow,
    error_cell,
    iso_moment,
    sums_own_column,
)
from etl_defs.files.formats.workbook.format import WorkbookFormat
from etl_defs.files.typed_cells import Cell, Unreadable

_OFFICE, _STYLE, _TABLE, _TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("office", "style", "table", "text")
)
_CALC = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"
_SPACING = {f"{_TEXT}s": " ", f"{_TEXT}tab": "\t", f"{_TEXT}line-break": "\n"}
_NUMBERS = NumberReader()
_BATCH_ROWS = 1_000
_MOST_SPACES = 32_767


class Ods(WorkbookFormat):
    def recognises(self, start: bytes, suffix: str) -> bool:
        return start.startswith(b"PK\x03\x04") and (suffix == ".ods" or b"opendocument.spreadsheet" in start)

    @contextmanager
    def open(self, path: Path) -> Iterator[Workbook]:
        with refusing_damage(), ZipFile(path) as archive:
            check_archive_size(archive)
            with archive.open("META-INF/manifest.xml") as manifest:
                if b"encryption-data" in manifest.read(1 << 20):
                    raise has_password()
            with archive.open("content.xml") as content:
                book = _Book(content)
        yield book


@dataclass
class _Sheet:
    """All sheets share one part, so it is parsed once. Packed, their rows take about as much memory as the file."""

    packed: list[bytes] = field(default_factory=list)
    latest: list[tuple[SheetRow, int]] = field(default_factory=list)
    """Each row comes with how often it is repeated."""
    merges: list[Area] = field(default_factory=list)
    line: int = 1
    cells: int = 0

    def add(self, element: Element) -> None:
        repeats = _count(element, "number-rows-repeated")
        row = self._row(element, repeats)
        if row.cells:
            self.cells += len(row.cells) * repeats
            if self.cells > limits.SHEET_CELLS or self.line + repeats > LAST_ROW + 1:
                raise too_large(f"has over {limits.SHEET_CELLS:,} cells or {LAST_ROW:,} rows in a sheet")
            self.latest.append((row, repeats))
        if len(self.latest) == _BATCH_ROWS:
            self.packed.append(zlib.compress(pickle.dumps(self.latest), 1))
            self.latest = []
        self.line += repeats

    def rows(self) -> Iterator[SheetRow]:
        batches = (pickle.loads(zlib.decompress(batch)) for batch in self.packed)
        for (first, cells, is_total), repeats in chain(chain.from_iterable(batches), self.latest):
            for line in range(first, first + repeats):
                yield SheetRow(line, dict(cells), is_total)

    def _row(self, element: Element, row_repeats: int) -> SheetRow:
        cells: dict[int, Cell] = {}
        position, is_total = 0, False
        for cell in element:
            repeats = _count(cell, "number-columns-repeated")
            formula = cell.get(f"{_TABLE}formula")
            is_total = is_total or bool(formula and sums_own_column(_as_in_excel(formula), self.line, position))
            value = _value(cell, self.line)
            if value != "":
                if position + repeats > LAST_COLUMN:
                    raise ValueError("A cell lies outside the sheet.")
                cells.update(dict.fromkeys(range(position, position + repeats), value))
            height, width = _count(cell, "number-rows-spanned"), _count(cell, "number-columns-spanned")
            if height * width > 1 and value != "":
                lines = range(self.line, min(self.line + row_repeats, LAST_ROW + 1))
                self.merges += [Area(range(top, top + height), range(position, position + width)) for top in lines]
            position += repeats
        return SheetRow(self.line, cells, is_total)


class _Book(Workbook):
    def __init__(self, content: IO[bytes]) -> None:
        self.sheets = []
        self._sheets: dict[str, _Sheet] = {}
        hidden_styles = set()
        sheet = _Sheet()
        row_tag, table_tag, style_tag = f"{_TABLE}table-row", f"{_TABLE}table", f"{_STYLE}style"
        for _, element in iterparse(content):
            if element.tag == row_tag:
                sheet.add(element)
                element.clear()
            elif element.tag == table_tag:
                if name := element.get(f"{_TABLE}name"):  # One without a name is the cache of a link.
                    part = str(len(self.sheets))
                    self.sheets.append(SheetPart(name, element.get(f"{_TABLE}style-name") not in hidden_styles, part))
                    self._sheets[part] = sheet
                sheet = _Sheet()
                element.clear()
            elif element.tag == style_tag and any(each.get(f"{_TABLE}display") == "false" for each in element):
                hidden_styles.add(element.get(f"{_STYLE}name"))

    def rows(self, part: str) -> Iterator[SheetRow]:
        return self._sheets[part].rows()

    def merges(self, part: str) -> list[Area]:
        return checked_merges(self._sheets[part].merges)


def _count(element: Element, attribute: str) -> int:
    count = element.get(_TABLE + attribute)
    return max(1, int(count)) if count else 1


def _as_in_excel(formula: str) -> str:
    """of:=SUM([.C2:.C9]) is SUM(C2:C9) there, and a reference to another sheet has an exclamation mark."""
    references = re.sub(r"(?<=[\[:])\.", "", formula.partition("=")[2].replace(";", ","))
    return re.sub(r"\[([^]]*)\]", lambda reference: reference[1].replace(".", "!"), references)


def _value(cell: Element, line: int) -> Cell:
    kind = cell.get(f"{_OFFICE}value-type")
    shown = "\n".join(_text(paragraph, line) for paragraph in cell if paragraph.tag == f"{_TEXT}p")
    if "error" in (kind, cell.get(f"{_CALC}value-type")):
        return error_cell(shown)
    match kind:
        case "float" if shown in ("TRUE", "FALSE"):  # So LibreOffice saves one that has no format of its own.
            return shown == "TRUE"
        case "float" | "currency":
            padding = len(shown) if shown.startswith("0") and shown.isdigit() else 0
            return _NUMBERS.read(cell.attrib[f"{_OFFICE}value"], padding)
        case "percentage":
            return _NUMBERS.read(cell.attrib[f"{_OFFICE}value"], "percent")
        case "date" | "time":
            return iso_moment(cell.attrib[f"{_OFFICE}{kind}-value"], kind)
        case "boolean":
            return cell.attrib[f"{_OFFICE}boolean-value"].lower() in ("true", "1")
        case None if not len(cell) and (formula := cell.get(f"{_TABLE}formula")):
            return Unreadable("formula", f"={_as_in_excel(formula)}", NO_RESULT)
    return cell.get(f"{_OFFICE}string-value") or shown


def _text(element: Element, line: int) -> str:
    parts = [element.text or ""]
    for child in element:
        if child.tag not in _SPACING:
            parts.append(_text(child, line))
        elif (count := int(child.get(f"{_TEXT}c", 1))) > _MOST_SPACES:
            raise too_long(line)
        else:
            parts.append(_SPACING[child.tag] * count)
        parts.append(child.tail or "")
    return "".join(parts)
