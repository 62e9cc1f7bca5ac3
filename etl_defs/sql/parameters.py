"""Finds each `$name` in an author's SQL, outside its strings and comments, for any database."""

import re
from collections.abc import Callable

STANDARD_QUOTING = r"""\b[eE]'(?:[^'\\]|\\.)*' | '[^']*' | "[^"]*" | `[^`]*` | \$(?P<tag>\w*)\$.*?\$(?P=tag)\$"""
"""The strings and quoted names of DuckDB and PostgreSQL, as a verbose pattern."""

_COMMENT = r"--[^\r\n]* | /\*.*?\*/"


def parameters_in(sql: str, quoting: str = STANDARD_QUOTING) -> list[str]:
    return [token["name"] for token in _tokens(quoting).finditer(sql) if token["name"]]


def replace_parameters(sql: str, replacement: Callable[[str], str], quoting: str = STANDARD_QUOTING) -> str:
    """The SQL with `replacement(name)` for each `$name`. It loses a closing semicolon, so that more can follow it."""

    def replace(token: re.Match[str]) -> str:
        if token["name"]:
            return replacement(token["name"])
        return "" if token["end"] else token[0]

    replaced = _tokens(quoting).sub(replace, sql)
    return f"{replaced}\n" if "--" in sql or "#" in sql else replaced  # The line break ends a trailing comment.


def _tokens(quoting: str) -> re.Pattern[str]:
    name, end = r"(?<![\w$])\$(?P<name>[^\W\d]\w*)", rf"(?P<end>;)(?=(?>[\s;]|{_COMMENT})*+\Z)"
    return re.compile(f"{_COMMENT} | {quoting} | {name} | {end}", re.VERBOSE | re.DOTALL)
