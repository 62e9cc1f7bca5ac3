"""Evaluates an author's SQL expressions on each record, and isolates the records on which one fails."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import duckdb
import pyarrow as pa

from etl_defs.connectors.bisection import bisect_failures
from etl_defs.database import DATA_ERRORS, Database, Staged, storable
from etl_defs.engine.evaluation.unconverted import refuse_ordered_text
from etl_defs.engine.failures.queries import Split, error_sql, failures_of
from etl_defs.engine.failures.raw import as_json
from etl_defs.engine.handle import Handle
from etl_defs.errors import TransformError
from etl_defs.spool import Spool
from etl_defs.sql import FAULTS, HIDDEN, ROW, Columns, aliased, literal, names, nothing, quote
from etl_defs.sql.authored import Sql, explained
from etl_defs.sql.types import SqlType

VALUE_ERRORS = (*DATA_ERRORS, duckdb.NotImplementedException)
"""The last is what a value such as an unknown time zone raises."""

_ERROR_CALL = re.compile(r"""'[^']*'|"[^"]*"|\b(error)\s*\(""", re.I)
_MOST_EXPLAINED = 1000
"""DuckDB tells why an expression fails only when it is run on that record alone, so only so many are asked about."""

_FAILED = f"{HIDDEN}failed"
"""The position of the first expression that fails on a record, or null."""
_ARGUMENTS, _CAUSE = f"{HIDDEN}arguments", f"{HIDDEN}cause"


def value_column(position: int) -> str:
    return f"{HIDDEN}value_{position}"


def split_evaluated(db: Database, records: Handle, expressions: Mapping[str, Sql]) -> Split:
    """Adds a `value_column` for each expression. The keys of `expressions` name them in errors."""
    codes = [_on_sound_rows(records, sql.code) for sql in expressions.values()]
    with suppress(*VALUE_ERRORS):
        if all(sql.is_cheap for sql in expressions.values()):
            return Split(_as_view(db, records, codes), [])
        return Split(Handle.staged(db, _with_values(records.query, codes)), [])
    marked = _marked(db, records, codes, first_only=False)
    passing = f"SELECT * EXCLUDE ({_FAILED}) FROM ({marked.query}) WHERE {_FAILED} IS NULL"
    return Split(Handle.of(db, passing, db.count(passing)), _explained(db, records, marked, expressions))


def first_failure(db: Database, records: Handle, expressions: Mapping[str, Sql]) -> list[str]:
    """The first record on which one of the expressions fails, if there is one."""
    if not expressions:
        return []
    marked = _marked(db, records, [sql.code for sql in expressions.values()], first_only=True)
    return _explained(db, records, marked, expressions)


def _as_view(db: Database, records: Handle, codes: list[str]) -> Handle:
    """The expressions still run once here, so that their errors land on this node."""
    values = names(map(value_column, range(len(codes)))) or 0
    count, _ = db.row(f"SELECT count(*), bit_xor(hash({values})) FROM ({_with_values(records.query, codes)})")
    # A later query may run a view's expressions before an earlier filter, on records that they were not meant for.
    return Handle.view(db, _with_values(records.query, [f"TRY({code})" for code in codes]), count, records)


def _marked(db: Database, records: Handle, codes: list[str], *, first_only: bool) -> Staged:
    """The records in their order, each with its values and `_FAILED`."""
    try:
        marked = _marked_by_try(db, records, codes)
        return db.stage(f"FROM ({marked}) WHERE {_FAILED} IS NOT NULL LIMIT 1" if first_only else marked)
    except (duckdb.BinderException, duckdb.NotImplementedException):
        return _marked_by_bisection(db, records, codes, 1 if first_only else None)


def _marked_by_try(db: Database, records: Handle, codes: list[str]) -> str:
    # TRY takes `error` for volatile, so it gets a stand-in. In a struct, a null result differs from an error.
    db.rows("CREATE TEMP MACRO IF NOT EXISTS etl_fail(why) AS CASE WHEN concat('!', why)::INTEGER = 0 THEN NULL END")
    codes = [_ERROR_CALL.sub(lambda match: "etl_fail(" if match[1] else match[0], code) for code in codes]
    tried = _with_values(records.query, [f"TRY({{'v': {code}}})" for code in codes])
    columns = list(map(value_column, range(len(codes))))
    failed = " ".join(f"WHEN {column} IS NULL THEN {position}" for position, column in enumerate(columns))
    unwrapped = aliased({column: f"{column}.v" for column in columns})
    return f"SELECT * REPLACE ({unwrapped}), CASE {failed} END AS {_FAILED} FROM ({tried})"


def _marked_by_bisection(db: Database, records: Handle, codes: list[str], most: int | None) -> Staged:
    """For what TRY refuses or lets through, such as volatile functions and subqueries."""

    def rows(part: range) -> str:
        return f"SELECT * EXCLUDE ({ROW}) FROM pending WHERE {ROW} >= {part.start} AND {ROW} < {part.stop}"

    def attempt(part: range) -> None:
        db.rows(f"INSERT INTO marked BY NAME {_with_values(rows(part), codes)}")

    _keep(db, "pending", f"SELECT *, row_number() OVER () - 1 AS {ROW} FROM ({records.query})")
    _keep(db, "marked", f"SELECT *, 0 AS {_FAILED} FROM ({_with_values(rows(range(0)), codes)})")
    for row, _ in islice(bisect_failures(range(records.count), attempt, VALUE_ERRORS), most):
        record = rows(range(row, row + 1))
        position = next((n for n, code in enumerate(codes[:-1]) if _cause(db, code, record)), len(codes) - 1)
        db.rows(f"INSERT INTO marked BY NAME SELECT *, {position} AS {_FAILED} FROM ({record})")
    marked = db.stage("FROM marked")
    db.rows("DROP TABLE pending; DROP TABLE marked")
    return marked


def _explained(db: Database, records: Handle, marked: Staged, expressions: Mapping[str, Sql]) -> list[str]:
    """The failures. Each message has the expression, the values that it was given, and DuckDB's reason."""
    arguments, errors = [], []
    for position, (label, sql) in enumerate(expressions.items()):
        used = sql.used(records.columns)
        message = f"{literal(f'Cannot compute {sql.text} from ')} || {_ARGUMENTS} || coalesce(': ' || {_CAUSE}, '')"
        summary = literal(f"The SQL for {label} failed on the record")
        arguments.append(f"WHEN {position} THEN {as_json(used)}")
        errors.append(f"WHEN {position} THEN {error_sql(TransformError, literal(f'{label}:sql'), message, summary)}")
    failing = db.stage(
        f"SELECT *, CASE {_FAILED} {' '.join(arguments)} END AS {_ARGUMENTS}, row_number() OVER () AS {ROW} "
        f"FROM ({marked.query}) WHERE {_FAILED} IS NOT NULL"
    )
    if not failing.count:
        return []
    causes = _causes(db, failing, [sql.code for sql in expressions.values()])
    source = f"({failing.query}) LEFT JOIN ({causes}) USING ({_FAILED}, {_ARGUMENTS}) ORDER BY {ROW}"
    return [db.stage(failures_of(records, f"CASE {_FAILED} {' '.join(errors)} END", source)).query]


def _causes(db: Database, failing: Staged, codes: list[str]) -> str:
    distinct = f"SELECT min({ROW}) FROM ({failing.query}) GROUP BY {_FAILED}, {_ARGUMENTS} ORDER BY 1"
    _keep(db, "asked", f"FROM ({failing.query}) WHERE {ROW} IN ({distinct} LIMIT {_MOST_EXPLAINED})")
    rows, failed, arguments = zip(*db.rows(f"SELECT {ROW}, {_FAILED}, {_ARGUMENTS} FROM asked"), strict=True)
    causes = [_cause(db, codes[n], f"FROM asked WHERE {ROW} = {row}") for row, n in zip(rows, failed, strict=True)]
    db.rows("DROP TABLE asked")
    known = Spool(db)
    known.add(pa.table({_FAILED: failed, _ARGUMENTS: arguments, _CAUSE: pa.array(causes, pa.string())}))
    return known.finish()


def _cause(db: Database, code: str, record: str) -> str | None:
    try:
        db.rows(f"SELECT hash({code}) FROM ({record})")
    except VALUE_ERRORS as error:
        return re.split(r"\n|\. Use TRY| when casting from", str(error).partition("Error: ")[2])[0] or "an error"
    return None


def _keep(db: Database, table: str, query: str) -> None:
    """Many small queries are quicker on a table than on a staged file."""
    db.rows(f"CREATE OR REPLACE TEMP TABLE {table} AS {query}")


def _on_sound_rows(records: Handle, code: str) -> str:
    return f"CASE WHEN {FAULTS} IS NULL THEN {code} END" if FAULTS in records.hidden else code


def _with_values(query: str, codes: list[str]) -> str:
    return f"SELECT *, {aliased({value_column(position): code for position, code in enumerate(codes)})} FROM ({query})"


def type_of(db: Database, sql: Sql, columns: Columns) -> SqlType:
    """The type of an expression over one record. `WHERE` refuses aggregates, windows and `unnest`."""
    with explained(sql.text, columns):
        code = sql.exact(db.columns, columns).code
        query = f"SELECT {code} AS value FROM ({nothing(sql.used(columns))}) WHERE {code} IS NULL"
        return storable(db.columns(query))["value"]


def prepared(db: Database, sql: Sql, records: Handle) -> Sql:
    """The expression as it runs on these records."""
    refuse_ordered_text(db, sql, [records])
    return sql.exact(db.columns, records.columns)


def selected(evaluated: Handle, like: Handle, computed: Mapping[str, str]) -> Handle:
    """The evaluated records, with the columns of `like` and all that is known of them."""
    outputs = {name: computed.get(name, quote(name)) for name in (*like.columns, *like.hidden)}
    query = f"SELECT {aliased(outputs)} FROM ({evaluated.query})"
    return replace(
        evaluated, query=query, columns=like.columns, hidden=like.hidden, schemaless=like.schemaless, proven=like.proven
    )
