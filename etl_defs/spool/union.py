"""The union of tables whose columns differ, in types that hold every value exactly."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from etl_defs.database import Database
from etl_defs.spool.arrays import NO_FIELD, fit_a_struct
from etl_defs.sql import literal, quote, replacing, union_by_name
from etl_defs.sql.types import BIGINT, DOUBLE, JSON, MAX_DIGITS, NULL_TYPE, TEXT, TIMESTAMPTZ, SqlType

_EXACT_IN_A_DOUBLE = 2**53
_TABLES_PER_QUERY = 100


class _Values(NamedTuple):
    """What one table has of a column, or of a place within one."""

    type: SqlType
    query: str
    """Its one column is called `value`."""

    def part(self, type_: SqlType, expression: str) -> "_Values":
        return _Values(type_, f"SELECT {expression} AS value FROM ({self.query})")


def united(db: Database, queries: Sequence[str]) -> str:
    """All rows, with columns and the fields of structs matched by name.

    Values that no one type holds exactly become text, for a contract to convert.
    """
    tables = [db.columns(query) for query in queries]
    found: defaultdict[str, list[_Values]] = defaultdict(list)
    for query, columns in zip(queries, tables, strict=True):
        for name, type_ in columns.items():
            found[name.lower()].append(_Values(type_, f"SELECT {quote(name)} AS value FROM ({query})"))
    common = {name: _common_type(db, parts) for name, parts in found.items()}

    selects = []
    for query, columns in zip(queries, tables, strict=True):
        changed = {
            name: _widened(quote(name), type_, common[name.lower()])
            for name, type_ in columns.items()
            if type_ != common[name.lower()]
        }
        selects.append(replacing(query, changed))
    return union_by_name(selects)


def united_in_groups(db: Database, queries: Sequence[str]) -> str:
    """As `united`, but many are staged in groups, since each file that a query reads takes memory."""
    while len(queries) > _TABLES_PER_QUERY:
        groups = (queries[start : start + _TABLES_PER_QUERY] for start in range(0, len(queries), _TABLES_PER_QUERY))
        queries = [db.stage(united(db, group)).query for group in groups]
    return united(db, queries)


def _common_type(db: Database, parts: Iterable[_Values]) -> SqlType:
    parts = [part for part in parts if part.type != NULL_TYPE]
    if not all(part.type.is_number for part in parts):
        parts = [part for part in parts if not _is_all_nan(db, part)]
    types = {part.type for part in parts}
    kinds = {type_.kind for type_ in types}
    if len(types) <= 1 and not any(NO_FIELD in type_ for type_ in types):
        return types.pop() if types else NULL_TYPE
    if kinds == {"LIST"}:
        return SqlType.list_of(_common_type(db, (part.part(part.type.item, "unnest(value)") for part in parts)))
    if kinds == {"STRUCT"}:
        return _common_struct(db, parts)
    if kinds <= {"STRUCT", "MAP", "JSON"}:
        return JSON
    if all(type_.is_number for type_ in types):
        return _common_number(db, parts)
    return TIMESTAMPTZ if types <= {"DATE", "TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", TIMESTAMPTZ} else TEXT


def _is_all_nan(db: Database, values: _Values) -> bool:
    """Among values that are no numbers, NaN is how pandas says that one is missing."""
    return values.type.is_float and not db.rows(f"FROM ({values.query}) WHERE NOT isnan(value) LIMIT 1")


def _common_struct(db: Database, parts: Sequence[_Values]) -> SqlType:
    fields: defaultdict[str, list[_Values]] = defaultdict(list)
    for part in parts:
        for name, type_ in part.type.fields.items():
            fields[name].append(part.part(type_, f"struct_extract(value, {literal(name)})"))
    fields.pop(NO_FIELD, None)
    if not fields or not fit_a_struct(list(fields)):
        return JSON
    return SqlType.struct_of({name: _common_type(db, values) for name, values in fields.items()})


def _common_number(db: Database, parts: Sequence[_Values]) -> SqlType:
    if all(part.type.is_integer and part.type.bounds[1] <= BIGINT.bounds[1] for part in parts):
        return BIGINT
    if DOUBLE in (part.type for part in parts) and all(_fits_a_double(db, part) for part in parts):
        return DOUBLE
    sizes = [_digits(db, part) for part in parts]
    scale = max(places for _, places in sizes)
    precision = scale + max(whole for whole, _ in sizes)
    return SqlType.decimal(precision, scale) if precision <= MAX_DIGITS else TEXT


def _fits_a_double(db: Database, values: _Values) -> bool:
    inexact = f"FROM ({values.query}) WHERE value NOT BETWEEN -{_EXACT_IN_A_DOUBLE} AND {_EXACT_IN_A_DOUBLE}"
    return values.type == DOUBLE or (values.type.is_integer and not db.count(inexact))


def _digits(db: Database, values: _Values) -> tuple[int, int]:
    """How many there are before and after the point. A float has those with which it prints."""
    if values.type.is_exact:
        return values.type.whole_digits, values.type.scale
    parts = "string_split(abs(value)::VARCHAR, '.')"
    is_plain = "regexp_full_match(value::VARCHAR, '[-.0-9]+')"
    whole, places, plain = db.row(
        f"SELECT max(strlen({parts}[1])), max(strlen({parts}[2])), bool_and({is_plain}) "
        f"FROM ({values.query}) WHERE NOT isnan(value)"
    )
    return (MAX_DIGITS + 1, 0) if plain is False else (whole or 1, places or 0)


def _widened(value: str, source: SqlType, target: SqlType, depth: int = 0) -> str:
    """`depth` counts the lists around the value, so that their variables differ."""
    if source == target:
        return value
    if source.is_list and target.is_list:
        item = f"__item{depth}"
        return f"list_transform({value}, lambda {item}: {_widened(item, source.item, target.item, depth + 1)})"
    if source.is_struct and target.is_struct:
        given = {name: f"struct_extract({value}, {literal(name)})" for name in source.fields}
        fields = (
            f"{quote(name)} := {_widened(given.get(name, 'NULL'), source.fields.get(name, NULL_TYPE), type_, depth)}"
            for name, type_ in target.fields.items()
        )
        return f"CASE WHEN {value} IS NOT NULL THEN struct_pack({', '.join(fields)}) END"
    if source.is_nested:
        empty = literal(f'{{"{NO_FIELD}":null}}')
        return f"replace(to_json({value})::VARCHAR, {empty}, '{{}}')::{target}"
    if source.is_float:
        return f"CASE WHEN NOT isnan({value}) THEN {value}::VARCHAR END::{target}"
    return f"{value}::{target}"
