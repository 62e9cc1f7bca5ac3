"""Hands records to a sink, and finds again those that it refuses."""

from etl_defs.connectors.base import Rows, Sink
from etl_defs.connectors.refusals import Refusals
from etl_defs.contracts.model import OPEN_DECIMAL, Column
from etl_defs.contracts.numbers import MAX_DIGITS
from etl_defs.database import Database
from etl_defs.engine.failures import ERROR, failures_of
from etl_defs.engine.handle import Handle
from etl_defs.sql import ROW, Columns, aliased, decimal_size, names, quote


def rows_for(db: Database, records: Handle, sink: Sink, *, tolerant: bool) -> tuple[Rows, Handle]:
    """A sink that isolates names records by their position, so their order must be fixed."""
    if not sink.isolates:
        return Rows(records.records, records.columns, records.count), records
    query = db.stage(records.query).query if records.shuffled or records.fingerprints else records.query
    outputs = {name: quote(name) for name in (*records.columns, *records.hidden)} | {ROW: "row_number() OVER () - 1"}
    fixed = Handle.of(db, f"SELECT {aliased(outputs)} FROM ({query})", records.count)
    numbered = f"SELECT {names([*fixed.columns, ROW])} FROM ({fixed.query})"
    return Rows(fixed.records, fixed.columns, fixed.count, numbered, tolerant), fixed


def inferred_decimals(records: Handle, planned: Columns | None) -> frozenset[str]:
    """The decimal columns whose size nothing declares. A scale that comes from the data has 38 digits around it."""

    def is_inferred(name: str, type_: str, precision: int) -> bool:
        if planned and name in planned:
            return planned[name] != type_ or type_ == Column(name, OPEN_DECIMAL).sql_type
        return precision == MAX_DIGITS or records.loose

    sizes = {name: size for name, type_ in records.columns.items() if (size := decimal_size(type_))}
    return frozenset(name for name, size in sizes.items() if is_inferred(name, records.columns[name], size[0]))


def refused_among(db: Database, fixed: Handle, refusals: Refusals) -> str:
    """The failures, from the handle that `rows_for` gave."""
    summary = "'The sink refused the record' || coalesce(', which breaks ' || broken, ' (' || reason || ')')"
    error = f"{{'type': type, 'reason': reason, 'message': message, 'summary': {summary}}}"
    errors = f"SELECT {ROW}, {error} AS {ERROR} FROM ({refusals.query})"
    return db.stage(failures_of(fixed, ERROR, f"({fixed.query}) JOIN ({errors}) USING ({ROW}) ORDER BY {ROW}")).query
