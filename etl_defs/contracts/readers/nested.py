"""Reads lists, structs and maps, from JSON text or from other nested values. One bad part fails the whole.

DuckDB binds a lambda's body twice, and so takes exponential time for lambdas within lambdas. A value and the test of
its parts are therefore built side by side, with one lambda for each level of lists and none for a struct.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from etl_defs.contracts.model import Column
from etl_defs.contracts.readers import usual_json
from etl_defs.contracts.readers.base import Value
from etl_defs.contracts.readers.json import is_json
from etl_defs.sql import case, escape, json_pointer, let, literal, matches, quote, rewrite
from etl_defs.sql.types import JSON, NULL_TYPE, TEXT, SqlType

_JSON_PART = SqlType("JSON PART")
"""Stands for the type of JSON whose numbers are in quotation marks."""


class _Part(NamedTuple):
    value: str
    valid: str

    @property
    def if_valid(self) -> str:
        return case({self.valid: self.value})


@dataclass(frozen=True)
class Nested:
    value_of: Callable[[Column, str, SqlType], Value]
    """Converts what is not nested."""

    def from_nested(self, type_: SqlType, source: str, source_type: SqlType) -> str:
        return f"to_json({source})" if type_ == JSON else self._part(type_, source, source_type).if_valid

    def fast_paths(self, type_: SqlType, text: str) -> dict[str, str]:
        if not (form := usual_json.usual_form(type_)):
            return {}
        value, parsed_type = usual_json.parsed(text, type_), usual_json.parsed_type(type_)
        if parsed_type != type_:
            value = let("__parsed", value, self._part(type_, "__parsed", parsed_type).if_valid)
        return {matches(text, form): value}

    def from_text(self, column: Column, text: str) -> str:
        # With its numbers in quotation marks, the JSON parser keeps every digit.
        quoted = rewrite(text, r'"((?:[^"\\]|\\.)*)"|(-?\d[\d.eE+-]*)', r'"\1\2"', "g")
        opening = "[" if column.type.is_list else "{"
        valid = f"starts_with({text}, '{opening}') AND {is_json(text)}"
        value = self._part(column.type, "__json", _JSON_PART).if_valid
        from_json = {valid: let("__json", f"TRY_CAST({quoted} AS JSON)", value)}
        if not column.delimiter:
            return case(from_json)
        separator = f" *{escape(column.delimiter)} *" if column.trim else escape(column.delimiter)
        items = f"string_split_regex({text}, {literal(separator)})"
        return case(from_json, self._list(column.type, items, TEXT).if_valid)

    def _part(self, type_: SqlType, source: str, source_type: SqlType) -> _Part:
        """Text inside a list or struct stays as it is."""
        if source_type == type_:
            return _Part(source, "true")
        if source_type == _JSON_PART:
            return self._json_part(type_, source)
        if type_.is_list and source_type.is_list:
            return self._list(type_, source, source_type.item)
        if type_.is_struct and source_type.is_struct:
            given = {name: f"struct_extract({source}, {literal(name)})" for name in source_type.fields}
            return self._struct(type_, f"{source} IS NOT NULL", given, source_type.fields)
        if source_type.is_nested and type_ != JSON:
            return _Part(f"CAST(NULL AS {type_})", f"{source} IS NULL")
        value = self.value_of(Column("", type_), source, source_type)
        # Empty text is no number or date. Nor is it missing, where JSON has null for that.
        absent = f"{source if source_type == TEXT else value.cell} IS NULL"
        return _Part(value.sql, f"({absent} OR {value.sql} IS NOT NULL)" if value.reader else "true")

    def _json_part(self, type_: SqlType, json: str) -> _Part:
        kind = f"coalesce(json_type({json}), 'NULL')"
        if not type_.is_nested:
            value, valid = self._part(type_, f"({json} ->> '$')", TEXT)
            return _Part(value, f"{kind} NOT IN ('ARRAY', 'OBJECT')" if type_ == TEXT else valid)
        expected = f"{kind} = '{'ARRAY' if type_.is_list else 'OBJECT'}'"
        if type_.is_list:
            value, valid = self._list(type_, case({expected: f"json_extract({json}, '$[*]')"}), _JSON_PART)
        elif type_.is_struct:
            members = {name: f"json_extract({json}, {json_pointer(name)})" for name in type_.fields}
            value, valid = self._struct(type_, expected, members, dict.fromkeys(members, _JSON_PART))
        elif type_.is_map:
            keys = self._list(SqlType.list_of(type_.fields["key"]), f"json_keys({json})", TEXT)
            values = self._list(SqlType.list_of(type_.fields["value"]), f"json_extract({json}, '$.*')", _JSON_PART)
            value = case({expected: f"TRY(map({keys.value}, {values.value}))"})
            valid = f"{values.valid} AND {value} IS NOT NULL"
        else:
            value, valid = f"CAST(NULL AS {type_})", "false"
        return _Part(value, f"({kind} = 'NULL' OR {expected} AND {valid})")

    def _list(self, type_: SqlType, items: str, item_type: SqlType) -> _Part:
        item = f"__item{len(type_)}"  # The type of any list within is shorter.
        value, valid = self._part(type_.item, item, item_type)
        converted = f"TRY_CAST(list_transform({items}, lambda {item}: {value}) AS {type_})"
        fits = f"len(list_filter({items}, lambda {item}: NOT ({valid}))) = 0"
        if not type_.endswith("[]"):
            fits += f" AND {converted} IS NOT NULL"  # An array has a fixed length.
        return _Part(converted, f"({items} IS NULL OR {fits})")

    def _struct(self, type_: SqlType, present: str, given: Mapping[str, str], types: Mapping[str, SqlType]) -> _Part:
        parts = {
            name: self._part(field_type, given.get(name, "NULL"), types.get(name, NULL_TYPE))
            for name, field_type in type_.fields.items()
        }
        packed = ", ".join(f"{quote(name)} := {part.value}" for name, part in parts.items())
        return _Part(case({present: f"struct_pack({packed})"}), " AND ".join(part.valid for part in parts.values()))
