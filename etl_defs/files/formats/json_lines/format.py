"""JSON Lines: most lines of a block are parsed in bulk, and the others one at a time."""

import codecs
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_defs import sql
from etl_defs.arrays import emptied
from etl_defs.contracts.model import Column
from etl_defs.contracts.records import default_texts
from etl_defs.database import Database
from etl_defs.files.base import BlockFormat, RawTable
from etl_defs.files.blocks import Block, blocks_of, in_parallel, interleaved
from etl_defs.files.dialect import Dialect
from etl_defs.files.encoding import lines_of, open_text
from etl_defs.files.errors import FileRefused, empty
from etl_defs.files.formats.json_lines import bulk
from etl_defs.files.formats.json_lines.objects import JSON_SPACE, NULL, Keys, not_json_lines, pairs_of
from etl_defs.files.formats.json_lines.writer import json_sql, object_sql
from etl_defs.files.header import Header
from etl_defs.files.input import InputFile
from etl_defs.files.layout import Layout
from etl_defs.files.lines import Lines, line_blocks
from etl_defs.sql.types import JSON


class JsonLines(BlockFormat):
    is_text = True
    output_suffixes = (".jsonl", ".ndjson")

    def recognises(self, start: bytes, suffix: str) -> bool:
        text = start.removeprefix(codecs.BOM_UTF8).lstrip()
        return suffix in (*self.output_suffixes, ".json") or text.startswith(b'{"')

    def read(self, file: InputFile, layout: Layout) -> RawTable:
        return keyed_table(partial(line_blocks, file), layout)

    def has_content(self, file: InputFile) -> bool:
        """A file that was cut off ends in part of a record."""
        with open_text(file) as stream:
            records = ((line, text) for line, text in enumerate(lines_of(stream), 1) if text.strip(JSON_SPACE))
            last = deque(records, maxlen=1)
        for line, text in last:
            try:
                pairs_of(text.strip(JSON_SPACE))
            except (ValueError, RecursionError):
                problem = "The last line is not one JSON object. The file is cut off, or is not JSON Lines."
                raise FileRefused("json", problem, line) from None
        return bool(last)

    def write(self, db: Database, query: str, path: Path, dialect: Dialect) -> int:
        types = db.columns(query)
        options = "FORMAT json"
        if any(type_.contains(JSON) for type_ in types.values()):
            record = object_sql({name: json_sql(sql.quote(name), type_) for name, type_ in types.items()})
            query, options = f"SELECT {record} FROM ({query})", "FORMAT csv, HEADER false, QUOTE '', ESCAPE ''"
        return int(db.value(f"COPY ({query}) TO {sql.literal(str(path))} ({options})"))


def keyed_table(lines: Callable[[Callable[[], int]], Iterator[Lines]], layout: Layout) -> RawTable:
    """`lines` gives one object a line. It is told how to ask for the number of columns so far."""
    keys = Keys(layout)
    blocks = _blocks(lines(lambda: len(keys.labels)), keys)
    return RawTable(Header(keys.labels), _checked(blocks, keys, layout), is_keyed=True)


def _blocks(blocks: Iterator[Lines], keys: Keys) -> Iterator[Block]:
    for lines, in_bulk, columns in in_parallel(partial(bulk.parse, keys=keys), blocks):
        others = ((lines.first + index, lines.text(index)) for index in np.flatnonzero(~in_bulk).tolist())
        # The keys have their positions only once the other lines are read.
        singly = list(blocks_of(keys.records(others), len(keys.labels)))
        numbers = lines.first + np.flatnonzero(in_bulk)
        placed = {keys.position(identity): cells for identity, cells in columns.items()}
        nulls = pa.nulls(len(numbers), pa.string())
        parsed = Block([placed.get(position, nulls) for position in range(len(keys.labels))], numbers)
        yield from interleaved(parsed, singly)


def _checked(blocks: Iterator[Block], keys: Keys, layout: Layout) -> Iterator[Block]:
    """Only the end of the file tells that a key is missing."""
    first_line = None
    for block in filter(None, blocks):
        first_line = first_line or int(block.lines[0])
        yield replace(block, columns=list(map(_with_default, block.columns, keys.columns)))
    if first_line is None:
        raise empty()
    if not keys.labels:
        raise not_json_lines(first_line)
    if not layout.is_complete(keys.labels):
        lacking = layout.lacking(keys.labels, None)
        raise FileRefused(lacking.rule, lacking.problem, first_line, lacking.column)


def _with_default(cells: pa.Array, column: Column) -> pa.Array:
    """A line that lacks a key gets its column's default. One that says null keeps that."""
    if not column.fills_absent:
        return cells
    return emptied(pc.replace_with_mask(cells, cells.is_null(), default_texts(column, cells.null_count)), NULL)
