"""Typed parameters: how their values are checked, and how they reach SQL."""

import json
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, TypeAdapter
from pydantic_core import to_jsonable_python

from etl_defs.connectors.secrets import MASK, is_secret, scrub
from etl_defs.connectors.settings import Param, path_text
from etl_defs.database import Database
from etl_defs.errors import ConfigError, check_known
from etl_defs.sql import quote

GIVE_PARAMS = "Give each a value."


class ParamType(NamedTuple):
    words: str
    sql: str
    sample: object
    from_text: Callable[[str], object] | None = None
    limits: object = None
    """What the SQL type can hold exactly."""


PARAM_TYPES: dict[type, ParamType] = {
    bool: ParamType("true or false", "BOOLEAN", False),
    int: ParamType("a whole number", "BIGINT", 0, limits=Field(ge=-(2**63), lt=2**63)),
    float: ParamType("a number", "DOUBLE", 0.0),
    Decimal: ParamType("a number of up to 38 digits", "DECIMAL", Decimal(0), limits=Field(max_digits=38)),
    str: ParamType("text", "VARCHAR", ""),
    datetime: ParamType("a time such as 2026-03-01T08:00Z", "TIMESTAMPTZ", datetime.now(UTC), datetime.fromisoformat),
    date: ParamType("a date such as 2026-03-01", "DATE", date.min, date.fromisoformat),
    Path: ParamType("a path", "VARCHAR", Path()),
    list[str]: ParamType('a list in JSON, such as ["a", "b"]', "VARCHAR[]", [], json.loads),
    dict[str, str]: ParamType('an object in JSON, such as {"a": "b"}', "MAP(VARCHAR, VARCHAR)", {}, json.loads),
}


def checked_value(param: Param[Any], value: object) -> Any:
    """The value in the parameter's type. Text is parsed, as it comes from a command line."""
    if value is None and not param.required and param.default is None:
        return None
    kind = PARAM_TYPES[param.type]
    try:
        parsed = kind.from_text(value) if kind.from_text and isinstance(value, str) else value
        limited: Any = Annotated[param.type, kind.limits]
        typed = TypeAdapter(limited).validate_python(parsed)
        if param.type is Path and value == "":
            raise ValueError
    except ValueError:
        raise ConfigError(f'The parameter "{param.name}" must be {kind.words}, not "{scrub(str(value))}".') from None
    return typed.replace(tzinfo=UTC) if isinstance(typed, datetime) and not typed.tzinfo else typed


def resolve_params(declared: Mapping[str, Param[Any]], given: Mapping[str, object]) -> dict[str, Any]:
    check_known("parameter", given, declared)
    if missing := [name for name, param in declared.items() if param.required and name not in given]:
        raise ConfigError(f"Required parameters are missing: {', '.join(missing)}. {GIVE_PARAMS}")
    return {name: checked_value(param, given.get(name, param.default)) for name, param in declared.items()}


def shown_value(value: object) -> Any:
    """As JSON, less any secret."""
    if isinstance(value, Mapping):
        return {str(key): MASK if is_secret(str(key)) else shown_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(shown_value, value))
    plain = to_jsonable_python(value, fallback=str)
    return scrub(path_text(plain) if isinstance(value, Path) else plain) if isinstance(plain, str) else plain


def set_variable(db: Database, key: str, type_: type, value: object) -> None:
    """Makes a value available to SQL as `getvariable(key)`, without ever spelling it into a statement."""
    if isinstance(value, Decimal):
        db.rows(f"SET VARIABLE {quote(key)} = ?", [value])
    else:
        db.rows(
            f"SET VARIABLE {quote(key)} = ?::{PARAM_TYPES[type_].sql}",
            [path_text(value) if isinstance(value, Path) else value],
        )
