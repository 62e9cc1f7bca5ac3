"""Stages Arrow batches as Parquet. PyArrow takes half the time for it that DuckDB does."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from etl_defs.database import BYTES_PER_GROUP, ROWS_PER_GROUP, Staged, storable
from etl_defs.scratch import sync_file
from etl_defs.sql import Columns
from etl_defs.sql.types import TEXT, SqlType

_UNCHANGED = {
    *("BOOLEAN", "FLOAT", "DOUBLE", "DECIMAL", "VARCHAR", "BLOB"),
    *(f"{sign}{size}" for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")),
    *("DATE", "TIME", "TIMESTAMP", "TIMESTAMP_NS", "TIMESTAMP WITH TIME ZONE"),
}
"""The kinds of type that come back from Arrow and Parquet as they went in."""

# A column gives up its dictionary once that outgrows the limit, so only those of few values pay for one.
_ALWAYS: dict[str, Any] = {"dictionary_pagesize_limit": 16_384, "store_decimal_as_integer": True, "store_schema": False}
_FOR_OTHERS: dict[str, Any] = {"compression": "snappy"}
_FOR_THIS_RUN: dict[str, Any] = {"compression": "none", "write_statistics": False}


def carried(type_: SqlType) -> SqlType:
    """The type in which values travel through Arrow. What is not known to come through unchanged is text."""
    if type_.is_list:
        return SqlType.list_of(carried(type_.item))
    if type_.is_struct:
        return SqlType.struct_of({name: carried(field) for name, field in type_.fields.items()})
    if type_.is_map:
        return SqlType(f"MAP({carried(type_.fields['key'])}, {carried(type_.fields['value'])})")
    return type_ if type_.kind in _UNCHANGED else TEXT


class Writer:
    """Takes batches with `columns` in their `carried` types. A `draft` is compressed, for a sink to deliver."""

    def __init__(
        self, path: Path, columns: Columns, *, draft: bool = False, rows_per_group: int = ROWS_PER_GROUP
    ) -> None:
        self.count = 0
        self.path = path
        self._columns = columns
        self._options = _ALWAYS | (_FOR_OTHERS if draft else _FOR_THIS_RUN)
        self._rows_per_group = rows_per_group
        self._file: pq.ParquetWriter | None = None
        self._pending: list[pa.RecordBatch] = []
        self._rows = self._bytes = 0
        self._syncer = ThreadPoolExecutor(1) if draft else None
        self._syncs: list[Future[None]] = []

    def add(self, batch: pa.RecordBatch) -> None:
        self.count += batch.num_rows
        self._pending.append(batch)
        self._rows += batch.num_rows
        self._bytes += batch.get_total_buffer_size()
        if self._rows >= self._rows_per_group or self._bytes >= BYTES_PER_GROUP:
            self._flush()

    def finish(self) -> Staged:
        """At least one batch must have been added, if only an empty one."""
        self._flush()
        self.close()
        for sync in self._syncs:
            sync.result()
        types = storable(self._columns)
        spelt_out = {name: types[name] for name, type_ in self._columns.items() if carried(type_) != types[name]}
        return Staged(self.path.name, self.count, spelt_out)

    def close(self) -> None:
        if self._file:
            self._file.close()
        if self._syncer:
            self._syncer.shutdown()

    def _flush(self) -> None:
        if not self._pending:
            return
        table = pa.Table.from_batches(self._pending)
        self._file = self._file or pq.ParquetWriter(self.path, table.schema, **self._options)
        if table.num_rows:
            self._file.write_table(table, table.num_rows)
        self._pending, self._rows, self._bytes = [], 0, 0
        # The disk takes a draft while the pass goes on, so that its sink need not wait for that.
        if self._syncer and self.count > self._rows_per_group and all(sync.done() for sync in self._syncs[-1:]):
            self._syncs.append(self._syncer.submit(sync_file, self.path))
