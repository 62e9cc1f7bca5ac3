"""A statement with its values kept apart from its text, until a driver binds them."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from etl_defs.errors import ConfigError, nearest

VALUE = "\0"
"""Where a value belongs. No SQL holds this character."""

STANDARD_QUOTING = r"""\b[eE]'(?:[^'\\]|\\.)*' | '[^']*' | "[^"]*" | `[^`]*` | \$(?P<tag>\w*)\$.*?\$(?P=tag)\$"""


@dataclass(frozen=True)
class Statement:
    text: str
    values: tuple[object, ...] = ()

    def spelt(self, marker: Callable[[int], str]) -> str:
        """The text with a marker for each value, by its position from 0."""
        positions = count()
        return re.sub(VALUE, lambda _: marker(next(positions)), self.text)


def parameters_in(query: str, quoting: str = STANDARD_QUOTING) -> list[str]:
    return [token["name"] for token in _tokens(quoting).finditer(query) if token["name"]]


def bound(query: str, params: Mapping[str, object], quoting: str) -> Statement:
    """Takes each `$parameter` out of an author's query. A list stands for its items in parentheses."""
    values: list[object] = []

    def replace(token: re.Match[str]) -> str:
        if not (name := token["name"]):
            return "" if token["end"] else token[0]
        if name not in params:
            raise ConfigError(f'There is no parameter "{name}". {nearest(name, params)}')
        if isinstance(value := params[name], list):
            values.extend(value)
            return f"({', '.join(VALUE * len(value)) or 'SELECT NULL WHERE 1 = 0'})"
        values.append(
            json.dumps(value) if isinstance(value, dict) else str(value) if isinstance(value, Path) else value
        )
        return VALUE

    # The line break ends a trailing comment before anything is appended.
    return Statement(_tokens(quoting).sub(replace, query) + "\n", tuple(values))


def _tokens(quoting: str) -> re.Pattern[str]:
    comment = r"--[^\n]* | /\*.*?\*/"
    return re.compile(
        rf"{comment} | {quoting} | (?<![\w$])\$(?P<name>[^\W\d]\w*) | (?P<end>;)(?=(?>\s|{comment})*+\Z)",
        re.VERBOSE | re.DOTALL,
    )
