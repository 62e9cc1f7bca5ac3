"""MariaDB through PyMySQL. Rows go in as many-row `INSERT`s, because `LOAD DATA LOCAL` turns errors into warnings."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from etl_defs.connectors.databases.address import Address
from etl_defs.connectors.databases.causes import Cause
from etl_defs.connectors.databases.session import Session, unique_names
from etl_defs.connectors.databases.slots import IT, NAIVE, NOT_FINITE, Slot, Slots, decimal_slot, text_slot, time_slot
from etl_defs.connectors.databases.statement import VALUE, Statement
from etl_defs.connectors.drivers import driver
from etl_defs.contracts.model import TEXT, TIMESTAMP
from etl_defs.errors import ConfigError, nearest
from etl_defs.sql import ROW

_OPTIONS = ("unix_socket", "ssl_ca", "ssl_cert", "ssl_key")
_STRICT = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION"
_EXACT_TEXT = "CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin"
_CAUSES = {
    **dict.fromkeys((1048, 1062, 1369, 1451, 1452, 1526, 1586, 1644, 4025), Cause.CONSTRAINT),
    **dict.fromkeys((1264, 1265, 1292, 1365, 1366, 1367, 1406, 1416, 1690), Cause.VALUE),
    **dict.fromkeys((1040, 1053, 1927, 2002, 2003, 2006, 2013), Cause.LOST),
    **dict.fromkeys((1205, 1213), Cause.BUSY),
    **dict.fromkeys((1021, 1114), Cause.DISK),
    **dict.fromkeys((1037, 1038, 1041), Cause.MEMORY),
    1146: Cause.MISSING,
    1969: Cause.SLOW,
}
_CONSTRAINTS = {
    1048: (r"^Column '(.*)' cannot be null$", "NOT NULL ({})"),
    1062: (r"for key '([^']*)'$", "the key {}"),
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

    def words(self, error: Any) -> str:
        return super().words(error.args[-1])

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def spell(self, statement: Statement) -> str:
        return statement.text.replace("%", "%%").replace(VALUE, "%s")

    def describe(self, query: Statement) -> Slots:
        fields = self.execute(f"SELECT * FROM ({query.text}) AS q LIMIT 0", *query.values)._result.fields
        return dict(zip(unique_names([field.name for field in fields]), map(_slot, fields), strict=True))

    def stream(self, query: Statement, slots: Slots) -> Iterator[pa.Table]:
        self.connection.cursorclass = self.pymysql.cursors.SSCursor
        try:
            yield from super().stream(query, slots)
        finally:
            # Or else the driver would read the rest of an abandoned result, or trip over a dead connection.
            if self.connection and self.connection._result:
                self.connection._result.unbuffered_active = False

    def columns(self, table: Sequence[str]) -> Slots:
        slots = dict(super().columns(table))
        for name, declared, *_ in self.rows(f"SHOW COLUMNS FROM {self.table(table)}"):
            if name in slots:
                # An enum also takes its values in another case, and their numbers.
                others = (f"{IT} NOT IN {declared[4:]}",) if declared.startswith("enum(") else ()
                slots[name] = replace(slots[name], declared=declared, alters=slots[name].alters + others)
        return slots

    def lock(self, table: Sequence[str]) -> None:
        name = f"md5(concat_ws('.', 'etl-defs', coalesce({VALUE}, database()), {VALUE}))"
        if self.rows(f"SELECT get_lock({name}, {self.timeout})", *_qualified(table)) != [("1",)]:
            raise self.pymysql.OperationalError(1205, "Another run is writing this table")

    def obstacle(self, table: Sequence[str]) -> str | None:
        query = f"""SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine)
            WHERE table_schema = coalesce({VALUE}, database()) AND table_name = {VALUE} AND savepoints <> 'YES'"""
        for (engine,) in self.rows(query, *_qualified(table)):
            return f"its engine, {engine}, has no transactions. Convert it to InnoDB"
        return None

    def dependents(self, table: Sequence[str]) -> list[str]:
        query = f"""SELECT DISTINCT table_name FROM information_schema.referential_constraints
            WHERE unique_constraint_schema = coalesce({VALUE}, database()) AND referenced_table_name = {VALUE}
            AND (table_name, constraint_schema) <> (referenced_table_name, unique_constraint_schema)
            AND delete_rule NOT IN ('RESTRICT', 'NO ACTION')"""
        return [name for (name,) in self.rows(query, *_qualified(table))]

    def create_stage(self, table: str, columns: Sequence[str], key: Sequence[str]) -> None:
        """Its indexes come with it, since adding one would commit."""
        indexes = f"{ROW} BIGINT NOT NULL PRIMARY KEY, KEY ({self.names(key)})"
        select = f"SELECT 0 AS {ROW}, {self.names(columns)} FROM {table} LIMIT 0"
        self.execute(f"CREATE TEMPORARY TABLE {self.stage} ({indexes}) ENGINE = InnoDB {select}")
        self.execute("SET join_cache_level = 4")  # Allows a hash join where the table has no index on the key.

    def finish_stage(self) -> None:
        pass

    def update(self, table: str, columns: Sequence[str], match: str, condition: str) -> str:
        assignments = ", ".join(f"t.{name} = s.{name}" for name in map(self.quote, columns))
        return f"UPDATE {table} AS t JOIN {self.stage} AS s ON {match} SET {assignments} WHERE {condition}"


def _qualified(table: Sequence[str]) -> tuple[str | None, str]:
    return table[0] if len(table) > 1 else None, table[-1]


def _slot(field: Any) -> Slot:
    """`columns` fills in the declared type, which only a sink shows."""
    code, scale, is_unsigned = field.type_code, field.scale, bool(field.flags & _UNSIGNED)
    if code in _INTEGERS:
        return Slot("", "U" * is_unsigned + _INTEGERS[code])
    if code == _DECIMAL:
        return decimal_slot("", field.length - bool(scale) - (not is_unsigned), scale)
    if code in (_FLOAT, _DOUBLE):
        alters = (NOT_FINITE, *([f"round({IT}, {scale}) <> {IT}"] if scale < 31 else []))
        # A FLOAT is printed with only six digits.
        return Slot("", "DOUBLE", alters) if code == _DOUBLE else Slot("", "FLOAT", alters, f"CAST({IT} AS DOUBLE)")
    if code in (_DATETIME, _TIMESTAMP):
        becomes_now = [f"{IT} IS NULL"] if code == _TIMESTAMP and field.flags & _NOT_NULL else []
        return time_slot("", NAIVE, scale, *becomes_now)
    if code == _TIME:
        return time_slot("", "TIME", scale)
    if code == _DATE:
        return Slot("", "DATE")
    if code == _YEAR:
        return Slot("", "SMALLINT", (f"{IT} BETWEEN 1 AND 99",))
    if code == _BIT:
        return Slot("", "UBIGINT", read=f"{IT} + 0")
    if field.charsetnr == _BINARY:
        return Slot("", "BLOB", (f"octet_length({IT}) <> {field.length}",) if code == _CHAR else ())
    return text_slot("", field.length // 4, *([f"suffix({IT}, ' ')"] if code == _CHAR else []))
