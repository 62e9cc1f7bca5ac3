"""Finds the way through a pydantic core schema, and turns pydantic's values into plain ones."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any, TypeAlias

import pydantic
from pydantic_core import to_jsonable_python

Node: TypeAlias = Mapping[str, Any]

_NOT_SCHEMAS = {"metadata", "serialization", "json_schema_input_schema", "default", "expected", "function", "config"}
SCALARS = (type(None), str, int, bool, float, Decimal, date, datetime, time, bytes)


def walk(part: Any) -> Iterator[Node]:
    """Every schema in a part of a schema."""
    if isinstance(part, dict):
        is_schema = isinstance(part.get("type"), str)
        if is_schema:
            yield part
        yield from walk([value for key, value in part.items() if not (is_schema and key in _NOT_SCHEMAS)])
    elif isinstance(part, list | tuple):
        for item in part:
            yield from walk(item)


def definitions(root: Node) -> dict[str, Node]:
    return {node["ref"]: node for node in walk(root) if "ref" in node}


def is_users(node: Node) -> bool:
    """Whether the node calls a function that is not pydantic's own."""
    if "function" not in node:
        return False
    function = node["function"]["function"] if isinstance(node["function"], dict) else node["function"]
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return module.partition(".")[0] != "pydantic"


def users_serializer(node: Node) -> Node | None:
    """The user's function that `model_dump` calls for this value, with the schema of what it returns."""
    serializer = node.get("serialization", {})
    return serializer if is_users(serializer) and not serializer.get("when_used", "").startswith("json") else None


def is_plain_before(node: Node) -> bool:
    """Whether the node is a before-validator that needs nothing but the value."""
    return bool(node["type"] == "function-before" and node["function"]["type"] == "no-info")


def without(part: Any, removed: list[Node]) -> Any:
    """A copy in which the `removed` validators just pass the value on."""
    if type(part) in (list, tuple):
        return type(part)(without(item, removed) for item in part)
    if not isinstance(part, dict):
        return part
    copy = {key: without(value, removed) for key, value in part.items()}
    if any(part is node for node in removed):
        copy["function"] = {"type": "no-info", "function": lambda value: value}
    return copy


def plain(value: Any) -> Any:
    """A value as a table can hold it."""
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, SCALARS):
        return value
    if isinstance(value, pydantic.SecretStr | pydantic.SecretBytes | pydantic.Secret):
        return plain(value.get_secret_value())
    if isinstance(value, pydantic.BaseModel):
        return plain(value.root if isinstance(value, pydantic.RootModel) else dict(value))
    if is_dataclass(value):
        return {each.name: plain(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=str)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return to_jsonable_python(value, fallback=str)
