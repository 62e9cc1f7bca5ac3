"""A statement with its values kept apart from its text, until a driver binds them."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from etl_defs.errors import ConfigError, nearest
from etl_defs.sql.parameters import replace_parameters

BIND = "\0"
"""Where a value belongs. No SQL holds this character."""


@dataclass(frozen=True)
class Statement:
    text: str
    values: tuple[object, ...] = ()

    def with_markers(self, marker: Callable[[int], str]) -> str:
        """The text with a marker for each value, by its position from 0."""
        positions = count()
        return re.sub(BIND, lambda _: marker(next(positions)), self.text)

    def select(self, columns: str, condition: "Statement | None") -> "Statement":
        """A query that has this as its `FROM` clause."""
        query = f"SELECT {columns} FROM {self.text}"
        if condition is None:
            return Statement(query, self.values)
        return Statement(f"{query} WHERE {condition.text}", self.values + condition.values)


def all_of(*conditions: Statement | None) -> Statement | None:
    given = [condition for condition in conditions if condition]
    if not given:
        return None
    values = tuple(value for condition in given for value in condition.values)
    return Statement(" AND ".join(condition.text for condition in given), values)


def bound(query: str, params: Mapping[str, object], quoting: str) -> Statement:
    """Takes each `$parameter` out of an author's query. A list stands for its items in parentheses."""
    values: list[object] = []

    def marker(name: str) -> str:
        if name not in params:
            raise ConfigError(f'There is no parameter "{name}". {nearest(name, params)}')
        if isinstance(value := params[name], list):
            values.extend(value)
            return f"({', '.join(BIND * len(value)) or 'SELECT NULL WHERE 1 = 0'})"
        values.append(
            json.dumps(value) if isinstance(value, dict) else str(value) if isinstance(value, Path) else value
        )
        return BIND

    return Statement(replace_parameters(query, marker, quoting), tuple(values))
