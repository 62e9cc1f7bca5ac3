"""DuckDB's types as objects."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, Self

import duckdb

MAX_DIGITS = 38
"""The precision of the widest decimal."""

_SIGNED_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
_BITS = _SIGNED_BITS | {f"U{name}": bits for name, bits in _SIGNED_BITS.items()}


class SqlType(str):
    """A DuckDB type. It is also the text in which DuckDB prints it, so it goes into SQL and JSON as it is.

    Example:
        >>> prices = SqlType("DECIMAL(18,2)[]")
        >>> prices.is_list, prices.item.scale
        (True, 2)
    """

    __slots__ = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """The type for any of its spellings, such as "numeric(9, 2)". Raises `duckdb.Error` for an unknown one."""
        return cls(duckdb.sqltype(text))

    @classmethod
    def decimal(cls, precision: int, scale: int) -> Self:
        return cls(f"DECIMAL({precision},{scale})")

    @classmethod
    def list_of(cls, item: str) -> Self:
        return cls(f"{item}[]")

    @classmethod
    def struct_of(cls, fields: Mapping[str, str]) -> Self:
        return cls(duckdb.struct_type({name: duckdb.sqltype(type_) for name, type_ in fields.items()}))

    @classmethod
    def __get_pydantic_core_schema__(cls, _: object, handler: Any) -> Any:
        return {"type": "function-after", "function": {"type": "no-info", "function": cls}, "schema": handler(str)}

    @property
    def kind(self) -> str:
        """The name without parameters, such as "DECIMAL" or "STRUCT". Lists and arrays are a "LIST"."""
        return "LIST" if self.endswith("]") else self.partition("(")[0]

    # Numbers

    @property
    def is_integer(self) -> bool:
        return self in _BITS

    @property
    def is_float(self) -> bool:
        return self in (FLOAT, DOUBLE)

    @property
    def is_decimal(self) -> bool:
        """Whether it is a decimal with a precision and a scale, which `OPEN_DECIMAL` is not."""
        return self.kind == "DECIMAL" and self != OPEN_DECIMAL

    @property
    def is_exact(self) -> bool:
        return self.is_integer or self.is_decimal

    @property
    def is_number(self) -> bool:
        return self.is_exact or self.is_float

    @property
    def precision(self) -> int:
        """The digits that a decimal needs to hold every value, at most 38. It is 0 unless the type is exact."""
        if self.is_integer:
            return min(len(str(self.bounds[1])), MAX_DIGITS)
        return self._size[0]

    @property
    def scale(self) -> int:
        """The decimal places. It is 0 unless the type is a decimal."""
        return self._size[1]

    @property
    def whole_digits(self) -> int:
        return self.precision - self.scale

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        bits = _BITS[self]
        return (0, 2**bits - 1) if self.startswith("U") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)

    @property
    def _size(self) -> tuple[int, int]:
        if not self.is_decimal:
            return 0, 0
        precision, scale = self.removeprefix("DECIMAL(").removesuffix(")").split(",")
        return int(precision), int(scale)

    # Times

    @property
    def is_timestamp(self) -> bool:
        """Whether it is a date with a time, in any unit, with or without a zone."""
        return self.kind.startswith("TIMESTAMP")

    @property
    def is_temporal(self) -> bool:
        """Whether it is a date, a time or both."""
        return self.kind.startswith(("DATE", "TIME"))

    # Nested types

    @property
    def is_list(self) -> bool:
        return self.kind == "LIST"

    @property
    def is_struct(self) -> bool:
        return self.kind == "STRUCT"

    @property
    def is_map(self) -> bool:
        return self.kind == "MAP"

    @property
    def is_nested(self) -> bool:
        return self.kind in ("LIST", "STRUCT", "MAP", "UNION", "TUPLE")

    @property
    def item(self) -> "SqlType":
        """The type of a list's items."""
        assert self.is_list
        return SqlType(self.rpartition("[")[0])

    @property
    def fields(self) -> Mapping[str, "SqlType"]:
        """A struct's fields, a union's members, or a map's "key" and "value". Other types have none."""
        return _fields(self) if self.is_nested and not self.is_list else {}

    def walk(self) -> Iterator["SqlType"]:
        """The type itself, and every type within it."""
        yield self
        for child in [self.item] if self.is_list else self.fields.values():
            yield from child.walk()

    def contains(self, *kinds: str) -> bool:
        """Whether it is of one of these kinds, or has one within it."""
        return any(each.kind in kinds for each in self.walk())

    def with_leaves(self, change: Callable[["SqlType"], str]) -> "SqlType":
        """The same nesting, with `change` applied to each type that is not nested."""
        if not self.is_nested:
            return SqlType(change(self))
        if self.is_list:
            return SqlType(self.item.with_leaves(change) + self.removeprefix(self.item))
        fields = {name: type_.with_leaves(change) for name, type_ in self.fields.items()}
        if fields == self.fields:
            return self
        if self.is_map:
            return SqlType(f"MAP({fields['key']}, {fields['value']})")
        if self.kind == "TUPLE":
            return SqlType(f"TUPLE({', '.join(fields.values())})")
        return SqlType(self.kind + SqlType.struct_of(fields).removeprefix("STRUCT"))

    def swapped(self, kinds: tuple[str, ...], replacement: str) -> "SqlType":
        """The same nesting, with `replacement` in place of each type of these kinds."""
        return self.with_leaves(lambda leaf: replacement if leaf.kind in kinds else leaf)


@cache
def _fields(type_: SqlType) -> dict[str, SqlType]:
    children = duckdb.sqltype(type_).children
    if type_.kind == "UNION":
        children = children[1:]  # The first is its tag.
    return {name or str(position): SqlType(child) for position, (name, child) in enumerate(children)}


TEXT = SqlType("VARCHAR")
BOOLEAN = SqlType("BOOLEAN")
BIGINT = SqlType("BIGINT")
FLOAT = SqlType("FLOAT")
DOUBLE = SqlType("DOUBLE")
DATE = SqlType("DATE")
TIME = SqlType("TIME")
TIMESTAMP = SqlType("TIMESTAMP")
TIMESTAMPTZ = SqlType("TIMESTAMP WITH TIME ZONE")
UUID = SqlType("UUID")
BLOB = SqlType("BLOB")
JSON = SqlType("JSON")
NULL_TYPE = SqlType('"NULL"')
"""The type of a column that has only ever been null."""
OPEN_DECIMAL = SqlType("DECIMAL")
"""A decimal whose scale the data decides."""
