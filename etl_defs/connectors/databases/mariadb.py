"""MariaDB through PyMySQL. Rows go in as many-row `INSERT`s, because `LOAD DATA LOCAL` turns errors into warnings."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from etl_defs.connectors.databases.address import Address
from etl_defs.connectors.databases.connection import Cause
from etl_defs.connectors.databases.db_types import (
    NAIVE,
    NOT_FINITE,
    VALUE,
    DbType,
    DbTypes,
    decimal_type,
    text_type,
    time_type,
)
from etl_defs.connectors.databases.session import Session, unique_names
from etl_defs.connectors.databases.statement import BIND, Statement
from etl_defs.connectors.drivers import driver
from etl_defs.contracts.model import TEXT, TIMESTAMP
from etl_defs.errors import ConfigError, nearest
from etl_defs.sql import ROW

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
_ACCESS_DENIED = 1227
_CONSTRAINTS = {
    1048: (r"^Column '(.*)' cannot be null$", "NOT NULL ({})"),
    1062: (r"for key '([^']*)'$", "the key {}"),
    3819: (r"^Check constraint '(.*)' is violated", "{}"),
    **dict.fromkeys((1451, 1452, 4025), (r"CONSTRAINT `([^`]*)`", "{}")),
}

# The protocol's codes for types, flags and character sets.
_INTEGERS = {1: "TINYINT", 2: "SMALLINT", 3: "INTEGER", 8: "BIGINT", 9: "INTEGER"}
_FLOAT, _DOUBLE, _TIMESTAMP, _DATE, _TIME, _DATETIME, _YEAR, _BIT, _DECIMAL, _CHAR = (
    4,
    5,
    7,
    10,
    11,
    12,
    13,
    16,
    246,
    254,
)
_NOT_NULL, _UNSIGNED = 1, 32
_BINARY = 63


class MariaDB(Session):
    quoting = r"""'(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" | `[^`]*` | \#[^\n]*"""
    variables = ("MYSQL_HOST", "MYSQL_TCP_PORT", "MYSQL_PWD")
    key_text = f"VARCHAR(255) {_EXACT_TEXT}"
    types = {  # noqa: RUF012
        TEXT: f"LONGTEXT {_EXACT_TEXT}",
        "BOOLEAN": "BOOLEAN",
        "FLOAT": "FLOAT",
        "DOUBLE": "DOUBLE",
        "TIME": "TIME(6)",
        NAIVE: "DATETIME(6)",
        TIMESTAMP: "DATETIME(6)",
        "BLOB": "LONGBLOB",
        "UUID": "CHAR(36)",
    }

    def __init__(self, address: Address, timeout: float) -> None:
        super().__init__(address, timeout)
        for option in address.options.keys() - _OPTIONS:
            raise ConfigError(f'A MariaDB URL has no option "{option}". {nearest(option, _OPTIONS)}')
        local = "localhost" if "unix_socket" in address.options else None
        self.host = self.host_or_fail(address.host or local or os.environ.get("MYSQL_HOST"))
        self.pymysql = driver("pymysql", "MariaDB", "pymysql>=1.1")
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

    def render(self, statement: Statement) -> str:
        return statement.text.replace("%", "%%").replace(BIND, "%s")

    def earliest_start(self) -> Sequence[object]:
        [(now,)] = self.rows("SELECT UTC_TIMESTAMP(6)")
        started = self._transactions("CONVERT_TZ(trx_started, 'SYSTEM', '+00:00')", "trx_started IS NOT NULL")
        moment = min([now, *filter(None, started)])
        return moment, self.rows(f"SELECT CONVERT_TZ({BIND}, '+00:00', @@global.time_zone)", moment)[0][0]

    def open_writers(self, *, undated: bool) -> set[object]:
        """InnoDB does not tell which tables a transaction has written."""
        return set() if undated else set(self._transactions("trx_id", "trx_rows_modified > 0"))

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
        return dict(zip(unique_names([field.name for field in fields]), map(_db_type, fields), strict=True))

    def stream(self, query: Statement, db_types: DbTypes) -> Iterator[pa.Table]:
        self.connection.cursorclass = self.pymysql.cursors.SSCursor
        try:
            yield from super().stream(query, db_types)
        finally:
            # Or else the driver would read the rest of an abandoned result, or trip over a dead connection.
            if self.connection and self.connection._result:
                self.connection._result.unbuffered_active = False

    def columns(self, table: Sequence[str]) -> DbTypes:
        db_types = dict(super().columns(table))
        for name, declared, *_ in self.rows(f"SHOW COLUMNS FROM {self.table(table)}"):
            if name in db_types:
                # An enum also takes its values in another case, and their numbers.
                others = (f"{VALUE} NOT IN {declared[4:]}",) if declared.startswith("enum(") else ()
                db_types[name] = replace(db_types[name], declared=declared, lossy=db_types[name].lossy + others)
        return db_types

    @property
    def is_mysql(self) -> bool:
        """The server says which it is, whatever the URL's scheme."""
        return "MariaDB" not in self.connection.get_server_info()

    def type_for(self, type_: str, is_key: bool) -> str:
        declared = super().type_for(type_, is_key)
        return declared.replace(_EXACT_TEXT, _MYSQL_EXACT_TEXT) if self.is_mysql else declared

    def lock(self, table: Sequence[str]) -> None:
        name = f"md5(concat_ws('.', 'etl-defs', coalesce({BIND}, database()), {BIND}))"
        if self.rows(f"SELECT get_lock({name}, {self.timeout})", *_qualified(table)) != [("1",)]:
            raise self.pymysql.OperationalError(1205, "Another run is writing this table")

    def obstacle(self, table: Sequence[str]) -> str | None:
        query = f"""SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine)
            WHERE table_schema = coalesce({BIND}, database()) AND table_name = {BIND} AND savepoints <> 'YES'"""
        for (engine,) in self.rows(query, *_qualified(table)):
            return f"its engine, {engine}, has no transactions. Convert it to InnoDB"
        return None

    def dependents(self, table: Sequence[str]) -> list[str]:
        query = f"""SELECT DISTINCT table_name FROM information_schema.referential_constraints
            WHERE unique_constraint_schema = coalesce({BIND}, database()) AND referenced_table_name = {BIND}
            AND (table_name, constraint_schema) <> (referenced_table_name, unique_constraint_schema)
            AND delete_rule NOT IN ('RESTRICT', 'NO ACTION')"""
        return [name for (name,) in self.rows(query, *_qualified(table))]

    def create_stage(self, table: str, columns: Sequence[str], key: Sequence[str]) -> None:
        """Its indexes come with it, since adding one would commit."""
        indexes = f"{ROW} BIGINT NOT NULL PRIMARY KEY, KEY ({self.names(key)})"
        select = f"SELECT 0 AS {ROW}, {self.names(columns)} FROM {table} LIMIT 0"
        self.execute(f"CREATE TEMPORARY TABLE {self.stage} ({indexes}) ENGINE = InnoDB {select}")
        if not self.is_mysql:
            self.execute("SET join_cache_level = 4")  # Allows a hash join where the table has no index on the key.

    def finish_stage(self) -> None:
        pass

    def update(self, table: str, columns: Sequence[str], match: str, condition: str) -> str:
        assignments = ", ".join(f"t.{name} = s.{name}" for name in map(self.quote, columns))
        return f"UPDATE {table} AS t JOIN {self.stage} AS s ON {match} SET {assignments} WHERE {condition}"


def _qualified(table: Sequence[str]) -> tuple[str | None, str]:
    return table[0] if len(table) > 1 else None, table[-1]


def _db_type(field: Any) -> DbType:
    """`columns` fills in the declared type, which only a sink shows."""
    code, scale, is_unsigned = field.type_code, field.scale, bool(field.flags & _UNSIGNED)
    if code in _INTEGERS:
        return DbType("", "U" * is_unsigned + _INTEGERS[code])
    if code == _DECIMAL:
        return decimal_type("", field.length - bool(scale) - (not is_unsigned), scale)
    if code in (_FLOAT, _DOUBLE):
        lossy = (NOT_FINITE, *([f"round({VALUE}, {scale}) <> {VALUE}"] if scale < 31 else []))
        # A FLOAT is printed with only six digits.
        return (
            DbType("", "DOUBLE", lossy) if code == _DOUBLE else DbType("", "FLOAT", lossy, f"CAST({VALUE} AS DOUBLE)")
        )
    if code in (_DATETIME, _TIMESTAMP):
        becomes_now = [f"{VALUE} IS NULL"] if code == _TIMESTAMP and field.flags & _NOT_NULL else []
        return time_type("", NAIVE, scale, *becomes_now)
    if code == _TIME:
        return time_type("", "TIME", scale)
    if code == _DATE:
        return DbType("", "DATE")
    if code == _YEAR:
        return DbType("", "SMALLINT", (f"{VALUE} BETWEEN 1 AND 99",))
    if code == _BIT:
        return DbType("", "UBIGINT", read=f"{VALUE} + 0")
    if field.charsetnr == _BINARY:
        return DbType("", "BLOB", (f"octet_length({VALUE}) <> {field.length}",) if code == _CHAR else ())
    return text_type("", field.length // 4, *([f"suffix({VALUE}, ' ')"] if code == _CHAR else []))
