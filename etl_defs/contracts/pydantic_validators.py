"""Runs the parts of a pydantic model that SQL cannot, each exactly once for a record.

Before-validators run in `prepare`, SQL converts what they return, and the rest of the model runs in `refine`. A model
that cannot be cut in two like that, such as one with a wrap validator, runs whole in `prepare`.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import date, time
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Any, TypeAlias

import pydantic
from pydantic import BaseModel
from pydantic_core import SchemaValidator, to_jsonable_python

from etl_defs.contracts.model import Column, Validator, name_key
from etl_defs.errors import EtlError, ValidationError
from etl_defs.sql import Record

Node: TypeAlias = Mapping[str, Any]
"""A part of a core schema."""

_NOT_SCHEMAS = {"metadata", "serialization", "json_schema_input_schema", "default", "expected", "function", "config"}


@dataclass
class Python:
    """What one field leaves to Python."""

    before: list[Node] = field(default_factory=list)
    factory: bool = False
    after: bool = False
    whole: bool = False


def validators(
    model: type[BaseModel], wrappers: list[Node], columns: tuple[Column, ...], python: dict[str, Python]
) -> tuple[Validator | None, Validator | None]:
    """`prepare` and `refine`. `wrappers` are the nodes around the model's fields, outermost first."""
    functions = [node for node in wrappers if node["type"].startswith("function-")]
    before = [node for node in functions if node["type"] == "function-before" and node["function"]["type"] == "no-info"]
    after = [node for node in functions if node["type"] == "function-after"]
    hooks = bool(after or model.__pydantic_post_init__)
    run = _Model(model, columns, python)
    if len(before + after) < len(functions) or model.__pydantic_custom_init__ or any(p.whole for p in python.values()):
        alone = not (functions or hooks or model.__pydantic_custom_init__)
        untouched = {name for name, needs in python.items() if alone and needs == Python()}
        return _batched(partial(run.whole, untouched)), None
    early = [*before, *(node for needs in python.values() for node in needs.before)]
    prepare = refine = None
    if early or any(needs.factory for needs in python.values()):
        prepare = _batched(partial(run.before, before))
    if hooks or any(needs.after for needs in python.values()):
        rest = SchemaValidator(_without(model.__pydantic_core_schema__, early), _use_prebuilt=False)
        refine = _batched(partial(run.after, rest))
    return prepare, refine


class _Model:
    def __init__(self, model: type[BaseModel], columns: tuple[Column, ...], python: dict[str, Python]) -> None:
        self._model, self._columns, self._python = model, columns, python
        self._names = {name_key(name): column.name for column in columns for name in (*column.aliases, column.name)}
        self._known: dict[str, str] = {}

    def before(self, model_validators: list[Node], record: Record) -> Record:
        record = self._named(record, as_pydantic=True)
        for node in model_validators:
            record = _call(node, record, "record")
        record = self._named(record)
        for column in self._columns:
            name, info = column.name, self._model.model_fields[column.name]
            if name not in record or (column.required and column.may_be_absent and _is_missing(record[name])):
                default = info.get_default(call_default_factory=True, validated_data=record)
                record[name] = default if column.may_be_absent else None
                continue
            for node in self._python[name].before:
                record[name] = _call(node, record[name], name)
        return self._stored(record)

    def after(self, validator: SchemaValidator, record: Record) -> Record:
        values = {}
        for column in self._columns:
            value = record[column.name]
            if value is not None or not column.may_be_absent or column.default is not None:
                values[column.name] = json.loads(value) if value and column.type == "JSON" else _unpacked(value)
        return self._stored(vars(validator.validate_python(values, strict=False, by_name=True)))

    def whole(self, untouched: set[str], record: Record) -> Record:
        """The `untouched` fields go on as they came, for SQL to read by its stricter rules."""
        values, given = self._named(record), {}
        for column in self._columns:
            if column.name not in values:
                continue
            value = values[column.name]
            if not _is_missing(value):
                given[column.name] = _decoded(column, value)
            elif not (column.required and column.may_be_absent):
                given[column.name] = None
        given = self._named(values | given, as_pydantic=True, without=self._python.keys() - given.keys())
        result = vars(self._model.model_validate(given, strict=False, by_name=True))
        return self._stored(result) | {name: values[name] for name in untouched if name in values}

    def _named(self, record: Record, as_pydantic: bool = False, without: Any = ()) -> Record:
        """The record under the names of the fields, or else under their aliases, which model validators expect."""
        named = {}
        for key, value in record.items():
            if key not in self._known:
                self._known[key] = self._names.get(name_key(key), key)
            name = self._known[key]
            if name not in without:
                info = self._model.model_fields.get(name) if as_pydantic else None
                named[info.alias or name if info else name] = value
        return named

    def _stored(self, values: Record) -> Record:
        return {column.name: _stored(column, values.get(column.name)) for column in self._columns}


def children(node: Any) -> Iterator[Node]:
    """The schemas directly inside a schema."""
    is_schema = isinstance(node, dict) and isinstance(node.get("type"), str)
    inside = node.items() if isinstance(node, dict) else enumerate(node)
    for key, value in inside:
        if isinstance(value, dict | list | tuple) and not (is_schema and key in _NOT_SCHEMAS):
            if isinstance(value, dict) and isinstance(value.get("type"), str):
                yield value
            else:
                yield from children(value)


def is_users(node: Node) -> bool:
    """Whether the node calls a function that is not pydantic's own."""
    if "function" not in node:
        return False
    module = getattr(node["function"]["function"], "__module__", None) or ""
    return module.partition(".")[0] != "pydantic"


def plain(value: Any) -> Any:
    """A value of pydantic's as one that a table can hold."""
    if isinstance(value, Enum):
        return plain(value.value)
    if value is None or isinstance(value, str | int | float | Decimal | date | time | bytes):
        return value
    if isinstance(value, pydantic.SecretStr | pydantic.SecretBytes | pydantic.Secret):
        return plain(value.get_secret_value())
    if isinstance(value, BaseModel):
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


def _stored(column: Column, value: Any) -> Any:
    value = plain(value)
    if column.type == "JSON" and isinstance(value, dict | list):
        return json.dumps(to_jsonable_python(value), ensure_ascii=False)
    return value


def _decoded(column: Column, value: Any) -> Any:
    """A cell of a file as pydantic would have been given it."""
    if not isinstance(value, str):
        return value
    if column.type == "JSON" or column.type.endswith("]") or column.type.startswith("STRUCT"):
        try:
            return json.loads(value, parse_float=float if column.type == "JSON" else Decimal)
        except ValueError:
            pass
    return value.strip() if column.trim else value


def _unpacked(value: Any) -> Any:
    return value


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _without(node: Any, removed: list[Node]) -> Any:
    """A copy of a core schema in which the `removed` validators just pass the value on."""
    if type(node) in (list, tuple):
        return type(node)(_without(item, removed) for item in node)
    if not isinstance(node, dict):
        return node
    copy = {key: _without(value, removed) for key, value in node.items()}
    if any(node is each for each in removed):
        copy["function"] = {"type": "no-info", "function": lambda value: value}
    return copy


def _call(node: Node, value: Any, name: str) -> Any:
    try:
        return node["function"]["function"](value)
    except (ValueError, AssertionError) as error:
        rule = "value_error" if isinstance(error, ValueError) else "assertion_error"
        raise _failure(name, rule, value, str(error)) from error


def _failure(name: str, rule: str, value: Any, words: str) -> ValidationError:
    if name == "record":
        return ValidationError(f"The record is not valid: {words}", reason=f"record:{rule}")
    text = str(value)
    quoted = text if len(text) <= 80 else f"{text[:77]}..."
    return ValidationError(f'Column "{name}": value "{quoted}" is not valid: {words}', reason=f"{name}:{rule}")


def _batched(validate: Callable[[Record], Record]) -> Validator:
    def one(record: Record) -> Record | EtlError:
        try:
            return validate(record)
        except pydantic.ValidationError as error:
            first = error.errors(include_url=False)[0]
            words = first["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, ")
            return _failure(str(first["loc"][0]) if first["loc"] else "record", first["type"], first["input"], words)
        except EtlError as error:
            return error

    return lambda records: [one(record) for record in records]
