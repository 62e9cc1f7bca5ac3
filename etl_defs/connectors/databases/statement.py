"""A statement with its values kept apart from its text, until a driver binds them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from etl_defs.errors import check_known
from etl_defs.sql.parameters import parameters_in, replace_parameters

BIND = "\0"
"""Where a value belongs. No SQL holds this character."""


@dataclass(frozen=True)
class Statement:
    text: str
    values: tuple[object, ...] = ()

    def select(self, columns: str, condition: "Statement | None") -> "Statement":
        """A query that has this as its `FROM` clause."""
        return Statement(f"SELECT {columns} FROM {self.text}", self.values).where(condition)

    def where(self, condition: "Statement | None") -> "Statement":
        if condition is None:
            return self
        return Statement(f"{self.text} WHERE {condition.text}", self.values + condition.values)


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
        check_known("parameter", [name], params)
        value = params[name]
        if isinstance(value, list):
            values.extend(value)
            return f"({', '.join(BIND * len(value)) or 'SELECT NULL WHERE 1 = 0'})"
        text = json.dumps(value) if isinstance(value, dict) else str(value)
        values.append(text if isinstance(value, dict | Path) else value)
        return BIND

    return Statement(replace_parameters(query, marker, quoting), tuple(values))


def parameter_references(sql: str | None, quoting: str) -> list[str]:
    """Each `$name` in the SQL, as a setting would refer to it."""
    return [f"${{{name}}}" for name in parameters_in(sql or "", quoting)]
