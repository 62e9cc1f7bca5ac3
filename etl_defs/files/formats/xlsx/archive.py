"""The parts of an xlsx file, streamed.

Libraries hide what a right reading needs: that a formula has no result, that a number is shown with leading zeros,
or how large a sparse sheet is before they allocate it.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser, fromstring
from zipfile import ZipFile

import pyarrow as pa

from etl_defs.arrays import texts_of
from etl_defs.files import blocks, limits
from etl_defs.files.errors import SAVE_AS, UNPACK, FileRefused
from etl_defs.files.formats.workbook.base import SheetPart, Workbook, check_archive_size, refusing_damage, too_large
from etl_defs.files.formats.workbook.cells import LAST_ROW, Area, NumberReader, SheetRow, number_style
from etl_defs.files.formats.xlsx.cells import CellReader
from etl_defs.files.formats.xlsx.shared_texts import shared_texts

_CHUNK = 1 << 16
_TREE_BYTES = 32 * 1024**2
"""The most XML that is held as a tree: one row, or a part that lists sheets or styles."""
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s[^<>]*?ref\s*=\s*["'](\$?[A-Z]+\$?\d+:\$?[A-Z]+\$?\d+)""")
_ARRAY = re.compile(rb"""<(?:\w+:)?f(?=\s[^<>]*(?:array|dataTable))[^<>]*?\sref\s*=\s*["']([^"'<]*)""")
_LONG_NUMBER = re.compile(rb"v>-?[1-9]\d{14}0*[1-9]\d*<|v>-?[1-9]\.\d{14}[1-9][eE]\+?15<")


class XlsxWorkbook(Workbook):
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._merged_cells = 0
        self._array_lines: dict[str, list[range]] = {}
        self._parts = {info.filename.replace("\\", "/").lower(): info for info in archive.infolist()}
        if any(info.header_offset < 0 for info in archive.infolist()):
            raise ValueError("A part lies before the start of the file.")
        main = self._main_part()
        check_archive_size(archive)
        root = self._tree(main)
        related = self._related(main)
        self.sheets = []
        for sheet in root.iterfind("{*}sheets/{*}sheet"):
            kind, part = related[next((value for key, value in sheet.items() if key.endswith("}id")), "")]
            visible = sheet.get("state", "visible") == "visible"
            self.sheets.append(SheetPart(sheet.attrib["name"], visible, part if kind == "worksheet" else None))
        worksheets = [sheet.part for sheet in self.sheets if sheet.part]
        if len(set(worksheets)) < len(worksheets):
            raise ValueError("Two sheets share their cells.")
        parts = dict(related.values())
        self.reader = CellReader(
            self._shared_texts(parts.get("sharedStrings")),
            self._styles(parts.get("styles")),
            NumberReader(
                from_1904=_is_set(root, "workbookPr", "date1904"),
                keeps_long_numbers=cache(lambda: any(map(self._has_long_number, worksheets))),
            ),
            uncalculated=_is_set(root, "calcPr", "fullCalcOnLoad"),
        )

    def rows(self, part: str, xml: Iterator[bytes] | None = None) -> Iterator[SheetRow]:
        """The rows that the sheet stores, or those of them that are left in `xml`."""
        totals = self._totals_lines(part)
        in_arrays: defaultdict[int, set[int]] = defaultdict(set)
        line = array_cells = 0

        def on_array(area: Area) -> None:
            nonlocal array_cells
            array_cells += area.size
            if array_cells > limits.MERGED_CELLS:
                raise too_large(f"has more than {limits.MERGED_CELLS:,} cells in array formulas")
            for covered in area.lines:
                in_arrays[covered].update(area.positions)

        for element in _children(xml or self.chunks(part), "*/{*}sheetData"):
            previous, line = line, int(element.get("r") or line + 1)
            if not previous < line <= LAST_ROW:
                raise ValueError("The rows are out of order.")
            row = self.reader.row(element, line, in_arrays[line], on_array)
            del in_arrays[line]
            yield row._replace(is_total=True) if line in totals else row

    def merges(self, part: str) -> list[Area]:
        """They come after the rows, so they take a pass of their own. It parses no XML, and is quick."""
        merges = []
        self._array_lines[part] = []
        for data in self._whole_tags(part):
            # One letter is found twenty times as fast as a word, and plain rows have neither of these.
            for reference in _MERGED.findall(data) if b"g" in data and b"mergeCell" in data else ():
                merges.append(Area.of(reference.decode()))
                self._merged_cells += merges[-1].size
                if self._merged_cells > limits.MERGED_CELLS:
                    raise too_large(f"has more than {limits.MERGED_CELLS:,} merged cells")
            has_arrays = b"f" in data and (b"array" in data or b"dataTable" in data)
            for reference in _ARRAY.findall(data) if has_arrays else ():
                self._array_lines[part].append(Area.of(reference.decode()).lines)
        return [merge for merge in merges if merge.lines and merge.positions]

    def special_lines(self, part: str) -> list[range]:
        """Those whose own XML does not tell all about them. `merges` must have been asked first."""
        return [*self._array_lines[part], *(range(line, line + 1) for line in self._totals_lines(part))]

    def _totals_lines(self, part: str) -> set[int]:
        """The totals rows of the sheet's Excel tables."""
        tables = (self._tree(table) for kind, table in self._related(part).values() if kind == "table")
        return {
            line
            for table in tables
            if int(table.get("totalsRowCount", 0))
            for line in Area.of(table.attrib["ref"]).lines[-1:]
        }

    def _has_long_number(self, part: str) -> bool:
        return any(_LONG_NUMBER.search(data + b"<") for data in self._whole_tags(part))

    def _whole_tags(self, part: str) -> Iterator[bytes]:
        """Chunks that end before a tag."""
        rest = b""
        for chunk in blocks.ahead(self.chunks(part, blocks.BLOCK_BYTES)):
            data, opening, rest = (rest[:1024] + chunk).rpartition(b"<")
            rest = opening + rest
            yield data

    def _main_part(self) -> str:
        main = dict(self._related("").values()).get("officeDocument")
        if main and posixpath.basename(main).startswith("workbook") and main.endswith(".xml"):
            return main
        if main or "mimetype" in self._parts or "index/document.iwa" in self._parts:
            problem = f"The file is another kind of document, such as .numbers or .docx, or is misnamed. {SAVE_AS}"
            raise FileRefused("file_type", problem)
        raise FileRefused("file_type", UNPACK)

    def _related(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and name of each part that this one refers to, by its id."""
        folder, name = posixpath.split(part)
        links = posixpath.join(folder, "_rels", f"{name}.rels")
        return {
            link.attrib["Id"]: (
                posixpath.basename(link.attrib["Type"]),
                posixpath.normpath(posixpath.join("/", folder, link.attrib["Target"])).lstrip("/").lower(),
            )
            for link in (self._tree(links) if links in self._parts else ())
        }

    def _shared_texts(self, part: str | None) -> pa.Array:
        if part not in self._parts:
            return texts_of([])
        if self._parts[part].file_size > limits.WORKBOOK_TEXT_BYTES:
            raise too_large(f"has more than {limits.WORKBOOK_TEXT_BYTES // 1024**2} MB of distinct texts")
        return shared_texts(self.chunks(part, blocks.BLOCK_BYTES), lambda xml: _children(xml, "*"))

    def _styles(self, part: str | None) -> dict[str, str | int]:
        if not part:
            return {}
        root = self._tree(part)
        codes = {int(code.attrib["numFmtId"]): code.get("formatCode") for code in root.iterfind("{*}numFmts/*")}
        numbers = (int(style.get("numFmtId", 0)) for style in root.iterfind("{*}cellXfs/{*}xf"))
        return {str(index): number_style(number, codes.get(number)) for index, number in enumerate(numbers)}

    def _tree(self, part: str) -> Element:
        if self._parts[part].file_size > _TREE_BYTES:
            raise too_large("has too many styles or names")
        return fromstring(self._archive.read(self._parts[part]))

    def chunks(self, part: str, size: int = _CHUNK) -> Iterator[bytes]:
        with self._archive.open(self._parts[part]) as stream:
            while chunk := stream.read(size):
                yield chunk


def _children(xml: Iterator[bytes], path: str) -> Iterator[Element]:
    """The children of one element, taken from the growing tree. That is twice as fast as `iterparse`."""
    builder = TreeBuilder()
    document = builder.start("document", {})
    parser = XMLParser(target=builder, encoding="utf-8")
    parent, held = None, 0
    for chunk in xml:
        parser.feed(chunk)
        held += len(chunk)
        parent = document.find(path) if parent is None else parent
        if parent is not None and len(parent) > 1:
            yield from parent[:-1]
            del parent[:-1]
            held = 0
        if held > _TREE_BYTES:
            raise too_large(f"has a row, or formatting, of more than {_TREE_BYTES // 1024**2} MB")
    parser.close()
    yield from document.iterfind(f"{path}/*")


def _is_set(root: Element, tag: str, attribute: str) -> bool:
    return any(element.get(attribute) in ("1", "true") for element in root.iterfind(f"{{*}}{tag}"))


@contextmanager
def open_workbook(path: Path) -> Iterator[XlsxWorkbook]:
    with refusing_damage(), ZipFile(path) as archive:
        yield XlsxWorkbook(archive)
