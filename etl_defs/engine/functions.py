"""Streams records through Python, and keeps each one's line and lineage beside it."""

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from etl_defs.database import BATCH_ROWS, Database
from etl_defs.engine.failures import ERROR, Split, error_array
from etl_defs.engine.handle import Handle
from etl_defs.engine.raw import with_raw
from etl_defs.errors import EtlError
from etl_defs.spool import Spool, as_record, table_of
from etl_defs.sql import HIDDEN, ROW, Record


def through_python(
    db: Database,
    records: Handle,
    function: Callable[[list[Record]], Iterable[Any]],
    kind: type[EtlError],
    summary: str,
    *,
    tolerant: bool = True,
) -> Split:
    """`function` gives one result for each record: the new record, an `EtlError`, or None to drop it.

    Unless `tolerant`, no result is taken after the first error.
    """

    def on_batch(batch: pa.RecordBatch) -> Iterable[Any]:
        return function(batch.select(list(records.columns)).to_pylist())

    return results_beside(db, with_raw(db, records.without(ROW)), on_batch, kind, summary, tolerant=tolerant)


def results_beside(
    db: Database,
    records: Handle,
    function: Callable[[pa.RecordBatch], Iterable[Any]],
    kind: type[EtlError],
    summary: str,
    batch_size: int = BATCH_ROWS,
    *,
    tolerant: bool = True,
) -> Split:
    """Puts each row's result, as in `through_python`, beside that row's hidden columns."""
    passed, failed = Spool(db), Spool(db)
    for batch in db.batches(records.query, batch_size):
        hidden, errors, kept = batch.select(list(records.hidden)), {}, {}
        for row, result in enumerate(function(batch)):
            if isinstance(result, EtlError):
                errors[row] = result
                if not tolerant:
                    break
            elif result is not None:
                kept[row] = as_record(result)
        if errors:
            failed.add(hidden.take(list(errors)).append_column(ERROR, error_array([*errors.values()], kind, summary)))
        if kept:
            passed.add(_beside(table_of([*kept.values()]), hidden.take(list(kept))))
        if errors and not tolerant:
            break
    hidden_types = {name: type_ for name, type_ in db.columns(records.query).items() if name in records.hidden}
    output = Handle.of(db, passed.finish(hidden_types), passed.count, loose=True)
    return Split(output, [failed.finish()] if failed.count else [])


def _beside(records: pa.Table, hidden: pa.RecordBatch) -> pa.Table:
    shown = {name: records[name] for name in records.column_names if not name.startswith(HIDDEN)}
    return pa.table(shown | {name: hidden[name] for name in hidden.column_names})
