"""The records that a sink refuses. They go to disk as they come, since there may be millions."""

from functools import cached_property

import pyarrow as pa

from etl_defs.database import BATCH_ROWS, Database
from etl_defs.errors import EtlError, LoadError, for_envelope
from etl_defs.spool import Spool
from etl_defs.sql import ROW

DUPLICATE_KEY = "duplicate key"
"""The reason of the records that share their key in an upsert."""

_SCHEMA = pa.schema({ROW: pa.int64(), **dict.fromkeys(("type", "reason", "message", "broken"), pa.string())})


class Refused(LoadError):
    """The records of an attempt are to blame. `constraint` is the one that they break, and quotes no value."""

    def __init__(self, message: str, reason: str, constraint: str | None = None) -> None:
        super().__init__(message, reason=reason)
        self.constraint = constraint


class Refusals:
    def __init__(self, db: Database) -> None:
        self._spool = Spool(db)
        self._pending: list[tuple[int, str, str, str, str | None]] = []

    def __len__(self) -> int:
        return self._spool.count + len(self._pending)

    def add(self, row: int, error: EtlError) -> None:
        """The error's message goes to the record's envelope alone, so it may quote values. Its `reason` may not."""
        constraint = error.constraint if isinstance(error, Refused) else None
        self._pending.append((row, *for_envelope(error, LoadError), constraint))
        if len(self._pending) == BATCH_ROWS:
            self._flush()

    @cached_property
    def query(self) -> str:
        """Once all are added: each one's `ROW`, `type`, `reason`, `message`, and the constraint that is `broken`."""
        self._flush()
        return self._spool.finish({ROW: "BIGINT"})

    def _flush(self) -> None:
        if self._pending:
            self._spool.add(pa.table(list(zip(*self._pending, strict=True)), schema=_SCHEMA))
            self._pending.clear()
