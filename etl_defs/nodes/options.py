"""Checks on the options of nodes, which several kinds share."""

import dis
import inspect
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

from etl_defs.connectors.custom import function_name
from etl_defs.errors import ConfigError
from etl_defs.sql import HIDDEN, Columns, distinct_names


def check_at_least(least: int, **options: object) -> None:
    for name, value in options.items():
        if not isinstance(value, int) or value < least:
            raise ConfigError(f"{name} must be a whole number, {least} or more.")


def check_new_columns(*names: str) -> None:
    for name in names:
        if not name or name.startswith(HIDDEN):
            raise ConfigError(f'A column\'s name cannot be empty, or start with "{HIDDEN}".')
    distinct_names(names)


def extended(columns: Columns, added: Columns, advice: str) -> Columns:
    for name in added:
        if name in columns:
            raise ConfigError(f'The records already have a column "{name}". {advice}')
    return distinct_names({**columns, **added})


def check_returns(function: Callable[..., Any], wanted: str) -> None:
    """Refuses a function that can only return None, which would drop every record."""
    inner: Any = function
    while inner is not None:
        if _returns(inner) == {None} and getattr(inner, "__name__", "") != "<lambda>":
            raise ConfigError(f"The function {function_name(function)} returns nothing. It must return {wanted}.")
        inner = inner.func if isinstance(inner, partial) else getattr(inner, "__wrapped__", None)


def may_filter(function: Callable[..., Any]) -> bool:
    """Whether its own code has a way to end without a value."""
    return None in _returns(function.func if isinstance(function, partial) else inspect.unwrap(function))


def _returns(function: Any) -> set[str | None]:
    """None for each way to return nothing, and "value" for any other `return`. Empty if it has no Python code."""
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    if not code or code.co_flags & inspect.CO_GENERATOR:
        return set()
    found: set[str | None] = set()
    for before, instruction in pairwise(dis.get_instructions(code)):
        if instruction.opname == "RETURN_CONST":
            found.add(None if instruction.argval is None else "value")
        elif instruction.opname == "RETURN_VALUE":
            gives_none = before.opname == "LOAD_CONST" and before.argval is None
            found.add(None if gives_none else "value")
            if instruction.is_jump_target:  # As in `return record if wanted else None`.
                found |= {None, "value"}
    return found
