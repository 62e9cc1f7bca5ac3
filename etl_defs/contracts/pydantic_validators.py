"""Runs the parts of a pydantic model that SQL cannot, each exactly once for a record.

Before-validators run in `prepare`, SQL converts what they return, and the rest of the model runs in `refine`. A model
that cannot be cut in two like that, such as one with a wrap validator, runs whole in `prepare`.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

import pydantic
from pydantic_core import PydanticUseDefault, SchemaValidator, to_json

from etl_defs.contracts.core_schema import Node, is_plain_before, plain, without
from etl_defs.contracts.failures import missing, refused
from etl_defs.contracts.model import Column, Schema, Validator, name_key
from etl_defs.contracts.values import is_nested
from etl_defs.errors import EtlError
from etl_defs.sql import Record

_key = lru_cache(maxsize=4096)(name_key)


@dataclass
class Python:
    """What one field leaves to Python."""

    before: list[tuple[Node, bool]] = field(default_factory=list)
    """The before-validators in order, each with whether it is called for None."""
    factory: bool = False
    after: bool = False
    whole: bool = False


def with_validators(
    schema: Schema, model: type[pydantic.BaseModel], around: list[Node], python: dict[str, Python]
) -> Schema:
    """Adds `prepare` and `refine`. `around` are the model's own validators, outermost first."""
    before = [node for node in around if is_plain_before(node)]
    after = [node for node in around if node["type"] == "function-after"]
    hooks = bool(after or model.__pydantic_post_init__)
    run = _Model(model, schema.columns, python)
    if len(before + after) < len(around) or model.__pydantic_custom_init__ or any(p.whole for p in python.values()):
        fields_alone = not (around or hooks or model.__pydantic_custom_init__)
        untouched = {name for name, needs in python.items() if fields_alone and needs == Python()}
        columns = tuple(column if column.name in untouched else _unconstrained(column) for column in schema.columns)
        return replace(schema, columns=columns, prepare=run.batched(partial(run.whole, untouched)))
    early = [*before, *(node for needs in python.values() for node, _ in needs.before)]
    prepare = refine = None
    if early or any(needs.factory for needs in python.values()):
        prepare = run.batched(partial(run.before, before))
    if hooks or any(needs.after for needs in python.values()):
        rest = SchemaValidator(without(model.__pydantic_core_schema__, early), _use_prebuilt=False)
        refine = run.batched(partial(run.after, rest))
    return replace(schema, prepare=prepare, refine=refine)


def _unconstrained(column: Column) -> Column:
    """The model has checked the value, and the constraints do not apply to what its validators then made of it."""
    kept = ("required", "default", "may_be_absent", "aliases", "description", "trim")
    return Column(column.name, column.type, **{name: getattr(column, name) for name in kept})


class _Model:
    def __init__(self, model: type[pydantic.BaseModel], columns: tuple[Column, ...], python: dict[str, Python]) -> None:
        self._model, self._fields, self._python = model, model.model_fields, python
        self._columns = {column.name: column for column in columns}
        self._by_key = {name_key(name): column for column in columns for name in (*column.aliases, column.name)}
        self._json = [column.name for column in columns if column.type == "JSON"]

    def batched(self, validate: Callable[[Record], Record]) -> Validator:
        def one(record: Record) -> Record | EtlError:
            try:
                return validate(record)
            except pydantic.ValidationError as error:
                return self._failure(error)
            except EtlError as error:
                return error

        return lambda records: [one(record) for record in records]

    def before(self, model_validators: list[Node], record: Record) -> Record:
        values = self._given(record)
        if model_validators:
            values = self._aliased(values)
            for node in model_validators:
                values = _call(node, values, None)
            values = self._given(values)
        for name, column in self._columns.items():
            try:
                if name in values:
                    for node, for_none in self._python[name].before:
                        if for_none or values[name] is not None:
                            values[name] = _call(node, values[name], name)
            except PydanticUseDefault:
                del values[name]
            if name not in values and column.may_be_absent:
                values[name] = self._fields[name].get_default(call_default_factory=True, validated_data=values)
        return self._stored(values)

    def after(self, validator: SchemaValidator, record: Record) -> Record:
        parsed = {name: _parsed(record[name]) for name in self._json if record[name] is not None}
        values = {
            name: parsed.get(name, record[name])
            for name, column in self._columns.items()
            if record[name] is not None or not column.may_be_absent or self._fields[name].default is not None
        }
        result = vars(validator.validate_python(values, strict=False, by_name=True))
        unchanged = {name: record[name] for name in parsed if plain(result[name]) == _parsed(record[name])}
        return self._stored(result) | unchanged

    def whole(self, untouched: set[str], record: Record) -> Record:
        """The `untouched` fields go on as they came, for SQL to read by its stricter rules."""
        given = self._given(record)
        values = dict(given)
        for name, column in self._columns.items():
            text = values.get(name)
            if isinstance(text, str) and text[0] in "[{" and (column.type == "JSON" or is_nested(column.type)):
                with suppress(ValueError):
                    values[name] = text if self._python[name].before else _parsed(text)
        result = vars(self._model.model_validate(self._aliased(values), strict=False, by_name=True))
        return self._stored(result) | {name: given[name] for name in untouched if name in given}

    def _given(self, record: Record) -> Record:
        """The record by field name and trimmed. A missing value is None, or left out where a default stands in."""
        values = {}
        for key, value in record.items():
            if (column := self._by_key.get(_key(key))) is None:
                values[key] = value
                continue
            if isinstance(value, str):
                value = (value.strip() if column.trim else value) or None
            if value is not None or not (column.required and column.may_be_absent):
                values[column.name] = value
        return values

    def _aliased(self, values: Record) -> Record:
        """The record under the names that the model's own validators look for."""
        return {(key in self._fields and self._fields[key].alias) or key: value for key, value in values.items()}

    def _stored(self, values: Record) -> Record:
        stored = {name: plain(values.get(name)) for name in self._columns}
        return stored | {name: to_json(stored[name]).decode() for name in self._json if _is_object(stored[name])}

    def _failure(self, error: pydantic.ValidationError) -> EtlError:
        first = error.errors(include_url=False)[0]
        column = self._by_key.get(_key(str(first["loc"][0]))) if first["loc"] else None
        absent = first["type"] == "missing" or (first["input"] is None and first["type"].endswith("_type"))
        if column and absent and len(first["loc"]) == 1:
            return missing(column.name)
        why = first["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, ")
        if inside := first["loc"][1 if column else 0 :]:
            why = f"{'.'.join(map(str, inside))}: {why}"
        return refused(column.name if column else None, first["type"], first["input"], why)


def _call(node: Node, value: Any, column: str | None) -> Any:
    try:
        return node["function"]["function"](value)
    except (ValueError, AssertionError) as error:
        rule = getattr(error, "type", "value_error" if isinstance(error, ValueError) else "assertion_error")
        raise refused(column, rule, value, str(error)) from error


def _is_object(value: Any) -> bool:
    return isinstance(value, dict | list)


def _parsed(text: str) -> Any:
    """JSON, with a decimal for any number that a float would change."""
    return json.loads(text, parse_float=lambda n: float(n) if Decimal(repr(float(n))) == Decimal(n) else Decimal(n))
