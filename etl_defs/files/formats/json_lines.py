"""JSON Lines. A number keeps the digits that the file has."""

import codecs
import json
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, count
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from etl_defs import sql
from etl_defs.contracts.constraints import constant
from etl_defs.contracts.model import Column, name_key
from etl_defs.database import Database
from etl_defs.files import limits
from etl_defs.files.base import Format, InputFile, RawTable, position_name
from etl_defs.files.encoding import lines_of, open_text
from etl_defs.files.errors import Fault, FileRefused, check_column_count, empty, too_long
from etl_defs.files.header import Header
from etl_defs.files.layout import Layout
from etl_defs.files.staging import RowWriter
from etl_defs.files.typed_cells import UNDECLARED, Number, cell_fault, spell
from etl_defs.sql.types import JSON, SqlType

# An object becomes a tuple of pairs, since a dict would hide a key that occurs twice.
_DECODER = json.JSONDecoder(object_pairs_hook=tuple, parse_float=Number, parse_int=Number, parse_constant=Number)
_NULL = "\0"
"""Stands for a null that is written out, where an absent key means something else."""
_REMEMBERED_SHAPES = 256
_JSON_SPACE = " \t\r\n\0"
_PLAIN = frozenset({str, type(None), Number})

# Without escapes, and without a comma or space at its end, a text cannot hold what stands between two pairs.
_TEXT = r'"(?:[^"\\\x00-\x1f]*[^"\\\x00-\x1f, ])?"'
_VALUE = rf"(?:{_TEXT}|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?|null)"
_KEY = r"\w[\w .-]*"
_LONGEST = 100_000


class JsonLines(Format):
    is_text = True
    output_suffixes = (".jsonl", ".ndjson")

    def recognises(self, start: bytes, suffix: str) -> bool:
        text = start.removeprefix(codecs.BOM_UTF8).lstrip()
        return suffix in (*self.output_suffixes, ".json") or text.startswith(b'{"')

    def read(self, db: Database, file: InputFile, layout: Layout) -> RawTable:
        writer = RowWriter(db, 0)
        keys = _Keys(layout)
        line = 1
        with open_text(file.path, file.encoding) as stream:
            rest = lines_of(stream)
            while batch := writer.batch(rest):
                flat = FlatLines.like(batch[0])
                is_flat, columns = (
                    flat.parse(batch) if flat and keys.fit(flat.keys, line) else ([False] * len(batch), [])
                )
                writer.width = len(keys.labels)
                with writer.among(columns, pa.array(compress(count(line), is_flat), pa.int64())):
                    _add(writer, keys, compress(enumerate(batch, line), (not each for each in is_flat)))
                line += len(batch)
        table = writer.finish(Header(keys.labels))
        if not table.rows:
            raise empty()
        if not keys.labels:
            raise _not_json_lines(writer.first_line)
        if not layout.is_complete(keys.labels):
            lacking = layout.lacking(keys.labels, None)
            raise FileRefused(lacking.rule, lacking.problem, writer.first_line, lacking.column)
        return _with_defaults(table, layout)

    def has_content(self, file: InputFile) -> bool:
        """A file that was cut off ends in part of a record."""
        with open_text(file.path, file.encoding) as stream:
            records = ((line, text) for line, text in enumerate(lines_of(stream), 1) if text.strip(_JSON_SPACE))
            last = deque(records, maxlen=1)
        for line, text in last:
            try:
                _pairs(text.strip(_JSON_SPACE))
            except (ValueError, RecursionError):
                problem = "The last line is not one JSON object. The file is cut off, or is not JSON Lines."
                raise FileRefused("json", problem, line) from None
        return bool(last)

    def write(self, db: Database, query: str, path: Path) -> int:
        types = db.columns(query)
        options = "FORMAT json"
        if any(type_.contains(JSON) for type_ in types.values()):
            record = _object_sql({name: _json_sql(sql.quote(name), type_) for name, type_ in types.items()})
            query, options = f"SELECT {record} FROM ({query})", "FORMAT csv, HEADER false, QUOTE '', ESCAPE ''"
        return int(db.value(f"COPY ({query}) TO {sql.literal(str(path))} ({options})"))


@dataclass(frozen=True)
class FlatLines:
    """Lines with these keys in this order, whose values are plain texts, numbers or null. Arrow parses them in bulk."""

    keys: tuple[str, ...]
    space: str
    """What follows each colon and comma."""

    @classmethod
    def like(cls, line: str) -> Self | None:
        """The shape with the keys of this line."""
        try:
            keys = tuple(json.loads(line).keys()) if len(line) < _LONGEST else ()
        except (ValueError, RecursionError, AttributeError):
            return None
        if not keys or not all(re.fullmatch(_KEY, key) for key in keys):
            return None
        return cls(keys, " " if line.startswith(f'{{"{keys[0]}": ') else "")

    def parse(self, batch: list[str]) -> tuple[list[bool], list[pa.Array]]:
        """Which lines have this shape, and the columns of those."""
        labels = [f'{key}":{self.space}' for key in self.keys]
        between = f',{self.space}"'
        pattern = between.join(label.replace(".", r"\.") + _VALUE for label in labels)
        lines = pa.array(batch)
        flat = pc.match_substring_regex(lines, rf'\A\{{"{pattern}\}}\r?\n\z')
        flat = pc.and_(flat, pc.less(pc.binary_length(lines), _LONGEST))
        inner = pc.binary_slice(pc.ascii_rtrim(lines.filter(flat), "\r\n").view(pa.binary()), 2, -1)
        pairs = pc.split_pattern(inner, between)
        columns = []
        for position, label in enumerate(labels):
            values = pc.binary_replace_slice(pc.list_element(pairs, position), 0, len(label.encode()), "")
            texts = values.view(pa.string())
            columns.append(pc.ascii_trim(pc.if_else(pc.equal(texts, "null"), "", texts), '"'))
        return flat.to_pylist(), columns


def _with_defaults(table: RawTable, layout: Layout) -> RawTable:
    """A line that lacks a key gets its column's default. One that says null keeps that."""
    values = {}
    for position, label in enumerate(table.header.labels):
        if (column := layout.column(label)) and _has_default(column):
            name = position_name(position)
            default = nested_as_json(constant(column.default, column.sql_type), column.sql_type)
            values[name] = f"if({name} IS NULL, ({default})::VARCHAR, nullif({name}, {sql.literal(_NULL)}))"
    return table._replace(query=f"SELECT * REPLACE ({sql.aliased(values)}) FROM ({table.query})") if values else table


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


def _not_json_lines(line: int | None) -> FileRefused:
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


def nested_as_json(value: str, type_: SqlType) -> str:
    """SQL that makes JSON text of a list, struct or map, and leaves other values alone."""
    return f"nullif({_json_sql(value, type_)}, 'null')" if type_.is_nested else value


def _json_sql(value: str, type_: SqlType) -> str:
    """SQL for a value as one line of JSON. `to_json` alone would pass the numbers in a JSON value through doubles."""
    if type_ == JSON:
        text = f"translate({value}::VARCHAR, chr(10) || chr(13), '  ')"
    elif type_.is_struct and type_.contains(JSON):
        fields = {name: _json_sql(f"{value}[{sql.literal(name)}]", field) for name, field in type_.fields.items()}
        text = f"CASE WHEN {value} NOTNULL THEN {_object_sql(fields)} END"
    elif type_.is_map and type_.contains(JSON):
        entry = f"to_json(item.key::VARCHAR) || ':' || {_json_sql('item.value', type_.fields['value'])}"
        text = f"'{{' || array_to_string(list_transform(map_entries({value}), lambda item: {entry}), ',') || '}}'"
    elif type_.is_list and type_.contains(JSON):
        item = _json_sql("item", type_.item)
        text = f"'[' || array_to_string(list_transform({value}, lambda item: {item}), ',') || ']'"
    else:
        text = f"to_json({value})::VARCHAR"
    return f"coalesce({text}, 'null')"


def _object_sql(fields: Mapping[str, str]) -> str:
    pairs = ", ".join(f"to_json({sql.literal(name)}) || ':' || {text}" for name, text in fields.items())
    return f"'{{' || concat_ws(',', {pairs}) || '}}'"
