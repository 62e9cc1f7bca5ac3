"""Runs the parts of a pydantic model that SQL cannot, each exactly once for a record.

Before-validators run first, SQL converts what they return, and the rest of the model runs after that. A model that
cannot be cut in two like that, such as one with a wrap validator, runs whole ahead of the SQL.
"""

import json
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import fields, replace
from datetime import datetime
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

import pydantic
from pydantic_core import PydanticUseDefault, SchemaValidator

from etl_defs.contracts.frontends.pydantic.core_schema import SCALARS, Node, is_plain_before, plain, without
from etl_defs.contracts.frontends.pydantic.fields import PythonNeeds
from etl_defs.contracts.frontends.spelling import Spelling
from etl_defs.contracts.messages import invalid_value, missing_value
from etl_defs.contracts.model import Column, Schema, Validator, name_key
from etl_defs.contracts.records import for_table, may_travel_as_text
from etl_defs.errors import ConfigError, EtlError
from etl_defs.sql import Record
from etl_defs.sql.types import (
    JSON,
    TIMESTAMPTZ,
)

_SPACES = "\0\t\n\r \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_key = lru_cache(maxsize=4096)(name_key)


def with_validators(
    schema: Schema,
    model: type[pydantic.BaseModel],
    around: list[Node],
    python: dict[str, PythonNeeds],
    results: list[Column],
) -> Schema:
    """Adds `before_validator` and `after_validator`. `around` are the model's own validators, outermost first."""
    before = [node for node in around if is_plain_before(node)]
    after = [node for node in around if node["type"] == "function-after"]
    hooks = bool(after or model.__pydantic_post_init__)
    if len(after) == len(around):
        schema = replace(schema, columns=tuple(_preserving(each, python[each.name]) for each in schema.columns))
    run = _ModelRunner(model, schema, python, results)
    wrapped = len(before + after) < len(around) or model.__pydantic_custom_init__
    # SQL would hand the user's functions a time in UTC, where pydantic keeps the offset that it came with.
    runs_after = hooks or any(needs.after or needs.dumped for needs in python.values())
    sees_offsets = runs_after and schema.python and any(column.offset == "aware" for column in schema.columns)
    if wrapped or sees_offsets or any(needs.whole or needs.closed for needs in python.values()):
        _check_unspelt(schema)
        fields_alone = not (around or hooks or model.__pydantic_custom_init__)
        untouched = {each.name: each for each in schema.columns if fields_alone and python[each.name] == PythonNeeds()}
        return replace(
            schema,
            columns=tuple(untouched.get(column.name) or _unconstrained(column) for column in schema.columns),
            before_validator=run.batched(partial(run.whole, untouched)),
            results=tuple(untouched.get(column.name, column) for column in results),
        )
    early = [*before, *(node for needs in python.values() for node, _ in needs.before)]
    if early:
        schema = replace(schema, before_validator=run.batched(partial(run.before, before)))
    if runs_after:
        rest = SchemaValidator(without(model.__pydantic_core_schema__, early), _use_prebuilt=False)
        schema = replace(schema, after_validator=run.batched(partial(run.after, rest)), results=tuple(results))
    return schema


def _check_unspelt(schema: Schema) -> None:
    for column in schema.columns:
        if any(getattr(column, each.name) != getattr(Column, each.name) for each in fields(Spelling)):
            raise ConfigError(
                f'Field "{column.name}" of {schema.name} has a Spelling, but the model must run in pydantic before any '
                "text is converted, as with a wrap or plain validator. Put that validator in a second contract."
            )


def _preserving(column: Column, needs: PythonNeeds) -> Column:
    """A validator that sees the value as it came must not get text in its place. JSON is parsed for any other."""
    matters = column.type == JSON or needs.closed or (column.offset is not None and not needs.whole)
    return replace(column, preserve=matters and not needs.before)


def _unconstrained(column: Column) -> Column:
    """The model has checked the value, and the constraints do not apply to what its validators then made of it."""
    kept = (
        "required",
        "default",
        "default_factory",
        "may_be_absent",
        "aliases",
        "description",
        "trim",
        "offset",
        "preserve",
    )
    return Column(column.name, column.type, **{name: getattr(column, name) for name in kept})


class _ModelRunner:
    def __init__(
        self, model: type[pydantic.BaseModel], schema: Schema, python: dict[str, PythonNeeds], results: list[Column]
    ) -> None:
        self._model, self._fields, self._python = model, model.model_fields, python
        self._closed = schema.closed
        self._columns = {column.name: column for column in schema.columns}
        self._by_key = {name_key(name): each for each in schema.columns for name in (*each.aliases, each.name)}
        self._json = [column.name for column in schema.columns if column.type == JSON]
        self._naive = [column.name for column in schema.columns if column.offset == "naive"]
        self._results = results
        self._spelt = {each.name for each in (*schema.columns, *results) if each.offset or may_travel_as_text(each)}
        self._dumped = {name for name, needs in python.items() if needs.dumped}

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
        if self._closed and (surplus := next((key for key in values if key not in self._columns), None)):
            raise invalid_value(None, "extra_forbidden", None, f"{surplus}: Extra inputs are not permitted")
        for name in [name for name in self._columns if name in values]:
            try:
                for node, for_none in self._python[name].before:
                    if for_none or values[name] is not None:
                        values[name] = _call(node, values[name], name)
            except PydanticUseDefault:
                values[name] = None if self._columns[name].required else self._columns[name].default
        return self._stored(values, [column for name, column in self._columns.items() if name in values])

    def after(self, validator: SchemaValidator, record: Record) -> Record:
        parsed = {name: _parsed(record[name]) for name in self._json if record.get(name) is not None}
        given = (record | parsed).items()
        values = {name: value for name, value in given if value is not None or not self._takes_default(name)}
        result = self._result(validator.validate_python(self._as_declared(values), strict=False, by_name=True))
        unchanged = {name: record[name] for name in parsed if plain(result[name]) == _parsed(record[name])}
        return self._stored(result, self._results) | unchanged

    def whole(self, untouched: Collection[str], record: Record) -> Record:
        """The `untouched` fields go on as they came, for SQL to read by its stricter rules."""
        given = self._given(record)
        values = dict(given)
        for name, column in self._columns.items():
            text = values.get(name)
            if isinstance(text, str) and text[0] in "[{" and (column.type == JSON or column.type.is_nested):
                with suppress(ValueError):
                    values[name] = text if self._python[name].before else _parsed(text)
            elif isinstance(text, str) and column.type == TIMESTAMPTZ and text.endswith("+00"):
                with suppress(ValueError):  # That is how a table writes its times.
                    values[name] = datetime.fromisoformat(text)
        values = self._aliased(self._as_declared(values))
        result = self._result(self._model.model_validate(values, strict=False, by_name=True))
        touched = [column for column in self._results if column.name not in untouched]
        return self._stored(result, touched) | {name: given[name] for name in untouched if name in given}

    def _stored(self, values: Record, columns: Iterable[Column]) -> Record:
        """Most values need no change, and two calls for each would take longer than the model does."""
        stored = {}
        for column in columns:
            value = values.get(column.name)
            is_ready = type(value) in SCALARS and column.name not in self._spelt
            stored[column.name] = value if is_ready else for_table(column, plain(value))
        return stored

    def _as_declared(self, values: Record) -> Record:
        """A table holds every time in UTC, also one that the model wants without an offset."""
        if not self._naive:
            return values
        zoned = (name for name in self._naive if isinstance(values.get(name), datetime))
        return values | {name: values[name].replace(tzinfo=None) for name in zoned}

    def _takes_default(self, name: str) -> bool:
        """Whether a null stands for an absent key."""
        column = self._columns.get(name)
        # In a table, a record has the keys of all the others too.
        return self._closed if column is None else column.required and column.may_be_absent

    def _result(self, instance: pydantic.BaseModel) -> Record:
        if not self._dumped:
            return vars(instance)
        try:
            dumped = instance.model_dump(include=self._dumped, by_alias=False, warnings=False)
        except (ValueError, AssertionError) as error:
            raise invalid_value(None, "value_error", None, str(error)) from error
        return vars(instance) | {name: dumped.get(name) for name in self._dumped}

    def _given(self, record: Record) -> Record:
        """The record by field name and trimmed. A missing value is None, or left out where a default stands in."""
        values: Record = {}
        for key, value in record.items():
            column = self._by_key.get(_key(key))
            if column and isinstance(value, str):
                value = (value.strip(_SPACES) if column.trim else value) or None
            name = column.name if column else key
            if values.get(name) is not None and value is not None:
                raise invalid_value(name, "duplicate_column", value, "the record has this column under two names")
            if values.get(name) is None and (value is not None or not self._takes_default(name)):
                values[name] = value
        return values

    def _aliased(self, values: Record) -> Record:
        """The record under the names that the model's own validators look for."""
        return {(key in self._fields and self._fields[key].alias) or key: value for key, value in values.items()}

    def _failure(self, error: pydantic.ValidationError) -> EtlError:
        first = error.errors(include_url=False)[0]
        column = self._by_key.get(_key(str(first["loc"][0]))) if first["loc"] else None
        absent = first["type"] == "missing" or (first["input"] is None and first["type"].endswith("_type"))
        if column and absent and len(first["loc"]) == 1:
            return missing_value(column.name)
        why = first["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, ")
        if inside := first["loc"][1 if column else 0 :]:
            why = f"{'.'.join(map(str, inside))}: {why}"
        return invalid_value(column.name if column else None, first["type"], first["input"], why)


def _call(node: Node, value: Any, column: str | None) -> Any:
    try:
        return node["function"]["function"](value)
    except (ValueError, AssertionError) as error:
        rule = getattr(error, "type", "value_error" if isinstance(error, ValueError) else "assertion_error")
        raise invalid_value(column, rule, value, str(error)) from error


def _parsed(text: str) -> Any:
    """JSON, with a decimal for any number that a float would change."""
    return json.loads(text, parse_float=lambda n: float(n) if Decimal(repr(float(n))) == Decimal(n) else Decimal(n))
