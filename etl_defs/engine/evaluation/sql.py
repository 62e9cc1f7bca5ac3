"""Evaluates an author's SQL expressions on each record, and isolates the records on which one fails."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import duckdb
import pyarrow as pa

from etl_defs.connectors.bisection import bisect_failures
from etl_defs.database import DATA_ERRORS, ROWS_SO_FAR, Database, Staged, storable
from etl_defs.engine.evaluation.unconverted import refuse_ordered_text
from etl_defs.engine.failures.queries import error_sql, failures_of
from etl_defs.engine.failures.raw import as_json
from etl_defs.engine.handle import Handle
from etl_defs.engine.passes.stage import Stage
from etl_defs.errors import TransformError
from etl_defs.spool import spooled
from etl_defs.sql import FAULTS, FAULTS_TYPE, HIDDEN, ROW, Columns, aliased, any_of, case, literal, names, nothing
from etl_defs.sql.authored import Sql, explained
from etl_defs.sql.suspects import with_suspects_apart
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


def evaluation_stage(db: Database, records: Handle, expressions: Mapping[str, Sql]) -> tuple[Stage, list[str]]:
    """A stage that fails each record on which an expression fails, and what stands for each expression's value in it.

    The keys of `expressions` name them in errors. The stage can still raise: see `with_marks`.
    """
    columns = list(map(value_column, range(len(expressions))))
    plain = records.without(_FAILED, *columns)
    stage = Stage(
        records,
        plain.in_flight(),
        explain=lambda failing: _explained(db, plain, failing, expressions),
        is_cheap=all(sql.is_cheap for sql in expressions.values()),
        may_raise=True,
        shuffles=any(sql.has_subquery for sql in expressions.values()),
    )
    if _FAILED in records.hidden:
        return replace(stage, fails=f"{_FAILED} IS NOT NULL", is_cheap=False, shuffles=False), columns
    codes = [_on_sound_rows(records, sql.code) for sql in expressions.values()]
    if not (tried := _tried(db, records, expressions)):
        # Outside a TRY, DuckDB makes a join of a long list too.
        shuffles = stage.shuffles or any(sql.has_in_list for sql in expressions.values())
        # It is never true. But DuckDB would skip a value that no later stage reads, and so miss its error.
        fails = f"hash({names(columns)}) IS NULL" if columns else None
        values = dict(zip(columns, codes, strict=True))
        return replace(stage, values=values, fails=fails, shuffles=shuffles), columns
    stage = replace(stage, values=tried, fails=any_of(f"{column} IS NULL" for column in columns))
    return replace(stage, evidence={_FAILED: _first_null(columns)}), [f"{column}.v" for column in columns]


def with_marks(db: Database, records: Handle, expressions: Mapping[str, Sql]) -> Handle:
    """For when an `evaluation_stage` has raised: the records with all that it needs to know of them."""
    marked = _marked_by_bisection(
        db, records, [_on_sound_rows(records, sql.code) for sql in expressions.values()], None
    )
    found = Handle.of(db, marked.query, marked.count)
    return records.in_flight(query=found.query, count=found.count, hidden=found.hidden)


def first_failure(db: Database, records: Handle, expressions: Mapping[str, Sql]) -> list[str]:
    """The first record on which one of the expressions fails, if there is one."""
    if not expressions:
        return []
    marked = None
    if tried := _tried(db, records, expressions):
        values = f"SELECT *, {aliased(tried)} FROM ({records.query})"
        query = f"SELECT * EXCLUDE ({names(tried)}), {_first_null(tried)} AS {_FAILED} FROM ({values})"
        with suppress(*VALUE_ERRORS):
            marked = db.stage(f"FROM ({query}) WHERE {_FAILED} IS NOT NULL LIMIT 1")
    marked = marked or _marked_by_bisection(db, records, [sql.code for sql in expressions.values()], 1)
    return _explained(db, records, f"FROM ({marked.query}) WHERE {_FAILED} IS NOT NULL", expressions)


def _tried(db: Database, records: Handle, expressions: Mapping[str, Sql]) -> dict[str, str] | None:
    """Each value in a struct, which is null where it fails. None if TRY refuses one, as it does volatile functions."""
    # TRY takes `error` for volatile too, so that gets a stand-in.
    db.rows("CREATE TEMP MACRO IF NOT EXISTS etl_fail(why) AS CASE WHEN concat('!', why)::INTEGER = 0 THEN NULL END")
    tried, used = {}, {FAULTS: FAULTS_TYPE}
    for position, sql in enumerate(expressions.values()):
        code = _ERROR_CALL.sub(lambda match: "etl_fail(" if match[1] else match[0], sql.code)
        value = f"TRY({{'v': {_on_sound_rows(records, code)}}})"
        tried[value_column(position)] = with_suspects_apart(value, sql, records.columns)
        used |= sql.used(records.columns)
    try:
        db.columns(f"SELECT {aliased(tried) or 0} FROM ({nothing(used)})")
    except duckdb.BinderException:
        return None
    return tried


def _first_null(columns: Iterable[str]) -> str:
    return case({f"{column} IS NULL": str(position) for position, column in enumerate(columns)})


def _marked_by_bisection(db: Database, records: Handle, codes: list[str], most: int | None) -> Staged:
    """For what TRY refuses or lets through, such as volatile functions and subqueries."""

    def rows(part: range) -> str:
        return f"FROM pending WHERE {ROW} >= {part.start} AND {ROW} < {part.stop}"

    def attempt(part: range) -> None:
        db.rows(f"INSERT INTO marked BY NAME {_with_values(rows(part), codes)}")

    _keep(db, "pending", f"SELECT *, {ROWS_SO_FAR} AS {ROW} FROM ({records.query})")
    _keep(db, "marked", f"SELECT *, 0 AS {_FAILED} FROM ({_with_values(rows(range(0)), codes)})")
    for row, _ in islice(bisect_failures(range(records.count), attempt, VALUE_ERRORS), most):
        record = rows(range(row, row + 1))
        position = next((n for n, code in enumerate(codes[:-1]) if _cause(db, code, record)), len(codes) - 1)
        db.rows(f"INSERT INTO marked BY NAME SELECT *, {position} AS {_FAILED} FROM ({record})")
    marked = db.stage(f"SELECT * EXCLUDE ({ROW}) FROM marked ORDER BY {ROW}")
    db.rows("DROP TABLE pending; DROP TABLE marked")
    return marked


def _explained(db: Database, records: Handle, rows: str, expressions: Mapping[str, Sql]) -> list[str]:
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
        f"FROM ({rows})"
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
    return spooled(db, pa.table({_FAILED: failed, _ARGUMENTS: arguments, _CAUSE: pa.array(causes, pa.string())}))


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
