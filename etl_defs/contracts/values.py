"""Converts a value of any type to a column's type, exactly or not at all."""

import re
from dataclasses import dataclass, replace

import duckdb

from etl_defs.contracts import numbers, times
from etl_defs.contracts.formats import UUID
from etl_defs.contracts.model import TEXT, TIMESTAMP, Column
from etl_defs.contracts.text import Fault, Reader, case, cell, escape, let, matches, read, rewrite, values
from etl_defs.sql import NULL_TYPE, decimal_size, json_pointer, literal, quote

_JSON_PART = "JSON PART"
"""Stands for the type of an item or member of JSON whose numbers are in quotation marks."""


@dataclass(frozen=True)
class Value:
    sql: str
    """The typed value, or null."""
    cell: str
    """Null exactly where the source is missing."""
    reader: Reader | None = None
    """What words a failure, if one is possible."""


def value_of(column: Column, source: str, source_type: str, depth: int = 0) -> Value:
    """`depth` counts the lists and structs around the value, so that their variables differ."""
    type_ = column.sql_type
    if source_type == NULL_TYPE:
        return Value(f"CAST(NULL AS {type_})", "NULL")
    # A marker such as -999 or 9999-12-31 also occurs among typed values, and is found in their text.
    marked = not is_nested(source_type) and any(re.match(r"-?\d", marker) for marker in column.missing_values)
    marked |= column.format == "%Y" and type_ in numbers.INTEGERS  # So is whether a number is a year.
    if source_type in numbers.FLOATS and not numbers.is_number(type_):
        source = case({f"NOT isnan({source})": source})  # That is how pandas says that a value is missing.
    if source_type == type_ != TEXT and not marked:
        return Value(source, source)
    reader = _reader(column, depth)
    if is_nested(source_type):
        return Value(_from_nested(column, source, source_type, depth), source, Reader(reader.noun, reader.read))
    if _casts_exactly(source_type, type_) and not marked:
        return Value(f"TRY_CAST({source} AS {type_})", source, _reader(Column(column.name, type_), depth))
    if type_ == "JSON" and source_type != TEXT:
        return Value(f"to_json({source})", source)
    column, text = as_text(column, source, source_type)
    if type_ == TEXT:
        return Value(cell(column, text), cell(column, text))
    reader = _reader(column, depth)
    value = read(column, reader, text, depth)
    if source_type in numbers.FLOATS and type_ in numbers.INTEGERS:
        # Beyond that, a float stands for several integers.
        value = case({f"abs({source}) <= {2 ** (53 if source_type == 'DOUBLE' else 24)}": value})
    return Value(value, cell(column, text), reader)


def as_text(column: Column, source: str, source_type: str) -> tuple[Column, str]:
    """The source as text, and the column that reads it: typed values are in DuckDB's spelling, not the agreed one."""
    if source_type == TEXT:
        return column, source
    column, text = replace(column, keeps_empty=False), f"CAST({source} AS VARCHAR)"
    if source_type == "JSON":
        # Numbers stay as they are written, since unpacking them would make doubles of them.
        return column, case({f"""starts_with({text}, '"')""": f"{source} ->> '$'"}, f"nullif({text}, 'null')")
    if source_type == "BLOB":
        return column, f"coalesce(TRY(decode({source})), {text})"
    if numbers.is_number(source_type):
        return replace(column, decimal_char=".", group_char=None, bare_number=True), text
    if source_type == "BOOLEAN":
        return replace(column, true_values=("true",), false_values=("false",)), text
    if source_type.startswith(("DATE", "TIME")):
        return replace(column, format=None), text
    return column, text


def _casts_exactly(source_type: str, type_: str) -> bool:
    """Whether the cast gives the same value, or else null."""
    if type_ == TIMESTAMP:
        return source_type in ("DATE", "TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS")
    if source_type in numbers.INTEGERS:
        return numbers.is_number(type_)
    before, after = decimal_size(source_type), decimal_size(type_)
    return bool(before and after and before[1] <= after[1])


def _reader(column: Column, depth: int) -> Reader:
    type_ = column.sql_type
    if numbers.is_number(type_):
        return numbers.reader(column)
    if type_ in times.NOUNS:
        return times.reader(column)
    if type_.startswith("TIMESTAMP_"):
        return times.reader_in_unit(column)
    if type_ == "BOOLEAN":
        return _boolean(column)
    if type_ == "UUID":
        return Reader("UUID", lambda text: case({matches(text, UUID): f"TRY_CAST({text} AS UUID)"}))
    if type_ == "BLOB":
        return Reader("binary value", _binary)
    if type_ == "JSON":
        return Reader("JSON value", lambda text: case({_is_json(text): f"TRY_CAST({text} AS JSON)"}))
    if is_nested(type_):
        noun = "list" if type_.endswith("]") else "object"
        return Reader(f"{noun} of the agreed type", lambda text: _nested_from_text(column, text, depth))
    return Reader("text" if type_ == TEXT else type_.lower(), lambda text: f"TRY_CAST({text} AS {type_})")


def _binary(text: str) -> str:
    """A text file holds bytes as DuckDB escapes them. Any other text stands for its UTF-8."""
    unescaped = f"TRY_CAST({text} AS BLOB)"
    return case({f"{unescaped}::VARCHAR = {text}": unescaped}, f"encode({text})")


def _is_json(text: str) -> str:
    """DuckDB's parser also takes a trailing comma, NaN and Infinity."""
    outside_strings = rewrite(text, r'"(?:[^"\\]|\\.)*"', '""', "g")
    lax = literal(r"(?i),\s*[\]}]|nan|inf")
    return f"json_valid({text}) AND NOT regexp_matches({outside_strings}, {lax})"


def _boolean(column: Column) -> Reader:
    words = column.true_values + column.false_values

    def usual(text: str) -> dict[str, str]:
        return {f"{text} IN {values(words)}": f"{text} IN {values(column.true_values)}"}

    fault = f"is not a valid yes or no; the agreed values are {', '.join(words)}"
    return Reader("yes or no", lambda text: case(usual(text)), usual, lambda text: [Fault("true", "invalid", fault)])


def is_nested(type_: str) -> bool:
    return type_.endswith("]") or type_.startswith(("STRUCT", "MAP", "UNION"))


def _item_type(type_: str) -> str | None:
    match = re.fullmatch(r"(?s)(.*)\[\d*\]", type_)
    return match[1] if match else None


def _field_types(type_: str) -> dict[str, str] | None:
    if not type_.startswith("STRUCT") or type_.endswith("]"):
        return None
    return {name: str(child) for name, child in duckdb.sqltype(type_).children}


def _from_nested(column: Column, source: str, source_type: str, depth: int) -> str:
    type_ = column.sql_type
    if type_ == "JSON":
        return f"to_json({source})"
    if _item_type(type_) and (item_type := _item_type(source_type)):
        return _list(type_, source, item_type, depth)
    if (wanted := _field_types(type_)) and (given := _field_types(source_type)):
        fields = {
            name: (f"struct_extract({source}, {literal(name)})", given[name]) if name in given else ("NULL", NULL_TYPE)
            for name in wanted
        }
        return case({f"{source} IS NOT NULL": _struct(wanted, fields, depth)})
    return f"CAST(NULL AS {type_})"


def _nested_from_text(column: Column, text: str, depth: int) -> str:
    type_, json = column.sql_type, f"__json{depth}"
    # With its numbers in quotation marks, the JSON parser keeps every digit.
    quoted = rewrite(text, r'"((?:[^"\\]|\\.)*)"|(-?\d[\d.eE+-]*)', r'"\1\2"', "g")
    opening = "[" if _item_type(type_) else "{"
    is_json = f"starts_with({text}, '{opening}') AND {_is_json(text)} AND json_valid({quoted})"
    from_json = let(json, f"TRY_CAST({quoted} AS JSON)", _from_json(type_, json, depth))
    if not column.delimiter:
        return case({is_json: from_json})
    separator = f" *{escape(column.delimiter)} *" if column.trim else escape(column.delimiter)
    items = f"string_split_regex({text}, {literal(separator)})"
    return case({is_json: from_json}, _list(type_, items, TEXT, depth))


def _from_json(type_: str, json: str, depth: int) -> str:
    if wanted := _field_types(type_):
        fields = {name: (f"json_extract({json}, {json_pointer(name)})", _JSON_PART) for name in wanted}
        return _struct(wanted, fields, depth)
    if _item_type(type_):
        return _list(type_, f"json_extract({json}, '$[*]')", _JSON_PART, depth)
    if type_.startswith("MAP"):
        key_type, value_type = (str(child) for _, child in duckdb.sqltype(type_).children)
        keys = _list(f"{key_type}[]", f"json_keys({json})", TEXT, depth)
        members = _list(f"{value_type}[]", f"json_extract({json}, '$.*')", _JSON_PART, depth)
        return f"TRY(map({keys}, {members}))"
    return f"CAST(NULL AS {type_})"


def _inner(type_: str, source: str, source_type: str, depth: int) -> tuple[str, str]:
    """An item or field: its value, and whether it is valid. Text inside a list or struct stays as it is."""
    if source_type == _JSON_PART:
        sql, valid = _inner(type_, f"({source} ->> '$')", TEXT, depth)
        if type_ == TEXT:
            valid = f"coalesce(json_type({source}) NOT IN ('ARRAY', 'OBJECT'), true)"
        return sql, valid
    if type_ == source_type:
        return source, "true"
    value = value_of(Column("", type_), source, source_type, depth + 1)
    # Empty text is no number or date. Nor is it missing, where JSON has null for that.
    absent = f"{source if source_type == TEXT else value.cell} IS NULL"
    return value.sql, f"({absent} OR {value.sql} IS NOT NULL)" if value.reader else "true"


def _list(type_: str, source: str, item_type: str, depth: int) -> str:
    items, item = f"__items{depth}", f"__item{depth}"
    value, valid = _inner(_item_type(type_) or type_, item, item_type, depth)
    converted = f"TRY_CAST(list_transform({items}, lambda {item}: {value}) AS {type_})"
    return let(items, source, case({f"len(list_filter({items}, lambda {item}: NOT {valid})) = 0": converted}))


def _struct(wanted: dict[str, str], fields: dict[str, tuple[str, str]], depth: int) -> str:
    inner = {name: _inner(wanted[name], *fields[name], depth) for name in wanted}
    packed = ", ".join(f"{quote(name)} := {value}" for name, (value, _) in inner.items())
    return case({" AND ".join(valid for _, valid in inner.values()): f"struct_pack({packed})"})
