"""Regular expressions for RE2, DuckDB's engine, in which the classes of digits, words and spaces are only ASCII."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import duckdb

from etl_defs.sql import backtracking

_SPACES = r"\s\v\x85\pZ"
WORD = r"_\pL\pN\pM"
RUST_WORD = r"\pL\pM\p{Nd}\p{Nl}\p{Pc}\x{200C}\x{200D}"
"""What pydantic and Polars take for a word's characters."""

_TOKEN = r"(?s)\\.|\[:\w+:\]|\[\^?\]?|\(\?(?:<?[=!]|P=|>|\()|[*+?]\+|\{,|&&|--|."
_UNSUPPORTED = {
    r"\(\?[=!]": "a look-ahead",
    r"\(\?<[=!]": "a look-behind",
    r"\\[1-9k]|\(\?P=": "a back-reference",
    r"\\[bB<>]": "a word boundary",
    r"\(\?>": "an atomic group",
    r"\(\?\(": "a condition",
    r"[*+?]\+": "a possessive quantifier",
}
_UNSUPPORTED_IN_CLASS = {r"\\[WSb]": "an escape within a class"}
_AMBIGUOUS = {r"\{,": "a repeat without a lower bound", r"\\[icIC]": "a class of XML name characters"}
_AMBIGUOUS_IN_CLASS = {r"\[\^?|&&|--": "a class within a class"}
"""Engines differ in what these mean, so no path takes them."""


class UnsupportedPatternError(ValueError):
    """The expression is not valid, or cannot mean the same in RE2. The message goes on from "The pattern"."""


@cache
def translate(regex: str, word: str = WORD) -> str:
    """The expression for RE2. `word` is the inside of the class of a word's characters."""
    classes = {r"\d": r"\p{Nd}", r"\w": word, r"\s": _SPACES}
    translated = ""
    for token, in_class in _tokens(regex.replace(r"[\s\S]", "(?s:.)")):
        _refuse(token, _UNSUPPORTED_IN_CLASS | _AMBIGUOUS_IN_CLASS if in_class else _UNSUPPORTED | _AMBIGUOUS)
        if token == r"\D":
            token = r"\P{Nd}"
        elif members := classes.get(token.lower()):
            token = members if in_class else f"[{'^' * token.isupper()}{members}]"
        translated += token
    translated = re.sub(r"(\\\\)|\\u([0-9a-fA-F]{4})", lambda match: match[1] or rf"\x{{{match[2]}}}", translated)
    try:
        with duckdb.connect() as connection:
            connection.execute("SELECT regexp_matches('', ?)", [translated])
    except duckdb.Error as error:
        why = str(error).partition("Error: ")[2].replace(translated, regex).splitlines()[0]
        raise UnsupportedPatternError(f"is not valid ({why})") from None
    return translated


def compile_pattern(regex: str) -> tuple[str, bool]:
    """The expression for RE2 if there is one, and else for the slow path. With it comes whether that is needed."""
    with suppress(UnsupportedPatternError):
        return translate(regex), False
    for token, in_class in _tokens(regex):
        _refuse(token, _AMBIGUOUS_IN_CLASS if in_class else _AMBIGUOUS)
    try:
        backtracking.compiled(regex)
    except ValueError as error:
        raise UnsupportedPatternError(f"is not valid ({error})") from None
    return regex, True


def portable(regex: str, word: str = WORD) -> str | None:
    """As `translate`, but None where it raises."""
    try:
        return translate(regex, word)
    except UnsupportedPatternError:
        return None


def _tokens(regex: str) -> Iterator[tuple[str, bool]]:
    """Each token, and whether it stands within a class."""
    in_class = False
    for token in re.findall(_TOKEN, regex):
        yield token, in_class
        if token.startswith("[") and not in_class:
            in_class = not token.startswith("[:")
        elif token == "]":
            in_class = False


def _refuse(token: str, constructs: dict[str, str]) -> None:
    for construct, name in constructs.items():
        if re.fullmatch(construct, token):
            raise UnsupportedPatternError(f'has {name}, "{token}", which is not supported')
