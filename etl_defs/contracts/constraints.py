"""Compiles a column's constraints to checks on its typed value."""

import json
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from decimal import MAX_PREC, ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction
from typing import Any

from etl_defs.contracts.messages import label, value_message
from etl_defs.contracts.model import Check, Column, Pattern
from etl_defs.contracts.readers import value_of
from etl_defs.sql import case, literal, literals, matches, rewrite
from etl_defs.sql.backtracking import matches_slowly
from etl_defs.sql.types import (
    BLOB,
    JSON,
    TEXT,
    SqlType,
)

_EXACT = Context(prec=MAX_PREC)
_LISTED = 10
_SHORT_LIST = 16


def constraint_checks(column: Column, typed: str) -> Iterator[Check]:
    for rules, is_range in ((_format_rules, False), (_range_rules, True), (_rules_within, False)):
        for rule, broken, fault in rules(column, typed):
            message = value_message(column.name, _display(column, typed), literal(fault))
            yield Check(column.name, rule, broken, message, f"{label(column.name)} {fault}", is_range)


def constant(value: Any, type_: SqlType) -> str:
    """A Python value as SQL of this type, or null if it is none."""
    if type_ == TEXT:
        return literal(str(value))
    if isinstance(value, datetime):
        value = (value.astimezone(UTC) if value.tzinfo else value).replace(tzinfo=None)
    if type_.is_integer and isinstance(value, float):
        value = Decimal(value)
    if isinstance(value, Decimal):
        value = f"{value:f}"
    if type_.is_float:
        return f"'{float(value)}'::{type_}"
    if isinstance(value, bytes):
        return f"from_hex('{value.hex()}')"
    text = json.dumps(value, default=str) if type_ == JSON or isinstance(value, list | tuple | dict) else str(value)
    return value_of(Column("", type_), literal(text), TEXT).sql


def _format_rules(column: Column, typed: str) -> Iterator[tuple[str, str, str]]:
    type_ = column.sql_type
    if column.enum is not None:
        broken = f"{typed} IS NOT NULL AND NOT {_among(typed, column.enum, type_)}"
        yield "enum", broken, f"is not one of {_listed(column.enum)}"
    for rule in column.other_rules:
        yield rule.name, rule.broken.format(typed), rule.fault
    if column.excluded:
        yield "excluded", _among(typed, column.excluded, type_), f"must not be any of {_listed(column.excluded)}"
    text = typed if type_ == TEXT else f"CAST({typed} AS VARCHAR)"
    for pattern in column.patterns:
        found = matches(text, pattern.regex) if pattern.whole else f"regexp_matches({text}, {literal(pattern.regex)})"
        if pattern.backtracks:
            found = matches_slowly(text, pattern.regex)
        if pattern.also:
            found = case({found: f"coalesce({pattern.also(text)}, false)", f"{text} IS NOT NULL": "false"})
        yield "pattern", f"NOT {found}", _mismatch(pattern)
    length, unit = f"length({typed})", "character" if type_ == TEXT else "item"
    if type_ == JSON:
        length = f"(json_array_length({typed}) + len(json_keys({typed})))"
    elif type_ == BLOB:
        length, unit = f"octet_length({typed})", "byte"
    # Empty text is missing, so it never gets here.
    if (least := column.min_length) and (least > 1 or type_ != TEXT or column.keeps_empty):
        yield "minLength", f"{length} < {least}", f"has fewer than {least} {unit}{'s' * (least != 1)}"
    if (most := column.max_length) is not None:
        yield "maxLength", f"{length} > {most}", f"has more than {most} {unit}{'s' * (most != 1)}"


def _rules_within(column: Column, typed: str) -> Iterator[tuple[str, str, str]]:
    """Those of a nested value's parts, at any depth."""
    for part in column.parts:
        if column.type.is_list:
            item = f"__item{len(column.type)}"  # The type of any list within is shorter.
            for rule, broken, fault in _rules_of_part(part, item):
                yield rule, f"len(list_filter({typed}, lambda {item}: {broken})) > 0", f"has an item that {fault}"
        else:
            for rule, broken, fault in _rules_of_part(part, f"struct_extract({typed}, {literal(part.name)})"):
                yield rule, f"({typed} IS NOT NULL AND ({broken}))", f'has a field "{part.name}" that {fault}'


def _rules_of_part(part: Column, value: str) -> Iterator[tuple[str, str, str]]:
    if part.required:
        yield "required", f"{value} IS NULL", "is missing"
    for rules in (_format_rules, _range_rules, _rules_within):
        yield from rules(part, value)


def _mismatch(pattern: Pattern) -> str:
    if pattern.hint:
        return f"is not in the agreed format ({pattern.hint})"
    return f"is not {pattern.meaning}" if pattern.meaning else f"does not match the pattern {pattern.shown}"


def _range_rules(column: Column, typed: str) -> Iterator[tuple[str, str, str]]:
    type_ = column.sql_type
    number = type_.is_number
    less, more = ("less", "greater") if number else ("earlier", "later")
    for rule, limit, operator, fault in (
        ("minimum", column.minimum, "<", f"is {less} than"),
        ("exclusiveMinimum", column.exclusive_minimum, "<=", f"is not {more} than"),
        ("maximum", column.maximum, ">", f"is {more} than"),
        ("exclusiveMaximum", column.exclusive_maximum, ">=", f"is not {less} than"),
    ):
        if limit is not None:
            yield rule, _compared(typed, type_, operator, limit), f"{fault} {_spelt(limit)}"
    if column.multiple_of is not None:
        step = Decimal(str(column.multiple_of))
        yield "multipleOf", _has_remainder(typed, type_, step), f"is not a multiple of {_spelt(step)}"


def _among(typed: str, allowed: tuple[Any, ...], type_: SqlType) -> str:
    if type_ == TEXT and allowed:
        return _among_texts(typed, sorted(map(str, allowed)))
    return f"list_contains([{', '.join(constant(value, type_) for value in allowed)}]::{type_}[], {typed})"


def _among_texts(typed: str, in_order: list[str]) -> str:
    """A binary search, since in a condition DuckDB compares a value with each of a list's items."""
    if len(in_order) <= _SHORT_LIST:
        return f"{typed} IN {literals(in_order)}"
    lower, upper = in_order[: len(in_order) // 2], in_order[len(in_order) // 2 :]
    return case({f"{typed} < {literal(upper[0])}": _among_texts(typed, lower)}, _among_texts(typed, upper))


def _compared(typed: str, type_: SqlType, operator: str, limit: Any) -> str:
    if type_.is_float:
        return f"({typed} {operator} {constant(limit, type_)} OR isnan({typed}))"
    if not type_.is_number:
        return f"{typed} {operator} {constant(limit, type_)}"
    # The limit moves to the nearest value of the column's type, for a comparison in that type.
    exact = Decimal(str(limit))
    beyond = f"{typed} IS NOT NULL" if (exact > 0) == operator.startswith("<") else "false"
    if exact.is_infinite():
        return beyond
    unit = Decimal(1).scaleb(-type_.scale)
    nearest = exact.quantize(unit, ROUND_CEILING if operator in ("<", ">=") else ROUND_FLOOR, _EXACT)
    return f"{typed} {operator} '{nearest or Decimal(0):f}'::{type_}" if _fits(nearest, type_) else beyond


def _has_remainder(typed: str, type_: SqlType, step: Decimal) -> str:
    if type_.is_float:
        # This is pydantic's own tolerance.
        size = f"'{float(step)!r}'::DOUBLE"
        return f"isfinite({typed}) AND abs({typed} - round({typed} / {size}) * {size}) > 1e-9::DOUBLE"
    units = Fraction(step) * 10**type_.scale
    return f"replace(CAST({typed} AS VARCHAR), '.', '')::HUGEINT % {units.numerator} <> 0"


def _fits(number: Decimal, type_: SqlType) -> bool:
    if type_.is_decimal:
        return bool(number.copy_abs() < 10**type_.whole_digits)
    least, greatest = type_.bounds
    return least <= number <= greatest


def _display(column: Column, typed: str) -> str:
    """A wide decimal without the zeros that its type added."""
    return rewrite(f"CAST({typed} AS VARCHAR)", r"(\.\d\d\d*?)0*$", r"\1") if column.sql_type.scale > 2 else typed


def _spelt(value: Any) -> str:
    if isinstance(value, Decimal):
        return f"{value:f}"
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _listed(allowed: tuple[Any, ...]) -> str:
    more = f" and {len(allowed) - _LISTED} more" if len(allowed) > _LISTED else ""
    return ", ".join(f'"{_spelt(value)}"' for value in allowed[:_LISTED]) + more
