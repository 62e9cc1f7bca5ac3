"""Reading JSON Lines. A number keeps the digits that the file has."""

import json
from collections.abc import Iterable, Sequence
from itertools import compress, count
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from etl_defs import sql
from etl_defs.contracts.constraints import constant
from etl_defs.contracts.model import Column, name_key
from etl_defs.database import Database
from etl_defs.files import limits
from etl_defs.files.header import Header, Layout
from etl_defs.files.json_flat import FlatLines
from etl_defs.files.refusal import Fault, FileRefused, check_column_count, empty, too_long
from etl_defs.files.spelling import UNDECLARED, Number, cell_fault, spell
from etl_defs.files.staging import RowWriter
from etl_defs.files.table import Body, position_name
from etl_defs.files.text import lines_of, open_text
from etl_defs.files.writer import cell_text

# An object becomes a tuple of pairs, since a dict would hide a key that occurs twice.
_DECODER = json.JSONDecoder(object_pairs_hook=tuple, parse_float=Number, parse_int=Number, parse_constant=Number)
_NULL = "\0"
"""Stands for a null that is written out, where an absent key means something else."""
_REMEMBERED_SHAPES = 256
_JSON_SPACE = " \t\r\n\0"
_PLAIN = frozenset({str, type(None), Number})


def read_json_lines(db: Database, path: Path, layout: Layout, encoding: str) -> Body:
    writer = RowWriter(db, 0)
    keys = _Keys(layout)
    line, first_line = 1, None
    with open_text(path, encoding) as stream:
        rest = lines_of(stream)
        while batch := writer.batch(rest):
            first_line = first_line or next(
                (at for at, text in enumerate(batch, line) if text.strip(_JSON_SPACE)), None
            )
            flat = FlatLines.like(batch[0])
            is_flat, columns = flat.parse(batch) if flat and keys.fit(flat.keys, line) else ([False] * len(batch), [])
            writer.width = len(keys.labels)
            with writer.among(columns, pa.array(compress(count(line), is_flat), pa.int64())):
                _add(writer, keys, compress(enumerate(batch, line), (not each for each in is_flat)))
            line += len(batch)
    if first_line is None:
        raise empty()
    if not keys.labels:
        raise _not_json_lines(first_line)
    if not layout.is_complete(keys.labels):
        lacking = layout.lacking(keys.labels, None)
        raise FileRefused(lacking.rule, lacking.problem, first_line, lacking.column)
    return _with_defaults(writer.finish(Header(keys.labels)), layout)


def _with_defaults(body: Body, layout: Layout) -> Body:
    """A line that lacks a key gets its column's default. One that says null keeps that."""
    values = {}
    for position, label in enumerate(body.header.labels):
        if (column := layout.column(label)) and _has_default(column):
            name = position_name(position)
            default = cell_text(constant(column.default, column.sql_type), duckdb.sqltype(column.sql_type))
            values[name] = f"if({name} IS NULL, ({default})::VARCHAR, nullif({name}, {sql.literal(_NULL)}))"
    return body._replace(query=f"SELECT * REPLACE ({sql.aliased(values)}) FROM ({body.query})") if values else body


def _has_default(column: Column) -> bool:
    return column.default is not None and not column.required


def _add(writer: RowWriter, keys: "_Keys", lines: Iterable[tuple[int, str]]) -> None:
    for line, text in lines:
        if len(text) > limits.LINE_LENGTH:
            raise too_long(line)
        if record := text.strip(_JSON_SPACE):
            if record in ("[", "{") and not keys.labels:
                raise _not_json_lines(line)
            try:
                cells, faults = keys.cells(_pairs(record), line)
            except (ValueError, RecursionError):
                cells, faults = [], [Fault(None, "json", text.rstrip("\r\n"), "The line is not one JSON object")]
            writer.width = len(keys.labels)
            writer.add(line, cells, len(text), faults)


def _not_json_lines(line: int) -> FileRefused:
    problem = "The file is not JSON Lines: each record must be one JSON object on a line of its own, in no list."
    return FileRefused("json", problem, line)


def _pairs(record: str) -> tuple[tuple[str, Any], ...]:
    value, end = _DECODER.raw_decode(record)
    if type(value) is not tuple or end < len(record):
        raise ValueError("not one object")
    if "\\u" in record:
        _json(value).encode()  # Half of a surrogate pair is valid JSON, but not text.
    return value


class _Keys:
    """The file's columns, in the order in which their keys first occur."""

    def __init__(self, layout: Layout) -> None:
        self.labels: list[str] = []
        self._layout = layout
        self._columns: list[Column] = []
        self._positions: dict[tuple[str, int], int] = {}
        self._shapes: dict[tuple[str, ...], tuple[list[int], bool]] = {}

    def fit(self, keys: tuple[str, ...], line: int) -> bool:
        """Whether the texts and numbers under these keys need neither moving nor respelling."""
        return self._shape(keys, line)[1]

    def cells(self, pairs: Sequence[tuple[str, Any]], line: int) -> tuple[Sequence[str | None], list[Fault]]:
        keys, values = zip(*pairs, strict=True) if pairs else ((), ())
        positions, as_they_are = self._shapes.get(keys) or self._shape(keys, line)
        if as_they_are and _PLAIN.issuperset(map(type, values)):
            return values, []
        cells: list[str | None] = [None] * len(self.labels)
        faults = []
        seen = set()
        for position, value in zip(positions, values, strict=True):
            column = self._columns[position]
            cell = value if value is None or type(value) is str else _spell(value, column)
            if position in seen:
                problem = "the key occurs twice in this line, and either could be meant"
                faults.append(cell_fault(column.name, "duplicate_column", _json(tuple(pairs)), problem))
            elif isinstance(cell, Fault):
                faults.append(cell)
                cells[position] = cell.value
            else:
                cells[position] = cell or (_NULL if _has_default(column) else None)
            seen.add(position)
        return cells, faults

    def _shape(self, keys: tuple[str, ...], line: int) -> tuple[list[int], bool]:
        """Where these keys' values go, and whether they `fit`."""
        positions = []
        occurrences: dict[str, int] = {}
        for key in keys:
            column = self._layout.column(key)
            if column:
                identity = column.name, 0
            else:  # As in a header, an undeclared name that occurs twice makes two columns.
                occurrences[name_key(key)] = occurrences.get(name_key(key), 0) + 1
                identity = name_key(key), occurrences[name_key(key)]
            if identity not in self._positions:
                self._positions[identity] = len(self.labels)
                self.labels.append(key)
                self._columns.append(column or UNDECLARED)
                check_column_count(len(self.labels), line)
            positions.append(self._positions[identity])
        in_place = positions == list(range(len(keys)))
        if len(self._shapes) == _REMEMBERED_SHAPES:
            self._shapes.clear()
        sample = Number("1.5")
        columns = [self._columns[position] for position in positions]
        is_plain = all(spell(sample, column) == sample and not _has_default(column) for column in columns)
        self._shapes[keys] = positions, in_place and is_plain
        return self._shapes[keys]


def _spell(value: Any, column: Column) -> str | Fault:
    if isinstance(value, list) and column.delimiter:
        items = [item if isinstance(item, str) else _json(item) for item in value]
        if any(column.delimiter in item for item in items):
            return cell_fault(column.name, "type", _json(value), f'an item holds the separator "{column.delimiter}"')
        return column.delimiter.join(items)
    if isinstance(value, Number) or (isinstance(value, bool) and column.type == "BOOLEAN"):
        return spell(value, column)
    return _json(value)


def _json(value: Any) -> str:
    if isinstance(value, tuple):
        return "{" + ",".join(f"{_json(key)}:{_json(item)}" for key, item in value) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_json, value)) + "]"
    return value if isinstance(value, Number) else json.dumps(value, ensure_ascii=False)
