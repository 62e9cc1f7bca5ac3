"""MariaDB and MySQL through PyMySQL.

Rows go in as many-row `INSERT`s, because `LOAD DATA LOCAL` turns errors into warnings.
"""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, ClassVar

import pyarrow as pa

from etl_defs.connectors.databases.column_types import (
    JSON_STRING,
    NOT_FINITE,
    VALUE,
    DbType,
    DbTypes,
    decimal_type,
    significant_digits,
    text_type,
    time_type,
)
from etl_defs.connectors.databases.connection import Cause
from etl_defs.connectors.databases.session import Session, unique_names
from etl_defs.connectors.databases.statement import BIND, Statement
from etl_defs.connectors.drivers import driver
from etl_defs.errors import ConfigError, LoadError, nearest
from etl_defs.sql import ROW, Columns
from etl_defs.sql.expressions import rewrite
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
_GRANT = re.compile(r"GRANT (?P<privileges>.*?) ON (?:\*|`(?P<schema>[^`]*)`)\.(?:\*|`(?P<table>[^`]*)`) TO ")
_ACCESS_DENIED = 1227
_CONSTRAINTS = {
    1048: (r"^Column '(.*)' cannot be null$", "NOT NULL ({})"),
    1062: (r"for key '([^']*)'$", "the key {}"),
    3819: (r"^Check constraint '(.*)' is violated", "{}"),
    **dict.fromkeys((1451, 1452, 4025), (r"CONSTRAINT `([^`]*)`", "{}")),
}

# The protocol's codes for types, flags and character sets.
_INTEGERS = {1: "TINYINT", 2: "SMALLINT", 3: "INTEGER", 8: "BIGINT", 9: "INTEGER"}
_FLOAT, _DOUBLE, _DECIMAL = 4, 5, 246
_TIMESTAMP, _DATE, _TIME, _DATETIME, _YEAR = 7, 10, 11, 12, 13
_BIT, _JSON, _CHAR = 16, 245, 254
_NOT_NULL, _UNSIGNED = 1, 32
_BINARY, _UNLIMITED_SCALE = 63, 31


class MariaDB(Session):
    schemes = ("mariadb", "mysql")
    paramstyle = "format"
    quoting = r"""'(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" | `[^`]*` | \#[^\n]*"""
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
                others = _non_members(declared)
                db_types[name] = replace(db_types[name], declared=declared, lossy=db_types[name].lossy + others)
        return db_types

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

    def _base_tables(self, place: tuple[str, str]) -> dict[tuple[str, str], str | None]:
        """The table, or those behind a view, each with its engine. That is None where this account cannot see it."""
        where = f"WHERE table_schema = {BIND} AND table_name = {BIND}"
        views = self.rows(f"SELECT view_definition FROM information_schema.views {where}", *place)
        if not views:
            engines = self.rows(f"SELECT engine FROM information_schema.tables {where}", *place)
            return {place: engines[0][0] if engines else None}
        import sqlglot  # It takes long to import, and few runs write a view.

        try:
            tables = sqlglot.parse_one(views[0][0], dialect="mysql").find_all(sqlglot.exp.Table)
        except sqlglot.errors.SqlglotError:
            return {place: None}
        return dict(base for table in tables if table.db for base in self._base_tables((table.db, table.name)).items())

    def obstacle(self, table: Sequence[str]) -> str | None:
        capable = self.rows("SELECT engine FROM information_schema.engines WHERE savepoints = 'YES'")
        for (_, name), engine in self._base_tables(self._place(table)).items():
            if engine is None:
                return (
                    f"this account cannot see whether {name} is stored with transactions. "
                    "Grant it SHOW VIEW, and SELECT on the tables behind the view, or write to the table itself"
                )
            if (engine,) not in capable:
                return f"the engine of {name}, {engine}, has no transactions. Convert it to InnoDB"
        return None

    def _references(self, place: tuple[str, str]) -> list[tuple[Any, ...]]:
        """The foreign keys to a table: each one's schema, table and name, and whether it cascades."""
        query = f"""
            SELECT constraint_schema, table_name, constraint_name, delete_rule
            FROM information_schema.referential_constraints
            WHERE unique_constraint_schema = {BIND} AND referenced_table_name = {BIND}"""
        return [(*key, rule not in ("RESTRICT", "NO ACTION")) for *key, rule in self.rows(query, *place)]

    def dependents(self, table: Sequence[str]) -> list[str]:
        place = self._place(table)
        keys = (key for base in self._base_tables(place) for key in self._references(base))
        return sorted({name for schema, name, _, cascades in keys if cascades and (schema, name) != place})

    def hidden_dependents(self, table: Sequence[str]) -> str | None:
        """An account sees only the keys of the tables on which it has a privilege. A key can only lead to an index."""
        indexes = f"SELECT 1 FROM information_schema.statistics WHERE table_schema = {BIND} AND table_name = {BIND}"
        if self._is_granted("REFERENCES"):
            return None
        for base in self._base_tables(self._place(table)):
            # Without a privilege on the whole table, it would not see the indexes either.
            if not self._is_granted("SELECT", base) or self.rows(indexes, *base):
                return "this account cannot see them all. Grant it REFERENCES ON *.*, which gives no access to rows"
        return None

    def delete_triggers(self, table: Sequence[str]) -> list[str]:
        query = f"""
            SELECT trigger_name FROM information_schema.triggers
            WHERE event_object_schema = {BIND} AND event_object_table = {BIND} AND event_manipulation LIKE '%DELETE%'"""
        triggers = []
        for base in self._base_tables(self._place(table)):
            triggers += [f"the trigger {name}" for (name,) in self.rows(query, *base)]
            if not self._is_granted("TRIGGER", base):
                triggers.append(f"any trigger of {base[1]} (this account needs the TRIGGER privilege to see them)")
        return triggers

    def _is_granted(self, privilege: str, place: tuple[str, str] | None = None) -> bool:
        """On a table, or else on everything. Only `SHOW GRANTS` includes what comes from roles."""
        grants = [grant for (grant,) in self.rows("SHOW GRANTS")]
        if any(re.match(rf"REVOKE .*\b({privilege}|ALL)\b", grant) for grant in grants):
            return False
        for found in filter(None, map(_GRANT.match, grants)):
            if {privilege, "ALL PRIVILEGES"}.isdisjoint(found["privileges"].split(", ")):
                continue
            if found["schema"] is None:
                return True
            if place and found["table"] in (None, place[1]):
                matches_schema = f"SELECT CAST({BIND} AS BINARY) LIKE CAST({BIND} AS BINARY)"
                if self.rows(matches_schema, place[0], found["schema"]) == [("1",)]:
                    return True
        return False

    def clear(self, table: Sequence[str]) -> None:
        """InnoDB checks each row as it is deleted, so a table that refers to itself is emptied without the checks."""
        place = self._place(table)
        keys = self._references(place)
        others = [key for key in keys if key[:2] != place]
        is_unchecked = len(others) < len(keys) and not any(self._is_in_use(*key[:3]) for key in others)
        self.execute(f"SET foreign_key_checks = {int(not is_unchecked)}")
        super().clear(table)
        self.execute("SET foreign_key_checks = 1")

    def _is_in_use(self, schema: str, table: str, foreign_key: str) -> bool:
        query = f"""
            SELECT column_name FROM information_schema.key_column_usage
            WHERE table_schema = {BIND} AND table_name = {BIND} AND constraint_name = {BIND}"""
        refers = " AND ".join(
            f"{self.quote(name)} IS NOT NULL" for (name,) in self.rows(query, schema, table, foreign_key)
        )
        return bool(self.rows(f"SELECT 1 FROM {self.table([schema, table])} WHERE {refers} LIMIT 1 LOCK IN SHARE MODE"))

    def create_stage(self, table: Sequence[str], columns: DbTypes, key: Sequence[str]) -> None:
        """Its indexes come with it, since adding one would commit. They hold only the start of long text."""
        prefix = min(191, _KEY_CHARACTERS // len(key))

        def indexed(name: str) -> str:
            found = re.match(r"(?:var)?(?:char|binary)\((\d+)\)|\w*(?:text|blob)", columns[name].declared)
            is_long = found and (found[1] is None or int(found[1]) > prefix)
            return self.quote(name) + (f"({prefix})" if is_long else "")

        indexes = f"{ROW} BIGINT NOT NULL PRIMARY KEY, KEY ({', '.join(map(indexed, key))})"
        select = f"SELECT 0 AS {ROW}, {self.names(columns)} FROM {self.table(table)} LIMIT 0"
        self.execute(f"CREATE TEMPORARY TABLE {self.stage} ({indexes}) ENGINE = InnoDB {select}")
        # Nothing is written yet. In the transaction that made a table, every rollback would warn.
        self.commit()
        self.begin()
        if not self.is_mysql:
            self.execute("SET join_cache_level = 4")  # Allows a hash join where the table has no index on the key.

    def finish_stage(self, table: str, key: Columns) -> None:
        pass

    def update(self, table: str, columns: Sequence[str], match: str, condition: str) -> int:
        assignments = ", ".join(f"t.{name} = s.{name}" for name in map(self.quote, columns))
        return self.affected(
            f"UPDATE {table} AS t JOIN {self.stage} AS s ON {match} SET {assignments} WHERE {condition}"
        )


def _non_members(declared: str) -> tuple[str, ...]:
    """An enum or a set also takes its values in another case, and their numbers."""
    kind, _, members = declared.removesuffix(")").partition("(")
    if kind == "set":
        return (f"NOT list_has_all(['', {members}], string_split({VALUE}, ','))",)
    return (f"{VALUE} NOT IN ({members})",) if kind == "enum" else ()


def _has_long_number(json: str) -> str:
    """MySQL's JSON keeps a fraction as a double. MariaDB's is text."""
    without_strings = rewrite(f"CAST({json} AS VARCHAR)", JSON_STRING, "", "g")
    return rf"""len(list_filter(
        regexp_extract_all({without_strings}, '\d[\d.eE+-]*'),
        lambda n: {significant_digits("TRY_CAST(n AS DOUBLE)")} <> {significant_digits("n")}
            AND NOT (regexp_full_match(n, '\d+') AND TRY_CAST(n AS BIGINT) IS NOT NULL)
    )) > 0"""


_FIXED_TYPES = {
    _DATE: DbType("", DATE),
    _YEAR: DbType("", SqlType("SMALLINT"), (f"{VALUE} BETWEEN 1 AND 99",)),
    _BIT: DbType("", SqlType("UBIGINT"), read=f"{VALUE} + 0"),
    _JSON: DbType("", JSON, (_has_long_number(VALUE),), f"CAST({VALUE} AS CHAR)"),
}


def _db_type(field: Any) -> DbType:
    """`columns` fills in the declared type, which only a sink shows."""
    code, scale, is_unsigned = field.type_code, field.scale, bool(field.flags & _UNSIGNED)
    if code in _INTEGERS:
        return DbType("", SqlType("U" * is_unsigned + _INTEGERS[code]))
    if code == _DECIMAL:
        return decimal_type("", field.length - bool(scale) - (not is_unsigned), scale)
    if code in (_FLOAT, _DOUBLE):
        rounded = [f"round({VALUE}, {scale}) <> {VALUE}"] if scale < _UNLIMITED_SCALE else []
        read = f"CAST({VALUE} AS DOUBLE)" if code == _FLOAT else VALUE  # A FLOAT is printed with only six digits.
        return DbType("", FLOAT if code == _FLOAT else DOUBLE, (NOT_FINITE, *rounded), read)
    if code in (_DATETIME, _TIMESTAMP):
        becomes_now = [f"{VALUE} IS NULL"] if code == _TIMESTAMP and field.flags & _NOT_NULL else []
        return time_type("", TIMESTAMP, scale, *becomes_now)
    if code == _TIME:
        return time_type("", TIME, scale)
    if code in _FIXED_TYPES:
        return _FIXED_TYPES[code]
    if field.charsetnr == _BINARY:
        return DbType("", BLOB, (f"octet_length({VALUE}) <> {field.length}",) if code == _CHAR else ())
    return text_type("", field.length // 4, *([f"suffix({VALUE}, ' ')"] if code == _CHAR else []))
