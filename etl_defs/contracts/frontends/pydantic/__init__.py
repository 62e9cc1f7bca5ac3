"""Compiles a pydantic model, by way of its core schema, which spells out everything that pydantic would check."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, get_args

from pydantic import BaseModel, Field, PydanticUserError

from etl_defs.contracts.frontends.pydantic.core_schema import Node, definitions, is_users, users_serializer, walk
from etl_defs.contracts.frontends.pydantic.fields import HARMLESS_CONFIG, FieldCompiler, PythonNeeds
from etl_defs.contracts.frontends.pydantic.validators import with_validators
from etl_defs.contracts.frontends.spelling import Spelling
from etl_defs.contracts.model import Column, Schema
from etl_defs.contracts.patterns import RUST_WORD, WORD
from etl_defs.errors import ConfigError


class Contract(BaseModel):
    """A pipeline's contract: the columns of its records, with their types and rules.

    Any pydantic model is a contract. This one can also declare keys of several columns.

    Attributes:
        unique_keys: Groups of columns whose values do not repeat together.

    Example:
        >>> class Line(Contract):
        ...     unique_keys = [("order_id", "position")]
        ...     order_id: NonEmpty
        ...     position: int = Field(ge=1)
    """

    unique_keys: ClassVar[list[tuple[str, ...]]] = []


class Unique:
    """Marks a column whose values do not repeat. The first record with a value passes, and later ones fail.

    Example:
        >>> class Customer(Contract):
        ...     email: Annotated[str, Unique]
    """


NonEmpty = Annotated[str, Field(min_length=1)]
"""A text of at least one character."""


def pydantic_schema(model: type[BaseModel]) -> Schema:
    try:
        model.model_rebuild()
    except (PydanticUserError, NameError) as error:
        raise ConfigError(f"The contract {model.__name__} is not fully defined: {error}") from error
    root: Node = model.__pydantic_core_schema__
    defined = definitions(root)
    around, node = _unwrapped(model, root, defined)

    def compiler(name: str, dumping: bool = False) -> FieldCompiler:
        word = WORD if model.model_config.get("regex_engine") == "python-re" else RUST_WORD
        return FieldCompiler(f'Field "{name}" of {model.__name__}', defined, word, dumping)

    columns, results, python = [], [], {}
    for name, info in model.model_fields.items():
        column, python[name] = compiler(name).compile(name, info, node["fields"][name])
        _check_no_inner_spelling(info.annotation, compiler(name).place)
        for spelling in _markers(info.rebuild_annotation(), Spelling):
            column = spelling.applied_to(column, compiler(name).place)
        result, dumping = compiler(name, dumping=True).compile(name, info, node["fields"][name])
        python[name].dumped = dumping.dumped and not info.exclude
        python[name].after |= bool(model.model_config.keys() - HARMLESS_CONFIG)
        python[name].after |= column.type.is_nested and bool(model.model_config.get("str_strip_whitespace"))
        python[name].whole |= bool(python[name].before and model.model_config.get("validate_default"))
        columns.append(column)
        results.append(Column.verbatim(name, result.type if python[name].dumped else column.type))
    for computed in node.get("computed_fields", ()):
        name = computed["property_name"]
        python[name] = PythonNeeds(dumped=True)
        results.append(Column.verbatim(name, compiler(name, dumping=True).type_of(computed["return_schema"])))

    unique = [(name,) for name, info in model.model_fields.items() if _markers(info.rebuild_annotation(), Unique)]
    schema = Schema(
        model.__name__,
        tuple(columns),
        unique_keys=(*unique, *map(tuple, model.unique_keys if issubclass(model, Contract) else ())),
        closed=model.model_config.get("extra") == "forbid",
        python=_users_functions(model),
        dropped=tuple(name for name, info in model.model_fields.items() if info.exclude),
    )
    return with_validators(schema, model, around, python, results)


def _unwrapped(model: type[BaseModel], node: Node, defined: Mapping[str, Node]) -> tuple[list[Node], Node]:
    """The model's own validators, outermost first, and the schema of its fields."""
    around = []
    while node["type"] != "model-fields":
        if node.get("root_model"):
            raise ConfigError(f"The contract {model.__name__} is a RootModel, but a contract needs named fields.")
        if users_serializer(node):
            raise ConfigError(
                f"The contract {model.__name__} has a model_serializer, so its columns are unknown. "
                'Give that when_used="json", and reshape the records in a transform.'
            )
        if "function" in node:
            around.append(node)
        node = defined[node["schema_ref"]] if node["type"] == "definition-ref" else node["schema"]
    return around, node


def _users_functions(model: type[BaseModel]) -> tuple[object, ...]:
    nodes = list(walk(model.__pydantic_core_schema__))
    hooks = {"model_post_init": model.__pydantic_post_init__, "__init__": model.__pydantic_custom_init__}
    computed = (info.wrapped_property for info in model.model_computed_fields.values())
    return (
        *(node["function"]["function"] for node in nodes if is_users(node)),
        *(getattr(model, name) for name, declared in hooks.items() if declared),
        *(serializer["function"] for serializer in map(users_serializer, nodes) if serializer),
        *(getattr(each, "fget", None) or getattr(each, "func", each) for each in computed),
    )


def _markers(annotation: Any, kind: type, within: tuple[object, ...] = ()) -> list[Any]:
    """The marks of this kind anywhere in an annotation."""
    if annotation is kind or isinstance(annotation, kind):
        return [annotation() if annotation is kind else annotation]
    if hasattr(annotation, "__value__") and annotation not in within:  # An alias, which may be recursive.
        return _markers(annotation.__value__, kind, (*within, annotation))
    return [marker for each in get_args(annotation) for marker in _markers(each, kind, within)]


def _check_no_inner_spelling(annotation: Any, place: str, within: tuple[type, ...] = ()) -> None:
    """A nested model's values are JSON, so a spelling there would be ignored."""
    for each in get_args(annotation):
        _check_no_inner_spelling(each, place, within)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation not in within:
        for info in annotation.model_fields.values():
            if _markers(info.rebuild_annotation(), Spelling):
                raise ConfigError(f"{place} has a Spelling inside {annotation.__name__}, but only a column takes one.")
            _check_no_inner_spelling(info.annotation, place, (*within, annotation))
