"""Compiles a pandera schema of any backend. Built-in checks become SQL; the others run in pandera."""

import re
from dataclasses import replace
from typing import Any

import duckdb

from etl_defs.contracts.frontends.pandera.checks import Checks
from etl_defs.contracts.frontends.spelling import Spelling
from etl_defs.contracts.model import Column, Pattern, Schema
from etl_defs.contracts.patterns import RUST_WORD, WORD, portable
from etl_defs.errors import ConfigError
from etl_defs.sql import escape
from etl_defs.sql.types import (
    BIGINT,
    BLOB,
    BOOLEAN,
    DATE,
    DOUBLE,
    FLOAT,
    OPEN_DECIMAL,
    TEXT,
    TIME,
    TIMESTAMPTZ,
    SqlType,
)

_TYPES = {
    r"str|string|large_string|object|category|categorical|enum": TEXT,
    r"bool|boolean": BOOLEAN,
    **{
        f"{sign}int{bits}": SqlType(sign.upper() + name)
        for bits, name in {8: "TINYINT", 16: "SMALLINT", 32: "INTEGER", 64: BIGINT}.items()
        for sign in ("", "u")
    },
    r"float|float32": FLOAT,
    r"double|float64": DOUBLE,
    r"date|date32|date64": DATE,
    r"time|time32|time64": TIME,
    r"datetime|datetime64|timestamp": TIMESTAMPTZ,
    r"binary": BLOB,
}
"""By the first word of a pandera type's name, which is much the same in all backends."""

_LIMITS = {
    "greater_than": "exclusive_minimum",
    "greater_than_or_equal_to": "minimum",
    "less_than": "exclusive_maximum",
    "less_than_or_equal_to": "maximum",
}


def pandera_schema(contract: Any) -> Schema:
    schema = contract.to_schema() if isinstance(contract, type) and hasattr(contract, "to_schema") else contract
    if not isinstance(getattr(schema, "columns", None), dict):
        raise ConfigError("A pandera contract is a DataFrameModel or a DataFrameSchema.")
    name = schema.name or "table"
    if schema.index is not None:
        raise ConfigError(f"The contract {name} has an index, which records lack. Declare it as a column.")
    checks = Checks(schema)
    checks.add(None, schema.parsers, schema.checks, f"The contract {name}")
    columns = []
    for key, declared in schema.columns.items():
        place = f'Column "{key}" of {name}'
        column = _column(key, declared, schema, place)
        spelling = (declared.metadata or {}).get("etl:spelling")
        if not isinstance(spelling, Spelling | None):
            raise ConfigError(f'{place} needs a Spelling(...) as its "etl:spelling".')
        if declared.parsers or schema.parsers:
            # The checks are about what the parsers return.
            checks.add(key, declared.parsers, declared.checks, place, required=column.required)
            column = replace(column, required=column.default is not None)
        else:
            for check in declared.checks:
                if constraints := _constraints(check, column, checks.backend):
                    column = replace(column, **constraints)
                else:
                    checks.add(key, (), [check], place)
        columns.append(spelling.applied_to(column, place) if spelling else column)
    together = schema.unique or []
    keys = [
        *((key,) for key, declared in schema.columns.items() if declared.unique),
        *map(tuple, [together] if together and isinstance(together[0], str) else together),
    ]
    compiled = Schema(name, tuple(columns), tuple(keys), closed=schema.strict is True, ordered=schema.ordered)
    whole = checks.added_to(compiled)
    # pandera wraps a model's methods in functions of its own, so the model stands for them.
    return replace(whole, python=(*whole.python, contract)) if whole.python and schema is not contract else whole


def _column(name: Any, declared: Any, schema: Any, place: str) -> Column:
    if declared.regex or not isinstance(name, str):
        raise ConfigError(f"{place} needs a plain name, not a pattern or number.")
    dtype = declared.dtype or schema.dtype
    default = declared.default if declared.default == declared.default else None
    categories = getattr(dtype, "categories", None)
    may_be_absent = not declared.required or (schema.add_missing_columns and (declared.nullable or default is not None))
    return Column(
        name,
        _declared_type(declared, place) or _type(str(dtype), place),
        required=default is not None or not declared.nullable,
        default=default,
        checks_default=True,
        may_be_absent=may_be_absent,
        description=declared.description or declared.title,
        enum=None if categories is None else tuple(categories),
    )


def _declared_type(declared: Any, place: str) -> SqlType | None:
    """The way to a decimal in the pyarrow backend, which has no such type."""
    if (written := (declared.metadata or {}).get("etl:type")) is None:
        return None
    try:
        return OPEN_DECIMAL if written.upper() == OPEN_DECIMAL else SqlType.parse(written)
    except duckdb.Error as error:
        raise ConfigError(f'{place} has the unknown "etl:type" "{written}".') from error


def _type(dtype: str, place: str) -> SqlType:
    word, inside = re.findall(r"(?s)(\w*)[(\[]?(.*?)[)\]]?$", dtype.lower())[0]
    if word.startswith("decimal"):
        precision, scale = re.findall(r"\d+", inside)[:2]
        # That is what pandera makes of a bare Decimal.
        return OPEN_DECIMAL if (precision, scale) == ("28", "0") else SqlType.decimal(int(precision), int(scale))
    if word == "list" and inside:
        item = _type({"int": "int64", "float": "float64"}.get(inside, inside), place)
        return SqlType.list_of(Column("", item).sql_type)
    for words, type_ in _TYPES.items():
        if re.fullmatch(words, word):
            return type_
    raise ConfigError(f'{place} has the type {dtype}. Give it a plain type, or name one as "etl:type" in its metadata.')


def _constraints(check: Any, column: Column, backend: str) -> dict[str, Any] | None:
    """What a built-in check adds to the column, or None if it has to run in Python."""
    if type(check._check_fn).__name__ != "Dispatcher" or check.raise_warning or not check.ignore_na or check.groupby:
        return None
    name, given = check._check_fn.__name__, check._check_kwargs
    first = next(iter(given.values()), None)
    if name.startswith("str_") and name != "str_length":
        pattern = _pattern(name, first, backend)
        return {"patterns": (*column.patterns, pattern)} if pattern else None
    if name in ("not_equal_to", "notin"):
        return {"excluded": (*column.excluded, *(_sorted(first) if name == "notin" else [first]))}
    added: dict[str, Any]
    if name in ("equal_to", "isin"):
        added = {"enum": _sorted(check.statistics["allowed_values"]) if name == "isin" else (first,)}
    elif name in _LIMITS:
        added = {_LIMITS[name]: first}
    elif name == "in_range":
        added = {
            "minimum" if given["include_min"] else "exclusive_minimum": given["min_value"],
            "maximum" if given["include_max"] else "exclusive_maximum": given["max_value"],
        }
    elif name == "str_length":
        exact = given.get("exact_value")
        added = {"min_length": given.get("min_value", exact), "max_length": given.get("max_value", exact)}
    else:
        return None
    return added if all(getattr(column, key) is None for key in added) else None


def _pattern(check_name: str, text: Any, backend: str) -> Pattern | None:
    if not isinstance(text, str):
        return None
    if check_name == "str_startswith":
        return Pattern(f"^{escape(text)}", whole=False, meaning=f'text that starts with "{text}"')
    if check_name == "str_endswith":
        return Pattern(f"{escape(text)}$", whole=False, meaning=f'text that ends with "{text}"')
    anchored = text
    if check_name == "str_matches":  # Only pandas anchors every alternative.
        anchored = f"^(?:{text})" if backend == "pandas" else f"^{text}"
    regex = portable(anchored, RUST_WORD if backend == "polars" else WORD)
    if regex and backend == "pyarrow":  # Its engine is RE2 too.
        regex = anchored
    return Pattern(regex, whole=False, written=text) if regex else None


def _sorted(values: Any) -> tuple[Any, ...]:
    """A set has another order in each process, and a plan must not."""
    return tuple(sorted(values, key=str) if isinstance(values, set | frozenset) else values)
