"""Streams records through Python, and keeps each one's line and lineage beside it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from etl_defs.connectors.records import records_of
from etl_defs.contracts import Column
from etl_defs.contracts.records import preserved, wishes_of
from etl_defs.database import Database
from etl_defs.engine.failures.queries import ERROR, Split, error_array
from etl_defs.engine.failures.raw import with_raw
from etl_defs.engine.handle import Handle
from etl_defs.errors import EtlError
from etl_defs.spool import RECORDS_PER_BATCH, Spool, as_record, table_of
from etl_defs.sql import HIDDEN, ROW, Record


def through_python(
    db: Database,
    records: Handle,
    function: Callable[[list[Record]], Iterable[Any]],
    kind: type[EtlError],
    summary: str,
    *,
    tolerant: bool = True,
    wanted: Sequence[Column] = (),
) -> Split:
    """`function` gives one result for each record: the new record, an `EtlError`, or None to drop it.

    Unless `tolerant`, no result is taken after the first error. `wanted` are the columns of the one contract that
    reads the results.
    """

    remembering, shown = with_raw(db, records.without(ROW)), {name: name for name in records.columns}
    return results_beside(db, remembering, shown, function, kind, summary, tolerant=tolerant, wanted=wanted)


def results_beside(
    db: Database,
    records: Handle,
    shown: Mapping[str, str],
    function: Callable[[list[Record]], Iterable[Any]],
    kind: type[EtlError],
    summary: str,
    batch_size: int = RECORDS_PER_BATCH,
    *,
    tolerant: bool = True,
    wanted: Sequence[Column] = (),
) -> Split:
    """As `through_python`, for the columns `shown`, by new names. Each result goes beside its row's hidden columns."""
    wishes = wishes_of(wanted)
    passed, failed = Spool(db, wishes), Spool(db)
    for batch in db.batches(records.query, batch_size):
        hidden, errors, kept = batch.select(list(records.hidden)), {}, {}
        given = records_of(batch.select(list(shown)).rename_columns(list(shown.values())))
        results = iter(function([record for record in given if not isinstance(record, EtlError)]))
        for row, record in enumerate(given):
            result = record if isinstance(record, EtlError) else next(results)
            if isinstance(result, EtlError):
                errors[row] = result
                if not tolerant:
                    break
            elif result is not None:
                kept[row] = as_record(result)
        if errors:
            column = error_array([*errors.values()], kind, summary)
            failed.add(hidden.take(list(errors)).append_column(ERROR, column), may_wait=True)
        if kept:
            table = table_of(preserved([*kept.values()], wanted), wishes)
            passed.add(_beside(table, hidden.take(list(kept))), may_wait=True)
        if errors and not tolerant:
            break
    hidden_types = {name: type_ for name, type_ in db.columns(records.query).items() if name in records.hidden}
    output = Handle.of(db, passed.finish(hidden_types), passed.count, schemaless=True)
    return Split(output, [failed.finish()] if failed.count else [])


def _beside(records: pa.Table, hidden: pa.RecordBatch) -> pa.Table:
    own = {name: records[name] for name in records.column_names if not name.startswith(HIDDEN)}
    return pa.table(own | {name: hidden[name] for name in hidden.column_names})
