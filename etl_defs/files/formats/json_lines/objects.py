"""Parsing JSON objects one at a time, and giving each key its column."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from etl_defs.contracts.model import Column, name_key
from etl_defs.files.blocks import Record
from etl_defs.files.errors import Fault, FileRefused, check_column_count
from etl_defs.files.layout import Layout
from etl_defs.files.typed_cells import UNDECLARED, Number, cell_fault, spell

NULL = "\0"
"""Stands for a null that is written out, where an absent key means something else."""
JSON_SPACE = " \t\r\n\0"
# An object becomes a tuple of pairs, since a dict would hide a key that occurs twice.
_DECODER = json.JSONDecoder(object_pairs_hook=tuple, parse_float=Number, parse_int=Number, parse_constant=Number)
_REMEMBERED_SHAPES = 256


class Keys:
    """The file's columns, in the order in which their keys first occur."""

    def __init__(self, layout: Layout) -> None:
        self.labels: list[str] = []
        self.columns: list[Column] = []
        self._layout = layout
        self._positions: dict[tuple[str, int], int] = {}
        self._shapes: dict[tuple[str, ...], list[int]] = {}

    def identify(self, key: str) -> tuple[str, Column]:
        """What keys share that mean the same column, and that column."""
        column = self._layout.column(key)
        return (column.name, column) if column else (name_key(key), UNDECLARED)

    def position(self, identity: str) -> int:
        """That of a key that has been met."""
        return self._positions[identity, 0]

    def records(self, objects: Iterable[tuple[int, str]]) -> Iterator[Record]:
        """From the line and the text of each object."""
        for line, text in objects:
            record = text.strip(JSON_SPACE)
            if record in ("[", "{") and not self.labels:
                raise not_json_lines(line)
            try:
                if record:
                    yield self._record(pairs_of(record), line)
            except (ValueError, RecursionError):
                yield Record(line, [], [Fault(None, "json", text.rstrip("\r\n"), "The line is not one JSON object")])

    def _record(self, pairs: Sequence[tuple[str, Any]], line: int) -> Record:
        keys, values = zip(*pairs, strict=True) if pairs else ((), ())
        positions = self._shapes.get(keys) or self._shape(keys, line)
        cells: list[str | None] = [None] * len(self.labels)
        faults = []
        seen = set()
        for position, value in zip(positions, values, strict=True):
            column = self.columns[position]
            cell = value if value is None or type(value) is str else spell_json(value, column)
            if position in seen:
                problem = "the key occurs twice in this line, and either could be meant"
                faults.append(cell_fault(column.name, "duplicate_column", _json(tuple(pairs)), problem))
            elif isinstance(cell, Fault):
                faults.append(cell)
                cells[position] = cell.value
            else:
                cells[position] = cell or (NULL if column.fills_absent else None)
            seen.add(position)
        return Record(line, cells, faults)

    def _shape(self, keys: tuple[str, ...], line: int) -> list[int]:
        """Where these keys' values go."""
        positions = []
        occurrences: dict[str, int] = {}
        for key in keys:
            identity, column = self.identify(key)
            occurrence = occurrences.get(identity, 0)
            if column is UNDECLARED:  # As in a header, an undeclared name that occurs twice makes two columns.
                occurrences[identity] = occurrence + 1
            if (identity, occurrence) not in self._positions:
                self._positions[identity, occurrence] = len(self.labels)
                self.labels.append(key)
                self.columns.append(column)
                check_column_count(len(self.labels), line)
            positions.append(self._positions[identity, occurrence])
        if len(self._shapes) == _REMEMBERED_SHAPES:
            self._shapes.clear()
        self._shapes[keys] = positions
        return positions


def not_json_lines(line: int | None) -> FileRefused:
    problem = "The file has no JSON records. They are objects, each on a line of its own or all in one array."
    return FileRefused("json", problem, line)


def pairs_of(record: str) -> tuple[tuple[str, Any], ...]:
    value, end = _DECODER.raw_decode(record)
    if type(value) is not tuple or end < len(record):
        raise ValueError("not one object")
    if "\\u" in record:
        _json(value).encode()  # Half of a surrogate pair is valid JSON, but not text.
    return value


def items_of(text: str) -> list[Any] | None:
    """Those of a JSON array, or None for any other text."""
    try:
        value = _DECODER.decode(text)
        if "\\u" in text:
            _json(value).encode()
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, list) else None


def spell_json(value: Any, column: Column) -> str | Fault:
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
