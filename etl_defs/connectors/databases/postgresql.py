"""PostgreSQL through psycopg. Rows travel both ways by `COPY`."""

import os
import re
import selectors
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv

from etl_defs.connectors.databases import postgresql_binary as binary
from etl_defs.connectors.databases import postgresql_catalog as catalog
from etl_defs.connectors.databases.address import Address
from etl_defs.connectors.databases.connection import Cause
from etl_defs.connectors.databases.db_types import (
    JSON_STRING,
    NAIVE,
    VALUE,
    DbType,
    DbTypes,
    Fit,
    decimal_type,
    fit,
    text_type,
    time_type,
)
from etl_defs.connectors.databases.session import Audit, Session, plain_text, unique_names
from etl_defs.connectors.databases.statement import BIND, Statement
from etl_defs.connectors.drivers import driver
from etl_defs.connectors.refusals import Refused
from etl_defs.contracts.model import OPEN_DECIMAL, TEXT, TIMESTAMP
from etl_defs.contracts.text import case, matches, rewrite
from etl_defs.contracts.values import is_nested
from etl_defs.errors import LoadError, Unisolated, withheld
from etl_defs.sql import Columns, decimal_size, literal

_CHUNK_BYTES = 4 << 20
_BEGIN_READING = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_SETTINGS = {
    "TimeZone": "UTC",
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "standard_conforming_strings": "on",
}
_TYPES = {
    "boolean": "BOOLEAN",
    "smallint": "SMALLINT",
    "integer": "INTEGER",
    "bigint": "BIGINT",
    "real": "FLOAT",
    "double precision": "DOUBLE",
    "numeric": OPEN_DECIMAL,
    "date": "DATE",
    "uuid": "UUID",
    "bytea": "BLOB",
    "json": "JSON",
    "jsonb": "JSON",
}
_TIMES = {"time without time zone": "TIME", "timestamp without time zone": NAIVE, "timestamp with time zone": TIMESTAMP}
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


class PostgreSQL(Session):
    variables = ("PGHOST", "PGPORT", "PGDATABASE", "PGUSER", "PGPASSWORD")
    overriding_identity = "OVERRIDING SYSTEM VALUE"  # As COPY does.
    types = {  # noqa: RUF012
        **{ours: theirs for theirs, ours in (_TYPES | _TIMES).items()},
        TEXT: "text",
        "JSON": "jsonb",
    }

    _batch_triggers: Sequence[tuple[str, str]] = ()
    _decimal_mark = "."
    """Of money, which is spelt as the server's locale has it."""

    def __init__(self, address: Address, timeout: float) -> None:
        super().__init__(address, timeout)
        ways = ("host", "hostaddr", "service")
        hosts = [address.host, *map(address.options.get, ways), *(os.environ.get(f"PG{way.upper()}") for way in ways)]
        self.host_or_fail(next(filter(None, hosts), None))
        self.psycopg = driver("psycopg", "PostgreSQL", "psycopg[binary]>=3.3")
        self.error = self.psycopg.Error

    def connect(self, access: str) -> Any:
        address = self.address
        given = {"host": address.host, "port": address.port, "user": address.user, "password": address.password}
        options = {
            "connect_timeout": max(2, min(30, round(self.timeout))),
            "fallback_application_name": "etl-defs",
            **{name: value for name, value in {**given, "dbname": address.database}.items() if value},
            **address.options,
            "client_encoding": "utf8",
        }
        # Its client-side cursor binds values, which the server cannot do for a COPY.
        connection = self.psycopg.connect(autocommit=True, cursor_factory=self.psycopg.ClientCursor, **options)
        self.connection = connection
        connection.wait = partial(connection.wait, timeout=self.timeout)
        if access == "read":
            self._start(_BEGIN_READING)
        return connection

    def _start(self, begin: str) -> None:
        """The settings end with the transaction, so that a pooler does not hand them to another client."""
        settings = {**_SETTINGS, "lock_timeout": self.lock_milliseconds}
        self.execute(begin + "".join(f"; SET LOCAL {name} = '{value}'" for name, value in settings.items()))

    def cancel(self) -> None:
        if self.connection.pgconn.transaction_status == self.psycopg.pq.TransactionStatus.ACTIVE:
            self.connection.cancel_safe(timeout=5)

    def refusal(self, error: Any) -> Refused:
        """Halving would part rows that such a trigger accepts only together, like the lines of a journal entry."""
        refusal = super().refusal(error)
        for trigger, function in self._batch_triggers:
            if re.search(rf'\b{re.escape(function)}"?\(', error.diag.context or ""):
                failure = f"The trigger {trigger} judges rows together and has refused them, so none is written"
                raise Unisolated(withheld(error, LoadError, failure)) from None
        return refusal

    def cause(self, error: Any) -> Cause:
        if state := error.sqlstate:
            return _CAUSES.get(state) or _CAUSES.get(state[:2], Cause.OTHER)
        if "Timeout" in type(error).__name__:
            return Cause.SLOW
        is_lost = isinstance(error, self.psycopg.OperationalError) and "authentication" not in str(error)
        return Cause.LOST if is_lost else Cause.OTHER

    def constraint(self, error: Any) -> str | None:
        is_null = error.sqlstate == "23502" and error.diag.column_name
        return f"NOT NULL ({error.diag.column_name})" if is_null else error.diag.constraint_name or None

    def message(self, error: Any) -> str:
        """Without the context, which counts lines of a `COPY` that the user never saw."""
        return super().message(str(error).partition("\nCONTEXT:")[0])

    def render(self, statement: Statement) -> str:
        return statement.text.replace("%", "%%").replace(BIND, "%s")

    def comparable(self, name: str, db_type: DbType, type_: str) -> str:
        """An enum refuses to be compared with a word that is not among its values, and money with any number."""
        if db_type.declared == "money":
            return f"{self.quote(name)}::numeric"
        is_other = db_type.type == TEXT and not db_type.declared.startswith(("text", "character", "bpchar"))
        return self.quote(name) + ("::text" if is_other else "")

    def highest(self, column: str, db_type: DbType) -> str:
        return f'max({column}::text COLLATE "C")' if db_type.type == "UUID" else super().highest(column, db_type)

    def earliest_start(self) -> Sequence[object]:
        query = """
            SELECT moment, moment AT TIME ZONE (SELECT reset_val FROM pg_settings WHERE name = 'TimeZone')
            FROM (
                SELECT least(min(xact_start), now()) AS moment FROM pg_stat_activity
                WHERE datname = current_database() AND backend_type <> 'autovacuum worker'
            ) AS oldest"""
        return self.rows(query)[0]

    def open_writers(self, *, undated: bool) -> set[object]:
        """Every account sees all locks, but only its own transactions' starts. Describing has locked what is read."""
        query = f"""
            SELECT theirs.virtualtransaction
            FROM pg_locks AS ours
            JOIN pg_locks AS theirs USING (database, relation)
            LEFT JOIN pg_stat_activity AS activity ON activity.pid = theirs.pid
            WHERE ours.pid = pg_backend_pid() AND theirs.mode = 'RowExclusiveLock'
                AND (NOT {BIND} OR activity.xact_start IS NULL)"""
        return {transaction for (transaction,) in self.rows(query, undated)}

    def refresh_snapshot(self) -> None:
        self._start(f"COMMIT; {_BEGIN_READING}")

    def adapt(self, value: object) -> object:
        return value

    def describe(self, query: Statement) -> DbTypes:
        """A domain shows as the type behind it."""
        cursor = self.execute(f"SELECT * FROM ({query.text}) AS q LIMIT 0", *query.values)
        result, names = cursor.pgresult, unique_names([column.name for column in cursor.description])
        types = ", ".join(f"format_type({result.ftype(at)}, {result.fmod(at)})" for at in range(len(names)))
        *declared, money_scale, money = self.rows(f"SELECT {types}, scale(0::money::numeric), 1.5::money::text")[0]
        self._decimal_mark = mark[1] if (mark := re.search(r"1([!-/:-~])5", money)) else "."
        return {name: _db_type(type_, money_scale) for name, type_ in zip(names, declared, strict=True)}

    def stream(self, query: Statement, db_types: DbTypes) -> Iterator[pa.Table]:
        names = [str(position) for position in range(len(db_types))]
        parsing = csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
        as_text = csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        for chunk in self._copy_out(Statement(f"COPY ({query.text}) TO STDOUT (FORMAT csv)", query.values)):
            # The empty line keeps a U+FEFF at the start of the first value from being taken for a byte order mark.
            reading = csv.ReadOptions(column_names=names, block_size=len(chunk) + 1, use_threads=False, skip_rows=1)
            table = csv.read_csv(pa.py_buffer(chunk), reading, parsing, as_text)
            pairs = zip(table.columns, db_types.values(), strict=True)
            yield pa.table([_decoded(values, db_type.type) for values, db_type in pairs], names)

    def _copy_out(self, copy: Statement) -> Iterator[bytearray]:
        """Whole rows in chunks, each after an empty line. Calling libpq directly is several times as fast."""
        link = self.connection.pgconn
        link.send_query(self.cursor().mogrify(self.render(copy), copy.values).encode())
        with selectors.DefaultSelector() as selector:
            selector.register(link.socket, selectors.EVENT_READ)

            def receive() -> None:
                if not selector.select(self.timeout):
                    raise self.psycopg.errors.ConnectionTimeout("timeout expired")
                link.consume_input()

            self.connection.wait(self.psycopg.generators.send(link))
            while True:
                while link.is_busy():
                    receive()
                if (result := link.get_result()) is None:
                    return
                if result.status == self.psycopg.pq.ExecStatus.FATAL_ERROR:
                    raise self.psycopg.errors.error_from_result(result)
                if result.status == self.psycopg.pq.ExecStatus.COPY_OUT:
                    yield from _chunks(link.get_copy_data, receive)

    def columns(self, table: Sequence[str]) -> DbTypes:
        db_types = super().columns(table)
        self._is_binary = all(map(binary.covers, db_types.values()))
        return db_types

    def type_for(self, type_: str) -> str:
        """Structs become `json`, which keeps the order of their keys and takes any text."""
        item = type_.removesuffix("[]")
        if is_nested(item):
            return "json"
        if item == type_:
            return super().type_for(type_)
        return ("numeric" if decimal_size(item) else super().type_for(item)) + "[]"

    def open_decimal(self, precision: int, scale: int, whole_digits: int) -> str:
        return "numeric"

    def begin(self) -> None:
        """Deferred keys are checked at once, to find the records that break them. Deferred triggers wait for all."""
        self._start("BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE")
        for (name,) in self.rows(catalog.DEFERRED_TRIGGERS):
            self.execute(f"SET CONSTRAINTS {name} DEFERRED")

    def lock(self, table: Sequence[str]) -> None:
        self.execute(f"SELECT pg_advisory_xact_lock(hashtext('etl-defs'), hashtext({BIND}))", table[-1])

    def _about(self, table: Sequence[str], query: str) -> list[tuple[Any, ...]]:
        return self.rows(catalog.REACHED + query, self.table(table))

    def audit(self, table: Sequence[str]) -> Audit | None:
        [(is_intercepted, is_diverted, has_statistics)] = self._about(table, catalog.INTERCEPTION)
        if not is_intercepted:
            return None
        self._batch_triggers = self._about(table, catalog.BATCH_TRIGGERS)
        gained = self.cursor().mogrify(self.render(Statement(catalog.REACHED + catalog.GAINED)), [self.table(table)])
        return Audit(gained if has_statistics else f"SELECT count(*) FROM {self.table(table)}", not is_diverted)

    def dependents(self, table: Sequence[str]) -> list[str]:
        return [name for (name,) in self._about(table, catalog.DEPENDENTS)]

    def hidden_dependents(self, table: Sequence[str]) -> str | None:
        for (name,) in self._about(table, catalog.FOREIGN_TABLES):
            return f"those of the foreign table {name} cannot be seen from here. Write to its own server"
        return None

    def delete_triggers(self, table: Sequence[str]) -> list[str]:
        return [name for (name,) in self._about(table, catalog.DELETE_TRIGGERS)]

    @contextmanager
    def advancing_sequences(self, table: Sequence[str], columns: Sequence[str]) -> Iterator[None]:
        found = map(catalog.Sequence._make, self._about(table, catalog.SEQUENCES) if columns else ())
        sequences = [sequence for sequence in found if sequence.column in columns]

        def furthest(sequence: catalog.Sequence) -> Any:
            name, end = self.quote(sequence.column), "max" if sequence.direction > 0 else "min"
            in_range = f"{name} BETWEEN {sequence.minimum} AND {sequence.maximum}"
            return self.rows(f"SELECT {end}({name})::bigint FROM {self.table(table)} WHERE {in_range}")[0][0]

        before = {sequence: furthest(sequence) for sequence in sequences if not sequence.may_set}
        yield
        for sequence in sequences:
            value = furthest(sequence)
            if value is None or not sequence.is_past(value, sequence.last_value):
                continue
            if sequence.may_set:
                # `nextval` sees what `last_value` does not: a restart, and what others have drawn since.
                is_behind = f"sign({value}::numeric - nextval({BIND})) = {sequence.direction}"
                self.execute(f"SELECT setval({BIND}, {value}) WHERE {is_behind}", sequence.name, sequence.name)
            elif sequence.is_past(value, before[sequence]):
                raise LoadError(
                    f'The new values of "{sequence.column}" would be generated again later, since this account '
                    f"cannot advance their sequence. Grant it UPDATE ON SEQUENCE {sequence.name}."
                )

    def fit(self, source: str, source_type: str, db_type: DbType, alias: str) -> Fit:
        if db_type.type.endswith("[]"):
            return self._fit_array(source, source_type, db_type)
        return super().fit(source, source_type, db_type, alias)

    def _fit_array(self, source: str, source_type: str, db_type: DbType) -> Fit:
        """Gives the array's literal. Each value may have another number of dimensions, whatever the column's type.

        So its items are converted as one list, and then put back between the brackets that they came in.
        """
        is_text = source_type in (TEXT, "JSON")
        json = f"CAST({source if is_text else f'to_json({source})'} AS VARCHAR)"
        is_deep = matches(json, r"(?s)\s*\[\s*\[.*")
        if is_text:
            unbracketed = rewrite(json, rf"({JSON_STRING})|[\[\]]", r"\1", "g")
            flat, flat_type = case({is_deep: f"'[' || {unbracketed} || ']'"}, json), TEXT
        else:
            flat, flat_type = source, source_type
            while inner := re.fullmatch(r"(?s)(.*\[\d*\])\[\d*\]", flat_type):
                flat, flat_type = f"flatten({flat})", inner[1]
        items = fit(flat, flat_type, db_type)
        text = rewrite(self._literal("item", items.type[:-2], db_type.declared), r'["\\]', r"\\\0", "g")
        texts = f"""list_transform({items.value}, lambda item: coalesce('"' || {text} || '"', 'NULL'))"""
        value = f"'{{' || array_to_string({texts}, ',') || '}}'"
        if not is_text and flat == source:
            return Fit(value, TEXT, items.lost)

        skeleton = rewrite(json, rf"{JSON_STRING}|[^\[\],\s]+", "?", "g")
        gaps = f"string_split(translate({skeleton}, '[]', '{{}}'), '?')"
        deep = f"array_to_string(list_transform(list_zip({gaps}, {texts}), lambda pair: concat(pair[1], pair[2])), '')"
        has_bounds = matches(json, r"(?s)(\[-?\d+:-?\d+\])+=\{.*")
        is_uneven = f"({items.lost}) OR len({gaps}) - 1 <> len({flat if not is_text else items.value})"
        return Fit(
            case({has_bounds: json, is_deep: deep}, value),
            TEXT,
            case({has_bounds: "false", is_deep: is_uneven}, items.lost),
        )

    def encode(self, value: str, type_: str, declared: str) -> str:
        if self._is_binary:
            return binary.encode(value, type_, declared)
        if type_ == "BLOB" or declared == "money":
            return self._literal(value, type_, declared)
        return super().encode(value, type_, declared)

    def _literal(self, value: str, type_: str, declared: str) -> str:
        """In DuckDB's SQL: the text that PostgreSQL reads as this value."""
        if type_ == "BLOB":
            return rf"'\x' || hex({value})"
        text = plain_text(value, type_)
        return f"replace({text}, '.', {literal(self._decimal_mark)})" if declared.startswith("money") else text

    def pack(self, batch: pa.Table) -> Any:
        return binary.packed(batch) if self._is_binary else batch

    def insert(self, table: str, columns: Sequence[str], rows: Any) -> int:
        statement = f"COPY {table} ({self.names(columns)}) FROM STDIN (FORMAT {'binary' if self._is_binary else 'csv'})"
        cursor = self.cursor()
        with cursor.copy(statement) as copy:
            for data in (binary.HEADER, binary.bytes_of(rows), binary.TRAILER) if self._is_binary else _as_csv(rows):
                copy.write(data)
        return int(cursor.rowcount)

    def needs_stage(self, table: Sequence[str]) -> bool:
        return bool(self._about(table, catalog.NEEDS_STAGE)[0][0])

    def finish_stage(self, table: str, key: Columns) -> None:
        super().finish_stage(table, key)
        self.execute(f"ANALYZE {self.stage}")

    def differs(self, columns: Sequence[str]) -> str:
        """As text, since some types have no equality."""
        return f"ROW({self.names(columns, 't.')})::text <> ROW({self.names(columns, 's.')})::text"

    def update(self, table: str, columns: Sequence[str], match: str, condition: str) -> int:
        """Rows that would not change are left alone."""
        return super().update(table, columns, match, f"{condition} AND {self.differs(columns)}")

    def commit(self) -> None:
        self.execute(f"DROP TABLE IF EXISTS pg_temp.{self.stage}; COMMIT")


def _chunks(next_row: Any, receive: Any) -> Iterator[bytearray]:
    chunk = bytearray(b"\n")
    while True:
        size, row = next_row(1)
        if size > 0:
            chunk += row
        elif size < 0:
            break
        else:
            receive()
            if len(chunk) > _CHUNK_BYTES:
                yield chunk
                chunk = bytearray(b"\n")
    if len(chunk) > 1:
        yield chunk


def _as_csv(rows: pa.Table) -> Iterator[memoryview]:
    for chunk in rows.to_batches():
        csv.write_csv(chunk, text := pa.BufferOutputStream(), csv.WriteOptions(include_header=False))
        yield memoryview(text.getvalue())


def _decoded(values: pa.ChunkedArray, type_: str) -> pa.ChunkedArray | pa.Array:
    """Only PostgreSQL spells booleans and bytes this way."""
    if type_ != "BLOB":
        return pc.equal(values, "t") if type_ == "BOOLEAN" else values
    return pa.array([None if text is None else bytes.fromhex(text[2:]) for text in values.to_pylist()], pa.binary())


def _array_type(declared: str, item: DbType) -> DbType:
    """It is read as JSON, unless its first index is not 1, which JSON cannot say."""
    is_plain = item.type not in (OPEN_DECIMAL, "BLOB", "JSON", TEXT)
    lossy = (f"len(list_filter({VALUE}, lambda item: {test.replace(VALUE, 'item')})) > 0" for test in item.lossy)
    cast = "numeric[]" if item.declared == "money" else declared if is_plain else "text[]"
    read = f"""CASE WHEN array_dims({VALUE}) !~ '^(\\[1:\\d+\\])+$' THEN {VALUE}::text
        ELSE to_json({VALUE}::{cast})::text END"""
    return DbType(declared, f"{item.type if is_plain else TEXT}[]", tuple(lossy), read)


def _db_type(declared: str, money_scale: int) -> DbType:
    if declared.endswith("[]"):
        return _array_type(declared, _db_type(declared[:-2], money_scale))
    name, sizes = re.sub(r"\(.*\)", "", declared), [int(size) for size in re.findall(r"(?<=[(,])-?\d+", declared)]
    if name == "numeric" and sizes:
        return decimal_type(declared, *sizes)
    if name == "money":
        return replace(decimal_type(declared, 19, money_scale), read=f"{VALUE}::numeric")
    if name in _TIMES:
        return time_type(declared, _TIMES[name], sizes[0] if sizes else 6)
    if name in _TYPES:
        return DbType(declared, _TYPES[name])
    cut = {"name": [f"strlen({VALUE}) > 63"], '"char"': [f"strlen({VALUE}) > 1"]}.get(name, [])
    if name.startswith(("interval", "time")):
        cut = [matches(VALUE, rf".*\.\d{{{sizes[0] if sizes else 6}}}0*[1-9].*")]
    if name.startswith("interval ") and (unit := name.split()[-1]) != "second":
        interval = f"TRY_CAST({VALUE} AS INTERVAL)"
        cut = [f"{VALUE} IS NOT NULL AND (date_trunc('{unit}', {interval}) = {interval}) IS NOT TRUE"]
    length = sizes[0] if sizes and name.startswith("character") else None
    text = text_type(declared, length, f"contains({VALUE}, chr(0))", *cut)
    # The database ignores the spaces with which it pads these, so they are no part of the value.
    return replace(text, read=f"{VALUE}::text") if name in ("character", "bpchar") else text
