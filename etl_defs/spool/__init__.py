"""Moves records from Python and Arrow into staged Parquet, a batch at a time."""

from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from etl_defs.database import Database, Staged
from etl_defs.spool.arrays import as_record, table_of
from etl_defs.spool.union import united, united_in_groups
from etl_defs.sql import distinct_names, nothing, quote, replacing

__all__ = ["Spool", "as_record", "spooled", "table_of", "united_in_groups"]


class Spool:
    """Batches may differ in their columns: the result has all of them, matched by name."""

    def __init__(self, db: Database) -> None:
        self.count = 0
        self._db = db
        self._names: set[str] = set()
        self._durations: set[str] = set()
        self._parts: list[Path] = []
        self._writer: pq.ParquetWriter | None = None

    def add(self, batch: pa.Table | pa.RecordBatch) -> None:
        self._names = set(distinct_names([*self._names, *batch.schema.names]))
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

    def finish(self, if_empty: Mapping[str, str] | None = None) -> str:
        """A query over everything that was added. If nothing was, it has the columns `if_empty`."""
        self._close()
        if not self._parts:
            return nothing(if_empty or {})
        return replacing(self._whole(), {name: f"{quote(name)}::INTERVAL" for name in sorted(self._durations)})

    def _whole(self) -> str:
        parts = [Staged(path.name, 0).query for path in self._parts]
        query = united(self._db, parts)
        return self._db.stage(query).query if parts[1:] else f"FROM {query}"

    def _close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None


def spooled(db: Database, table: pa.Table) -> str:
    """A query over one table that is at hand."""
    spool = Spool(db)
    spool.add(table)
    return spool.finish()
