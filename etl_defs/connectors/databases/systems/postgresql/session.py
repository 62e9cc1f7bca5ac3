"""PostgreSQL through psycopg. Rows travel both ways by `COPY`."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partialmethod
from typing import Any

import pyarrow as pa

from etl_defs.connectors.databases.column_types import ISO_TIME, Converted, DbType, DbTypes, is_infinity
from etl_defs.connectors.databases.connection import REASONS, Cause
from etl_defs.connectors.databases.session import Audit, Session, reads_old_row, unique_names
from etl_defs.connectors.databases.statement import BIND, Statement
from etl_defs.connectors.databases.systems.postgresql import catalog, copy, types
from etl_defs.connectors.drivers import driver
from etl_defs.connectors.refusals import Refused
from etl_defs.errors import LoadError, Unisolated, redacted
from etl_defs.sql import ROW, Columns, aliased, case, literal, quote
from etl_defs.sql.types import BLOB, BOOLEAN, DATE, TEXT, UUID, SqlType

_BEGIN_READING = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_SETTINGS = {
    "TimeZone": "UTC",
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "standard_conforming_strings": "on",
}
_CAUSES = {
    "22": Cause.VALUE,
    "23": Cause.CONSTRAINT,
    "44": Cause.CONSTRAINT,
    "P0001": Cause.CONSTRAINT,  # A trigger's RAISE.
    "2200H": Cause.OTHER,  # A sequence has run out.
    "54000": Cause.VALUE,  # Too big for an index.
    "42P01": Cause.MISSING,
    "08": Cause.LOST,
    "57": Cause.LOST,
    "53300": Cause.LOST,
    "57014": Cause.SLOW,
    "40": Cause.BUSY,
    "55P03": Cause.BUSY,
    "53100": Cause.DISK,
    "53200": Cause.MEMORY,
}
_ROW_BY_ROW = """
    #variable_conflict use_column
    DECLARE
        etl_errors json[] = '{{}}';
        etl_detail text;
        etl_constraint text;
        etl_column text;
    BEGIN
        <<etl_loop>> FOR etl_position IN {first}..{last} LOOP
            BEGIN
                {statements};
            EXCEPTION WHEN data_exception OR integrity_constraint_violation OR program_limit_exceeded THEN
                IF SQLSTATE = '2200H' OR SQLSTATE > '54000' THEN RAISE; END IF;
                GET STACKED DIAGNOSTICS
                    etl_detail = PG_EXCEPTION_DETAIL, etl_constraint = CONSTRAINT_NAME, etl_column = COLUMN_NAME;
                etl_detail = concat_ws(' DETAIL: ', SQLERRM, nullif(etl_detail, ''));
                etl_errors = array_append(
                    etl_errors, json_build_array(etl_position, SQLSTATE, etl_detail, etl_constraint, etl_column)
                );
            END;
        END LOOP;
        PERFORM set_config('etl.errors', to_json(etl_errors)::text, true);
    END"""
"""Catches the errors for which `_CAUSES` blames records. A block that fails is undone alone."""


class PostgreSQL(Session):
    schemes = ("postgresql", "postgres")
    paramstyle = "format"
    variables = ("PGHOST", "PGPORT", "PGDATABASE", "PGUSER", "PGPASSWORD")
    overriding_identity = "OVERRIDING SYSTEM VALUE"  # As COPY does.
    type_names = types.NAMES
    loads_early = True

    _batch_triggers: Sequence[tuple[str, str]] = ()
    _decimal_mark = "."
    """Of money, which is spelt as the server's locale has it."""

    def __init__(self, url: str, timeout: float) -> None:
        super().__init__(url, timeout)
        address = self.address
        ways = ("host", "hostaddr", "service")
        hosts = [address.host, *map(address.options.get, ways), *(os.environ.get(f"PG{way.upper()}") for way in ways)]
        self.host_or_fail(next(filter(None, hosts), None))
        self.psycopg = driver("psycopg", "PostgreSQL", "psycopg[binary]>=3.3")
        self.error = self.psycopg.Error

    def connect(self, access: str) -> Any:
        address = self.address
        given = {
            "host": address.host,
            "port": address.port,
            "dbname": address.database,
            "user": address.user,
            "password": address.password,
        }
        options = {
            "connect_timeout": max(2, min(30, round(self.timeout))),
            "fallback_application_name": "etl-defs",
            **{name: value for name, value in given.items() if value},
            **address.options,
            "client_encoding": "utf8",
        }
        # Its client-side cursor binds values, which the server cannot do for a COPY.
        connect = _impatient(self.psycopg.Connection, self.timeout).connect
        self.connection = connect(autocommit=True, cursor_factory=self.psycopg.ClientCursor, **options)
        if access == "read":
            self._start(_BEGIN_READING)
        return self.connection

    def _start(self, begin: str) -> None:
        """The settings end with the transaction, so that a pooler does not hand them to another client."""
        settings = {**_SETTINGS, "lock_timeout": self.lock_milliseconds}
        self.execute(begin + "".join(f"; SET LOCAL {name} = '{value}'" for name, value in settings.items()))

    def cancel(self) -> None:
        if self.connection.pgconn.transaction_status == self.psycopg.pq.TransactionStatus.ACTIVE:
            self.connection.cancel_safe(timeout=5)

    def refusal(self, error: Any) -> Refused:
        """Bisection would part rows that such a trigger accepts only together, like the lines of a journal entry."""
        refusal = super().refusal(error)
        context = "" if refusal is error else error.diag.context or ""
        for trigger, function in self._batch_triggers:
            if re.search(rf'\b{re.escape(function)}"?\(', context):
                failure = f"The trigger {trigger} judges rows together and has refused them, so none is written"
                raise Unisolated(redacted(error, LoadError, failure)) from None
        return refusal

    def cause(self, error: Any) -> Cause:
        if state := error.sqlstate:
            return _cause_of(state)
        if "Timeout" in type(error).__name__:
            return Cause.SLOW
        is_lost = isinstance(error, self.psycopg.OperationalError) and "authentication" not in str(error)
        return Cause.LOST if is_lost else Cause.OTHER

    def constraint(self, error: Any) -> str | None:
        return _constraint(error.sqlstate, error.diag.constraint_name, error.diag.column_name)

    def breaks_foreign_key(self, error: Any) -> bool:
        return bool(error.sqlstate == "23503")

    def message(self, error: Any) -> str:
        """Without the context, which counts lines of a `COPY` that the user never saw."""
        return super().message(str(error).partition("\nCONTEXT:")[0])

    def comparable(self, name: str, db_type: DbType, type_: SqlType) -> str:
        """An enum refuses to be compared with a word that is not among its values, and money with any number."""
        if db_type.declared == "money":
            return f"{self.quote(name)}::numeric"
        is_other = db_type.type == TEXT and not db_type.declared.startswith(("text", "character", "bpchar"))
        return self.quote(name) + ("::text" if is_other else "")

    def highest(self, column: str, db_type: DbType) -> str:
        return f'max({column}::text COLLATE "C")' if db_type.type == UUID else super().highest(column, db_type)

    def earliest_start(self) -> Sequence[object]:
        return self.rows(catalog.EARLIEST_START)[0]

    def open_writers(self, *, undated: bool) -> set[object]:
        return {transaction for (transaction,) in self.rows(catalog.OPEN_WRITERS, undated)}

    def refresh_snapshot(self) -> None:
        self._start(f"COMMIT; {_BEGIN_READING}")

    def adapt(self, value: object) -> object:
        return value

    def describe(self, query: Statement) -> DbTypes:
        """A domain shows as the type behind it."""
        cursor = self.execute(f"SELECT * FROM ({query.text}) AS q LIMIT 0", *query.values)
        result, names = cursor.pgresult, unique_names([column.name for column in cursor.description])
        formats = ", ".join(f"format_type({result.ftype(at)}, {result.fmod(at)})" for at in range(len(names)))
        *declared, money_scale, money = self.rows(f"SELECT {formats}, scale(0::money::numeric), 1.5::money::text")[0]
        mark = re.search(r"1([!-/:-~])5", money)  # The server takes a point in place of a mark outside ASCII.
        self._decimal_mark = mark[1] if mark else "."
        return {name: types.db_type(type_, money_scale) for name, type_ in zip(names, declared, strict=True)}

    def stream(self, query: Statement, db_types: DbTypes) -> Iterator[pa.Table]:
        statement = self._with_values(f"COPY ({query.text}) TO STDOUT (FORMAT csv)", *query.values)
        for chunk in copy.receive(self.psycopg, self.connection, statement, self.timeout):
            yield copy.parse_csv(chunk, [db_type.type for db_type in db_types.values()])

    def _with_values(self, text: str, *values: object) -> str:
        return str(self.cursor().mogrify(self.render(text), values))

    def columns(self, table: Sequence[str]) -> DbTypes:
        """From the table's row type, which needs no privilege to read the table."""
        [(row_type,)] = self.rows(catalog.ROW_TYPE, self.table(table))
        self._empty_row = f"SELECT (NULL::{row_type}).*"
        db_types = self.describe(Statement(self._empty_row))
        self._is_binary = all(map(copy.has_binary_form, db_types.values()))
        return db_types

    def type_for(self, type_: SqlType) -> str:
        """Structs become `json`, which keeps the order of their keys and takes any text."""
        item = type_.item if type_.is_list else type_
        if item.is_nested:
            return "json"
        if not type_.is_list:
            return super().type_for(type_)
        return "numeric[]" if item.is_decimal else f"{super().type_for(item)}[]"

    def open_decimal(self, type_: SqlType, whole_digits: int) -> str:
        return "numeric"

    def begin(self) -> None:
        """Deferred keys are checked at once, to find the records that break them. Deferred triggers wait for all."""
        self._start("BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE")
        self.execute("SET LOCAL jit = off")  # Compiling a load's statements takes longer than it saves.
        self.execute("SET LOCAL random_page_cost = 1.1")  # Or each step of a merge scans a large table anew.
        for (name,) in self.rows(catalog.DEFERRED_TRIGGERS):
            self.execute(f"SET CONSTRAINTS {name} DEFERRED")

    def lock(self, table: Sequence[str]) -> None:
        self.execute(f"SELECT pg_advisory_xact_lock(hashtext('etl-defs'), hashtext({BIND}))", table[-1])

    def _about(self, table: Sequence[str], query: str, *values: object) -> list[tuple[Any, ...]]:
        return self.rows(catalog.REACHED + query, self.table(table), *values)

    def audit(self, table: Sequence[str], *, updates: bool) -> Audit | None:
        [(is_intercepted, is_diverted, has_statistics)] = self._about(table, catalog.INTERCEPTION)
        if not is_intercepted:
            return None
        self._batch_triggers = self._about(table, catalog.BATCH_TRIGGERS)
        gained = self._with_values(catalog.REACHED + catalog.GAINED, self.table(table))
        return Audit(
            gained if has_statistics else f"SELECT count(*) FROM {self.table(table)}",
            counts_updates=not is_diverted,
            may_undo_updates=any(reads_old_row(code) for (code,) in self._about(table, catalog.UPDATE_TRIGGERS)),
        )

    def dependents(self, table: Sequence[str], *, keeps_rows: bool) -> list[str]:
        return [name for (name,) in self._about(table, catalog.DEPENDENTS, keeps_rows)]

    def self_references(self, table: Sequence[str]) -> list[tuple[Any, ...]]:
        return self._about(table, catalog.SELF_REFERENCES)

    def inheriting_tables(self, table: Sequence[str]) -> list[str]:
        return [name for (name,) in self._about(table, catalog.INHERITING_TABLES)]

    def hides_rows(self, table: Sequence[str]) -> bool:
        return bool(self._about(table, catalog.HIDES_ROWS)[0][0])

    def hidden_dependents(self, table: Sequence[str]) -> str | None:
        for (name,) in self._about(table, catalog.FOREIGN_TABLES):
            return f"those of the foreign table {name} cannot be seen from here. Write to its own server"
        return None

    def delete_triggers(self, table: Sequence[str]) -> list[str]:
        return [name for (name,) in self._about(table, catalog.DELETE_TRIGGERS)]

    @contextmanager
    def advancing_sequences(
        self, table: Sequence[str], given: Mapping[str, str], records: Callable[[], str]
    ) -> Iterator[None]:
        found = map(catalog.Sequence._make, self._about(table, catalog.SEQUENCES) if given else ())
        sequences = [sequence for sequence in found if sequence.column in given]

        def furthest(sequence: catalog.Sequence) -> Any:
            name, end = self.quote(sequence.column), "max" if sequence.direction > 0 else "min"
            in_range = f"{name} BETWEEN {sequence.minimum} AND {sequence.maximum}"
            if sequence.may_read_table:
                return self.rows(f"SELECT {end}({name})::bigint FROM {self.table(table)} WHERE {in_range}")[0][0]
            numbers = f"SELECT TRY_CAST({quote(given[sequence.column])} AS BIGINT) AS {name} FROM ({records()})"
            return self.local.value(f"SELECT {end}({name}) FROM ({numbers}) WHERE {in_range}")

        before = {one: furthest(one) for one in sequences if one.may_read_table and not one.may_set}
        yield
        for sequence in sequences:
            value = furthest(sequence)
            if value is None or not sequence.is_past(value, sequence.last_value):
                continue
            if sequence.may_set:
                # `nextval` sees what `last_value` does not: a restart, and what others have drawn since.
                is_behind = f"sign({value}::numeric - nextval({BIND})) = {sequence.direction}"
                self.execute(f"SELECT setval({BIND}, {value}) WHERE {is_behind}", sequence.name, sequence.name)
            elif sequence.is_past(value, before.get(sequence)):
                raise LoadError(
                    f'The new values of "{sequence.column}" would be generated again later, since this account '
                    f"cannot advance their sequence. Grant it UPDATE ON SEQUENCE {sequence.name}."
                )

    def convert(self, source: str, source_type: SqlType, db_type: DbType, alias: str | None) -> Converted:
        if db_type.type.is_list:
            return types.array_literal(source, source_type, db_type, self._decimal_mark)
        converted = super().convert(source, source_type, db_type, alias)
        if source_type != TEXT or not (db_type.type == DATE or db_type.type.is_timestamp):
            return converted
        is_infinite = is_infinity(source)
        value = case({is_infinite: f"TRY_CAST({source} AS {converted.type})"}, converted.value)
        return Converted(value, converted.type, case({is_infinite: "false"}, converted.is_lossy))

    def encode(self, value: str, type_: SqlType, declared: str) -> str:
        if self._is_binary:
            return copy.encode(value, type_, declared)
        if type_ == BLOB or declared == "money":
            return types.literal_of(value, type_, declared, self._decimal_mark)
        return super().encode(value, type_, declared)

    def pack(self, batch: pa.Table) -> Any:
        return copy.packed(batch) if self._is_binary else batch

    def insert(self, table: str, columns: Sequence[str], rows: Any) -> int:
        statement = f"COPY {table} ({self.names(columns)}) FROM STDIN (FORMAT {'binary' if self._is_binary else 'csv'})"
        cursor = self.cursor()
        with cursor.copy(statement) as stream:
            for data in copy.as_binary(rows) if self._is_binary else copy.as_csv(rows):
                stream.write(data)
        return int(cursor.rowcount)

    def needs_stage(self, table: Sequence[str]) -> bool:
        return bool(self._about(table, catalog.NEEDS_STAGE)[0][0])

    def create_stage(self, table: Sequence[str], columns: DbTypes, key: Sequence[str]) -> bool:
        if not self.rows(catalog.MAY_STAGE)[0][0]:
            self._is_binary = False
            return False
        select = f"SELECT {self.stage_columns(columns, '0::bigint')} FROM ({self._empty_row}) AS t"
        self.execute(f"CREATE TEMPORARY TABLE {self.stage} AS {select} WITH NO DATA")
        return True

    def finish_stage(self, table: str, key: Columns) -> None:
        super().finish_stage(table, key)
        self.execute(f"ANALYZE {self.stage} ({self.names([ROW, *key])})")

    def inline_relation(self, query: str, table: Sequence[str], columns: DbTypes) -> str:
        """As JSON, whose strings the server reads as strictly as `COPY` does. A cast would cut what is too long."""
        declared = {ROW: "bigint", **{name: db_type.declared for name, db_type in columns.items()}}
        documents = [name for name, type_ in declared.items() if type_ in ("json", "jsonb")]
        fields = ", ".join(f"{quote(name)} {'text' if name in documents else declared[name]}" for name in declared)
        values = {name: f"{quote(name)}::{declared[name]}" if name in documents else quote(name) for name in declared}
        texts = aliased({name: f"CAST({quote(name)} AS VARCHAR)" for name in declared})
        rows = self.local.value(f"SELECT to_json(list({ROW}s)) FROM (SELECT {texts} FROM ({query})) AS {ROW}s")
        return f"(SELECT {aliased(values)} FROM json_to_recordset({literal(rows or '[]')}) AS r ({fields}))"

    def instant(self, text: str) -> str:
        return f"CASE WHEN CAST({text} AS text) ~ '^{ISO_TIME}$' THEN CAST(CAST({text} AS text) AS timestamptz) END"

    def exact_form(self, value: str, db_type: DbType) -> str:
        """As text, since some types have no equality. But the zeros that end a number are no difference."""
        type_ = db_type.type
        has_equality = type_.is_number or type_.is_temporal or type_ in (BOOLEAN, BLOB, UUID)
        if has_equality or db_type.declared.startswith("numeric"):
            return value
        return f'{value}::text COLLATE "C"'

    def fingerprint(self, columns: Sequence[str]) -> str:
        return f"ROW({self.names(columns, 't.')})::text"

    def delete_statement(self, table: str, key: Sequence[str], stage: str, match: str, condition: str) -> str:
        return f"DELETE FROM {table} AS t USING {stage} AS s WHERE {match} AND {condition}"

    def can_run_row_by_row(self, table: Sequence[str]) -> bool:
        return not self.needs_stage(table) and bool(self.rows(catalog.MAY_LOOP)[0][0])

    def run_row_by_row(self, positions: range, statements: Callable[[str], Sequence[str]]) -> dict[int, Refused]:
        loop = _ROW_BY_ROW.format(
            first=positions.start,
            last=positions.stop - 1,
            statements="; ".join(statements(f"s.{ROW} = etl_loop.etl_position")),
        )
        self.execute(f"DO {literal(loop)}")
        [(errors,)] = self.rows("SELECT current_setting('etl.errors')::json")
        refused = {}
        for position, state, message, constraint, column in errors:
            text = f"The database refused the record: {self.message(message)}"
            refused[position] = Refused(text, REASONS[_cause_of(state)], _constraint(state, constraint, column))
        return refused

    def commit(self) -> None:
        self.execute(f"DROP TABLE IF EXISTS pg_temp.{self.stage}; COMMIT")


@cache
def _impatient(connection: Any, timeout: float) -> Any:
    """A subclass of psycopg's connection, which waits no longer than this for any answer."""
    return type(connection.__name__, (connection,), {"wait": partialmethod(connection.wait, timeout=timeout)})


def _cause_of(state: str) -> Cause:
    return _CAUSES.get(state) or _CAUSES.get(state[:2], Cause.OTHER)


def _constraint(state: str | None, name: str | None, column: str | None) -> str | None:
    return f"NOT NULL ({column})" if state == "23502" and column else name or None
