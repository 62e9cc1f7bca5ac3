"""The types of MariaDB and MySQL."""

import re
from typing import Any

from etl_defs.connectors.databases.column_types import (
    JSON_STRING,
    NOT_FINITE,
    VALUE,
    Converted,
    DbType,
    convert,
    decimal_type,
    significant_digits,
    text_type,
    time_type,
)
from etl_defs.sql import case, matches, rewrite
from etl_defs.sql.types import BLOB, DATE, DOUBLE, FLOAT, JSON, TEXT, TIME, TIMESTAMP, SqlType

_INTEGERS = {"tinyint": "TINYINT", "smallint": "SMALLINT", "mediumint": "INTEGER", "int": "INTEGER", "bigint": "BIGINT"}
_TEXT_LENGTHS = {"tinytext": 2**8 - 1, "text": 2**16 - 1, "mediumtext": 2**24 - 1}
_BINARY_TYPES = re.compile(r"\w*(binary|blob|geom\w*|point|linestring|polygon)|vector")

# The protocol's codes for types, flags and character sets.
_NAMES = {1: "tinyint", 2: "smallint", 3: "int", 8: "bigint", 9: "mediumint", 10: "date", 13: "year", 16: "bit"}
_NAMES |= {4: "float", 5: "double", 245: "json"}
_TIMES = {7: "timestamp", 11: "time", 12: "datetime"}
_DECIMAL, _UNSIGNED, _BINARY = 246, 32, 63


def declared_type(field: Any) -> str:
    """For a column of a query, as far as reading needs to know it."""
    code, is_unsigned = field.type_code, bool(field.flags & _UNSIGNED)
    if code in _NAMES:
        return _NAMES[code] + " unsigned" * is_unsigned
    if code in _TIMES:
        return f"{_TIMES[code]}({min(field.scale, 6)})"
    if code == _DECIMAL:
        return f"decimal({field.length - bool(field.scale) - (not is_unsigned)},{field.scale})"
    return "longblob" if field.charsetnr == _BINARY else "longtext"


def db_type(declared: str, is_nullable: bool = True) -> DbType:
    """`declared` is as `SHOW COLUMNS` spells it."""
    name = re.split(r"\W", declared)[0]
    sizes = _sizes(declared)
    if name in _INTEGERS:
        return DbType(declared, SqlType("U" * ("unsigned" in declared) + _INTEGERS[name]))
    if name == "decimal":
        return decimal_type(declared, *sizes)
    if name in ("float", "double"):
        rounded = [f"round({VALUE}, {sizes[1]}) <> {VALUE}"] if sizes[1:] else []
        read = f"CAST({VALUE} AS DOUBLE)" if name == "float" else VALUE  # A FLOAT is printed with only six digits.
        return DbType(declared, FLOAT if name == "float" else DOUBLE, (NOT_FINITE, *rounded), read)
    if name in ("datetime", "timestamp", "time"):
        becomes_now = [f"{VALUE} IS NULL"] if name == "timestamp" and not is_nullable else []
        return time_type(declared, TIME if name == "time" else TIMESTAMP, sizes[0] if sizes else 0, *becomes_now)
    if name == "date":
        return DbType(declared, DATE)
    if name == "year":
        return DbType(declared, SqlType("SMALLINT"), (f"{VALUE} BETWEEN 1 AND 99",))
    if name == "bit":
        return DbType(declared, SqlType("UBIGINT"), read=f"{VALUE} + 0")
    if name == "json":
        return DbType(declared, JSON, (_has_long_number(VALUE),), f"CAST({VALUE} AS CHAR)")
    if _BINARY_TYPES.fullmatch(name):
        return DbType(declared, BLOB, (f"octet_length({VALUE}) <> {sizes[0]}",) if name == "binary" else ())
    length = sizes[0] if sizes else _TEXT_LENGTHS.get(name)
    loses_padding = [f"suffix({VALUE}, ' ')"] if name == "char" else []
    return text_type(declared, length, *loses_padding, *_non_members(declared))


def to_time_column(source: str, source_type: SqlType, column: DbType) -> Converted:
    """A `TIME` is also a duration of up to 838 hours either way, which DuckDB's `TIME` cannot hold."""
    [digits] = _sizes(column.declared) or [0]
    shape = rf"-?([0-7]?\d\d|8[0-2]\d|83[0-8]):[0-5]\d:[0-5]\d(\.\d{{0,{digits}}}0*)?"
    if source_type.kind == "INTERVAL":
        length = f"abs(epoch_us({source}))"
        parts = f"{length} // 3600000000, {length} // 60000000 % 60, {length} // 1000000 % 60, {length} % 1000000"
        text = f"printf('%s%02d:%02d:%02d.%06d', if(epoch_us({source}) < 0, '-', ''), {parts})"
        return Converted(text, TEXT, f"NOT {matches(text, shape)} OR datepart('month', {source}) <> 0")
    clock = convert(source, source_type, column)
    value = case({matches(source, shape): source}, f"CAST({clock.value} AS VARCHAR)")
    return Converted(value, TEXT, f"NOT {matches(source, shape)} AND ({clock.is_lossy})")


def _sizes(declared: str) -> list[int]:
    found = re.match(r"\w+\(([\d,]+)\)", declared)
    return [int(size) for size in found[1].split(",")] if found else []


def _non_members(declared: str) -> tuple[str, ...]:
    """An enum or a set also takes its values in another case, and their numbers."""
    kind, _, members = declared.removesuffix(")").partition("(")
    if kind == "set":
        return (f"NOT list_has_all(['', {members}], string_split({VALUE}, ','))",)
    return (f"{VALUE} NOT IN ({members})",) if kind == "enum" else ()


def _has_long_number(json: str) -> str:
    """MySQL's JSON keeps a fraction as a double. MariaDB's is text."""
    without_strings = rewrite(f"CAST({json} AS VARCHAR)", JSON_STRING, "", "g")
    return rf"""len(list_filter(
        regexp_extract_all({without_strings}, '\d[\d.eE+-]*'),
        lambda n: {significant_digits("TRY_CAST(n AS DOUBLE)")} <> {significant_digits("n")}
            AND NOT (regexp_full_match(n, '\d+') AND TRY_CAST(n AS BIGINT) IS NOT NULL)
    )) > 0"""
