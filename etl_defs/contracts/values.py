"""The former home of these names, until every import has moved."""

from etl_defs.contracts.readers import value_of
from etl_defs.sql.types import SqlType

__all__ = ["is_nested", "value_of"]


def is_nested(type_: str) -> bool:
    return SqlType(type_).is_nested
