"""Failed records, as queries: each row has a record's hidden columns, its `RAW` text and its `ERROR`."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import pyarrow as pa

from etl_defs.database import Database
from etl_defs.engine.failures.raw import PLACE, RAW, UNPARSED, as_json, raw_of
from etl_defs.engine.handle import Handle
from etl_defs.errors import CancelledError, EtlError, ExtractError, ValidationError, kind_of
from etl_defs.sql import FAULTS, FILE, HIDDEN, LINE, aliased, literal, names, quote
from etl_defs.sql.types import TEXT

ERROR = f"{HIDDEN}error"
ERROR_TYPE = 'STRUCT("type" VARCHAR, reason VARCHAR, message VARCHAR, summary VARCHAR)'
"""The `message` may quote values. The `summary` does not."""


class Split(NamedTuple):
    passed: Handle
    failures: list[str]
    """Queries over staged files, since they are read several times."""


def united(queries: Sequence[str]) -> str:
    return " UNION ALL BY NAME ".join(f"({query})" for query in queries)


def error_sql(kind: type[EtlError], reason: str, message: str, summary: str) -> str:
    """All but `kind` are SQL."""
    return f"{{'type': {literal(kind.__name__)}, 'reason': {reason}, 'message': {message}, 'summary': {summary}}}"


def error_array(errors: Sequence[EtlError], default: type[EtlError], summary: str) -> pa.Array:
    """The `ERROR` column for errors that Python code raised."""
    rows = []
    for error in errors:
        if isinstance(error, CancelledError):
            raise error
        kind = kind_of(error, default).__name__
        reason = str(error.reason or kind)
        message = str(error.message).encode(errors="replace").decode()
        rows.append({"type": kind, "reason": reason, "message": message, "summary": f"{summary} ({reason})"})
    return pa.array(rows)


def failures_of(records: Handle, error: str, source: str, raw: str | None = None) -> str:
    """The failures among `records`. `source` is all that follows `FROM`, and has their columns."""
    hidden = {name: quote(name) for name in records.hidden if name != FAULTS}
    return f"SELECT {aliased({**hidden, RAW: raw or raw_of(records), ERROR: error})} FROM {source}"


def earliest(db: Database, failures: Sequence[str], limit: int) -> str:
    """Those that came into the node first."""
    query = united(failures)
    columns = db.columns(query)
    order = names(name for name in (FILE, LINE, PLACE) if name in columns)
    return f"FROM ({query}) {order and f'ORDER BY {order}'} LIMIT {limit}"


def split_faults(db: Database, records: Handle, columns: Collection[str] | None = None) -> Split:
    """Fails the rows in which a file's reader found a fault: of the whole row, or in one of `columns`."""
    if FAULTS not in records.hidden:
        return Split(records, [])
    concerns = (
        "true" if columns is None else f'f."column" IS NULL OR f."column" IN [{", ".join(map(literal, columns))}]'
    )
    fault = f"list_filter({FAULTS}, lambda f: {concerns})[1]"
    place = f"""coalesce('Column "' || {fault}."column" || '"', 'The row')"""
    reason = f"""coalesce({fault}."column", 'row') || ':' || {fault}.rule"""
    told = (reason, f"{fault}.message", f"{place} || ' cannot be read (' || {fault}.rule || ')'")
    error = error_sql(ValidationError, *told)
    if columns is None:
        # A replay must tell a cell of the wrong kind, which SQL has skipped, from text that a contract refuses.
        error = f"if({fault}.rule = 'type', {error_sql(ExtractError, *told)}, {error})"
    raw = (
        f'CASE WHEN {fault}."column" IS NOT NULL THEN {raw_of(records)} '
        f"ELSE {as_json(records.columns | {UNPARSED: TEXT})} END"
    )
    faulty = f'(SELECT *, {fault}."value" AS {UNPARSED} FROM ({records.query}) WHERE {fault} IS NOT NULL)'
    failures = db.stage(failures_of(records, error, faulty, raw))
    query = f"SELECT * EXCLUDE ({FAULTS}) FROM ({records.query}) WHERE {fault} IS NULL"
    return Split(Handle.view(db, query, db.count(query), records, schemaless=records.schemaless), [failures.query])
