"""Records in code, and records kept for the caller: for tests, demos and library use."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from etl_defs.connectors.base import Load, Mode, Rows, Sink
from etl_defs.connectors.context import Context
from etl_defs.connectors.custom import FunctionSource, Item, as_items, function_name
from etl_defs.connectors.records import records_for_a_sink
from etl_defs.connectors.refusals import Refusals
from etl_defs.database import BATCH_ROWS
from etl_defs.errors import EtlError
from etl_defs.sql import Record


class MemorySource(FunctionSource):
    """Reads records that are given in code, as in a test.

    Args:
        records: Dicts, pydantic models or Arrow batches, or else one Arrow table or pandas or Polars frame.

    Example:
        run(pipeline, connectors={"orders": MemorySource([{"id": 1, "amount": "9.50"}])})
    """

    def __init__(self, records: Iterable[Item] | pa.Table) -> None:
        items = list(as_items(records))
        super().__init__(lambda: items)

    def settings(self) -> dict[str, Any]:
        return {"system": "memory"}


class MemorySink(Sink):
    """Keeps the records that it commits, as dicts in its list `records`, and as the Arrow table `table`.

    Args:
        write: Sees each record first, and refuses it by raising an `EtlError`.
        mode: With "replace", each run's records take the place of the last run's.

    Example:
        kept = MemorySink()
        run(pipeline, connectors={"facts": kept})
        assert kept.records == [{"id": 1}]
    """

    def __init__(self, write: Callable[..., object] | None = None, *, mode: Mode = "append") -> None:
        self.records: list[Record] = []
        self.mode = mode
        self._write = write
        self._tables: list[pa.Table] = []

    @property
    def table(self) -> pa.Table:
        """The records as a `pyarrow.Table`, in the types that they had in the pipeline."""
        return pa.concat_tables(self._tables, promote_options="permissive") if self._tables else pa.table({})

    @property
    def isolates(self) -> bool:
        return self._write is not None

    def settings(self) -> dict[str, Any]:
        return {"system": "memory", "mode": self.mode, "write": self._write and function_name(self._write)}

    @contextmanager
    def write(self, ctx: Context, rows: Rows) -> Iterator[Load]:
        write = ctx.given_to(self._write or (lambda record: None))
        kept, refused = [], Refusals(ctx.db)
        table = ctx.db.connection.sql(rows.query).to_arrow_table()
        records = (
            record for batch in table.to_batches(BATCH_ROWS) for record in records_for_a_sink(batch, self.isolates)
        )
        kept_rows = []
        for row, record in enumerate(records):
            try:
                if isinstance(record, EtlError):
                    raise record
                write(record)
                kept.append(record)
                kept_rows.append(row)
            except EtlError as error:
                refused.add(row, error)
                if not rows.tolerant:
                    break
        yield Load(len(kept), refused)
        table = table.select(list(rows.columns))
        table = table.take(pa.array(kept_rows, pa.int64())) if refused else table
        self.records = kept if self.mode == "replace" else self.records + kept
        self._tables = [table] if self.mode == "replace" else [*self._tables, table]
