"""Reads dates and times. DuckDB's casts take "epoch" and year 25, so they only get text of a checked shape."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from etl_defs.contracts.model import Column
from etl_defs.contracts.readers.base import Fault, Reader
from etl_defs.sql import case, escape, extract, let, literal, matches, rewrite
from etl_defs.sql.types import (
    DATE,
    TIME,
    TIMESTAMP,
    TIMESTAMPTZ,
    SqlType,
)

NOUNS = {DATE: "date", TIME: "time", TIMESTAMP: "date and time", TIMESTAMPTZ: "date and time"}
ORDERS = tuple(f"%{first}{mark}%{second}{mark}%Y" for mark in "./-" for first, second in ("dm", "md"))
"""The spellings that `format: any` takes only where the column proves them, in pairs of rivals."""

_YEAR = r"(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_DATE = rf"{_YEAR}-\d\d-\d\d"
_CLOCK = r"(?:[01]\d|2[0-3]):\d\d(?::\d\d(?:\.\d{1,6}0*)?)?"
_OFFSET = r"[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?"
_ISO = {
    DATE: rf"{_DATE}(?:[T ]00:00(?::00(?:\.0+)?)?(?:Z|\+00(?::?00)?)?)?",
    TIME: rf"{_CLOCK}(?:Z|\+00(?::?00)?)?",
}
_MOMENT = rf"{_DATE}(?:[T ]{_CLOCK}(?:Z| ?{_OFFSET})?)?"
_DAY_AND_MONTH = r"\d\d?[./-]\d\d?[./-]\d{4}"
_ANY_CLOCK = r"\d\d?:\d\d.*"
_UNAMBIGUOUS = (
    *(f"%Y{mark}%m{mark}%d" for mark in "-/."),
    *(f"%d{mark}%{month}{mark.strip('.')}%Y" for month in "bB" for mark in (" ", "-", ". ")),
    *(f"%{month} %d{comma} %Y" for month in "bB" for comma in (",", "")),
)
_DIRECTIVES = {
    "Y": (_YEAR, "YYYY"),
    "y": (r"\d\d", "YY"),
    "m": (r"\d\d?", "MM"),
    "d": (r"\d\d?", "DD"),
    "j": (r"\d{3}", "DDD"),
    "H": (r"\d\d?", "hh"),
    "I": (r"\d\d?", "hh"),
    "M": (r"\d\d", "mm"),
    "S": (r"\d\d", "ss"),
    "f": (r"\d{1,6}", "ffffff"),
    "p": ("[AaPp][Mm]", "AM"),
    "b": ("[A-Za-z]{3}", "Mon"),
    "B": ("[A-Za-z]+", "Month"),
    "a": ("[A-Za-z]{3}", "Day"),
    "A": ("[A-Za-z]+", "Weekday"),
    "z": (f"(?:Z|{_OFFSET})", "+hh:mm"),
    "%": ("%", "%"),
}


def format_fault(pattern: str, type_: SqlType) -> str | None:
    """Why a strptime pattern cannot be a column's format."""
    used = re.findall("%(.?)", pattern)
    if unknown := [letter for letter in used if letter not in _DIRECTIVES]:
        return f'"%{unknown[0]}" is not supported. Choose from: {" ".join(f"%{key}" for key in _DIRECTIVES)}.'
    if type_ == TIME:
        if not {"H", "I"} & set(used) or not set(used) <= set("HIMSfp%"):
            return 'The format of a time holds an hour and no date or offset, as in "%H:%M".'
    elif not {"Y", "y"} & set(used):
        return 'The format must hold a year, as in "%d.%m.%Y".'
    if ("I" in used) != ("p" in used):
        return '"%I" and "%p" belong together. The hour of a 24-hour clock is "%H".'
    if twice := [letter for letter in used if letter != "%" and used.count(letter) > 1]:
        return f'The format holds "%{twice[0]}" twice. The month is "%m" and the minute "%M".'
    if "M" in used and not {"H", "I"} & set(used):
        return '"%M" is the minute. The month is "%m".'
    return None


def reader(column: Column) -> Reader:
    type_, noun, faults = column.type, NOUNS[column.type], partial(_faults, column)
    if column.format is None:
        return Reader(noun, partial(_iso, type_), partial(_fast_paths, type_), faults, _ISO.get(type_, _MOMENT))
    if column.format == "any":
        return Reader(noun, partial(_any, column), partial(_fast_paths_of_any, column), faults)
    formatted = partial(_formatted, type_, column.format)
    return Reader(noun, lambda text: case(formatted(text)), formatted, faults, _shape(column.format))


def reader_in_unit(column: Column) -> Reader:
    """For a timestamp in seconds, milliseconds or nanoseconds, to which a cast would round."""
    micro = reader(replace(column, type=TIMESTAMP))
    cast = f"TRY_CAST(__micro AS {column.type})"

    def read(text: str) -> str:
        exact = let("__micro", micro.read(text), case({f"{cast}::TIMESTAMP = __micro": cast}))
        fine = matches(text, rf"{_DATE}[T ](?:[01]\d|2[0-3]):\d\d:\d\d\.\d{{7,9}}")
        return case({fine: f"TRY_CAST({text} AS TIMESTAMP_NS)"}, exact) if column.type == "TIMESTAMP_NS" else exact

    return Reader(micro.noun, read, faults=micro.faults)


def day_part(text: str) -> str:
    """The text without its time of day."""
    return rewrite(text, rf"(?:T|,? +){_ANY_CLOCK}$", "")


def parsed(text: str, pattern: str) -> str:
    """The timestamp that a text spells by this strptime pattern, or null."""
    return case(_formatted(TIMESTAMP, pattern, text))


def _fast_paths(type_: SqlType, text: str) -> dict[str, str]:
    if type_ in _ISO:
        return {matches(text, _DATE if type_ == DATE else _CLOCK): f"TRY_CAST({text} AS {type_})"}
    # A cast without a time zone takes half the time.
    return {
        **_to_the_second(type_, text, "T"),
        **_to_the_second(type_, text, " "),
        matches(text, rf"{_DATE}(?:[T ]{_CLOCK}Z?)?"): from_utc(type_, f"TRY_CAST({text} AS TIMESTAMP)"),
        matches(text, rf"{_DATE}[T ]{_CLOCK}{_OFFSET}"): _zoned(type_, text),
    }


def _to_the_second(type_: SqlType, text: str, mark: str) -> dict[str, str]:
    """Quicker than a regular expression. The digits stand where strptime would also take a space."""
    shaped = f"strlen({text}) = 19 AND {text} GLOB '[1-9]???-??-?[0-9]{mark}[0-9]?:??:?[0-9]'"
    return {shaped: from_utc(type_, f"try_strptime({text}, '%Y-%m-%d{mark}%H:%M:%S')")}


def _fast_paths_of_any(column: Column, text: str) -> dict[str, str]:
    proven = (_formatted(column.type, order, text) for order in column.orders or ())
    return {test: value for branch in (*proven, _fast_paths(column.type, text)) for test, value in branch.items()}


def _zoned(type_: SqlType, text: str) -> str:
    return _from_zoned(type_, f"TRY_CAST({text} AS TIMESTAMPTZ)")


def _iso(type_: SqlType, text: str) -> str:
    if type_ in _ISO:
        return case({matches(text, _ISO[type_]): f"TRY_CAST({text} AS {type_})"})
    joined = f"replace(replace({text}, ' +', '+'), ' -', '-')"
    return case({matches(text, _MOMENT): _zoned(type_, joined)})


def _formatted(type_: SqlType, pattern: str, text: str) -> dict[str, str]:
    if "%z" in pattern:
        with_offset = rewrite(text, r"Z(\PL|$)", r"+00\1")
        moment = _from_zoned(TIMESTAMP, f"try_strptime({with_offset}, {literal(pattern)})")
    else:
        moment = f"try_strptime({text}, {literal(pattern)})"
    if type_ == DATE and re.search("%[HI]", pattern):
        moment = let("__moment", moment, case({"__moment::TIME = TIME '00:00'": "__moment"}))
    for weekday in re.findall("%[aA]", pattern) if "%z" not in pattern else ():  # UTC may be on another day.
        agrees = f"contains(lower({text}), lower(strftime(__moment, '{weekday}')))"
        moment = let("__moment", moment, case({agrees: "__moment"}))
    return {matches(text, _shape(pattern)): from_utc(type_, moment)}


def _any(column: Column, text: str) -> str:
    """Respells the text in ISO 8601, and reads that."""
    twelve_hours = "try_strptime(replace(__clock, ' ', ''), ['%I:%M%p', '%I:%M:%S%p'])::TIME::VARCHAR"
    clock = case(
        {matches("__clock", r"\d\d?(?::\d\d){1,2} ?[AaPp][Mm]"): twelve_hours}, rewrite("__clock", r"^\d:", r"0\0")
    )
    if column.type == TIME:
        return let("__iso", let("__clock", text, clock), _iso(TIME, "__iso"))
    spellings = (*(column.orders or ()), *_UNAMBIGUOUS)  # in this order, or 06/02/2025 might be in year 6
    day_first, month_first = _first_of("__day", ORDERS[::2]), _first_of("__day", ORDERS[1::2])
    day = case(
        {
            matches("__day", "|".join(map(_shape, spellings))): _first_of("__day", spellings),
            matches("__day", r"(?:19|20)\d{6}"): "try_strptime(__day, '%Y%m%d')",
            matches("__day", _DAY_AND_MONTH): case({f"{day_first} = {month_first}": day_first}),
        }
    )
    time_of_day = let("__clock", extract(text, rf"(?:T| )({_ANY_CLOCK})$", 1), clock)
    iso = f"rtrim({let('__day', day_part(text), day)}::DATE::VARCHAR || ' ' || {time_of_day})"
    return case({f"regexp_matches({text}, '[0-9]{{4}}')": let("__iso", iso, _iso(column.type, "__iso"))})


def _first_of(text: str, patterns: Iterable[str]) -> str:
    return f"try_strptime({text}, [{', '.join(map(literal, patterns))}])"


def from_utc(type_: SqlType, timestamp: str) -> str:
    if type_ == TIMESTAMPTZ:
        return f"make_timestamptz(epoch_us({timestamp}))"
    return timestamp if type_ == TIMESTAMP else f"CAST({timestamp} AS {type_})"


def _from_zoned(type_: SqlType, zoned: str) -> str:
    return zoned if type_ == TIMESTAMPTZ else f"make_timestamp(epoch_us({zoned}))"


def _shape(pattern: str) -> str:
    """The regular expression for a strptime pattern. Numbers that touch each other have their full width."""

    def part(match: re.Match[str]) -> str:
        if not match[1]:
            return escape(match[0])
        touches = re.search("%[YymdjHIMS]$", pattern[: match.start()]) or re.match(
            "%[YymdjHIMS]", pattern[match.end() :]
        )
        regex = _DIRECTIVES[match[1]][0]
        return r"\d\d" if touches and regex == r"\d\d?" else regex

    return re.sub("(?s)%(.)|.", part, pattern)


def _faults(column: Column, text: str) -> list[Fault]:
    type_, invalid = column.type, f"is not a valid {NOUNS[column.type]}"
    faults = []
    if column.format in (None, "any"):
        agreed = {DATE: "YYYY-MM-DD", TIME: "hh:mm:ss"}.get(type_, "YYYY-MM-DD hh:mm:ss")
        faults += [
            Fault(matches(text, _ISO.get(type_, _MOMENT)), "impossible", invalid),
            Fault(matches(text, r".*:\d\d\.\d{6}0*[1-9].*"), "too_precise", "is more precise than a microsecond"),
        ]
    else:
        agreed = re.sub("%(.)", lambda match: _DIRECTIVES[match[1]][1], column.format)
        if type_ != DATE or not re.search("%[HI]", column.format):
            faults.append(Fault(matches(text, _shape(column.format)), "impossible", invalid))
    if type_ == DATE:
        timed = matches(text, rf".*\d[T ]{_ANY_CLOCK}") + f" AND NOT contains({text}, '00:00:00')"
        faults.append(Fault(timed, "time_of_day", "has a time of day; the agreed format is a date alone"))
    faults.append(
        Fault(matches(text, r"\d{1,5}(?:\.\d+)?"), "plain_number", f"is a plain number, not a {NOUNS[type_]}")
    )
    if column.format != "any":
        words = f"{invalid}; the agreed format is {agreed}"
        return [*faults, Fault(matches(text, r".*\d.*"), "other_format", words), Fault("true", "invalid", words)]
    unproven = [pattern for pattern in ORDERS if pattern not in (column.orders or ())]
    readable = f"{_first_of(day_part(text), unproven)} IS NOT NULL"
    words = f"is ambiguous: the column does not show whether the day or the month comes first; write it as {agreed}"
    return [*faults, Fault(f"{matches(day_part(text), _DAY_AND_MONTH)} AND {readable}", "ambiguous", words)]
