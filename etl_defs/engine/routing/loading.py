"""Hands records to a sink."""

from etl_defs.connectors.base import Rows, Sink
from etl_defs.database import Database
from etl_defs.engine.handle import Handle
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
