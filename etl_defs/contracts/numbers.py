"""The former home of these names, until every import has moved."""

from etl_defs.contracts.readers.numbers import plain_number as plain
from etl_defs.sql.types import _BITS as INTEGERS
from etl_defs.sql.types import MAX_DIGITS, SqlType

__all__ = ["FLOATS", "INTEGERS", "MAX_DIGITS", "is_number", "plain"]

FLOATS = frozenset({"FLOAT", "DOUBLE"})


def is_number(type_: str) -> bool:
    return SqlType(type_).is_number
