"""Evaluates an author's SQL expressions on each record, and isolates the records on which one fails."""

import re
import time
from collections.abc import Mapping

import duckdb
import pyarrow as pa

from etl_defs.connectors.narrowing import narrow
from etl_defs.database import DATA_ERRORS, Database
from etl_defs.engine.failures import Split, error_sql, failures_of
from etl_defs.engine.handle import Handle
from etl_defs.engine.raw import as_json
from etl_defs.errors import TransformError
from etl_defs.graph.fragments import Sql
from etl_defs.spool import Spool
from etl_defs.sql import FAULTS, HIDDEN, aliased, literal, names, nothing

_READS_THE_CLOCK = re.compile(r"\b(now|today|ago?e?|localtime\w*|(get_)?current_\w+|transaction_timestamp)\b", re.I)
_ERROR_CALL = re.compile(r"""'[^']*'|"[^"]*"|\b(error)\s*\(""", re.I)
_SECONDS_TO_STAGE_A_ROW = 0.3e-6
_MOST_EXPLAINED = 100
"""DuckDB tells why an expression fails only when it is run on that record alone, so only so many are asked about."""

_FAILED, _ARGUMENTS, _CAUSE = f"{HIDDEN}failed", f"{HIDDEN}arguments", f"{HIDDEN}cause"


def value_column(position: int) -> str:
    return f"{HIDDEN}value_{position}"


def split_evaluated(
    db: Database, records: Handle, expressions: Mapping[str, Sql], *, first_only: bool = False
) -> Split:
    """Adds a `value_column` for each expression. The keys of `expressions` name them in errors."""
    codes = [_on_sound_rows(records, sql.code) for sql in expressions.values()]
    try:
        return Split(_evaluated(db, records, codes), [])
    except DATA_ERRORS:
        tried = [_ERROR_CALL.sub(lambda m: "etl_fail(" if m[1] else m[0], code) for code in codes]
        marked = (
            _marked_by_try(db, records, tried)
            if _can_try(db, records, tried)
            else _marked_by_halving(db, records, codes)
        )
    if first_only:
        marked = f"FROM ({marked}) WHERE {_FAILED} IS NOT NULL LIMIT 1"
    passing = f"SELECT * EXCLUDE ({_FAILED}) FROM ({marked}) WHERE {_FAILED} IS NULL"
    failures = [
        _explained(db, records, f"FROM ({marked}) WHERE {_FAILED} = {position}", label, sql)
        for position, (label, sql) in enumerate(expressions.items())
    ]
    return Split(Handle.of(db, passing, db.count(passing)), failures)


def _evaluated(db: Database, records: Handle, codes: list[str]) -> Handle:
    """Cheap and repeatable expressions stay a view. They are still run here, so that their errors land on this node."""
    query = _with_values(records.query, codes)
    if _can_try(db, records, codes) and not any(map(_READS_THE_CLOCK.search, codes)):
        start = time.perf_counter()
        values = names(map(value_column, range(len(codes))))
        count, _ = db.row(f"SELECT count(*), bit_xor(hash({values or 0})) FROM ({query})")
        if time.perf_counter() - start < max(0.1, count * _SECONDS_TO_STAGE_A_ROW):
            # A later query may run them before an earlier filter, on records for which they were not meant.
            return Handle.view(db, _with_values(records.query, [f"TRY({code})" for code in codes]), count, records)
    return Handle.staged(db, query)


def _marked_by_try(db: Database, records: Handle, codes: list[str]) -> str:
    # Wrapped in a struct, a null result differs from an error.
    tried = _with_values(records.query, [f"TRY({{'v': {code}}})" for code in codes])
    columns = list(map(value_column, range(len(codes))))
    failed = " ".join(f"WHEN {column} IS NULL THEN {position}" for position, column in enumerate(columns))
    unwrapped = aliased({column: f"{column}.v" for column in columns})
    return db.stage(f"SELECT * REPLACE ({unwrapped}), CASE {failed} END AS {_FAILED} FROM ({tried})").query


def _marked_by_halving(db: Database, records: Handle, codes: list[str]) -> str:
    """For what `TRY` refuses: volatile functions and subqueries."""
    db.rows(
        f"CREATE OR REPLACE TEMP TABLE pending AS SELECT *, row_number() OVER () - 1 AS {_FAILED} FROM ({records.query})"
    )

    def rows(part: range) -> str:
        return f"SELECT * EXCLUDE ({_FAILED}) FROM pending WHERE {_FAILED} >= {part.start} AND {_FAILED} < {part.stop}"

    def attempt(part: range) -> None:
        db.rows(f"INSERT INTO marked BY NAME {_with_values(rows(part), codes)}")

    db.rows(
        f"CREATE OR REPLACE TEMP TABLE marked AS SELECT *, 0 AS {_FAILED} FROM ({_with_values(rows(range(0)), codes)})"
    )
    for row, _ in narrow(range(records.count), attempt, DATA_ERRORS):
        record = rows(range(row, row + 1))
        position = next((n for n, code in enumerate(codes) if _cause(db, code, record)), 0)
        db.rows(f"INSERT INTO marked BY NAME SELECT *, {position} AS {_FAILED} FROM ({record})")
    marked = db.stage("FROM marked").query
    db.rows("DROP TABLE pending; DROP TABLE marked")
    return marked


def _explained(db: Database, records: Handle, failing: str, label: str, sql: Sql) -> str:
    used = {name: type_ for name, type_ in records.columns.items() if _mentions(sql.code, name)}
    failing = f"SELECT *, {as_json(used)} AS {_ARGUMENTS} FROM ({failing})"
    db.rows(
        f"CREATE OR REPLACE TEMP TABLE sample AS SELECT DISTINCT ON ({_ARGUMENTS}) * FROM ({failing}) LIMIT {_MOST_EXPLAINED}"
    )
    arguments = [text for (text,) in db.rows(f"SELECT {_ARGUMENTS} FROM sample")]
    causes = [_cause(db, sql.code, f"FROM sample WHERE {_ARGUMENTS} = {literal(text)}") for text in arguments]
    known = Spool(db)
    known.add(pa.table({_ARGUMENTS: pa.array(arguments, pa.string()), _CAUSE: pa.array(causes, pa.string())}))

    summary = literal(f"The SQL for {label} failed on the record")
    message = f"{literal(f'Cannot compute {sql.text} from ')} || {_ARGUMENTS} || coalesce(': ' || {_CAUSE}, '')"
    error = error_sql(TransformError, literal(f"{label}:sql"), message, summary)
    return failures_of(records, error, f"({failing}) LEFT JOIN ({known.finish()}) USING ({_ARGUMENTS})")


def _cause(db: Database, code: str, record: str) -> str | None:
    try:
        db.rows(f"SELECT hash({code}) FROM ({record})")
    except DATA_ERRORS as error:
        return re.split(r"\n|\. Use TRY| when casting from", str(error).partition("Error: ")[2])[0]
    return None


def _can_try(db: Database, records: Handle, codes: list[str]) -> bool:
    # A stand-in for `error`, which counts as volatile.
    db.rows("CREATE TEMP MACRO IF NOT EXISTS etl_fail(why) AS CASE WHEN concat('!', why)::INTEGER = 0 THEN NULL END")
    try:
        db.columns(_with_values(nothing({**records.columns, FAULTS: "BOOLEAN"}), [f"TRY({code})" for code in codes]))
    except duckdb.BinderException:
        return False
    return True


def _on_sound_rows(records: Handle, code: str) -> str:
    return f"CASE WHEN {FAULTS} IS NULL THEN {code} END" if FAULTS in records.hidden else code


def _with_values(query: str, codes: list[str]) -> str:
    return f"SELECT *, {aliased({value_column(position): code for position, code in enumerate(codes)})} FROM ({query})"


def _mentions(code: str, column: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(column.replace(chr(34), chr(34) * 2))}(?!\w)", code, re.IGNORECASE))
