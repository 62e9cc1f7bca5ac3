"""Typed cells as text, spelt the way their column expects, so that one conversion serves every format."""

import math
import re
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple, TypeAlias

from etl_defs.contracts.frontends.table_schema import FORMATS
from etl_defs.contracts.model import Column
from etl_defs.contracts.writers import pattern_of, spelt_moment
from etl_defs.files.errors import Fault
from etl_defs.sql.types import OPEN_DECIMAL, TEXT


class Number(str):
    """A number's digits, with a decimal point."""


class Double(Number):
    """A sheet's number of many digits, of which the last may be the noise of binary arithmetic."""


class Unformatted(Double):
    """A number of a workbook whose formats cannot be seen, so that it may be shown in per cent."""


class Percentage(Number):
    """A number that its sheet shows in per cent: 0.19 for 19%."""


class Truncated(Number):
    """A whole number that was longer than a sheet can hold, so that zeros stand for its last digits."""


class Code(str):
    """A whole number that its sheet shows with leading zeros."""


class Unreadable(NamedTuple):
    """A cell that holds no value. `problem` goes on from the column's name."""

    rule: str
    text: str
    problem: str


class Covered(NamedTuple):
    """A cell that a merged cell covers, with the value of that one."""

    value: "Cell"


Cell: TypeAlias = str | bool | datetime | time | timedelta | Unreadable | Covered


class Undeclared(Column):
    """A column that no contract names. It is read as text."""


UNDECLARED = Undeclared("", TEXT)

NOISY_DIGITS = 12
"""A number with fewer significant digits is as someone typed it."""
NOISE_RUN = "0{7}|9{7}"
_NOISE = re.compile(rf"-?(?:[1-9]\d*\.|0\.0*(?=[1-9]))\d*?(?={NOISE_RUN})")
_SERIAL_DIGITS = 7
_IDENTIFIER = re.compile(
    r"(?:.*[\W_])?(?i:id|no|nr|key|code|ref|zip|postcode|year|jahr)\W*|.*[a-z](?:Id|ID|No)|#"
    r"|(?i:.*(?:number|nummer|[a-z]nr)\W*|order|invoice|account|customer|quarter|month|week|monat)"
)
"""The name of a column whose numbers nobody adds up."""


def spell(cell: Cell, column: Column) -> str | Fault:
    if isinstance(cell, Number | Code):
        return _number(cell, column)
    if isinstance(cell, str):
        return cell
    if isinstance(cell, Unreadable):
        return cell_fault(column.name, *cell)
    if isinstance(cell, Covered):
        return _covered(cell.value, column)
    if isinstance(cell, bool):
        words = column.true_values if cell else column.false_values
        return words[0] if column.type == "BOOLEAN" and words else str(cell).upper()
    if isinstance(cell, timedelta):
        return _duration(cell, column)
    return _moment(cell, column)


def cell_fault(column: str, rule: str, text: str, problem: str) -> Fault:
    return Fault(column, rule, text, f'Column "{column}": {problem}')


def _covered(value: Cell, column: Column) -> str | Fault:
    text = spell(value, column)
    if isinstance(text, Fault) or not _is_amount(value, column):
        return text
    problem = "the cell is merged with another, so its amount would count twice. Give each row its own value"
    return cell_fault(column.name, "merged_cell", text, problem)


def _is_amount(value: Cell, column: Column) -> bool:
    """Any number may be one, unless it is whole and its column is known to identify something."""
    if isinstance(column, Undeclared):
        return isinstance(value, Number) and not _IDENTIFIER.fullmatch(column.name)
    if column.sql_type.is_integer:
        return not (column.enum or column.format == "%Y" or _IDENTIFIER.fullmatch(column.name))
    return column.sql_type.is_number


def significant_digits(digits: str) -> int:
    return len(digits.replace(".", "").strip("-0"))


def _without_noise(digits: str, column: Column) -> str:
    """10000.1 - 10000 is 0.100000000000364 in a sheet, which shows 0.1."""
    type_ = column.type
    if significant_digits(digits) < NOISY_DIGITS or "." not in digits or type_.is_float:
        return digits
    value, places = Decimal(digits), type_.scale
    if type_.is_exact:
        if len(digits.partition(".")[2]) <= places:
            return digits
        rounded = round(value, places)
        if abs(rounded - value) >= Decimal(10) ** -(max(places, 2) + 4):
            return digits
    elif before_noise := _NOISE.match(digits):
        rounded = round(value, len(before_noise[0].partition(".")[2]))
    elif column.type == OPEN_DECIMAL and _is_residue(float(value)):
        return "0"
    else:
        return digits
    return f"{rounded.normalize() + 0:f}"


def _is_residue(value: float) -> bool:
    """What is left of a difference that should be zero is a few units of some last bit."""
    bits = math.frexp(value)[0] * 1024
    return abs(value) < 1e-8 and abs(bits - round(bits)) < 1e-9


def _number(digits: Number | Code, column: Column) -> str | Fault:
    if isinstance(digits, Unformatted) and not column.bare_number:
        problem = "the workbook's format hides whether the number is shown in per cent. Save the workbook as .xlsx"
        return cell_fault(column.name, "type", digits, problem)
    if isinstance(digits, Percentage) and not column.bare_number:
        digits = Double(f"{Decimal(digits).scaleb(2):f}")
    if isinstance(digits, Double | Percentage):
        digits = Number(_without_noise(digits, column))
    elif isinstance(digits, Truncated) and not column.type.is_float:
        problem = "the number is longer than the 15 digits that a sheet keeps, and has lost its end. Enter it as text"
        return cell_fault(column.name, "lost_digits", digits, problem)
    if column.type == TEXT:
        return digits
    if not column.type.is_temporal:
        return digits.replace(".", column.decimal_char) if isinstance(digits, Number) else str(int(digits))
    if pattern_of(column) and digits.isdigit() and len(digits) > _SERIAL_DIGITS:
        return digits  # 20260131 for %Y%m%d is no count of days.
    kind = "time" if column.type == "TIME" else "date"
    return cell_fault(column.name, "type", digits, f"the cell holds a plain number, not a {kind}. Enter it as a {kind}")


def _moment(moment: datetime | time, column: Column) -> str | Fault:
    is_day = isinstance(moment, datetime) and moment.time() == time() and not moment.tzinfo
    iso = moment.isoformat()[:10] if is_day else moment.isoformat()
    if not pattern_of(column):
        return iso
    if text := spelt_moment(column, moment):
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
    if FORMATS["duration"]["default"] in column.patterns:
        return f"{sign}PT{hours}H{minutes}M{seconds}{fraction}S"
    return f"{sign}{hours:02}:{minutes:02}:{seconds:02}{fraction}"
