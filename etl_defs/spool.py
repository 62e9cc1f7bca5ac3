"""Moves records from Python and Arrow into staged Parquet, a batch at a time."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum
from itertools import starmap
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel

from etl_defs.database import Database, Staged
from etl_defs.errors import ConfigError
from etl_defs.sql import NULL_TYPE, ROW, Columns, Record, aliased, distinct_names, nothing, quote, tight_decimals

_NESTED = ("LIST", "STRUCT", "MAP")
_EXACT_IN_A_DOUBLE = 2**53
_LOST_ON_DUCKDB = re.compile("decimal256|struct<>|<.*duration")
_FIELD_NAME = re.compile(r'(?:STRUCT\(|, )("(?:[^"]|"")*"|\w+) ')


class Spool:
    """Batches may differ in their columns: the result has all of them, matched by name."""

    def __init__(self, db: Database) -> None:
        self.count = 0
        self._db = db
        self._names: Columns = {}
        self._durations: set[str] = set()
        self._parts: list[Path] = []
        self._writer: pq.ParquetWriter | None = None

    def add(self, batch: pa.Table | pa.RecordBatch) -> None:
        self._names = distinct_names({**self._names, **dict.fromkeys(batch.schema.names, "")})
        self.count += batch.num_rows
        for position, field in enumerate(batch.schema):
            if pa.types.is_duration(field.type):  # DuckDB would read it from Parquet as a bare number.
                self._durations.add(field.name)
                amounts = batch[position].cast(pa.duration("us")).cast(pa.int64()).cast(pa.string())
                batch = batch.set_column(position, field.name, pc.binary_join_element_wise(amounts, "us", " "))
        if self._writer is None or self._writer.schema != batch.schema:
            self._close()
            self._parts.append(self._db.new_file())
            self._writer = pq.ParquetWriter(self._parts[-1], batch.schema, compression="none", use_dictionary=False)
        self._writer.write(batch)

    def finish(self, if_empty: Columns | None = None) -> str:
        """A query over everything that was added. If nothing was, it has the columns `if_empty`."""
        self._close()
        if not self._parts:
            return nothing(if_empty or {})
        intervals = aliased({name: f"{quote(name)}::INTERVAL" for name in sorted(self._durations)})
        return f"SELECT * REPLACE ({intervals}) FROM ({self._whole()})" if intervals else self._whole()

    def _whole(self) -> str:
        parts = [Staged(path.name, 0).query for path in self._parts]
        if len(parts) == 1:
            return parts[0]
        return self._db.stage(united(self._db, parts)).query

    def _close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None


def united(db: Database, queries: Sequence[str]) -> str:
    """All rows, matched by name. A column that no one type holds exactly becomes text, for a contract to convert."""
    parts = [(query, db.columns(query)) for query in queries]
    found: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for query, columns in parts:
        for name, type_ in columns.items():
            if type_ != NULL_TYPE:
                found[name.lower()].append((query, type_))
    as_text = {name for name, typed in found.items() if not _share_a_type(db, name, typed)}

    def part(query: str, columns: Columns) -> str:
        texts = {
            name: f"to_json({quote(name)})::VARCHAR" if _kind(type_) in _NESTED else f"{quote(name)}::VARCHAR"
            for name, type_ in columns.items()
            if name.lower() in as_text
        }
        changed = texts | {name: "NULL" for name, type_ in columns.items() if type_ == NULL_TYPE}
        return f"(SELECT * REPLACE ({aliased(changed)}) FROM ({query}))" if changed else f"({query})"

    return " UNION ALL BY NAME ".join(starmap(part, parts))


def _share_a_type(db: Database, name: str, typed: Sequence[tuple[str, str]]) -> bool:
    """Whether the type that DuckDB would give a column holds its values from all queries exactly."""
    types = {type_ for _, type_ in typed}
    kinds = set(map(_kind, types))
    if "DECIMAL" in kinds and kinds <= {"DECIMAL", "INT"}:
        return not tight_decimals({name: type_} for type_ in types)
    if kinds == {"DOUBLE", "INT"}:
        inexact = f"{quote(name)} NOT BETWEEN -{_EXACT_IN_A_DOUBLE} AND {_EXACT_IN_A_DOUBLE}"
        return not any(db.count(f"FROM ({query}) WHERE {inexact}") for query, type_ in typed if _kind(type_) == "INT")
    fields = {frozenset(_FIELD_NAME.findall(type_)) for type_ in types if "STRUCT" in type_}
    return len(kinds) <= 1 and len(fields) <= 1


def as_record(item: object) -> Record:
    if isinstance(item, BaseModel):
        return item.model_dump(warnings=False)  # A warning would quote a value.
    if isinstance(item, Mapping):
        return dict(item)
    raise ConfigError(f"A record must be a dict or a pydantic model, not a {type(item).__name__}.")


def table_of(records: Sequence[Record]) -> pa.Table:
    """Records as a table. A column that no one type holds exactly becomes text, for a contract to convert."""
    names = dict.fromkeys(name for record in records for name in record) or {ROW: None}
    if not all(name and isinstance(name, str) for name in names):
        raise ConfigError("A record's keys name its columns, so each must be a text that is not empty.")
    return pa.table({name: _array([record.get(name) for record in records]) for name in names})


def _array(values: list[Any]) -> pa.Array:
    types = set(map(type, values)) - {type(None)}
    if any(issubclass(type_, Enum) for type_ in types):
        return _array([value.value if isinstance(value, Enum) else value for value in values])
    if types == {datetime}:
        return pa.array([value and _instant(value) for value in values], pa.timestamp("us", "UTC"))
    if types == {int, Decimal}:
        return _array([None if value is None else Decimal(value) for value in values])
    if len(types) <= 1 or types == {int, float}:
        with suppress(pa.ArrowException, OverflowError, TypeError):  # Arrow has no type that holds them all.
            array = pa.array(values)
            if pa.types.is_decimal128(array.type) and array.type.precision == array.type.scale < 38:
                return array.cast(pa.decimal128(array.type.scale + 1, array.type.scale))  # Or 0.5 would print as .5
            is_altered = re.search("struct|timestamp", str(array.type)) and array.to_pylist() != values
            if not is_altered and not _LOST_ON_DUCKDB.search(str(array.type)):
                return array
    return pa.array([_text(value) for value in values], pa.string())


def _instant(value: datetime) -> datetime:
    """In UTC, since importing pandera sets PYARROW_IGNORE_TIMEZONE, with which Arrow drops an offset."""
    return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def _text(value: object) -> str | None:
    if isinstance(value, bool | dict | list):
        return json.dumps(value, default=_text)
    if isinstance(value, date | time):
        return value.isoformat()
    return None if value is None else str(value)


def _kind(type_: str) -> str:
    if type_.endswith("]"):
        return "LIST"
    return "INT" if re.fullmatch(r"[A-Z]*INT(EGER)?", type_) else type_.partition("(")[0]
