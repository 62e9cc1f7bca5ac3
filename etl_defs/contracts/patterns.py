"""Carries regular expressions over to RE2, DuckDB's engine, in which \\d, \\w and \\s know only ASCII."""

import re
from functools import cache

import duckdb

_UNICODE = {"d": r"\p{Nd}", "w": r"\pL\pN\pM_", "s": r"\s\v\x85\pZ"}


@cache
def portable(regex: str) -> str | None:
    """The expression for RE2, or None if it cannot mean the same there, as with look-ahead and back-references."""
    translated, in_class = "", False
    for token in re.findall(r"(?s)\\.|\[:\w+:\]|\[\^?\]?|&&|--|.", regex):
        letter = token[1:] if token.startswith("\\") else ""
        members = _UNICODE.get(letter.lower())
        if letter in ("b", "B") or (in_class and (token in ("[", "[^", "&&", "--") or letter in ("W", "S"))):
            return None
        if letter == "D":
            token = r"\P{Nd}"
        elif members:
            token = members if in_class else f"[{'^' * letter.isupper()}{members}]"
        elif token.startswith("[") and not in_class:
            in_class = not token.startswith("[:")
        elif token == "]":
            in_class = False
        translated += token
    translated = re.sub(r"(\\\\)|\\u([0-9a-fA-F]{4})", lambda match: match[1] or rf"\x{{{match[2]}}}", translated)
    try:
        with duckdb.connect() as connection:
            connection.execute("SELECT regexp_matches('', ?)", [translated])
    except duckdb.Error:
        return None
    return None if "{," in translated else translated
