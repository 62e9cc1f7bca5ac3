"""A JSON array of records, streamed: it is cut into one line for each item, and read as JSON Lines are."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain

import numpy as np

from etl_defs.arrays import byte_set
from etl_defs.files.base import BlockFormat, RawTable
from etl_defs.files.blocks import BLOCK_BYTES, Record, blocks_of
from etl_defs.files.encoding import decoding, utf8_chunks
from etl_defs.files.errors import Fault, FileRefused
from etl_defs.files.formats.json_lines.format import keyed_table
from etl_defs.files.formats.json_lines.objects import JSON_SPACE, items_of, spell_json
from etl_defs.files.header import Header, Row, find_header
from etl_defs.files.input import InputFile
from etl_defs.files.layout import Layout
from etl_defs.files.lines import Lines, blocks_of_lines
from etl_defs.files.typed_cells import UNDECLARED

_BLANKS = byte_set(b" \t\r\n")
_MARKS = _BLANKS | byte_set(b'"[]{},')
_NEEDS_NO_SPACE = _BLANKS | byte_set(b"[{,:")
_QUOTE, _COMMA, _LF, _CR, _SPACE = b'",\n\r '
_DEPTH = byte_set(b"[{").astype(np.int8) - byte_set(b"]}")


class JsonArray(BlockFormat):
    """A record's line is its position in the array, from 1, since a whole array is often on one line."""

    is_text = True

    def recognises(self, start: bytes, suffix: str) -> bool:
        text = start.removeprefix(codecs.BOM_UTF8).lstrip()
        if suffix in (".jsonl", ".ndjson"):  # An array on the first of several lines is only a bad record.
            return bool(re.match(rb'\[\s*\{\s*"', text)) and not re.match(rb".*\][ \r]*\n\s*[^\s,}\]]", text)
        return text.startswith(b"[") if suffix == ".json" else bool(re.match(rb'\[\s*(?:\{\s*"|\[\s*"|\]\s*\Z)', text))

    def read(self, file: InputFile, layout: Layout) -> RawTable:
        with decoding(file):
            first = next((chunk for chunk in map(bytes.lstrip, _items(file)) if chunk), b"")
        if not first:
            return RawTable(Header([column.name for column in layout.columns] or ["field1"]), iter(()))
        if first.startswith(b"["):
            return _table_of_arrays(blocks_of_lines(file, _items(file), lambda: 1), layout)
        return keyed_table(lambda width: blocks_of_lines(file, _items(file), width), layout)

    def has_content(self, file: InputFile) -> bool:
        for _ in blocks_of_lines(file, _items(file), lambda: 1):  # Only its end shows that it is whole.
            pass
        return True


def _items(file: InputFile) -> Iterator[bytes]:
    """The text inside the array, with one line for each item."""
    chunks = utf8_chunks(file, lambda: BLOCK_BYTES)
    first = next((chunk for chunk in map(bytes.lstrip, chunks) if chunk), b"")
    splitter = _Splitter()
    for chunk in filter(None, chain([first[1:]], chunks)):
        text, rest = splitter.split(chunk)
        if rest is not None and any(each.strip(b" \t\r\n\0") for each in chain([rest], chunks)):
            raise _malformed("Something follows its end, or a bracket is out of place.", splitter.item)
        yield text
        if rest is not None:
            return
    raise _malformed("It is cut off, or a bracket or quote is missing.", splitter.item)


class _Splitter:
    """Finds the array's own commas, by counting quotes and brackets. Whether an item is valid is not its concern."""

    def __init__(self) -> None:
        self.item = 1
        self._depth = 1
        self._in_text = self._is_escaped = False
        self._last_byte = _COMMA

    def split(self, chunk: bytes) -> tuple[bytes, bytes | None]:
        """The chunk with line ends for those commas and without indentation, and what follows the array, if it ends."""
        codes = np.frombuffer(self._without_escapes(chunk), np.uint8)
        places = np.flatnonzero(_MARKS.take(codes))
        marks = codes.take(places)
        in_text = np.logical_xor.accumulate(marks == _QUOTE) ^ self._in_text
        depths = self._depth + np.cumsum(_DEPTH.take(marks) * ~in_text, dtype=np.int32)
        is_separator = (marks == _COMMA) & (depths == 1) & ~in_text
        broken = np.flatnonzero(((marks == _LF) | (marks == _CR)) & in_text)
        if broken.size:
            raise _malformed("A text in it lacks a quote.", self.item + int(is_separator[: broken[0]].sum()))

        text = np.frombuffer(chunk, np.uint8).copy()
        blanks = places[_BLANKS.take(marks) & ~in_text]
        before = np.where(blanks > 0, text.take(blanks - 1), self._last_byte)
        is_kept = np.ones(len(text), bool)
        is_kept[blanks[_NEEDS_NO_SPACE.take(before)]] = False
        text[blanks] = _SPACE
        text[places[is_separator]] = _LF

        self.item += int(is_separator.sum())
        self._last_byte = chunk[-1]
        if places.size:
            self._depth, self._in_text = int(depths[-1]), bool(in_text[-1])
        end = next(iter(places[depths == 0]), len(chunk))
        rest = chunk[end:].removeprefix(b"]") if end < len(chunk) else None
        return text[:end][is_kept[:end]].tobytes(), rest

    def _without_escapes(self, chunk: bytes) -> bytes:
        """Of the same length, and every quote in it opens or closes a text."""
        if self._is_escaped:
            chunk = b"_" + chunk[1:]
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._is_escaped = chunk.endswith(b"\\")
        return chunk


def _malformed(cause: str, item: int) -> FileRefused:
    return FileRefused("json", f"The file is not one JSON array. {cause}", item)


def _table_of_arrays(blocks: Iterator[Lines], layout: Layout) -> RawTable:
    """Each item is an array of values, and the first has the names."""
    texts = (
        (lines.first + index, lines.text(index).strip(JSON_SPACE)) for lines in blocks for index in range(len(lines))
    )
    items = ((line, text) for line, text in texts if text)
    head = [next(items)]
    values = items_of(head[0][1]) or []
    header = find_header([Row(1, [value if isinstance(value, str) else "" for value in values])], layout)
    layout.names(header.labels, header.line)
    columns = [layout.column(label) or UNDECLARED for label in header.labels]

    def record(line: int, text: str) -> Record:
        values = items_of(text)
        if values is None:
            return Record(line, [], [Fault(None, "json", text, "The item is not a JSON array")])
        if len(values) != len(columns):
            rule = "too_many_fields" if len(values) > len(columns) else "too_few_fields"
            return Record(line, [], [Fault(None, rule, text, f"The row has {len(values)} values, not {len(columns)}")])
        pairs = zip(values, columns, strict=True)
        cells = [value if value is None or type(value) is str else spell_json(value, column) for value, column in pairs]
        faults = [cell for cell in cells if isinstance(cell, Fault)]
        return Record(line, [cell.value if isinstance(cell, Fault) else cell for cell in cells], faults)

    rows = items if header.line else chain(head, items)
    return RawTable(header, blocks_of((record(*row) for row in rows), len(columns)))
