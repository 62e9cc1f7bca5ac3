"""Turns a pydantic field into a column, and notes what SQL cannot do for it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

from pydantic import AliasChoices, TypeAdapter
from pydantic.fields import FieldInfo

from etl_defs.contracts.frontends.pydantic.core_schema import (
    Node,
    definitions,
    is_plain_before,
    is_users,
    plain,
    users_serializer,
    walk,
)
from etl_defs.contracts.model import Column, Pattern, Rule
from etl_defs.contracts.patterns import portable
from etl_defs.errors import ConfigError
from etl_defs.sql.types import (
    BIGINT,
    BLOB,
    BOOLEAN,
    DATE,
    DOUBLE,
    JSON,
    MAX_DIGITS,
    OPEN_DECIMAL,
    TEXT,
    TIME,
    TIMESTAMPTZ,
    UUID,
    SqlType,
)

HARMLESS_CONFIG = {
    *("title", "model_title_generator", "field_title_generator", "use_attribute_docstrings", "protected_namespaces"),
    *("alias_generator", "populate_by_name", "validate_by_name", "validate_by_alias", "serialize_by_alias"),
    *("json_schema_extra", "json_encoders", "hide_input_in_errors", "loc_by_alias", "validation_error_cause"),
    *("frozen", "validate_assignment", "revalidate_instances", "from_attributes", "arbitrary_types_allowed"),
    *("extra", "strict", "use_enum_values", "coerce_numbers_to_str", "str_strip_whitespace", "regex_engine"),
    *("defer_build", "cache_strings", "ignored_types"),
}
"""Settings that change no verdict, or that SQL follows. With any other, pydantic itself judges each record too."""
_HARMLESS_WITHIN = HARMLESS_CONFIG - {"str_strip_whitespace", "regex_engine"}

_SCALARS = {
    "str": TEXT,
    "int": BIGINT,
    "float": DOUBLE,
    "bool": BOOLEAN,
    "date": DATE,
    "time": TIME,
    "datetime": TIMESTAMPTZ,
    "uuid": UUID,
    "bytes": BLOB,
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
_ANY = {"type": "any"}
_NO_CHECK = {"type", "ref", "metadata", "serialization", "strict", "microseconds_precision", "coerce_numbers_to_str"}
_KNOWN_KEYS = {
    "model-field": {"schema", "validation_alias", "serialization_alias", "serialization_exclude", "frozen"},
    "default": {"schema", "default", "default_factory", "default_factory_takes_data"},
    "nullable": {"schema"},
    "literal": {"expected"},
    "enum": {"cls", "members", "sub_type", "missing"},
    "union": {"choices"},
}
"""The properties of core schemas that SQL follows. `_scalar` has those of the plain types."""


@dataclass
class PythonNeeds:
    """What one field leaves to Python."""

    before: list[tuple[Node, bool]] = field(default_factory=list)
    """The before-validators in order, each with whether it is called for None."""
    after: bool = False
    whole: bool = False
    closed: bool = False
    """Whether it holds a model that allows no other keys."""
    dumped: bool = False
    """Whether its value is taken from `model_dump`, since it is computed or serialized, or has a part that is."""


@dataclass
class FieldCompiler:
    """Turns one field's core schema into a column, and notes what is left for Python."""

    place: str
    definitions: Mapping[str, Node]
    word: str
    """What `\\w` means in the model's patterns."""
    dumping: bool
    """Whether the column is for what `model_dump` returns, rather than for what the model is given."""
    needs: PythonNeeds = field(default_factory=PythonNeeds)
    open_refs: list[str] = field(default_factory=list)

    def compile(self, name: str, info: FieldInfo, node: Node) -> tuple[Column, PythonNeeds]:
        column = Column(name, TEXT, required=True, description=info.description, aliases=self._aliases(name, info))
        self._note_unknown(node)
        self.needs.dumped |= "serialization_exclude_if" in node
        column = self._column(column, node["schema"], info.annotation)
        self.needs.whole |= bool(self.needs.before and info.validate_default)
        if info.default_factory in (list, dict):
            column = replace(column, default=info.get_default(call_default_factory=True))
        elif info.default_factory:
            self.needs.after = True
            if not info.default_factory_takes_validated_data:
                column = replace(column, default_factory=lambda: plain(info.get_default(call_default_factory=True)))
        elif not info.is_required():
            column = replace(column, default=plain(info.default), required=column.required and info.default is not None)
        return replace(column, may_be_absent=not info.is_required()), self.needs

    def type_of(self, node: Node) -> SqlType:
        return self._column(Column("", TEXT), node, object).type

    def _note_unknown(self, node: Node) -> None:
        known = _KNOWN_KEYS.get(node["type"], node.keys())
        self.needs.after |= any(node[key] not in (None, False) for key in node.keys() - known - _NO_CHECK)

    def _aliases(self, name: str, info: FieldInfo) -> tuple[str, ...]:
        alias = info.validation_alias
        choices = alias.choices if isinstance(alias, AliasChoices) else [alias] if alias else []
        if not all(isinstance(choice, str) for choice in choices):
            raise ConfigError(f"{self.place} has an AliasPath. Unpack the value in a transform before the contract.")
        return tuple(str(choice) for choice in choices if choice != name)

    def _column(self, column: Column, node: Node, annotation: Any = None) -> Column:
        """`annotation` is None inside a list or struct."""
        kind, nested = node["type"], annotation is None
        self._note_unknown(node)
        if self.dumping and (serializer := users_serializer(node)):
            self.needs.dumped = True
            if serializer.get("return_schema", _ANY)["type"] != "any":
                return self._column(column, serializer["return_schema"], annotation and object)
            if kind == "model":
                return replace(column, type=JSON)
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
            self.needs.whole |= node.get("on_error", "raise") != "raise"
            return self._column(column, node["schema"], annotation)
        if kind.startswith("function-"):
            return self._function(column, node, annotation)
        if kind == "chain":
            self.needs.after = True
            return self._column(column, node["steps"][0], annotation)
        if kind in _SCALARS or kind == "decimal":
            return self._scalar(column, node, nested)
        if kind in ("literal", "enum"):
            return self._choice(column, node)
        if kind == "union":
            return self._union(column, node)
        if kind == "any" and not nested:
            raise ConfigError(f"{self.place} needs a type. For JSON, declare a dict or a list.")
        if not nested and _is_any_object(node):
            is_object = Rule("type", "json_type({0}) <> 'OBJECT'", "is not a JSON object")
            return replace(column, type=JSON, other_rules=(is_object,))
        column = self._compound(column, node)
        self.needs.after |= column.type == JSON or not _is_plain_compound(node)
        return column

    def _part(self, name: str, node: Node) -> Column:
        """Within a list or struct, empty text is a value."""
        return self._column(Column(name, TEXT, required=True, keeps_empty=True), node)

    def _function(self, column: Column, node: Node, annotation: Any) -> Column:
        kind = node["type"]
        if kind == "function-after" or not is_users(node):
            self.needs.after = True
        elif is_plain_before(node) and annotation is not None:
            self.needs.before.append((node, column.required))
        else:
            self.needs.whole = True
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
        if "strip_whitespace" in left and not (nested and left["strip_whitespace"]):
            column = replace(column, trim=left.pop("strip_whitespace"))
        column = replace(column, other_rules=tuple(_other_rules(left)))
        if isinstance(left.get("pattern"), str) and (regex := portable(left["pattern"], self.word)):
            column = replace(column, patterns=(Pattern(regex, whole=False, written=left.pop("pattern")),))
        if type_ == TIMESTAMPTZ and not nested and left.get("tz_constraint") in ("aware", "naive"):
            column = replace(column, offset=left.pop("tz_constraint"))
        # Only the value as it came shows whether it had an offset.
        self.needs.whole |= "tz_constraint" in left
        self.needs.after |= bool(left)
        return column

    def _decimal(self, left: dict[str, Any], nested: bool) -> SqlType:
        left.pop("allow_inf_nan", None)
        if "decimal_places" not in left:
            return Column("", OPEN_DECIMAL).sql_type if nested else OPEN_DECIMAL
        scale, precision = left.pop("decimal_places"), left.pop("max_digits", MAX_DIGITS)
        if not 0 <= scale <= precision <= MAX_DIGITS:
            raise ConfigError(f"{self.place} needs decimal_places <= max_digits <= {MAX_DIGITS}.")
        return SqlType.decimal(precision, scale)

    def _choice(self, column: Column, node: Node) -> Column:
        choices = [plain(choice) for choice in node.get("members") or node["expected"]]
        allowed = tuple(choice for choice in choices if choice is not None)
        kinds = {type(choice).__name__ for choice in allowed}
        if len(kinds) != 1 or not kinds <= _SCALARS.keys():
            raise ConfigError(f"{self.place} needs choices of one plain type.")
        column = replace(column, type=_SCALARS[kinds.pop()], required=column.required and None not in choices)
        if "cls" in node and node["cls"]._missing_.__func__ is not Enum._missing_.__func__:  # type: ignore[attr-defined]
            self.needs.after = True
            return column
        return replace(column, enum=allowed)

    def _compound(self, column: Column, node: Node) -> Column:
        kind = node["type"]
        if kind in ("list", "set", "frozenset") or (kind == "tuple" and node.get("variadic_item_index") == 0):
            items = node.get("items_schema", _ANY)
            item = self._part("", items[0] if kind == "tuple" else items)
            if item.type == JSON:
                return replace(column, type=JSON)
            lengths = tuple(_length_rules(node)) if kind == "list" else ()
            return replace(column, type=SqlType.list_of(item.type), parts=(item,), other_rules=lengths)
        if kind in ("model", "dataclass"):
            # A struct has lost any other keys.
            extra = node.get("config", {}).get("extra_fields_behavior")
            self.needs.closed |= extra == "forbid"
            self.needs.whole |= bool(node.get("custom_init"))
            if extra == "allow":
                return replace(column, type=JSON)
            inner = self._part("", node["schema"])
            self.needs.after |= bool(node.get("root_model"))
            return replace(column, type=inner.type, parts=inner.parts)
        if kind in ("model-fields", "typed-dict", "dataclass-args"):
            fields = node["fields"] if kind != "dataclass-args" else {each["name"]: each for each in node["fields"]}
            self.needs.closed |= node.get("extra_behavior") == "forbid"
            if self.dumping:
                fields = self._dumped_fields(node, fields)
            parts = tuple(self._part(name, each["schema"]) for name, each in fields.items())
            types = {part.name: part.type for part in parts}
            if JSON in types.values() or not types or not all(map(_fits_struct, fields.values())):
                return replace(column, type=JSON)
            return replace(column, type=SqlType.struct_of(types), parts=parts)
        if kind in ("dict", "any", "tuple", "tagged-union"):
            self.needs.whole |= any(is_users(each) and each["type"] != "function-after" for each in self._within(node))
            self.needs.dumped |= any(map(_changes_on_dump, self._within(node)))
            return replace(column, type=JSON)
        if kind == "json-or-python" and node["json_schema"]["type"] == "list":
            return self._compound(column, node["json_schema"])
        if kind in ("url", "multi-host-url", "lax-or-strict", "json-or-python"):
            return column
        raise ConfigError(f'{self.place} has a type that no column can hold ("{kind}").')

    def _dumped_fields(self, node: Node, fields: Mapping[str, Node]) -> dict[str, Node]:
        self.needs.dumped |= any(map(_changes_on_dump, (node, *fields.values())))
        computed = {
            each["property_name"]: {"schema": each["return_schema"]} for each in node.get("computed_fields", ())
        }
        return {name: each for name, each in fields.items() if not each.get("serialization_exclude")} | computed

    def _within(self, node: Node) -> list[Node]:
        """Every schema in this one, also behind references."""
        found, followed = list(walk(node)), set()
        for each in found:
            if each["type"] == "definition-ref" and each["schema_ref"] not in followed:
                followed.add(each["schema_ref"])
                found += walk(self.definitions[each["schema_ref"]])
        return found

    def _union(self, column: Column, node: Node) -> Column:
        choices = [choice[0] if isinstance(choice, tuple) else choice for choice in node["choices"]]
        types = {self._column(Column("", TEXT), choice).type for choice in choices}
        self.needs.after |= any(choice.keys() - _NO_CHECK for choice in choices)
        widest = {frozenset({DATE, TIMESTAMPTZ}): TIMESTAMPTZ, frozenset({BIGINT, DOUBLE}): DOUBLE}
        if all(type_.is_struct or type_ == JSON for type_ in types):
            return replace(column, type=JSON)
        if type_ := (next(iter(types)) if len(types) == 1 else widest.get(frozenset(types))):
            return replace(column, type=type_)
        raise ConfigError(f"{self.place} is a union of {' and '.join(sorted(types))}, but a column has one type.")


def _is_any_object(node: Node) -> bool:
    keys, values = node.get("keys_schema", _ANY), node.get("values_schema", _ANY)
    is_free = node.keys() <= {"keys_schema", "values_schema", *_NO_CHECK} and not users_serializer(node)
    return node["type"] == "dict" and is_free and keys in (_ANY, {"type": "str"}) and values == _ANY


def _is_plain_compound(node: Node) -> bool:
    """Whether it asks nothing of a value that its parts do not, apart from a list's length."""
    match node["type"]:
        case "list":
            return node.keys() <= {"items_schema", "min_length", "max_length", "fail_fast", *_NO_CHECK}
        case "model":
            return not node.get("post_init") and node["cls"].model_config.keys() <= _HARMLESS_WITHIN
        case "model-fields":
            known = _KNOWN_KEYS["model-field"] | _NO_CHECK
            return all(each.keys() <= known for each in node["fields"].values())
    return False


def _length_rules(node: Node) -> Iterator[Rule]:
    if least := node.get("min_length"):
        yield Rule("minLength", f"len({{0}}) < {least}", f"has fewer than {least} item{'s' * (least != 1)}")
    if (most := node.get("max_length")) is not None:
        yield Rule("maxLength", f"len({{0}}) > {most}", f"has more than {most} item{'s' * (most != 1)}")


def _other_rules(left: dict[str, Any]) -> Iterator[Rule]:
    """Takes what it can check out of what is `left` of a scalar's schema."""
    if left.pop("allow_inf_nan", True) is False:
        yield Rule("finite_number", "NOT isfinite({0})", "is not finite")
    if version := left.pop("version", None):
        shape = f"{'?' * 8}-????-{version}???-[89ab]*"
        yield Rule(
            "uuid_version", f"NOT (CAST({{0}} AS VARCHAR) GLOB '{shape}')", f"is not a UUID of version {version}"
        )


def _changes_on_dump(node: Node) -> bool:
    keys = ("serialization_exclude", "serialization_exclude_if", "computed_fields")
    return any(map(node.get, keys)) or users_serializer(node) is not None


def _fits_struct(field_: Node) -> bool:
    """A struct has fixed names, and cannot tell a field that is absent from one that is null."""
    schema = field_["schema"]
    absent_is_none = schema["type"] != "default" or schema.get("default", ...) is None
    return absent_is_none and field_.get("required", True) and "validation_alias" not in field_
