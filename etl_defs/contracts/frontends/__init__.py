"""Compiles each kind of contract to the column model."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Protocol, TypeAlias

from pydantic import BaseModel, ValidationError

from etl_defs.contracts.frontends.pandera import pandera_schema
from etl_defs.contracts.frontends.pydantic import pydantic_schema
from etl_defs.contracts.frontends.table_schema import TableSchema
from etl_defs.contracts.model import Schema, name_key
from etl_defs.errors import ConfigError, first_fault, nearest


class PanderaModel(Protocol):
    @classmethod
    def to_schema(cls) -> Any: ...


class PanderaSchema(Protocol):
    @property
    def columns(self) -> Any: ...

    @property
    def checks(self) -> Any: ...


ContractLike: TypeAlias = (
    type[BaseModel] | type[PanderaModel] | PanderaSchema | TableSchema | Mapping[str, Any] | Schema
)


def schema_of(contract: ContractLike) -> Schema:
    """Compiles a contract, to see which columns, types and rules a pipeline will take from it.

    Args:
        contract: A pydantic model class, a pandera model or schema, or a Table Schema as a dict or `TableSchema`.

    Returns:
        The compiled contract. Its `types` are the columns that it passes on, and each of its `columns` has `rules()`.

    Raises:
        ConfigError: The contract is not valid, or has a field that no column can hold.

    Example:
        >>> schema_of({"fields": [{"name": "since", "type": "date"}]}).types
        {'since': 'DATE'}
    """
    if isinstance(contract, Schema):
        return contract
    return _of_class(contract) if isinstance(contract, type) else _checked(_compile(contract))


@cache
def _of_class(contract: type) -> Schema:
    return _checked(_compile(contract))


def _compile(contract: Any) -> Schema:
    if isinstance(contract, TableSchema):
        return contract.compile()
    if isinstance(contract, Mapping):
        try:
            return TableSchema.model_validate(dict(contract)).compile()
        except ValidationError as error:
            raise ConfigError(f"The Table Schema is not valid at {first_fault(error.errors(), 'its top')}") from error
    kind = contract if isinstance(contract, type) else type(contract)
    if any(base.__module__.startswith("pandera.") for base in kind.__mro__):
        return pandera_schema(contract)
    if kind is contract and issubclass(kind, BaseModel):
        return pydantic_schema(kind)
    given = f"the class {kind.__name__}" if kind is contract else f"an instance of {kind.__name__}"
    raise ConfigError(f"A contract is a pydantic model class, a pandera model or a Table Schema, not {given}.")


def _checked(schema: Schema) -> Schema:
    if not (schema.columns and schema.types):
        raise ConfigError(f"The contract {schema.name} has no columns.")
    owners: dict[str, str] = {}
    for column in schema.columns:
        for name in (column.name, *column.aliases):
            if (owner := owners.setdefault(name_key(name), column.name)) != column.name:
                raise ConfigError(f'"{name}" names both "{owner}" and "{column.name}" in the contract {schema.name}.')
    known = {*schema.types, *schema.dropped}
    for name in (name for key in schema.unique_keys for name in key if name not in known):
        raise ConfigError(f'A key of {schema.name} has the unknown column "{name}". {nearest(name, schema.types)}')
    return schema
