"""Moves records from Python and Arrow into staged Parquet, a batch at a time."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time
from enum import Enum
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from etl_defs.database import Database, Staged
from etl_defs.sql import ROW, Columns, Record, aliased, nothing, quote


class Spool:
    """Batches may differ in their columns: the result has all of them, matched by name."""

    def __init__(self, db: Database) -> None:
        self.count = 0
        self._db = db
        self._names: dict[str, None] = {}
        self._parts: list[Path] = []
        self._writer: pq.ParquetWriter | None = None

    def add(self, batch: pa.Table | pa.RecordBatch) -> None:
        self._names.update(dict.fromkeys(batch.schema.names))
        self.count += batch.num_rows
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
        parts = [Staged(path.name, 0).query for path in self._parts]
        if len(parts) == 1:
            return parts[0]
        return self._db.stage(self._united(parts)).query

    def _united(self, parts: list[str]) -> str:
        """A column whose kind of type differs between the parts becomes text, since any other type could round it."""
        schemas = [pq.read_schema(path) for path in self._parts]
        kinds = {
            name: {_kind(s.field(name).type) for s in schemas if name in s.names} - {"null"} for name in self._names
        }

        def expression(name: str, schema: pa.Schema) -> str:
            if name not in schema.names or pa.types.is_null(schema.field(name).type):
                return "NULL"
            return f"{quote(name)}::VARCHAR" if len(kinds[name]) > 1 else quote(name)

        return " UNION ALL ".join(
            f"SELECT {aliased({name: expression(name, schema) for name in self._names})} {part}"
            for part, schema in zip(parts, schemas, strict=True)
        )

    def _close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None


def as_record(item: Mapping[str, Any] | BaseModel) -> Record:
    if isinstance(item, BaseModel):
        return item.model_dump()
    if isinstance(item, Mapping):
        return dict(item)
    raise TypeError(f"a record is a dict or a pydantic model, not a {type(item).__name__}")


def table_of(records: Sequence[Record]) -> pa.Table:
    """Records as a table. A column that mixes types becomes text, for a contract to convert exactly."""
    names = dict.fromkeys(name for record in records for name in record) or {ROW: None}
    return pa.table({name: _array([record.get(name) for record in records]) for name in names})


def _array(values: list[Any]) -> pa.Array:
    types = set(map(type, values)) - {type(None)}
    if any(issubclass(type_, Enum) for type_ in types):
        return _array([value.value if isinstance(value, Enum) else value for value in values])
    if types == {datetime}:
        return pa.array([value and _instant(value) for value in values], pa.timestamp("us", "UTC"))
    if len(types) <= 1:
        try:
            array = pa.array(values)
            if not pa.types.is_decimal256(array.type) and "struct<>" not in str(array.type):
                return array
        except (pa.ArrowException, OverflowError, TypeError):
            pass  # Arrow has no type that holds them all, but text does.
    return pa.array([_text(value) for value in values], pa.string())


def _instant(value: datetime) -> datetime:
    return value if value.tzinfo else value.replace(tzinfo=UTC)


def _text(value: object) -> str | None:
    if isinstance(value, bool | dict | list):
        return json.dumps(value, default=_text)
    if isinstance(value, date | time):
        return value.isoformat()
    return None if value is None else str(value)


def _kind(type_: pa.DataType) -> str:
    return "integer" if pa.types.is_integer(type_) else str(type_).partition("(")[0].partition("<")[0]
