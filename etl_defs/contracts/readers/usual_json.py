"""JSON as programs usually write it, which DuckDB can read into a nested type in one step and without loss."""

import json

from etl_defs.sql import escape, literal
from etl_defs.sql.types import BIGINT, BOOLEAN, DOUBLE, TEXT, SqlType

_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt])*"'
_EXACT = {
    TEXT: _STRING,
    BOOLEAN: "true|false",
    BIGINT: r"0|-?[1-9]\d{0,17}",
    DOUBLE: r"0|-?[1-9]\d{0,14}|-?(?:0|[1-9]\d{0,19})\.\d{1,20}",
}
"""The types that DuckDB reads as we do, with the spellings for which that holds."""
_SHORT_NUMBER = r"0|-?[1-9]\d{0,14}|-?(?:0|[1-9]\d{0,8})\.\d{1,6}"
"""DuckDB passes a number through a double on its way to text. That keeps fifteen digits."""
_LONGEST_FORM = 20_000


def usual_form(type_: SqlType) -> str | None:
    """A regular expression, if the type has one. An object may lack keys and have them in any order."""
    if not all(each.endswith("[]") or each.is_struct or not each.is_nested for each in type_.walk()):
        return None
    form = _form(type_)
    return form if len(form) <= _LONGEST_FORM else None


def parsed_type(type_: SqlType) -> SqlType:
    """It has text where our own readers must convert a value."""
    return type_.with_leaves(lambda leaf: leaf if leaf in _EXACT else TEXT)


def parsed(text: str, type_: SqlType) -> str:
    """The value of a text in the usual form, in the `parsed_type`."""
    return f"from_json({text}, {literal(json.dumps(_structure(parsed_type(type_))))})"


def _form(type_: SqlType) -> str:
    if type_.is_list:
        return _sequence(r"\[", f"(?:null|{_form(type_.item)})", r"\]")
    if type_.is_struct:
        members = (
            f"{escape(json.dumps(name, ensure_ascii=False))}: ?(?:null|{_form(field)})"
            for name, field in type_.fields.items()
        )
        return _sequence(r"\{", f"(?:{'|'.join(members)})", r"\}")
    return _EXACT.get(type_) or (f"{_STRING}|{_SHORT_NUMBER}" if type_.is_number else _STRING)


def _sequence(opening: str, member: str, closing: str) -> str:
    return f"{opening}(?:{member}(?:, ?{member})*)?{closing}"


def _structure(type_: SqlType) -> object:
    if type_.is_list:
        return [_structure(type_.item)]
    return {name: _structure(field) for name, field in type_.fields.items()} if type_.is_struct else type_
