"""A JSON array of records, streamed: it is cut into one line for each item, and read as JSON Lines are."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain

import numpy as np

from etl_defs.files.arrays import byte_set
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

_MARKS = byte_set(b'"[]{},\r\n')
_QUOTE, _COMMA, _LF, _CR, _SPACE = b'",\n\r '
_DEPTH = byte_set(b"[{").astype(np.int8) - byte_set(b"]}")


class JsonArray(BlockFormat):
    """A record's line is its position in the array, from 1, since a whole array is often on one line."""

    is_text = True

    def recognises(self, start: bytes, suffix: str) -> bool:
        text = start.removeprefix(codecs.BOM_UTF8).lstrip()
        if suffix in (".jsonl", ".ndjson"):
            return False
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
    """The text inside the array, with a line end in place of each of its commas, and none elsewhere."""
    chunks = utf8_chunks(file, lambda: BLOCK_BYTES)
    first = next((chunk for chunk in map(bytes.lstrip, chunks) if chunk), b"")
    depth, in_text, is_escaped, item = 1, 0, False, 1
    for chunk in chain([first[1:]], chunks):
        bare = b"_" + chunk[1:] if is_escaped and chunk else chunk
        bare = bare.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in bare else bare
        is_escaped = bare.endswith(b"\\")
        codes = np.frombuffer(bare, np.uint8)
        places = np.flatnonzero(_MARKS.take(codes))
        marks = codes.take(places)
        inside = np.logical_xor.accumulate(marks == _QUOTE) ^ bool(in_text)
        depths = depth + np.cumsum(_DEPTH.take(marks) * ~inside, dtype=np.int32)
        is_line_end = (marks == _LF) | (marks == _CR)
        is_separator = (marks == _COMMA) & (depths == 1) & ~inside
        if (broken := np.flatnonzero(is_line_end & inside)).size:
            raise _malformed("A text in it lacks a quote.", item + int(is_separator[: broken[0]].sum()))
        text = np.frombuffer(chunk, np.uint8).copy()
        text[places[is_line_end]] = _SPACE
        text[places[is_separator]] = _LF
        item += int(np.count_nonzero(is_separator))
        if (ends := places[depths == 0]).size:
            if chunk[ends[0]] != ord("]") or any(
                rest.strip(b" \t\r\n\0") for rest in chain([chunk[ends[0] + 1 :]], chunks)
            ):
                raise _malformed("Something follows its end, or a bracket is out of place.", item)
            yield text[: ends[0]].tobytes()
            return
        if places.size:
            depth, in_text = int(depths[-1]), int(inside[-1])
        yield text.tobytes()
    raise _malformed("It is cut off, or a bracket or quote is missing.", item)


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
