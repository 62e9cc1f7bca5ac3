"""Hands records to a sink, and finds again those that it refuses."""

from collections.abc import Sequence

import pyarrow as pa

from etl_defs.connectors.base import Refusal, Rows, Sink
from etl_defs.database import BATCH_ROWS, Database
from etl_defs.engine.failures import ERROR, error_array, failures_of
from etl_defs.engine.handle import Handle
from etl_defs.errors import LoadError
from etl_defs.spool import Spool
from etl_defs.sql import ROW, aliased, names, quote


def rows_for(db: Database, records: Handle, sink: Sink, *, tolerant: bool) -> tuple[Rows, Handle]:
    """A sink that isolates names records by their position, so their order must be fixed."""
    if not sink.isolates:
        return Rows(records.records, records.columns, records.count), records
    query = db.stage(records.query).query if records.shuffled or records.fingerprints else records.query
    outputs = {name: quote(name) for name in (*records.columns, *records.hidden)} | {ROW: "row_number() OVER () - 1"}
    fixed = Handle.of(db, f"SELECT {aliased(outputs)} FROM ({query})", records.count)
    numbered = f"SELECT {names([*fixed.columns, ROW])} FROM ({fixed.query})"
    return Rows(fixed.records, fixed.columns, fixed.count, numbered, tolerant), fixed


def refused_among(db: Database, fixed: Handle, refusals: Sequence[Refusal]) -> str:
    """The failures, from the handle that `rows_for` gave."""
    errors = Spool(db)
    for start in range(0, len(refusals), BATCH_ROWS):
        rows, causes = zip(*refusals[start : start + BATCH_ROWS], strict=True)
        told = error_array(causes, LoadError, "The sink refused the record")
        errors.add(pa.table({ROW: pa.array(rows, pa.int64()), ERROR: told}))
    source = f"({fixed.query}) JOIN ({errors.finish()}) USING ({ROW}) ORDER BY {ROW}"
    return db.stage(failures_of(fixed, ERROR, source)).query
