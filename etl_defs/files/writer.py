"""Writing a query as CSV, TSV, JSON Lines or Parquet, so that the reader finds the same values again."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import duckdb
from duckdb.sqltypes import DuckDBPyType

from etl_defs.database import Database
from etl_defs.sql import aliased, literal, quote

_NESTED = ("list", "array", "struct", "map")


def write_csv(db: Database, query: str, path: Path, delimiter: str = ",") -> int:
    """Lists, structs and maps are written as JSON."""
    cells = {name: cell_text(quote(name), type_) for name, type_ in _types(db, query).items()}
    # DuckDB quotes an empty text, which tells a record that is all null from a blank row.
    first = next(iter(cells))
    is_all_null = " AND ".join(f"{quote(name)} IS NULL" for name in cells)
    cells[first] = f"CASE WHEN {is_all_null} THEN '' ELSE {cells[first]}::VARCHAR END"
    select = f"SELECT {aliased(cells)} FROM ({query})"
    return _copy(db, select, path, f"FORMAT csv, HEADER, DELIMITER {literal(delimiter)}")


def write_json_lines(db: Database, query: str, path: Path) -> int:
    types = _types(db, query)
    if not any(map(_holds_json, types.values())):
        return _copy(db, query, path, "FORMAT json")
    record = _json_object({name: _json(quote(name), type_) for name, type_ in types.items()})
    return _copy(db, f"SELECT {record} FROM ({query})", path, "FORMAT csv, HEADER false, QUOTE '', ESCAPE ''")


WRITERS: dict[str, Callable[[Database, str, Path], int]] = {
    ".parquet": Database.write_parquet,
    ".csv": write_csv,
    ".tsv": partial(write_csv, delimiter="\t"),
    ".jsonl": write_json_lines,
    ".ndjson": write_json_lines,
}
"""By a file's extension. Each returns the number of rows that it wrote."""


def cell_text(value: str, type_: DuckDBPyType) -> str:
    return f"nullif({_json(value, type_)}, 'null')" if type_.id in _NESTED else value


def _types(db: Database, query: str) -> dict[str, DuckDBPyType]:
    return {name: duckdb.sqltype(type_) for name, type_ in db.columns(query).items()}


def _copy(db: Database, query: str, path: Path, options: str) -> int:
    return int(db.value(f"COPY ({query}) TO {literal(str(path))} ({options})"))


def _children(type_: DuckDBPyType) -> dict[str, DuckDBPyType]:
    children = type_.children if type_.id in _NESTED else ()
    return {name: child for name, child in children if isinstance(child, DuckDBPyType)}


def _holds_json(type_: DuckDBPyType) -> bool:
    return str(type_) == "JSON" or any(map(_holds_json, _children(type_).values()))


def _json(value: str, type_: DuckDBPyType) -> str:
    """A value as one line of JSON. DuckDB's `to_json` would pass the numbers in a JSON value through doubles."""
    children = _children(type_)
    if not _holds_json(type_):
        text = f"to_json({value})::VARCHAR"
    elif not children:
        text = f"translate({value}::VARCHAR, chr(10) || chr(13), '  ')"
    elif type_.id == "struct":
        fields = {name: _json(f"{value}[{literal(name)}]", child) for name, child in children.items()}
        text = f"CASE WHEN {value} NOTNULL THEN {_json_object(fields)} END"
    elif type_.id == "map":
        entry = f"to_json(item.key::VARCHAR) || ':' || {_json('item.value', children['value'])}"
        text = f"'{{' || array_to_string(list_transform(map_entries({value}), lambda item: {entry}), ',') || '}}'"
    else:
        item = _json("item", children["child"])
        text = f"'[' || array_to_string(list_transform({value}, lambda item: {item}), ',') || ']'"
    return f"coalesce({text}, 'null')"


def _json_object(fields: Mapping[str, str]) -> str:
    pairs = ", ".join(f"to_json({literal(name)}) || ':' || {text}" for name, text in fields.items())
    return f"'{{' || concat_ws(',', {pairs}) || '}}'"
