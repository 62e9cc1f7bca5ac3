"""Moves records from Python and Arrow into staged Parquet, a batch at a time."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from etl_defs.database import BATCH_ROWS, Database, Staged
from etl_defs.spool.amendments import Amendments
from etl_defs.spool.arrays import Wishes, as_record, no_wishes, table_of
from etl_defs.spool.union import united, united_in_groups
from etl_defs.sql import ROW, distinct_names, nothing, quote, replacing

__all__ = ["RECORDS_PER_BATCH", "Spool", "as_record", "spooled", "table_of", "united_in_groups"]

RECORDS_PER_BATCH = 4_000
"""Python's objects for so many stay in the processor's cache. Five times as many take half as long again."""
# A stage reads its rows by ranges of `ROW`. Other statistics would only take time.
_QUICKEST: dict[str, Any] = {"compression": "none", "use_dictionary": False, "write_statistics": [ROW]}


class Spool:
    """Batches may differ in their columns: the result has all of them, matched by name."""

    def __init__(self, db: Database, wishes: Wishes = no_wishes) -> None:
        self.count = 0
        self._db = db
        self._wishes = wishes
        self._names: set[str] = set()
        self._durations: set[str] = set()
        self._parts: list[Path] = []
        self._parts_cut = 0
        self._writer: pq.ParquetWriter | None = None
        self._waiting: list[pa.Table] = []

    def add(self, batch: pa.Table | pa.RecordBatch, *, may_wait: bool = False) -> None:
        """One that `may_wait` for others, to make a larger row group, has no memory that its maker could reuse."""
        self._names = set(distinct_names([*self._names, *batch.schema.names]))
        self.count += batch.num_rows
        for position, field in enumerate(batch.schema):
            if pa.types.is_duration(field.type):  # DuckDB would read it from Parquet as a bare number.
                self._durations.add(field.name)
                amounts = batch[position].cast(pa.duration("us")).cast(pa.int64()).cast(pa.string())
                batch = batch.set_column(position, field.name, pc.binary_join_element_wise(amounts, "us", " "))
        if self._writer is None or not _holds(self._writer.schema, batch.schema):
            self._close()
            self._parts.append(self._db.new_file())
            self._writer = pq.ParquetWriter(self._parts[-1], batch.schema, **_QUICKEST)
        table, schema = pa.table(batch), self._writer.schema
        self._waiting.append(table if table.schema == schema else table.cast(schema))
        if not may_wait or sum(map(len, self._waiting)) >= BATCH_ROWS:
            self._flush()

    def finish(self, if_empty: Mapping[str, str] | None = None) -> str:
        """A query over everything that was added. If nothing was, it has the columns `if_empty`."""
        self._close()
        if not self._parts:
            return nothing(if_empty or {})
        if self._parts[1:] and self._wishes is not no_wishes:
            self._grant_wishes()
        return self._query_over(self._parts)

    def cut(self) -> str:
        """A query over what was added since the last cut, which must be something."""
        self._close()
        start, self._parts_cut = self._parts_cut, len(self._parts)
        return self._query_over(self._parts[start:])

    def _query_over(self, parts: Sequence[Path]) -> str:
        query = united(self._db, [Staged(path.name, 0).query for path in parts])
        query = self._db.stage(query).query if parts[1:] else f"FROM {query}"
        return replacing(query, {name: f"{quote(name)}::INTERVAL" for name in sorted(self._durations)})

    def _grant_wishes(self) -> None:
        """Only the last batch tells which columns and types there are, so some parts may have to be written again."""
        tables = {part: {field.name: field.type for field in pq.read_schema(part)} for part in self._parts}
        amendments = Amendments(self._wishes, list(tables.values()))
        count, self._parts = self.count, []
        for part, types in tables.items():
            if not amendments.change(types):
                self._parts.append(part)
                continue
            with pq.ParquetFile(part) as file:
                for batch in file.iter_batches(BATCH_ROWS):
                    self.add(amendments.applied_to(batch))
            self._close()
        self.count = count

    def _flush(self) -> None:
        if self._writer and self._waiting:
            self._writer.write_table(pa.concat_tables(self._waiting))
        self._waiting = []

    def _close(self) -> None:
        self._flush()
        if self._writer:
            self._writer.close()
            self._writer = None


def _holds(schema: pa.Schema, other: pa.Schema) -> bool:
    """Whether their union would have the first one's types. Those of Python's records vary with their values."""

    def covers(wide: pa.Field, field: pa.Field) -> bool:
        if pa.types.is_decimal128(wide.type) and pa.types.is_decimal128(field.type):
            return bool(wide.type.scale == field.type.scale and wide.type.precision >= field.type.precision)
        is_plain = pa.types.is_primitive(wide.type) or pa.types.is_decimal128(wide.type) or wide.type == pa.string()
        return bool(field.type == wide.type or (field.type == pa.null() and is_plain))

    if schema == other:
        return True
    return schema.names == other.names and all(field.nullable for field in schema) and all(map(covers, schema, other))


def spooled(db: Database, table: pa.Table) -> str:
    """A query over one table that is at hand."""
    spool = Spool(db)
    spool.add(table)
    return spool.finish()
