"""Streams records through Python, and keeps each one's line and lineage beside it."""

from collections.abc import Callable, Sequence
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
    function: Callable[[list[Record]], Sequence[Any]],
    kind: type[EtlError],
    summary: str,
) -> Split:
    """`function` gives one result for each record: the new record, an `EtlError`, or None to drop it."""

    def on_batch(batch: pa.RecordBatch) -> Sequence[Any]:
        return function(batch.select(list(records.columns)).to_pylist())

    return results_beside(db, with_raw(db, records.without(ROW)), on_batch, kind, summary)


def results_beside(
    db: Database,
    records: Handle,
    function: Callable[[pa.RecordBatch], Sequence[Any]],
    kind: type[EtlError],
    summary: str,
    batch_size: int = BATCH_ROWS,
) -> Split:
    """Puts each row's result, as in `through_python`, beside that row's hidden columns."""
    passed, failed = Spool(db), Spool(db)
    for batch in db.batches(records.query, batch_size):
        results, hidden = dict(enumerate(function(batch))), batch.select(list(records.hidden))
        errors = {row: result for row, result in results.items() if isinstance(result, EtlError)}
        kept = {row: as_record(result) for row, result in results.items() if result is not None and row not in errors}
        if errors:
            failed.add(hidden.take(list(errors)).append_column(ERROR, error_array([*errors.values()], kind, summary)))
        if kept:
            passed.add(_beside(table_of([*kept.values()]), hidden.take(list(kept))))
    hidden_types = {name: type_ for name, type_ in db.columns(records.query).items() if name in records.hidden}
    output = Handle.of(db, passed.finish(hidden_types), passed.count, loose=True)
    return Split(output, [failed.finish()] if failed.count else [])


def _beside(records: pa.Table, hidden: pa.RecordBatch) -> pa.Table:
    shown = {name: records[name] for name in records.column_names if not name.startswith(HIDDEN)}
    return pa.table(shown | {name: hidden[name] for name in hidden.column_names})
