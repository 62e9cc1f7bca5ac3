"""Reads numbers exactly. DuckDB's casts round and accept too much, so each one's text is checked."""

from functools import partial

from etl_defs.contracts.model import Column
from etl_defs.contracts.text import SPACE, Reader, case, escape, let, matches, rewrite
from etl_defs.sql import decimal_size, literal

_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
INTEGERS = {sign + name: bits for name, bits in _BITS.items() for sign in ("", "U")}
FLOATS = frozenset({"FLOAT", "DOUBLE"})
MAX_DIGITS = 38
_QUICK_DIGITS = 18
"""Such a decimal fits 64 bits."""

_EXPONENT = r"(?:[eE][+-]?0*\d{1,3})?"
_CHANGES_THE_VALUE = r"(?i)(?:.*\PL)?(?:cr|dr|k|tsd|mio|mrd|mn|bn|thousand|[mb]illions?)(?:\PL.*)?"
"""A credit or debit mark, or a multiple, which is no unit to drop."""
_NOT_IN_UNIT = r"\d+\p{Pd}−()<>≤≥~≈"  # noqa: RUF001 (a minus sign)
_NAMES = {".": "point", ",": "comma", " ": "space", "'": "apostrophe"}


def is_number(type_: str) -> bool:
    return type_ in INTEGERS or type_ in FLOATS or decimal_size(type_) is not None


def reader(column: Column) -> Reader:
    type_ = column.sql_type
    if column.format == "%Y":
        return Reader("year", lambda text: case({matches(text, r"\d{4}"): f"TRY_CAST({text} AS {type_})"}))
    noun = "whole number" if type_ in INTEGERS else "number"
    return Reader(noun, partial(_read, column), partial(_usual, column), partial(_faults, column), _shape(column))


def plain(column: Column, text: str) -> str:
    """The number with a decimal point and no groups, unit or exponent, or null if the text is no number."""
    parts = literal(r"^([+-]?)(\d*)\.?(\d*)[eE](.*)")
    zeros = "repeat('0', abs(__parts.power::INTEGER))"
    digits = f"{zeros} || __parts.whole || __parts.fraction || {zeros}"
    point = "strlen(__parts.whole) + greatest(2 * __parts.power::INTEGER, 0)"
    shifted = let(
        "__parts",
        f"regexp_extract(__number, {parts}, ['sign', 'whole', 'fraction', 'power'])",
        f"__parts.sign || left({digits}, {point}) || '.' || substr({digits}, {point} + 1)",
    )
    unshifted = case({"contains(__number, 'e') OR contains(__number, 'E')": shifted}, "__number")
    return case({_is_number(column, text): let("__number", _standard(column, text), unshifted)})


def _usual(column: Column, text: str) -> dict[str, str]:
    type_ = column.sql_type
    if type_ in INTEGERS:
        return {matches(text, r"-?\d+"): f"TRY_CAST({text} AS {type_})"}
    precision, scale = decimal_size(type_) or (60, 30)
    whole = rf"\d{{1,{precision - scale}}}" if precision > scale else "0"
    if column.group_char:
        whole = f"(?:{whole}|{_grouped(column.group_char)})"
    fraction = rf"(?:{escape(column.decimal_char)}\d{{1,{scale}}})?" if scale else ""
    value = f"TRY_CAST({_repunctuated(column, text)} AS {type_})"
    usual = {matches(text, f"-?{whole}{fraction}"): value}
    if precision > _QUICK_DIGITS or _repunctuated(column, text) != text:
        return usual
    # Quicker than a regular expression: a cast has changed nothing if DuckDB spells its result like that again.
    return {f"starts_with({value}::VARCHAR, {text})": value, **usual}


def _read(column: Column, text: str) -> str:
    type_ = column.sql_type
    if type_ in FLOATS:
        number = f"TRY_CAST({_standard(column, text)} AS {type_})"
        return case({_is_number(column, text): let("__float", number, case({"isfinite(__float)": "__float"}))})
    scale = (decimal_size(type_) or (0, 0))[1]
    shortest = rewrite("__plain", r"^(?:\+|(-))?0*(\d*?)(?:(\.\d*[1-9])0*|\.0*)?$", r"\10\2\3")
    fits = matches("__plain", rf"[+-]?\d*(?:\.\d{{0,{scale}}}0*)?")
    return let("__plain", plain(column, text), case({fits: f"TRY_CAST({shortest} AS {type_})"}))


def _faults(column: Column, text: str) -> dict[str, str]:
    type_, mark = column.sql_type, column.decimal_char
    scale = (decimal_size(type_) or (0, 0))[1]
    too_fine = f"has more than {scale} decimal place{'s' * (scale > 1)}" if scale else "is not a whole number"
    shape = _shape(column)
    other = "," if mark == "." else "."
    groups = rf"[+-]?[1-9]\d{{0,2}}(?:[.,'’{SPACE}]\d{{3}})+(?:{escape(mark)}\d+)?"  # noqa: RUF001
    foreign_mark = f"has a decimal {_NAMES[other]}; the agreed format uses a {_named(mark)}"
    agreed_groups = f"a {_named(column.group_char)}" if column.group_char else "none"
    faults = {}
    if type_ not in FLOATS:
        fraction = matches(plain(column, text), rf".*\.\d{{{scale}}}0*[1-9]\d*")
        faults[case({matches(text, shape): fraction})] = too_fine
    faults[_is_number(column, text)] = _too_large(type_)
    foreign = matches(text, rf"[+-]?(?:\d*|\d{{1,3}}(?:[{escape(mark)}'{SPACE}]\d{{3}})+){escape(other)}\d+")
    if type_ not in INTEGERS:
        faults[foreign] = foreign_mark
    faults[matches(text, groups)] = f"has a thousands separator; the agreed format uses {agreed_groups}"
    faults.setdefault(foreign, too_fine)
    faults[matches(text, r"[\d.,]*\d-|\([\d.,]*\d\)")] = "is not a valid number; write a minus sign in front"
    if column.bare_number:
        faults[matches(text, r"-?\p{Sc} ?-?[\d.,]*\d|-?[\d.,]*\d\p{Zs}?[%\p{Sc}]")] = (
            "has a currency or per cent sign; the agreed format is the bare number"
        )
    return faults


def _too_large(type_: str) -> str:
    size = decimal_size(type_)
    return (
        f"is too large: it may have {size[0] - size[1]} digits before the decimal mark" if size else "is out of range"
    )


def _named(char: str) -> str:
    return _NAMES.get(char, f'"{char}"')


def _shape(column: Column) -> str:
    """A number as this column spells it. The groups are the sign and the rest, without any unit."""
    mark = escape(column.decimal_char)
    whole = r"\d+"
    if column.group_char:
        whole += "|" + _grouped(column.group_char, any_space=True)
    number = rf"(?:{whole})(?:{mark}\d*)?"
    if column.bare_number:
        return rf"([+-]?)((?:{number}|{mark}\d+){_EXPONENT})"
    # A unit holds nothing that could be a sign, and "Fr.95" is neither 95 nor 0.95.
    before = rf"(?:[^{_NOT_IN_UNIT}]*[^{_NOT_IN_UNIT}.,{mark}])?"
    return rf"(?:([+-]){before}|{before}([+-]?))({number}{_EXPONENT})[^{_NOT_IN_UNIT}]*"


def _is_number(column: Column, text: str) -> str:
    shaped = matches(text, _shape(column))
    return shaped if column.bare_number else f"{shaped} AND NOT {matches(text, _CHANGES_THE_VALUE)}"


def _grouped(char: str, any_space: bool = False) -> str:
    separator = r"\p{Zs}" if any_space and char.isspace() else escape(char)
    return rf"[1-9]\d{{0,2}}(?:{separator}\d{{3}})+"


def _standard(column: Column, text: str) -> str:
    """Text of the column's shape, as DuckDB spells numbers."""
    if not column.bare_number:
        text = rewrite(text, f"^{_shape(column)}$", r"\1\2\3")
    if column.group_char and column.group_char.isspace():
        text = rewrite(text, r"\p{Zs}", "", "g")
    return _repunctuated(column, text)


def _repunctuated(column: Column, text: str) -> str:
    if column.group_char:
        text = f"replace({text}, {literal(column.group_char)}, '')"
    return text if column.decimal_char == "." else f"replace({text}, {literal(column.decimal_char)}, '.')"
