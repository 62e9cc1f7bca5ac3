"""Compiles a pydantic model, by way of its core schema, which spells out everything that pydantic would check."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Annotated, Any, ClassVar, get_args

import duckdb
from pydantic import AliasChoices, BaseModel, Field, PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo

from etl_defs.contracts import numbers
from etl_defs.contracts.core_schema import Node, definitions, is_plain_before, is_users, plain, walk
from etl_defs.contracts.model import OPEN_DECIMAL, TEXT, TIMESTAMP, Column, Pattern, Schema
from etl_defs.contracts.patterns import portable
from etl_defs.contracts.pydantic_validators import Python, with_validators
from etl_defs.errors import ConfigError
from etl_defs.sql import quote


class Contract(BaseModel):
    """A pipeline's contract. Any pydantic model is one; this one can also declare keys of several columns."""

    unique_keys: ClassVar[list[tuple[str, ...]]] = []


class Unique:
    """Marks a column whose values do not repeat: `Annotated[str, Unique]`."""


NonEmpty = Annotated[str, Field(min_length=1)]

_SCALARS = {
    "str": TEXT,
    "int": "BIGINT",
    "float": "DOUBLE",
    "bool": "BOOLEAN",
    "date": "DATE",
    "time": "TIME",
    "datetime": TIMESTAMP,
    "uuid": "UUID",
    "bytes": "BLOB",
}
_LIMITS = {
    "ge": "minimum",
    "gt": "exclusive_minimum",
    "le": "maximum",
    "lt": "exclusive_maximum",
    "multiple_of": "multiple_of",
    "min_length": "min_length",
    "max_length": "max_length",
}
_NO_CHECK = {"type", "ref", "metadata", "serialization", "strict", "microseconds_precision", "coerce_numbers_to_str"}
_PYTHON_CONFIG = {"str_to_lower", "str_to_upper", "str_min_length", "str_max_length", "allow_inf_nan"}


def pydantic_schema(model: type[BaseModel]) -> Schema:
    try:
        model.model_rebuild()
    except (PydanticUserError, NameError) as error:
        raise ConfigError(f"The contract {model.__name__} is not fully defined: {error}") from error
    root: Node = model.__pydantic_core_schema__
    defined = definitions(root)
    around, node = [], root
    while node["type"] != "model-fields":
        if node["type"] == "model" and node.get("root_model"):
            raise ConfigError(f"The contract {model.__name__} is a RootModel, but a contract needs named fields.")
        if "function" in node:
            around.append(node)
        node = defined[node["schema_ref"]] if node["type"] == "definition-ref" else node["schema"]
    fields = {
        name: _Field(f'Field "{name}" of {model.__name__}', defined).compile(name, info, node["fields"][name])
        for name, info in model.model_fields.items()
    }
    columns = tuple(column for column, _ in fields.values())
    python = {name: needs for name, (_, needs) in fields.items()}
    if _PYTHON_CONFIG & model.model_config.keys():
        for needs in python.values():
            needs.after = True
    schema = with_validators(Schema(model.__name__, columns), model, around, python)
    unique = [(name,) for name, info in model.model_fields.items() if _is_unique(info.rebuild_annotation())]
    keys = (*unique, *map(tuple, model.unique_keys if issubclass(model, Contract) else ()))
    closed = model.model_config.get("extra") == "forbid"
    functions = [each["function"]["function"] for each in walk(root) if is_users(each)]
    hooks = {"model_post_init": model.__pydantic_post_init__, "__init__": model.__pydantic_custom_init__}
    functions += [getattr(model, name) for name, declared in hooks.items() if declared]
    return replace(schema, unique_keys=keys, closed=closed, python=tuple(functions))


@dataclass
class _Field:
    """Turns one field's core schema into a column, and notes what is left for Python."""

    place: str
    definitions: Mapping[str, Node]
    python: Python = field(default_factory=Python)
    open_refs: list[str] = field(default_factory=list)

    def compile(self, name: str, info: FieldInfo, node: Node) -> tuple[Column, Python]:
        column = Column(name, TEXT, required=True, description=info.description, aliases=self._aliases(name, info))
        column = self._column(column, node["schema"], info.annotation)
        if info.default_factory in (list, dict):
            column = replace(column, default=info.get_default(call_default_factory=True))
        elif info.default_factory:
            self.python.factory = True
        elif not info.is_required():
            column = replace(column, default=plain(info.default), required=column.required and info.default is not None)
        return replace(column, may_be_absent=not info.is_required()), self.python

    def _aliases(self, name: str, info: FieldInfo) -> tuple[str, ...]:
        alias = info.validation_alias
        choices = alias.choices if isinstance(alias, AliasChoices) else [alias] if alias else []
        if not all(isinstance(choice, str) for choice in choices):
            raise ConfigError(f"{self.place} has an AliasPath. Unpack the value in a transform before the contract.")
        return tuple(str(choice) for choice in choices if choice != name)

    def _column(self, column: Column, node: Node, annotation: Any = None) -> Column:
        """`annotation` is None inside a list or struct."""
        kind, nested = node["type"], annotation is None
        if kind == "definition-ref":
            if node["schema_ref"] in self.open_refs:
                raise ConfigError(f"{self.place} contains itself. Declare it as a dict.")
            self.open_refs.append(node["schema_ref"])
            column = self._column(column, self.definitions[node["schema_ref"]], annotation)
            self.open_refs.pop()
            return column
        if kind == "nullable":
            return self._column(replace(column, required=False), node["schema"], annotation)
        if kind in ("default", "definitions"):
            self.python.whole |= node.get("on_error", "raise") != "raise"
            return self._column(column, node["schema"], annotation)
        if kind.startswith("function-"):
            return self._function(column, node, annotation)
        if kind == "chain":
            self.python.after = True
            return self._column(column, node["steps"][0], annotation)
        if kind in _SCALARS or kind == "decimal":
            return self._scalar(column, node, nested)
        if kind in ("literal", "enum"):
            return self._choice(column, node)
        if kind == "union":
            return self._union(column, node)
        if kind == "any" and not nested:
            raise ConfigError(f"{self.place} needs a type. For JSON, declare a dict or a list.")
        self.python.after = True
        return self._compound(column, node)

    def _function(self, column: Column, node: Node, annotation: Any) -> Column:
        kind = node["type"]
        if kind == "function-after" or not is_users(node):
            self.python.after = True
        elif is_plain_before(node) and annotation is not None:
            self.python.before.append((node, column.required))
        else:
            self.python.whole = True
        if "schema" in node:
            return self._column(column, node["schema"], annotation)
        declared = TypeAdapter(annotation).core_schema if annotation is not None and is_users(node) else node
        if declared["type"] == "function-plain":
            return column
        self.definitions = {**self.definitions, **definitions(declared)}
        return self._column(column, declared, str)

    def _scalar(self, column: Column, node: Node, nested: bool) -> Column:
        left = {key: value for key, value in node.items() if key not in _NO_CHECK and value is not None}
        type_ = _SCALARS.get(node["type"]) or self._decimal(left, nested)
        column = replace(column, type=type_, **{_LIMITS[key]: left.pop(key) for key in _LIMITS if key in left})
        if "strip_whitespace" in left:
            column = replace(column, trim=left.pop("strip_whitespace"))
        if isinstance(left.get("pattern"), str) and (regex := portable(left["pattern"])):
            column = replace(column, patterns=(Pattern(regex, whole=False, written=left.pop("pattern")),))
        # Only the value as it came shows whether it had an offset.
        self.python.whole |= "tz_constraint" in left
        self.python.after |= bool(left)
        return column

    def _decimal(self, left: dict[str, Any], nested: bool) -> str:
        left.pop("allow_inf_nan", None)
        if "decimal_places" not in left:
            return Column("", OPEN_DECIMAL).sql_type if nested else OPEN_DECIMAL
        scale, precision = left.pop("decimal_places"), left.pop("max_digits", numbers.MAX_DIGITS)
        if not 0 <= scale <= precision <= numbers.MAX_DIGITS:
            raise ConfigError(f"{self.place} needs decimal_places <= max_digits <= {numbers.MAX_DIGITS}.")
        return f"DECIMAL({precision},{scale})"

    def _choice(self, column: Column, node: Node) -> Column:
        choices = [plain(choice) for choice in node.get("members") or node["expected"]]
        allowed = tuple(choice for choice in choices if choice is not None)
        kinds = {type(choice).__name__ for choice in allowed}
        if len(kinds) != 1 or not kinds <= _SCALARS.keys():
            raise ConfigError(f"{self.place} needs choices of one plain type.")
        column = replace(column, type=_SCALARS[kinds.pop()], required=column.required and None not in choices)
        if "cls" in node and node["cls"]._missing_.__func__ is not Enum._missing_.__func__:  # type: ignore[attr-defined]
            self.python.after = True
            return column
        return replace(column, enum=allowed)

    def _compound(self, column: Column, node: Node) -> Column:
        kind = node["type"]
        if kind in ("list", "set", "frozenset") or (kind == "tuple" and node.get("variadic_item_index") == 0):
            items = node.get("items_schema", {"type": "any"})
            item = self._column(Column("", TEXT), items[0] if kind == "tuple" else items).type
            return replace(column, type="JSON" if item == "JSON" else f"{item}[]")
        if kind in ("model", "dataclass"):
            return replace(column, type=self._column(column, node["schema"]).type)
        if kind in ("model-fields", "typed-dict", "dataclass-args"):
            fields = node["fields"] if kind != "dataclass-args" else {each["name"]: each for each in node["fields"]}
            types = {name: self._column(Column("", TEXT), each["schema"]).type for name, each in fields.items()}
            if "JSON" in types.values() or not types or not all(map(_fits_struct, fields.values())):
                return replace(column, type="JSON")
            struct = ", ".join(f"{quote(name)} {type_}" for name, type_ in types.items())
            return replace(column, type=str(duckdb.sqltype(f"STRUCT({struct})")))
        if kind in ("dict", "any", "tuple", "tagged-union"):
            self.python.whole |= any(is_users(each) and each["type"] != "function-after" for each in walk(node))
            return replace(column, type="JSON")
        if kind in ("url", "multi-host-url", "lax-or-strict", "json-or-python"):
            return column
        raise ConfigError(f'{self.place} has a type that no column can hold ("{kind}").')

    def _union(self, column: Column, node: Node) -> Column:
        choices = [choice[0] if isinstance(choice, tuple) else choice for choice in node["choices"]]
        types = {self._column(Column("", TEXT), choice).type for choice in choices}
        self.python.after |= any(choice.keys() - _NO_CHECK for choice in choices)
        widest = {frozenset({"DATE", TIMESTAMP}): TIMESTAMP, frozenset({"BIGINT", "DOUBLE"}): "DOUBLE"}
        if all(type_.startswith(("STRUCT", "JSON")) for type_ in types):
            return replace(column, type="JSON")
        if type_ := (next(iter(types)) if len(types) == 1 else widest.get(frozenset(types))):
            return replace(column, type=type_)
        raise ConfigError(f"{self.place} is a union of {' and '.join(sorted(types))}, but a column has one type.")


def _is_unique(annotation: Any) -> bool:
    return annotation is Unique or isinstance(annotation, Unique) or any(map(_is_unique, get_args(annotation)))


def _fits_struct(field_: Node) -> bool:
    """A struct has fixed names, and cannot tell a field that is absent from one that is null."""
    schema = field_["schema"]
    absent_is_none = schema["type"] != "default" or schema.get("default", ...) is None
    return absent_is_none and field_.get("required", True) and "validation_alias" not in field_
