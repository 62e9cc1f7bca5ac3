"""One entrance for every kind of contract."""

from collections import Counter
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from pydantic import BaseModel

from etl_defs.contracts.model import Schema, name_key
from etl_defs.contracts.pydantic_models import pydantic_schema
from etl_defs.errors import ConfigError, nearest

ContractLike: TypeAlias = Any


def schema_of(contract: ContractLike) -> Schema:
    """Compiles a pydantic model, a pandera model or schema, or a Table Schema."""
    if isinstance(contract, Schema):
        return contract
    return _of_class(contract) if isinstance(contract, type) else _compile(contract)


@cache
def _of_class(contract: type) -> Schema:
    return _compile(contract)


def _compile(contract: Any) -> Schema:
    return pydantic_schema(contract)
