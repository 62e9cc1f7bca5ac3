"""Converts a value of any type to a column's type, exactly or not at all.

Each type has a module with its reader of text, and a line in `reader_for`.
"""

import re
from dataclasses import replace
from functools import partial

from etl_defs.contracts.model import Column
from etl_defs.contracts.readers import blobs, booleans, json, numbers, times, uuids, zones
from etl_defs.contracts.readers.base import Reader, Value, cell, read
from etl_defs.contracts.readers.nested import Nested
from etl_defs.sql import case
from etl_defs.sql.types import BLOB, BOOLEAN, DATE, DOUBLE, JSON, NULL_TYPE, TEXT, TIMESTAMP, TIMESTAMPTZ, UUID, SqlType

_READERS = {UUID: uuids.READER, BLOB: blobs.READER, JSON: json.READER}


def reader_for(column: Column) -> Reader:
    type_ = column.sql_type
    if type_.is_number:
        return numbers.reader(column)
    if column.time_zone:
        return zones.in_zone(times.reader(column), column.time_zone)
    if type_ in times.NOUNS:
        return times.reader(column)
    if type_.is_timestamp:
        return times.reader_in_unit(column)
    if type_ == BOOLEAN:
        return booleans.reader(column)
    if type_.is_nested:
        return Reader(f"{'list' if type_.is_list else 'object'} of the agreed type", partial(_NESTED.from_text, column))
    noun = "text" if type_ == TEXT else type_.lower()
    return _READERS.get(type_) or Reader(noun, lambda text: f"TRY_CAST({text} AS {type_})")


def value_of(column: Column, source: str, source_type: str) -> Value:
    """Converts the expression `source`, whose DuckDB type is `source_type`."""
    type_, source_type = column.sql_type, SqlType(source_type)
    if source_type == NULL_TYPE:
        return Value(f"CAST(NULL AS {type_})", "NULL")
    if source_type.is_float and not type_.is_number:
        source = case({f"NOT isnan({source})": source})  # That is how pandas says that a value is missing.
    if source_type.is_nested or not _is_judged_by_its_text(column):
        if source_type == type_ != TEXT:
            return Value(source, source)
        if source_type.is_nested:
            reader = reader_for(column)
            return Value(_NESTED.from_nested(type_, source, source_type), source, Reader(reader.noun, reader.read))
        if _casts_exactly(source_type, type_) and not column.time_zone:
            return Value(_cast(source, source_type, type_), source, reader_for(Column(column.name, type_)))
    if type_ == JSON and source_type != TEXT:
        return Value(f"to_json({source})", source)
    column, text = as_text(column, source, source_type)
    if type_ == TEXT:
        return Value(cell(column, text), cell(column, text))
    reader = reader_for(column)
    if type_.is_nested:
        is_marker = any(marker.startswith(("[", "{")) for marker in column.missing_values)
        value = case({} if is_marker else _NESTED.fast_paths(type_, text), reader.read(cell(column, text)))
    else:
        value = read(column, reader, text)
    if source_type.is_float and type_.is_integer:
        # Beyond that, a float stands for several integers.
        value = case({f"abs({source}) <= {2 ** (53 if source_type == DOUBLE else 24)}": value})
    return Value(value, cell(column, text), reader)


def as_text(column: Column, source: str, source_type: SqlType) -> tuple[Column, str]:
    """The source as text, and the column that reads it: typed values are in DuckDB's spelling, not the agreed one."""
    if source_type == TEXT:
        return column, source
    column, text = replace(column, keeps_empty=False), f"CAST({source} AS VARCHAR)"
    if source_type == JSON:
        # Numbers stay as they are written, since unpacking them would make doubles of them.
        return column, case({f"""starts_with({text}, '"')""": f"{source} ->> '$'"}, f"nullif({text}, 'null')")
    if source_type == BLOB:
        return column, f"coalesce(TRY(decode({source})), {text})"
    if source_type.is_number:
        unmarked = replace(column, positive_marks=(), negative_marks=())
        return replace(unmarked, decimal_char=".", group_char=None, bare_number=True), text
    if source_type == BOOLEAN:
        return replace(column, true_values=("true",), false_values=("false",)), text
    return replace(column, format=None) if source_type.is_temporal else column, text


_NESTED = Nested(value_of)


def _is_judged_by_its_text(column: Column) -> bool:
    """A typed value can be a marker such as -999 or 9999-12-31, and an integer can be no year."""
    is_year = column.format == "%Y" and column.type.is_integer
    return is_year or any(re.match(r"-?\d", marker) for marker in column.missing_values)


def _cast(source: str, source_type: SqlType, type_: SqlType) -> str:
    cast = f"TRY_CAST({source} AS {type_})"
    if (source_type, type_) == (TIMESTAMP, TIMESTAMPTZ):  # The cast asks a calendar. Only infinity needs it.
        return f"coalesce({times.from_utc(type_, source)}, {cast})"
    return cast


def _casts_exactly(source_type: SqlType, type_: SqlType) -> bool:
    """Whether the cast gives the same value, or else null."""
    if type_ == TIMESTAMPTZ:
        return source_type in (DATE, TIMESTAMP, "TIMESTAMP_S", "TIMESTAMP_MS")
    if source_type.is_integer:
        return type_.is_number
    return source_type.is_decimal and type_.is_decimal and source_type.scale <= type_.scale
