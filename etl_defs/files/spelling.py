"""Typed cells as text, spelt the way their column expects, so that one conversion serves every format."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple, TypeAlias

from etl_defs.contracts.model import TEXT, Column
from etl_defs.files.refusal import Fault


class Number(str):
    """A number's digits, with a decimal point."""


class Code(str):
    """A whole number that its sheet shows with leading zeros."""


class Unreadable(NamedTuple):
    """A cell that holds no value. `problem` goes on from the column's name."""

    rule: str
    text: str
    problem: str


Cell: TypeAlias = str | bool | datetime | time | timedelta | Unreadable

UNDECLARED = Column("", TEXT)
"""Stands for a column that no contract names."""

_SERIAL_DIGITS = 7


def spell(cell: Cell, column: Column) -> str | Fault:
    if isinstance(cell, Number | Code):
        return _number(cell, column)
    if isinstance(cell, str):
        return cell
    if isinstance(cell, Unreadable):
        return cell_fault(column.name, *cell)
    if isinstance(cell, bool):
        words = column.true_values if cell else column.false_values
        return words[0] if column.type == "BOOLEAN" and words else str(cell).upper()
    if isinstance(cell, timedelta):
        return _duration(cell, column)
    return _moment(cell, column)


def cell_fault(column: str, rule: str, text: str, problem: str) -> Fault:
    return Fault(column, rule, text, f'Column "{column}": {problem}')


def _is_temporal(column: Column) -> bool:
    return column.type.startswith(("DATE", "TIME")) and not column.type.endswith("]")


def _pattern(column: Column) -> str | None:
    return column.format if _is_temporal(column) and column.format != "any" else None


def _number(digits: Number | Code, column: Column) -> str | Fault:
    if column.type == TEXT:
        return digits
    if not _is_temporal(column):
        return digits.replace(".", column.decimal_char) if isinstance(digits, Number) else str(int(digits))
    pattern = _pattern(column)
    if pattern and digits.isdigit() and len(digits) > _SERIAL_DIGITS:  # 20260131 for %Y%m%d is no count of days.
        return digits
    kind = "time" if column.type == "TIME" else "date"
    return cell_fault(column.name, "type", digits, f"the cell holds a plain number, not a {kind}. Enter it as a {kind}")


def _moment(moment: datetime | time, column: Column) -> str | Fault:
    is_day = isinstance(moment, datetime) and moment.time() == time() and not moment.tzinfo
    iso = moment.isoformat()[:10] if is_day else moment.isoformat()
    pattern = _pattern(column)
    if not pattern:
        return iso
    full = moment if isinstance(moment, datetime) else datetime.combine(date(1900, 1, 1), moment)
    full = full.astimezone(UTC) if full.tzinfo else full.replace(tzinfo=UTC)
    with suppress(ValueError):
        text = full.strftime(pattern)
        if datetime.strptime(text, pattern).replace(tzinfo=UTC) == full:
            return text
    problem = "the cell holds more than the agreed format can, such as a time of day, seconds or another century"
    return cell_fault(column.name, "type", iso, problem)


def _duration(span: timedelta, column: Column) -> str | Fault:
    if column.type == "TIME" and timedelta() <= span < timedelta(days=1):
        return _moment((datetime.min + span).time(), column)
    sign, span = "-" * (span < timedelta()), abs(span)
    minutes, seconds = divmod(span // timedelta(seconds=1), 60)
    hours, minutes = divmod(minutes, 60)
    fraction = f".{span.microseconds:06}".rstrip(".0")
    return f"{sign}{hours:02}:{minutes:02}:{seconds:02}{fraction}"
