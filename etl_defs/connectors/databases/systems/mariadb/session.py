"""MariaDB and MySQL through PyMySQL.

Rows go in as many-row `INSERT`s, because `LOAD DATA LOCAL` turns errors into warnings.
"""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, ClassVar

import pyarrow as pa

from etl_defs.connectors.databases.column_types import ISO_TIME, Converted, DbType, DbTypes
from etl_defs.connectors.databases.connection import Cause
from etl_defs.connectors.databases.session import Audit, Session, reads_old_row, unique_names
from etl_defs.connectors.databases.statement import BIND, Statement
from etl_defs.connectors.databases.systems.mariadb import catalog, types
from etl_defs.connectors.drivers import driver
from etl_defs.errors import ConfigError, LoadError, nearest
from etl_defs.sql import HIDDEN, ROW, Columns
from etl_defs.sql.types import (
    BLOB,
    BOOLEAN,
    DATE,
    DOUBLE,
    FLOAT,
    JSON,
    TEXT,
    TIME,
    TIMESTAMP,
    TIMESTAMPTZ,
    UUID,
    SqlType,
)

_OPTIONS = ("unix_socket", "ssl_ca", "ssl_cert", "ssl_key")
_STRICT = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION"
_EXACT_TEXT = "CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin"
_MYSQL_EXACT_TEXT = "CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin"
_CAUSES = {
    **dict.fromkeys((1048, 1062, 1369, 1451, 1452, 1526, 1586, 1644, 3819, 4025), Cause.CONSTRAINT),
    **dict.fromkeys((1264, 1265, 1292, 1365, 1366, 1367, 1406, 1416, 1690, 3140, 3854, 3988), Cause.VALUE),
    **dict.fromkeys((1040, 1053, 1927, 2002, 2003, 2006, 2013, 4031), Cause.LOST),
    **dict.fromkeys((1205, 1213), Cause.BUSY),
    **dict.fromkeys((1021, 1114), Cause.DISK),
    **dict.fromkeys((1037, 1038, 1041), Cause.MEMORY),
    1146: Cause.MISSING,
    **dict.fromkeys((1969, 3024), Cause.SLOW),
}
_KEY_CHARACTERS = 720
"""An index holds 3,072 bytes, at four a character. This leaves some for the key's other parts."""
_JOIN_BYTES = 64 << 20
_ACCESS_DENIED, _DATABASE_ACCESS_DENIED = 1227, 1044
_LITERAL_TYPES = {DATE: "DATE", TIME: "TIME(6)", TIMESTAMP: "DATETIME(6)", JSON: "JSON"}
_CONSTRAINTS = {
    1048: (r"^Column '(.*)' cannot be null$", "NOT NULL ({})"),
    1062: (r"for key '([^']*)'$", "the key {}"),
    3819: (r"^Check constraint '(.*)' is violated", "{}"),
    **dict.fromkeys((1451, 1452, 4025), (r"CONSTRAINT `([^`]*)`", "{}")),
}


class MariaDB(Session):
    schemes = ("mariadb", "mysql")
    paramstyle = "format"
    quoting = r"""'(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" | `[^`]*` | \#[^\n]*"""
    is_distinct_from = "NOT (({}) <=> ({}))"
    variables = ("MYSQL_HOST", "MYSQL_TCP_PORT", "MYSQL_PWD")
    type_names: ClassVar[dict[str, str]] = {
        TEXT: f"LONGTEXT {_EXACT_TEXT}",
        BOOLEAN: "BOOLEAN",
        FLOAT: "FLOAT",
        DOUBLE: "DOUBLE",
        TIME: "TIME(6)",
        TIMESTAMP: "DATETIME(6)",
        TIMESTAMPTZ: "DATETIME(6)",
        BLOB: "LONGBLOB",
        UUID: "CHAR(36)",
    }

    def __init__(self, url: str, timeout: float) -> None:
        super().__init__(url, timeout)
        address = self.address
        for option in address.options.keys() - _OPTIONS:
            raise ConfigError(f'A MariaDB or MySQL URL has no option "{option}". {nearest(option, _OPTIONS)}')
        local = "localhost" if "unix_socket" in address.options else None
        self.host = self.host_or_fail(address.host or local or os.environ.get("MYSQL_HOST"))
        self.pymysql = driver("pymysql", "MariaDB or MySQL", "pymysql[rsa]>=1.1")
        self.error = self.pymysql.Error

    def connect(self, access: str) -> Any:
        address, seconds = self.address, math.ceil(self.timeout)
        verified = {"ssl_verify_cert": True, "ssl_verify_identity": True} if "ssl_ca" in address.options else {}
        waits = f"innodb_lock_wait_timeout = {seconds}, lock_wait_timeout = {seconds}, net_write_timeout = 3600"
        return self.pymysql.connect(
            host=self.host,
            port=address.port or int(os.environ.get("MYSQL_TCP_PORT", 3306)),
            user=address.user,
            password=(address.password or os.environ.get("MYSQL_PWD", "")).encode(),
            database=address.database,
            charset="utf8mb4",
            connect_timeout=min(seconds, 30),
            read_timeout=seconds + 1,
            write_timeout=seconds + 1,
            conv=self.pymysql.converters.encoders,  # With no decoders, values stay text.
            sql_mode=None if access == "read" else _STRICT,
            init_command=f"SET time_zone = '+00:00', {waits}",
            **address.options,
            **verified,
        )

    def cancel(self) -> None:
        with closing(self.connect("read")) as other:
            other.query(f"KILL QUERY {self.connection.thread_id():d}")

    def cause(self, error: Any) -> Cause:
        if isinstance(error, self.pymysql.InterfaceError):
            return Cause.LOST
        cause = _CAUSES.get(error.args[0], Cause.OTHER)
        return Cause.SLOW if cause is Cause.LOST and "timed out" in str(error) else cause

    def constraint(self, error: Any) -> str | None:
        pattern, name = _CONSTRAINTS.get(error.args[0], (None, ""))
        found = re.search(pattern, error.args[-1]) if pattern else None
        return found and name.format(found[1])

    def message(self, error: Any) -> str:
        return super().message(error.args[-1])

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def earliest_start(self) -> Sequence[object]:
        [(now,)] = self.rows("SELECT UTC_TIMESTAMP(6)")
        started = self._transactions("CONVERT_TZ(trx_started, 'SYSTEM', '+00:00')", "trx_started IS NOT NULL")
        moment = min([now, *filter(None, started)])
        return moment, self.rows(f"SELECT CONVERT_TZ({BIND}, '+00:00', @@global.time_zone)", moment)[0][0]

    def open_writers(self, *, undated: bool) -> set[object]:
        """InnoDB does not tell which tables a transaction has written."""
        return set() if undated else set(self._transactions("trx_id", "trx_rows_modified > 0"))

    def shows_writers(self) -> bool:
        return bool(self._transactions("count(*)", "true"))

    @contextmanager
    def reading_uncommitted(self) -> Iterator[None]:
        self.commit()
        self.execute("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
        yield
        self.commit()

    def has_zone(self, db_type: DbType) -> bool:
        return db_type.declared.startswith("timestamp")

    def _transactions(self, column: str, condition: str) -> list[Any]:
        """None, for an account without the PROCESS privilege."""
        query = f"SELECT {column} FROM information_schema.innodb_trx WHERE {condition}"
        try:
            return [value for (value,) in self.rows(query)]
        except self.error as error:
            if error.args[0] != _ACCESS_DENIED:
                raise
            return []

    def refresh_snapshot(self) -> None:
        self.commit()

    def describe(self, query: Statement) -> DbTypes:
        fields = self.execute(f"SELECT * FROM ({query.text}) AS q LIMIT 0", *query.values)._result.fields
        unique_names([field.name for field in fields])
        return {field.name: types.db_type(types.declared_type(field)) for field in fields}

    def stream(self, query: Statement, db_types: DbTypes) -> Iterator[pa.Table]:
        self.connection.cursorclass = self.pymysql.cursors.SSCursor
        try:
            yield from super().stream(query, db_types)
        finally:
            # Or else the driver would read the rest of an abandoned result, or trip over a dead connection.
            if self.connection and self.connection._result:
                self.connection._result.unbuffered_active = False

    def columns(self, table: Sequence[str]) -> DbTypes:
        """It needs no privilege to read the table."""
        columns = self.rows(f"SHOW COLUMNS FROM {self.table(table)}")
        return {name: types.db_type(declared, nullable == "YES") for name, declared, nullable, *_ in columns}

    @property
    def is_mysql(self) -> bool:
        """The server says which it is, whatever the URL's scheme."""
        return "MariaDB" not in self.connection.get_server_info()

    def type_for(self, type_: SqlType) -> str:
        declared = super().type_for(type_)
        return declared.replace(_EXACT_TEXT, _MYSQL_EXACT_TEXT) if self.is_mysql else declared

    def key_text(self, parts: int) -> str:
        return self.type_for(TEXT).replace("LONGTEXT", f"VARCHAR({min(255, _KEY_CHARACTERS // parts)})")

    def open_decimal(self, type_: SqlType, whole_digits: int) -> str:
        return f"DECIMAL(65,{max(type_.scale, 27)})"

    def savepoint(self, verb: str) -> None:
        if self.execute(f"{verb} etl").warning_count and verb.startswith("ROLLBACK"):
            raise LoadError(
                "A record was refused after a trigger had written a table without transactions. "
                "That cannot be undone, so the load stops. Convert that table to InnoDB."
            )

    def lock(self, table: Sequence[str]) -> None:
        name = f"md5(concat_ws('.', 'etl-defs', {BIND}, {BIND}))"
        if self.rows(f"SELECT get_lock({name}, {self.timeout})", *self._place(table)) != [("1",)]:
            raise self.pymysql.OperationalError(1205, "Another run is writing this table")

    def _place(self, table: Sequence[str]) -> tuple[str, str]:
        return table[0] if len(table) > 1 else self.rows("SELECT database()")[0][0], table[-1]

    def _base_tables(self, table: Sequence[str]) -> dict[catalog.Place, str | None]:
        return catalog.base_tables(self, self._place(table))

    def obstacle(self, table: Sequence[str]) -> str | None:
        capable = self.rows("SELECT engine FROM information_schema.engines WHERE savepoints = 'YES'")
        for (_, name), engine in self._base_tables(table).items():
            if engine is None:
                return (
                    f"this account cannot see whether {name} is stored with transactions. "
                    "Grant it SHOW VIEW, and SELECT on the tables behind the view, or write to the table itself"
                )
            if (engine,) not in capable:
                return f"the engine of {name}, {engine}, has no transactions. Convert it to InnoDB"
        return None

    def audit(self, table: Sequence[str], *, updates: bool) -> Audit | None:
        """A trigger cannot drop a row here, but it can set the new values to the old."""
        found = [catalog.triggers(self, base, "UPDATE") for base in self._base_tables(table)] if updates else []
        if any(triggers is None or any(map(reads_old_row, triggers.values())) for triggers in found):
            return Audit(None, may_skip_updates=False, may_undo_updates=True)
        return None

    def dependents(self, table: Sequence[str], *, keeps_rows: bool) -> list[str]:
        emptied = None if keeps_rows else self._place(table)
        keys = (key for base in self._base_tables(table) for key in catalog.references(self, base))
        return sorted({name for schema, name, _, cascades in keys if cascades and (schema, name) != emptied})

    def hidden_dependents(self, table: Sequence[str]) -> str | None:
        """An account sees only the keys of the tables on which it has a privilege."""
        if catalog.is_granted(self, "REFERENCES"):
            return None
        if all(catalog.cannot_cascade(self, base) for base in self._base_tables(table)):
            return None
        return "this account cannot see them all. Grant it REFERENCES ON *.*, which gives no access to rows"

    def delete_triggers(self, table: Sequence[str]) -> list[str]:
        names = []
        for base in self._base_tables(table):
            triggers = catalog.triggers(self, base, "DELETE")
            if triggers is None:
                names.append(f"any trigger of {base[1]} (this account needs the TRIGGER privilege to see them)")
            names += [f"the trigger {name}" for name in triggers or ()]
        return names

    def clear(self, table: Sequence[str]) -> int:
        """InnoDB checks each row as it is deleted, so a table that refers to itself is emptied without the checks."""
        place = self._place(table)
        keys = catalog.references(self, place)
        others = [key for key in keys if key[:2] != place]
        is_unchecked = len(others) < len(keys) and not any(catalog.is_in_use(self, *key[:3]) for key in others)
        self.execute(f"SET foreign_key_checks = {int(not is_unchecked)}")
        count = super().clear(table)
        self.execute("SET foreign_key_checks = 1")
        return count

    def convert(self, source: str, source_type: SqlType, db_type: DbType, alias: str | None) -> Converted:
        if db_type.type == TIME and source_type.kind in (TEXT, "INTERVAL"):
            return types.to_time_column(source, source_type, db_type)
        return super().convert(source, source_type, db_type, alias)

    def create_stage(self, table: Sequence[str], columns: DbTypes, key: Sequence[str]) -> bool:
        """Its indexes come with it, since adding one would commit. They hold only the start of long text."""

        def indexed(name: str) -> str:
            prefix = min(191, _KEY_CHARACTERS // len(key))
            found = re.match(r"(?:var)?(?:char|binary)\((\d+)\)|\w*(?:text|blob)", columns[name].declared)
            is_long = found and (found[1] is None or int(found[1]) > prefix)
            return self.quote(name) + (f"({prefix})" if is_long else "")

        self._choose_joins(table, key)
        indexes = f"{ROW} BIGINT NOT NULL PRIMARY KEY" + (f", KEY ({', '.join(map(indexed, key))})" if key else "")
        # The outer join lets every column be null, as those of a delete are.
        origin = f"(SELECT 1 AS {HIDDEN}one) AS one LEFT JOIN {self.table(table)} AS t ON false"
        select = f"SELECT {self.stage_columns(columns, '0')} FROM {origin} LIMIT 0"
        try:
            self.execute(f"CREATE TEMPORARY TABLE {self.stage} ({indexes}) ENGINE = InnoDB {select}")
        except self.error as error:
            if error.args[0] != _DATABASE_ACCESS_DENIED:
                raise
            return False
        # Nothing is written yet. In the transaction that made a table, every rollback would warn.
        self.commit()
        self.begin()
        return True

    def _choose_joins(self, table: Sequence[str], key: Sequence[str]) -> None:
        """Left alone, the optimizers may read the whole table for each row, as when its statistics are stale."""
        indexes = catalog.indexes_on(self, self._place(table), key) if key else []
        self._index_hint = f"FORCE INDEX ({self.names(indexes)})" if indexes else ""
        if not indexes and not self.is_mysql:
            buffers = f"join_buffer_size = {_JOIN_BYTES}, join_buffer_space_limit = {_JOIN_BYTES}"
            self.execute(f"SET join_cache_level = 4, {buffers}")  # Allows a hash join.

    def finish_stage(self, table: str, key: Columns) -> None:
        pass

    def inline_relation(self, query: str, table: Sequence[str], columns: DbTypes) -> str:
        """The empty part of the union lends the rows the table's collations."""
        no_rows = f"SELECT {self.stage_columns(columns, '0')} FROM {self.table(table)} WHERE false"
        rows = (
            ", ".join([str(position), *map(self._literal, values, columns.values())])
            for position, *values in self.local.rows(query)
        )
        listed = ", ".join(f"{'ROW' * self.is_mysql}({row})" for row in rows)
        return f"({no_rows} UNION ALL VALUES {listed})" if listed else f"({no_rows})"

    def _literal(self, value: object, db_type: DbType) -> str:
        """It has the column's type, since a number would be compared with text as a floating-point number."""
        if isinstance(value, bytes):
            return f"X'{value.hex()}'"
        text = str(self.connection.escape(value))
        type_ = db_type.declared.split()[0] if db_type.declared.startswith("decimal") else None
        type_ = type_ or _LITERAL_TYPES.get(db_type.type)
        return f"CAST({text} AS {type_})" if type_ else text

    def instant(self, text: str) -> str:
        """MariaDB's casts take no offset, so it is read apart, as a number such as -0530."""
        local = f"CAST(REGEXP_SUBSTR({text}, '^[0-9-]+([T ][0-9:]+([.][0-9]{{1,6}})?)?') AS DATETIME(6))"
        zone = f"REGEXP_SUBSTR(CONCAT(SUBSTRING({text}, 17), '+00'), '[+-][0-9:]+')"
        offset = f"CAST(RPAD(REPLACE({zone}, ':', ''), 5, '0') AS SIGNED)"
        minutes = f"{offset} DIV 100 * 60 + {offset} MOD 100"
        return f"CASE WHEN {text} REGEXP '^{ISO_TIME}$' THEN {local} - INTERVAL ({minutes}) MINUTE END"

    def exact_form(self, value: str, db_type: DbType) -> str:
        return f"CAST({value} AS BINARY)" if db_type.type == TEXT else value

    def update_statements(
        self, table: str, values: Mapping[str, str], stage: str, match: str, condition: str
    ) -> list[str]:
        assignments = ", ".join(f"t.{self.quote(name)} = {value}" for name, value in values.items())
        return [f"UPDATE {self._joined(stage, table)} ON {match} SET {assignments} WHERE {condition}"]

    def delete_statement(self, table: str, key: Sequence[str], stage: str, match: str, condition: str) -> str:
        return f"DELETE t FROM {self._joined(stage, table)} ON {match} WHERE {condition}"

    def _joined(self, stage: str, table: str) -> str:
        return f"{stage} AS s {'STRAIGHT_JOIN' if self._index_hint else 'JOIN'} {table} AS t {self._index_hint}"
