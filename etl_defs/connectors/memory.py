"""Records in code, and records kept for the caller: for tests, demos and library use."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from etl_defs.connectors.base import Load, Mode, Refusal, Rows, Sink
from etl_defs.connectors.context import Context
from etl_defs.connectors.custom import FunctionSource, Item, function_name
from etl_defs.errors import EtlError
from etl_defs.sql import Record


class MemorySource(FunctionSource):
    def __init__(self, records: Iterable[Item] | pa.Table) -> None:
        items = [records] if isinstance(records, pa.Table) else list(records)
        super().__init__(lambda: items)

    def settings(self) -> dict[str, Any]:
        return {"system": "memory"}


class MemorySink(Sink):
    """Keeps what it commits in `records`. `write` sees each record first, and refuses it by raising an `EtlError`."""

    def __init__(self, write: Callable[..., object] | None = None, *, mode: Mode = "append") -> None:
        self.records: list[Record] = []
        self.mode = mode
        self._write = write

    @property
    def isolates(self) -> bool:
        return self._write is not None

    def settings(self) -> dict[str, Any]:
        return {"system": "memory", "mode": self.mode, "write": self._write and function_name(self._write)}

    @contextmanager
    def write(self, ctx: Context, rows: Rows) -> Iterator[Load]:
        write = ctx.given_to(self._write or (lambda record: None))
        kept, refused = [], []
        for row, record in enumerate(record for batch in ctx.db.batches(rows.query) for record in batch.to_pylist()):
            try:
                write(record)
                kept.append(record)
            except EtlError as error:
                refused.append(Refusal(row, error.with_traceback(None)))
                if not rows.tolerant:
                    break
        yield Load(len(kept), refused)
        self.records = kept if self.mode == "replace" else self.records + kept
