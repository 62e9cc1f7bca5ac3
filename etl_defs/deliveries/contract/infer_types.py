"""Drafting a field's type and spelling from all of its sample values."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from etl_defs.contracts import Column, convert
from etl_defs.database import Database
from etl_defs.sql import literal, quote
from etl_defs.sql.types import DATE, TEXT, TIME, TIMESTAMPTZ, SqlType

_WHOLE = r"0|[1-9]\d{0,14}"
"""Longer runs of digits, and those with leading zeros, are codes."""
_MARKS = [(".", None), (",", None), (".", ","), (",", "."), (".", "'"), (",", " "), (".", " ")]
_CODE_NAME = re.compile(r"(?i)(?:\b|_)(?:no|nr|code|account|zip|plz|postcode|phone|sku)\.?$|(?:konto|nummer|datum)\b")
_ISO_TYPES = {"date": DATE, "datetime": TIMESTAMPTZ, "time": TIME}
_DAYS = [
    *(
        mark.join(order)
        for mark in "./-"
        for year in ("%Y", "%y")
        for order in (("%d", "%m", year), ("%m", "%d", year))
    ),
    *(mark.join((year, "%m", "%d")) for mark in "./-" for year in ("%Y", "%y")),
    *(f"%d{mark}{month}{mark}%Y" for mark in " -" for month in ("%b", "%B")),
    *(f"{month} %d, %Y" for month in ("%b", "%B")),
]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_TEXT = {"type": "string"}


class Guess(NamedTuple):
    properties: dict[str, Any]
    remark: str | None = None


def guess_fields(db: Database, query: str, names: Sequence[str], usual_mark: str | None) -> dict[str, Guess]:
    """`usual_mark` is the decimal mark that the kind of file implies, if any."""
    types = db.columns(query)
    readings = {name: _readings(db, query, name, types[name]) for name in names}
    proven = {found[0].get("decimalChar", ".") for found in readings.values() if _is_one_number(found)}
    mark = proven.pop() if len(proven) == 1 else usual_mark
    return {name: _choose(found, mark) for name, found in readings.items()}


def _is_one_number(readings: list[dict[str, Any]]) -> bool:
    return len(readings) == 1 and readings[0]["type"] == "number"


def _choose(readings: list[dict[str, Any]], mark: str | None) -> Guess:
    if not readings:
        return Guess(_TEXT, "empty in the sample")
    if len(readings) == 1:
        return Guess(readings[0])
    if readings[0]["type"] != "number":
        formats = " or ".join(f'"{reading["format"]}"' for reading in readings)
        return Guess(_TEXT, f"looks like type: {readings[0]['type']}, with format: {formats}. Which is it?")
    if agreeing := [reading for reading in readings if reading.get("decimalChar", ".") == mark]:
        return Guess(agreeing[0])
    return Guess(_TEXT, "looks like type: number. Is its mark the decimalChar or the groupChar?")


def _readings(db: Database, query: str, name: str, type_: SqlType) -> list[dict[str, Any]]:
    """The rival ways to read every value. There are none for an empty column."""
    if type_.is_nested:
        return [{"type": "array" if type_.is_list else "object"}]
    cells = f"(SELECT trim({quote(name)}::VARCHAR) AS cell FROM ({query})) WHERE cell <> ''"
    found = db.rows(f"SELECT cell FROM {cells} LIMIT 1")
    if not found:
        return []
    first: str = found[0][0]

    def holds(predicate: str) -> bool:
        return not db.rows(f"SELECT 1 FROM {cells} AND NOT coalesce({predicate}, false) LIMIT 1")

    def all_match(pattern: str) -> bool:
        return bool(re.fullmatch(pattern, first)) and holds(f"regexp_full_match(cell, {literal(pattern)})")

    def all_convert(type_: str, format_: str | None = None) -> bool:
        value = convert(Column(name, _ISO_TYPES[type_], format=format_), "cell", TEXT, "typed").value
        return holds(f"({value}) IS NOT NULL")

    if all_match("true|True|TRUE|false|False|FALSE"):
        return [{"type": "boolean"}]
    if all_match(f"-?(?:{_WHOLE})"):
        return [_TEXT if _CODE_NAME.search(name) else {"type": "integer"}]
    numbers: dict[str, dict[str, Any]] = {}
    for mark, group in _MARKS:
        if mark not in numbers and all_match(_number(mark, group)):
            spelling = {"decimalChar": None if mark == "." else mark, "groupChar": group}
            numbers[mark] = {"type": "number"} | {key: char for key, char in spelling.items() if char}
    if numbers:
        return list(numbers.values())[: 1 if all_match(r"[-\d' ]+") else 2]
    if re.match(r"\d{4}-|\d\d:", first):
        kinds = ["date"] if not type_.is_timestamp and all_match("[^:]*") else ["datetime", "time"]
        if kind := next(filter(all_convert, kinds), None):
            return [{"type": kind}]
    moments = [
        {"type": kind, "format": day + clock}
        for day in _DAYS
        for clock in _CLOCKS
        if _spells(first, day + clock) and all_convert(kind := "datetime" if clock else "date", day + clock)
    ]
    return moments[: 1 if re.search("[A-Za-z]{3}", first) else None] or [_TEXT]


def _number(mark: str, group: str | None) -> str:
    grouped = rf"|[1-9]\d{{0,2}}(?:[{group}]\d{{3}}){{1,4}}" if group else ""
    return rf"-?(?:{_WHOLE}{grouped})(?:[{mark}]\d{{1,20}})?|-?\d(?:[{mark}]\d{{1,9}})?[eE][+-](?:0?\d|1[0-2])"


def _spells(text: str, pattern: str) -> bool:
    with suppress(ValueError):
        return bool(datetime.strptime(text, pattern))
    return False
