"""What a database's column can hold, in DuckDB's terms, and how a value gets into one unchanged or not at all."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from etl_defs.contracts import Column, name_key, numbers
from etl_defs.contracts.model import OPEN_DECIMAL, TEXT, TIMESTAMP
from etl_defs.contracts.text import case, cell, matches, rewrite
from etl_defs.contracts.values import is_nested, value_of
from etl_defs.errors import ConfigError, nearest
from etl_defs.sql import NULL_TYPE, any_of, decimal_size

VALUE = "<value>"
"""Stands for the value in a database type's SQL."""
ANY = "ANY"
"""The type of a column that keeps whatever it is given."""
NAIVE = "TIMESTAMP"
JSON_STRING = r'"(?:[^"\\]|\\.)*"'
NOT_FINITE = f"NOT isfinite({VALUE})"


@dataclass(frozen=True)
class DbType:
    declared: str
    """The type as the database spells it."""
    type: str
    """The DuckDB type of its values. `OPEN_DECIMAL` is any number, and travels as text."""
    lossy: tuple[str, ...] = ()
    """Predicates in DuckDB's SQL for the values of that type which the column would not keep as they are."""
    read: str = VALUE
    """How to select it, in the database's SQL, where the plain column would come out inexact."""


DbTypes: TypeAlias = Mapping[str, DbType]


def text_type(declared: str, length: int | None = None, *lossy: str) -> DbType:
    """Databases refuse text that is too long, unless the excess is spaces."""
    return DbType(
        declared, TEXT, (*lossy, *([f"strlen({VALUE}) > {length} AND length({VALUE}) > {length}"] if length else []))
    )


def decimal_type(declared: str, precision: int, scale: int) -> DbType:
    if 0 <= scale <= precision <= numbers.MAX_DIGITS:
        return DbType(declared, f"DECIMAL({precision},{scale})")
    shape = rf"[^.]*(\.\d{{0,{scale}}}0*)?" if scale >= 0 else rf"[+-]?(0*|\d*0{{{-scale}}})(\.0*)?"
    return DbType(declared, OPEN_DECIMAL, (f"NOT {matches(VALUE, shape)}",))


def time_type(declared: str, type_: str, digits: int, *lossy: str) -> DbType:
    """`digits` counts the decimal places of its seconds."""
    return DbType(
        declared, type_, (*lossy, *([f"epoch_us({VALUE}) % {10 ** (6 - digits)} <> 0"] if digits < 6 else []))
    )


def column_named(name: str, columns: Iterable[str], owner: str) -> str:
    """The column of exactly this name, or else the only one that differs in case or spacing."""
    names = list(columns)
    found = [name] if name in names else [other for other in names if name_key(other) == name_key(name)]
    if len(found) != 1:
        raise ConfigError(f'{owner} has no column "{name}". {nearest(name, names)}')
    return found[0]


class Fit(NamedTuple):
    value: str
    type: str
    lost: str
    """A predicate for the values that the conversion or the column would change."""


def fit(source: str, source_type: str, db_type: DbType, alias: str | None = None) -> Fit:
    """Converts an expression to a column's type. Text is read as a contract would read it, and times are in UTC.

    With `alias`, the predicate takes the converted value from a column of that name, and does not convert it again.
    """
    value, type_, lost = _cast(source, source_type, db_type)
    tests = [test.replace(VALUE, alias or value) for test in db_type.lossy]
    return Fit(value, type_, any_of([lost, *tests]) if tests else lost)


def _cast(source: str, source_type: str, db_type: DbType) -> Fit:
    type_ = source_type if db_type.type == ANY else db_type.type
    if source_type == type_:
        return Fit(source, type_, "false")
    if source_type == NULL_TYPE or {source_type, type_} == {TIMESTAMP, NAIVE}:
        return Fit(f"CAST({source} AS {TEXT if type_ == OPEN_DECIMAL else type_})", type_, "false")
    if type_ == TEXT:
        text = _as_text(source, source_type)
        return Fit(text, TEXT, f"{source} IS NOT NULL AND {text} IS NULL" if source_type == "BLOB" else "false")
    if source_type == "BOOLEAN" and numbers.is_number(type_):
        return _cast(f"CAST({source} AS TINYINT)", "TINYINT", db_type)
    return _converted(source, source_type, type_)


def _as_text(source: str, source_type: str) -> str:
    if source_type == "BLOB":
        return f"TRY(decode({source}))"
    return f"CAST({f'to_json({source})' if is_nested(source_type) else source} AS VARCHAR)"


def _converted(source: str, source_type: str, type_: str) -> Fit:
    column, text = Column("", type_), f"CAST({source} AS VARCHAR)"
    losses = []
    if source_type == TEXT and (type_ == OPEN_DECIMAL or numbers.is_number(type_)):
        losses.append(matches(source, r"\s*[+-]?0\d.*"))  # With its leading zeros, it is a code.
    if type_ == OPEN_DECIMAL:
        number = cell(column, text)
        value = text if decimal_size(source_type) else f"coalesce({numbers.plain(column, number)}, {number})"
        return Fit(value, TEXT, any_of(losses))
    if type_ == "BLOB" and source_type == TEXT:
        return Fit(f"encode({source})", type_, "false")
    converted = value_of(column, source, source_type)
    value = converted.sql
    if type_ in numbers.FLOATS:
        if source_type in numbers.FLOATS:
            value = case({f"isfinite({source})": value}, f"CAST({source} AS {type_})")
        unequal = f"{value} <> {source} AND " if source_type in numbers.FLOATS else ""
        losses.append(f"{unequal}{significant_digits(value)} <> {significant_digits(source)}")
    if "STRUCT" in source_type and type_ != "JSON":  # The conversion drops the fields that the column lacks.
        losses.append(f"TRY_CAST({value} AS {source_type}) IS DISTINCT FROM {source}")
    losses.append(case({f"{value} IS NULL": f"{converted.cell} IS NOT NULL"}))
    return Fit(value, type_, any_of(losses))


def significant_digits(number: str) -> str:
    return f"""trim({rewrite(f"CAST({number} AS VARCHAR)", "[eE].*|[^0-9]", "", "g")}, '0')"""
