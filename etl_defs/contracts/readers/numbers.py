"""Reads numbers exactly. DuckDB's casts round and accept too much, so each one's text is checked."""

from dataclasses import replace
from functools import partial

from etl_defs.contracts.model import Column
from etl_defs.contracts.readers import signs
from etl_defs.contracts.readers.base import SPACE, Fault, Reader
from etl_defs.contracts.readers.units import BUILT_IN, without_units
from etl_defs.sql import case, escape, extract, let, literal, matches, rewrite
from etl_defs.sql.types import (
    SqlType,
)

_QUICK_DIGITS = 18
"""Such a decimal fits 64 bits."""

_MINUS = "\u2212"
_EXPONENT = rf"(?:[eE][+{_MINUS}-]?0*\d{{1,3}})?"
_APOSTROPHES = "'\u2019"
_LONG = 10**11
"""From here on, Excel saves an integer with six digits and an exponent."""
_CUT_BY_EXCEL = r"-?[1-9]\.\d{4,5}E\+(?:1[1-9]|[2-9]\d)"
_NAMES = {".": "point", ",": "comma", " ": "space", "'": "apostrophe"}


def reader(column: Column) -> Reader:
    type_ = column.sql_type
    if column.format == "%Y":
        return Reader("year", lambda text: case({matches(text, r"\d{4}"): f"TRY_CAST({text} AS {type_})"}))
    noun = "whole number" if type_.is_integer else "number"
    shape = f"[+{_MINUS}-]?{_unsigned(column)}" if column.bare_number and not column.negative_marks else Reader.shape
    return Reader(noun, partial(_read, column), partial(_fast_paths, column), partial(_faults, column), shape)


def plain_number(column: Column, text: str) -> str:
    """The number with a decimal point and no groups, unit or exponent, or null if the text is no number."""
    return let("__number", _standard(column, text), _without_exponent("__number"))


def _without_exponent(number: str) -> str:
    parts = literal(r"^([+-]?)(\d*)\.?(\d*)[eE](.*)")
    zeros = "repeat('0', abs(__parts.power::INTEGER))"
    digits = f"{zeros} || __parts.whole || __parts.fraction || {zeros}"
    point = "strlen(__parts.whole) + greatest(2 * __parts.power::INTEGER, 0)"
    shifted = let(
        "__parts",
        f"regexp_extract({number}, {parts}, ['sign', 'whole', 'fraction', 'power'])",
        f"__parts.sign || left({digits}, {point}) || '.' || substr({digits}, {point} + 1)",
    )
    return case({f"contains({number}, 'e') OR contains({number}, 'E')": shifted}, number)


def _fast_paths(column: Column, text: str) -> dict[str, str]:
    type_ = column.sql_type
    if column.negative_marks:
        return _marked_fast_paths(column, text)
    if type_.is_integer:
        return {matches(text, r"-?\d+"): f"TRY_CAST({text} AS {type_})"}
    value = f"TRY_CAST({_repunctuated(column, text)} AS {type_})"
    usual = {matches(text, f"-?{usual_figure(column)}"): value}
    if type_.is_float or type_.precision > _QUICK_DIGITS or _repunctuated(column, text) != text:
        return usual
    # Quicker than a regular expression: a cast has changed nothing if DuckDB spells its result like that again.
    return {f"starts_with({value}::VARCHAR, {text})": value, **usual}


def _marked_fast_paths(column: Column, text: str) -> dict[str, str]:
    def value(digits: str) -> str:
        return f"TRY_CAST({_repunctuated(column, digits)} AS {column.sql_type})"

    unmarked = {} if signs.needs_mark(column) else _fast_paths(_unmarked(column), text)
    return unmarked | signs.fast_paths(column, text, usual_figure(column), value)


def usual_figure(column: Column) -> str:
    """A regular expression for the unsigned numbers that a cast reads exactly."""
    type_ = column.sql_type
    precision, scale = (60, 30) if type_.is_float else (type_.precision, type_.scale)
    whole = rf"\d{{1,{precision - scale}}}" if precision > scale else "0"
    if column.group_char:
        whole = f"(?:{whole}|{_grouped(escape(column.group_char))})"
    fraction = rf"(?:{escape(column.decimal_char)}\d{{1,{scale}}})?" if scale else ""
    return whole + fraction


def _unmarked(column: Column) -> Column:
    return replace(column, positive_marks=(), negative_marks=())


def _read(column: Column, text: str) -> str:
    type_ = column.sql_type
    if type_.is_float:
        number = f"TRY_CAST({_standard(column, text)} AS {type_})"
        return let("__float", number, case({"isfinite(__float)": "__float"}))
    scale = type_.scale
    shortest = rewrite("__plain", r"^(?:\+|(-))?0*(\d*?)(?:(\.\d*[1-9])0*|\.0*)?$", r"\10\2\3")
    fits = matches("__plain", rf"[+-]?\d*(?:\.\d{{0,{scale}}}0*)?")
    value = case({f"{fits} AND NOT {_has_lost_digits(type_, '__number')}": f"TRY_CAST({shortest} AS {type_})"})
    return let("__number", _standard(column, text), let("__plain", _without_exponent("__number"), value))


def _has_lost_digits(type_: SqlType, number: str) -> str:
    """Whether an exponent stands for the last digits of a long integer. A measurement may be that round."""
    if not type_.is_integer:
        return matches(number, _CUT_BY_EXCEL)
    power = f"TRY_CAST({extract(number, '[eE](.*)', 1)} AS INTEGER)"
    places = f"strlen({extract(number, '[.]([0-9]*)', 1)})"
    return f"coalesce({power} > {places} AND abs(TRY_CAST({number} AS DOUBLE)) >= {_LONG}, false)"


def _faults(column: Column, text: str) -> list[Fault]:
    type_ = column.sql_type
    number = _standard(column, text)
    faults = []
    if not type_.is_float:
        scale = type_.scale
        too_fine = matches(plain_number(column, text), rf".*\.\d{{{scale}}}0*[1-9]\d*")
        lost = "has lost its last digits, as happens to long numbers in a spreadsheet; write out every digit"
        faults += [
            Fault(too_fine, "too_precise", _too_fine(scale)),
            Fault(let("__number", number, _has_lost_digits(type_, "__number")), "lost_digits", lost),
        ]
    faults.append(Fault(f"{number} IS NOT NULL", "too_large", _too_large(type_)))
    if column.negative_marks:
        faults += signs.faults(column, text, partial(_standard, _unmarked(column)))
        text = signs.without_mark(column, text)
    faults += _punctuation_faults(column, text if column.bare_number else without_units(column, text))
    figure = r"[\d.,]*\d"
    sign = "is not a valid number; write a minus sign in front"
    if column.bare_number:
        unit = rf"-?(?:{BUILT_IN})\p{{Zs}}?-?{figure}|-?{figure}\p{{Zs}}?(?:{BUILT_IN})"
        bare = "has a currency or per cent sign; the agreed format is the bare number"
        return [
            *faults,
            Fault(matches(text, rf"{figure}-|\({figure}\)|\p{{Pd}} ?{figure}"), "sign", sign),
            Fault(matches(text, unit), "unit", bare),
        ]
    allowed = ", ".join(["a currency", "%", *column.units])
    mark = (
        f"has a mark that could be a sign or a multiple; write the full amount, with a minus sign if it is negative, "
        f"and nothing beside it but one of: {allowed}"
    )
    return [*faults, Fault(matches(text, rf"\D+{figure}\D*|{figure}\D+"), "unit", mark)]


def _punctuation_faults(column: Column, text: str) -> list[Fault]:
    mark = column.decimal_char
    other = "," if mark == "." else "."
    sign = f"[+{_MINUS}-]?"
    groups = _grouped(f"[.,{_APOSTROPHES}{SPACE}]")
    agreed = f"a {_named(column.group_char)}" if column.group_char else "none"
    grouped = Fault(
        matches(text, rf"{sign}{groups}(?:{escape(mark)}\d+)?"),
        "thousands_separator",
        f"has a thousands separator; the agreed format uses {agreed}",
    )
    whole = _grouped(f"[{escape(mark)}{_APOSTROPHES}{SPACE}]")
    foreign = matches(text, rf"{sign}(?:\d*|{whole}){escape(other)}\d+")
    if column.sql_type.is_integer:
        return [grouped, Fault(foreign, "too_precise", _too_fine(0))]
    words = f"has a decimal {_NAMES[other]}; the agreed format uses a {_named(mark)}"
    return [Fault(foreign, f"decimal_{_NAMES[other]}", words), grouped]


def _too_fine(scale: int) -> str:
    return f"has more than {scale} decimal place{'s' * (scale > 1)}" if scale else "is not a whole number"


def _too_large(type_: SqlType) -> str:
    digits = f"is too large: it may have {type_.whole_digits} digits before the decimal mark"
    return digits if type_.is_decimal else "is out of range"


def _named(char: str) -> str:
    return _NAMES.get(char, f'"{char}"')


def _unsigned(column: Column) -> str:
    """A regular expression for a number as this column spells it."""
    mark = escape(column.decimal_char)
    whole = rf"\d+|{_grouped(_separator(column.group_char))}" if column.group_char else r"\d+"
    return rf"(?:(?:{whole})(?:{mark}\d*)?|{mark}\d+){_EXPONENT}"


def _separator(char: str) -> str:
    """Programs differ in which space or apostrophe they write."""
    if char.isspace():
        return r"\p{Zs}"
    return f"[{_APOSTROPHES}]" if char in _APOSTROPHES else escape(char)


def _grouped(separator: str) -> str:
    """In thousands, or in lakhs and crores."""
    western = rf"[1-9]\d{{0,2}}(?:{separator}\d{{3}})+"
    indian = rf"[1-9]\d?(?:{separator}\d\d)+{separator}\d{{3}}"
    return f"(?:{western}|{indian})"


def _standard(column: Column, text: str) -> str:
    """The number as DuckDB spells numbers, or null if the text is none."""
    if column.negative_marks:
        return signs.signed(column, text, partial(_standard, _unmarked(column)))
    text = f"replace({text}, '{_MINUS}', '-')"
    if column.bare_number:
        return _bare(column, text)
    # A minus counts only after a digit: "95.-" is how a round amount is written.
    negative = r"^(?:\(\p{Zs}*(.*?)\p{Zs}*\)|(.*\d)\p{Zs}*-|-\p{Zs}+(.*))$"
    return let("__signed", rewrite(without_units(column, text), negative, r"-\1\2\3"), _bare(column, "__signed"))


def _bare(column: Column, text: str) -> str:
    digits = rewrite(text, _separator(column.group_char), "", "g") if column.group_char else text
    digits = _repunctuated(replace(column, group_char=None), digits)
    return case({matches(text, f"[+-]?{_unsigned(column)}"): digits})


def _repunctuated(column: Column, text: str) -> str:
    if column.group_char:
        text = f"replace({text}, {literal(column.group_char)}, '')"
    return text if column.decimal_char == "." else f"replace({text}, {literal(column.decimal_char)}, '.')"
