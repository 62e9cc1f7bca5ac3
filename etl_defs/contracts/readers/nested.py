"""Reads lists, structs and maps, from JSON text or from other nested values. One bad part fails the whole."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from etl_defs.contracts.model import Column
from etl_defs.contracts.readers.base import Reader, Value
from etl_defs.contracts.readers.json import is_json
from etl_defs.sql import json_pointer, literal, quote
from etl_defs.sql.expressions import case, escape, let, rewrite
from etl_defs.sql.types import JSON, NULL_TYPE, TEXT, SqlType

_JSON_PART = SqlType("JSON PART")
"""Stands for the type of an item or member of JSON whose numbers are in quotation marks."""


@dataclass(frozen=True)
class Nested:
    value_of: Callable[[Column, str, SqlType], Value]
    """Converts a part."""
    depth: int
    """Counts the lists and structs around the value, so that their variables differ."""

    def reader(self, column: Column) -> Reader:
        noun = "list" if column.type.is_list else "object"
        return Reader(f"{noun} of the agreed type", partial(self._from_text, column))

    def from_nested(self, type_: SqlType, source: str, source_type: SqlType) -> str:
        if type_ == JSON:
            return f"to_json({source})"
        if type_.is_list and source_type.is_list:
            return self._list(type_, source, source_type.item)
        if type_.is_struct and source_type.is_struct:
            given = {
                name: (f"struct_extract({source}, {literal(name)})", each) for name, each in source_type.fields.items()
            }
            return case({f"{source} IS NOT NULL": self._struct(type_, given)})
        return f"CAST(NULL AS {type_})"

    def _from_text(self, column: Column, text: str) -> str:
        type_, json = column.type, f"__json{self.depth}"
        # With its numbers in quotation marks, the JSON parser keeps every digit.
        quoted = rewrite(text, r'"((?:[^"\\]|\\.)*)"|(-?\d[\d.eE+-]*)', r'"\1\2"', "g")
        opening = "[" if type_.is_list else "{"
        valid = f"starts_with({text}, '{opening}') AND {is_json(text)} AND json_valid({quoted})"
        from_json = {valid: let(json, f"TRY_CAST({quoted} AS JSON)", self._from_json(type_, json))}
        if not column.delimiter:
            return case(from_json)
        separator = f" *{escape(column.delimiter)} *" if column.trim else escape(column.delimiter)
        return case(from_json, self._list(type_, f"string_split_regex({text}, {literal(separator)})", TEXT))

    def _from_json(self, type_: SqlType, json: str) -> str:
        if type_.is_struct:
            members = {name: (f"json_extract({json}, {json_pointer(name)})", _JSON_PART) for name in type_.fields}
            return self._struct(type_, members)
        if type_.is_list:
            return self._list(type_, f"json_extract({json}, '$[*]')", _JSON_PART)
        if type_.is_map:
            keys = self._list(SqlType.list_of(type_.fields["key"]), f"json_keys({json})", TEXT)
            values = self._list(SqlType.list_of(type_.fields["value"]), f"json_extract({json}, '$.*')", _JSON_PART)
            return f"TRY(map({keys}, {values}))"
        return f"CAST(NULL AS {type_})"

    def _list(self, type_: SqlType, source: str, item_type: SqlType) -> str:
        items, item = f"__items{self.depth}", f"__item{self.depth}"
        value, valid = self._part(type_.item, item, item_type)
        converted = f"TRY_CAST(list_transform({items}, lambda {item}: {value}) AS {type_})"
        return let(items, source, case({f"len(list_filter({items}, lambda {item}: NOT {valid})) = 0": converted}))

    def _struct(self, type_: SqlType, given: Mapping[str, tuple[str, SqlType]]) -> str:
        parts = {name: self._part(each, *given.get(name, ("NULL", NULL_TYPE))) for name, each in type_.fields.items()}
        packed = ", ".join(f"{quote(name)} := {value}" for name, (value, _) in parts.items())
        return case({" AND ".join(valid for _, valid in parts.values()): f"struct_pack({packed})"})

    def _part(self, type_: SqlType, source: str, source_type: SqlType) -> tuple[str, str]:
        """An item or field: its value, and whether it is valid. Text inside a list or struct stays as it is."""
        if source_type == _JSON_PART:
            sql, valid = self._part(type_, f"({source} ->> '$')", TEXT)
            is_scalar = f"coalesce(json_type({source}) NOT IN ('ARRAY', 'OBJECT'), true)"
            return sql, is_scalar if type_ == TEXT else valid
        if type_ == source_type:
            return source, "true"
        value = self.value_of(Column("", type_), source, source_type)
        # Empty text is no number or date. Nor is it missing, where JSON has null for that.
        absent = f"{source if source_type == TEXT else value.cell} IS NULL"
        return value.sql, f"({absent} OR {value.sql} IS NOT NULL)" if value.reader else "true"
