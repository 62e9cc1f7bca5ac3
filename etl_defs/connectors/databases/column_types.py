"""What a database's column can hold, in DuckDB's terms, and how a value gets into one unchanged or not at all."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from etl_defs.contracts import Column, name_key
from etl_defs.contracts.readers import numbers, value_of
from etl_defs.contracts.readers.base import cell
from etl_defs.errors import ConfigError, nearest
from etl_defs.sql import any_of, case, matches, rewrite
from etl_defs.sql.types import (
    BLOB,
    BOOLEAN,
    JSON,
    MAX_DIGITS,
    NULL_TYPE,
    OPEN_DECIMAL,
    TEXT,
    TIMESTAMP,
    TIMESTAMPTZ,
    SqlType,
)

VALUE = "<value>"
"""Stands for the column's value in the SQL of a `DbType`."""
ISO_TIME = "[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-9]{2}(:[0-9]{2}([.][0-9]+)?)?(Z|[+-][0-9]{2}(:?[0-9]{2})?)?)?"
"""A date or a time in ISO 8601, as a regular expression that every database reads alike."""
ANY = SqlType("ANY")
"""The type of a column that keeps whatever it is given."""
JSON_STRING = r'"(?:[^"\\]|\\.)*"'
NOT_FINITE = f"NOT isfinite({VALUE})"


@dataclass(frozen=True)
class DbType:
    """The type of a column in a database."""

    declared: str
    """As the database spells it."""
    type: SqlType
    """The DuckDB type of its values. `OPEN_DECIMAL` is any number, and travels as text."""
    lossy: tuple[str, ...] = ()
    """Predicates in DuckDB's SQL for the values of that type which the column would not keep as they are."""
    read: str = VALUE
    """How to select it, in the database's SQL, where the plain column would come out inexact."""
    has_one_spelling: bool = True
    """False where the database keeps a value as it was written, so that converting it forgets how that was."""


DbTypes: TypeAlias = Mapping[str, DbType]


def text_type(declared: str, length: int | None = None, *lossy: str) -> DbType:
    """Databases refuse text that is too long, but cut it without a word if the excess is spaces."""
    too_long = [f"strlen({VALUE}) > {length} AND length({VALUE}) > {length}"] if length else []
    return DbType(declared, TEXT, (*lossy, *too_long))


def decimal_type(declared: str, precision: int, scale: int = 0) -> DbType:
    if 0 <= scale <= precision <= MAX_DIGITS:
        return DbType(declared, SqlType.decimal(precision, scale))
    shape = rf"[^.]*(\.\d{{0,{scale}}}0*)?" if scale >= 0 else rf"[+-]?(0*|\d*0{{{-scale}}})(\.0*)?"
    return DbType(declared, OPEN_DECIMAL, (f"NOT {matches(VALUE, shape)}",))


def time_type(declared: str, type_: SqlType, digits: int, *lossy: str) -> DbType:
    """`digits` counts the decimal places of its seconds."""
    too_fine = [f"epoch_us({VALUE}) % {10 ** (6 - digits)} <> 0"] if digits < 6 else []
    return DbType(declared, type_, (*lossy, *too_fine))


def column_named(name: str, columns: Iterable[str], owner: str) -> str:
    """The column of exactly this name, or else the only one that differs in case or spacing."""
    names = list(columns)
    found = [name] if name in names else [other for other in names if name_key(other) == name_key(name)]
    if len(found) != 1:
        raise ConfigError(f'{owner} has no column "{name}". {nearest(name, names)}')
    return found[0]


class Converted(NamedTuple):
    """An expression in DuckDB's SQL, in the type that a column takes."""

    value: str
    type: SqlType
    is_lossy: str = "false"
    """A predicate for the values that the conversion or the column would change."""


def convert(source: str, source_type: SqlType, db_type: DbType, alias: str | None = None) -> Converted:
    """Converts an expression to a column's type. Text is read as a contract would read it, and times are in UTC.

    With `alias`, the predicate takes the converted value from a column of that name, and does not convert it again.
    """
    value, type_, is_lossy = _cast(source, source_type, source_type if db_type.type == ANY else db_type.type)
    tests = [test.replace(VALUE, alias or value) for test in db_type.lossy]
    return Converted(value, type_, any_of([is_lossy, *tests]) if tests else is_lossy)


def _cast(source: str, source_type: SqlType, type_: SqlType) -> Converted:
    if source_type == type_:
        return Converted(source, type_)
    if source_type == NULL_TYPE or {source_type, type_} == {TIMESTAMPTZ, TIMESTAMP}:
        return Converted(f"CAST({source} AS {TEXT if type_ == OPEN_DECIMAL else type_})", type_)
    if (source_type, type_) == (BLOB, TEXT):
        return Converted(f"TRY(decode({source}))", TEXT, f"{source} IS NOT NULL AND TRY(decode({source})) IS NULL")
    if (source_type, type_) == (TEXT, BLOB):
        return Converted(f"encode({source})", BLOB)
    if type_ == TEXT:
        return Converted(as_text(source, source_type), TEXT)
    if source_type == BOOLEAN and type_.is_number:
        return _cast(f"CAST({source} AS TINYINT)", SqlType("TINYINT"), type_)
    return _read_as(source, source_type, type_)


def _read_as(source: str, source_type: SqlType, type_: SqlType) -> Converted:
    """By the readers of contracts, and stricter still where they let a value change."""
    column, losses = Column("", type_), []
    if source_type == TEXT and (type_ == OPEN_DECIMAL or type_.is_number):
        losses.append(matches(source, r"\s*[+-]?0\d.*"))  # With its leading zeros, it is a code.
    if type_ == OPEN_DECIMAL:
        text = f"CAST({source} AS VARCHAR)"
        plain = f"coalesce({numbers.plain_number(column, cell(column, text))}, {cell(column, text)})"
        return Converted(text if source_type.is_decimal else plain, TEXT, any_of(losses))
    read = value_of(column, source, source_type)
    value = read.sql
    if type_.is_float and source_type.is_float:
        value = case({f"isfinite({source})": value}, f"CAST({source} AS {type_})")
        losses.append(f"{value} <> {source} AND {significant_digits(value)} <> {significant_digits(source)}")
    elif type_.is_float:
        losses.append(f"{significant_digits(value)} <> {significant_digits(source)}")
    if source_type.contains("STRUCT") and type_ != JSON:  # The conversion drops the fields that the column lacks.
        losses.append(f"TRY_CAST({value} AS {source_type}) IS DISTINCT FROM {source}")
    losses.append(case({f"{value} IS NULL": f"{read.cell} IS NOT NULL"}))
    return Converted(value, type_, any_of(losses))


def is_infinity(text: str) -> str:
    """Whether the text is PostgreSQL's word for either end of time, which a contract does not read."""
    return f"{text} IN ('infinity', '-infinity')"


def as_text(value: str, type_: SqlType) -> str:
    return f"CAST(to_json({value}) AS VARCHAR)" if type_.is_nested else f"CAST({value} AS VARCHAR)"


def as_literal(value: str, type_: SqlType) -> str:
    """Text that a database reads as this value. A time loses its offset, which is always zero."""
    return as_text(f"CAST({value} AS TIMESTAMP)" if type_ == TIMESTAMPTZ else value, type_)


def significant_digits(number: str) -> str:
    digits = rewrite(f"CAST({number} AS VARCHAR)", "[eE].*|[^0-9]", "", "g")
    return f"trim({digits}, '0')"
