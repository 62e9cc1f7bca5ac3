"""SQLite, whose columns have only an affinity for a type. The declared type says how their values are read."""

import json
import re
import sqlite3
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time
from decimal import Context, Decimal
from typing import Any, ClassVar

import pyarrow as pa

from etl_defs.connectors.databases.column_types import ANY, VALUE, DbType, DbTypes, decimal_type, significant_digits
from etl_defs.connectors.databases.connection import Cause, as_utc
from etl_defs.connectors.databases.session import Audit, Session, reads_old_row, unique_names
from etl_defs.connectors.databases.statement import BIND, Statement
from etl_defs.errors import ExtractError, LoadError
from etl_defs.sql import ROW, Columns
from etl_defs.sql.parameters import STANDARD_QUOTING
from etl_defs.sql.types import (
    BIGINT,
    BLOB,
    BOOLEAN,
    DATE,
    DOUBLE,
    FLOAT,
    OPEN_DECIMAL,
    TEXT,
    TIME,
    TIMESTAMP,
    TIMESTAMPTZ,
    UUID,
    SqlType,
)

_REAL_DIGITS = 15
_ON_DELETE = re.compile(r"\bDELETE\b(\s|/\*.*?\*/|--[^\n]*)*+ON\b", re.IGNORECASE | re.DOTALL)
_TYPES = {
    "BOOLEAN": BOOLEAN,
    "BOOL": BOOLEAN,
    "DATE": DATE,
    "TIME": TIME,
    "DATETIME": TIMESTAMP,
    "TIMESTAMP": TIMESTAMP,
    "TIMESTAMPTZ": TIMESTAMPTZ,
    "UUID": UUID,
}
_CAUSES = {
    sqlite3.SQLITE_CONSTRAINT: Cause.CONSTRAINT,
    sqlite3.SQLITE_MISMATCH: Cause.VALUE,
    sqlite3.SQLITE_TOOBIG: Cause.VALUE,
    sqlite3.SQLITE_BUSY: Cause.BUSY,
    sqlite3.SQLITE_LOCKED: Cause.BUSY,
    sqlite3.SQLITE_FULL: Cause.DISK,
    sqlite3.SQLITE_NOMEM: Cause.MEMORY,
}


class SQLite(Session):
    schemes = ("sqlite",)
    is_file = True
    quoting = STANDARD_QUOTING + r" | \[[^\]]*\]"
    type_names: ClassVar[dict[str, str]] = {
        **{ours: theirs for theirs, ours in _TYPES.items()},
        TEXT: "TEXT",
        BOOLEAN: "BOOLEAN",
        FLOAT: "REAL",
        DOUBLE: "REAL",
        BLOB: "BLOB",
    }
    insert_into = "INSERT OR ABORT INTO"  # A table may ask to ignore or replace conflicting rows.
    update_of = "UPDATE OR ABORT"
    is_distinct_from = "({}) IS NOT ({})"
    error = sqlite3.Error

    def connect(self, access: str) -> Any:
        """Even a reader may have to write, to undo the journal of a writer that was killed."""
        path = self.file(access)
        connection = sqlite3.connect(path, timeout=self.timeout, isolation_level=None)
        connection.create_function("etl_normal", 2, _normal_form, deterministic=True)
        connection.execute("PRAGMA foreign_keys = ON")
        return connection

    def close(self) -> None:
        """A cursor that lives on in a traceback would keep the transaction open, and the file locked."""
        if self.is_open:
            with suppress(self.error):
                self.connection.rollback()
        super().close()

    def cause(self, error: Any) -> Cause:
        if str(error).startswith("no such table"):
            return Cause.MISSING
        return _CAUSES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, Cause.OTHER)

    def constraint(self, error: Any) -> str | None:
        if error.sqlite_errorcode == sqlite3.SQLITE_CONSTRAINT_TRIGGER:  # Its words are the trigger's own.
            return None
        found = re.fullmatch(r"(?s)([A-Z ]+) constraint failed(?:: (.*))?", str(error))
        return found and (f"{found[1]} ({found[2]})" if found[2] else f"a {found[1]}")

    def ordered(self, value: str, type_: SqlType) -> str:
        return f"CAST({value} AS NUMERIC)" if type_.kind == OPEN_DECIMAL else _normalized(value, type_)

    def adapt(self, value: object) -> object:
        return str(super().adapt(value)) if isinstance(value, date | time | Decimal | uuid.UUID) else value

    def describe(self, query: Statement) -> DbTypes:
        """Only a view tells the declared types of a query's columns."""
        self.execute(f"CREATE TEMPORARY VIEW etl_query AS {query.text.replace(BIND, 'NULL')}")
        try:
            columns = self.rows("SELECT name, type FROM pragma_table_info('etl_query')")
        finally:
            self.execute("DROP VIEW etl_query")
        unique_names([re.sub(r":\d+$", "", name) for name, _ in columns])
        return {name: replace(_db_type(declared), has_one_spelling=False) for name, declared in columns}

    def batch_of(self, rows: Sequence[Sequence[Any]], db_types: DbTypes) -> pa.Table:
        for name, values in zip(db_types, zip(*rows, strict=True), strict=True):
            kinds = set(map(type, values))
            if bytes in kinds and kinds & {str, int, float}:
                raise ExtractError(f'The column "{name}" mixes binary values with others. Cast it in a query.')
        return super().batch_of(rows, db_types)

    def columns(self, table: Sequence[str]) -> DbTypes:
        """A view may report a type by its affinity alone."""
        self.execute(f"SELECT * FROM {self.table(table)} LIMIT 0")
        columns = self.rows(f"SELECT name, type FROM pragma_table_xinfo({BIND})", table[-1])
        return {name: _db_type(declared) for name, declared in columns}

    def type_for(self, type_: SqlType) -> str:
        """A longer decimal needs the affinity of text, or it would be stored as a floating-point number."""
        declared = super().type_for(type_)
        is_long = SqlType(declared).is_decimal and type_.precision > _REAL_DIGITS
        return declared.replace("DECIMAL", "DECIMAL_TEXT") if is_long else declared

    def open_decimal(self, type_: SqlType, whole_digits: int) -> str:
        return "DECIMAL_TEXT" if type_.precision > _REAL_DIGITS else "DECIMAL"

    def begin(self) -> None:
        self.execute("BEGIN IMMEDIATE")

    def _triggers(self, table: Sequence[str]) -> list[tuple[Any, ...]]:
        query = f"SELECT name, sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = {BIND} COLLATE NOCASE"
        return self.rows(query, table[-1])

    def audit(self, table: Sequence[str], *, updates: bool) -> Audit | None:
        """An `UPDATE` of a view reports no rows, so its values are compared."""
        counter = f"SELECT count(*) FROM {self.table(table)}"
        triggers = [definition for _, definition in self._triggers(table)]
        return Audit(counter, may_undo_updates=any(map(reads_old_row, triggers))) if triggers else None

    def delete_triggers(self, table: Sequence[str]) -> list[str]:
        return [f"the trigger {name}" for name, definition in self._triggers(table) if _ON_DELETE.search(definition)]

    def _references(self, table: Sequence[str]) -> list[tuple[Any, ...]]:
        """The foreign keys to a table: each one's own table, its rule for a delete, and whether the two are one."""
        query = f"""
            SELECT DISTINCT child.name, key.on_delete, child.name = key."table" COLLATE NOCASE
            FROM sqlite_master AS child, pragma_foreign_key_list(child.name) AS key
            WHERE key."table" = {BIND} COLLATE NOCASE"""
        return self.rows(query, table[-1])

    def dependents(self, table: Sequence[str], *, keeps_rows: bool) -> list[str]:
        cascading = (key for key in self._references(table) if key[1] not in ("RESTRICT", "NO ACTION"))
        return [name for name, _, is_own in cascading if keeps_rows or not is_own]

    def self_references(self, table: Sequence[str]) -> list[tuple[Any, ...]]:
        """A key that names no columns leads to the primary key."""
        query = f"""
            SELECT json_group_array("from"), json_group_array(coalesce("to", primary_key.name))
            FROM pragma_foreign_key_list({BIND}) LEFT JOIN pragma_table_info({BIND}) AS primary_key ON pk = seq + 1
            WHERE "table" = {BIND} COLLATE NOCASE GROUP BY id"""
        return [tuple(map(json.loads, key)) for key in self.rows(query, *[table[-1]] * 3)]

    def clear(self, table: Sequence[str]) -> int:
        """`RESTRICT` checks each row as it is deleted, so a table that refers to itself is checked afterwards."""
        keys = self._references(table)
        is_deferred = any(is_own and rule == "RESTRICT" for _, rule, is_own in keys)
        self.execute(f"PRAGMA defer_foreign_keys = {is_deferred}")
        count = self.count(self.table(table))  # A delete reports no rows of a view, nor those that it cascades to.
        super().clear(table)
        orphans = f"SELECT 1 FROM pragma_foreign_key_check({BIND}) WHERE parent = {BIND} COLLATE NOCASE LIMIT 1"
        if is_deferred and any(self.rows(orphans, name, table[-1]) for name, *_ in keys):
            raise LoadError(f"Cannot delete the rows of {table[-1]}, because a foreign key's constraint is broken.")
        self.execute("PRAGMA defer_foreign_keys = false")
        return count

    def instant(self, text: str) -> str:
        return _normalized(text, TIMESTAMPTZ)

    def exact_form(self, value: str, db_type: DbType) -> str:
        """A decimal that is kept as text may end in more or fewer zeros."""
        if "DECIMAL_TEXT" in db_type.declared.upper():
            return f"coalesce({_normalized(value, OPEN_DECIMAL)}, {value})"
        return f"{value} COLLATE BINARY"

    def delete_statement(self, table: str, key: Sequence[str], stage: str, match: str, condition: str) -> str:
        keys = f"SELECT {self.names(key, 't.')} FROM {stage} AS s JOIN {table} AS t ON {match} WHERE {condition}"
        return f"DELETE FROM {table} WHERE ({self.names(key)}) IN ({keys})"

    def encode(self, value: str, type_: SqlType, declared: str) -> str:
        if _db_type(declared).type.kind == OPEN_DECIMAL and "TEXT" not in declared.upper():
            return f"TRY_CAST(CAST({value} AS VARCHAR) AS DOUBLE)"  # SQLite's own reading can be off by a bit.
        return super().encode(value, type_, declared)

    def finish_stage(self, table: str, key: Columns) -> None:
        """A key that can be spelt in several ways takes the spelling that the table has for it."""
        super().finish_stage(table, key)
        if not key:
            return
        self.execute(f"CREATE INDEX etl_stage_key ON {self.stage} ({self.names(key)})")

        def forms(side: str) -> str:
            return ", ".join(_normalized(side + self.quote(name), type_) for name, type_ in key.items())

        if forms("") == self.names(key):
            return
        self.execute(f"CREATE INDEX etl_stage_form ON {self.stage} ({forms('')})")
        # CROSS JOIN has SQLite read the table once, and look each of its keys up in the stage.
        self.execute(f"""
            UPDATE {self.stage} SET ({self.names(key)}) = ({self.names(key, "found.")})
            FROM (
                SELECT s.{ROW}, {self.names(key, "t.")} FROM {table} AS t CROSS JOIN {self.stage} AS s
                WHERE ({forms("s.")}) = ({forms("t.")})
            ) AS found
            WHERE found.{ROW} = {self.stage}.{ROW}""")


_NORMAL_FORMS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys((DATE, TIMESTAMP, TIMESTAMPTZ), lambda text: _moment(text).isoformat(" ", "microseconds")),
    TIME: lambda text: time.fromisoformat(text).isoformat("microseconds"),
    UUID: uuid.UUID,
    BOOLEAN: lambda text: ("0", "1", "false", "true", "f", "t").index(text.lower()) % 2,
    OPEN_DECIMAL: lambda text: Decimal(text).normalize(Context(prec=len(text))) or 0,
}
"""One spelling for the values of each kind of type that SQLite may keep, and compare, as text."""


def _moment(text: str) -> datetime:
    return as_utc(datetime.fromisoformat(text))


def _normal_form(kind: str, value: object) -> str | None:
    """The SQL function `etl_normal`. It is null for a value that is not of its type."""
    with suppress(ValueError, ArithmeticError):
        return str(_NORMAL_FORMS[kind](str(value)))
    return None


def _normalized(value: str, type_: SqlType) -> str:
    return f"etl_normal('{type_.kind}', {value})" if type_.kind in _NORMAL_FORMS else value


def _db_type(declared: str) -> DbType:
    """Follows SQLite's rules of affinity, in their order."""
    name = declared.upper().partition("(")[0].strip()
    sizes = [int(size) for size in re.findall(r"\d+", declared)]
    if name in ("DECIMAL", "NUMERIC", "DECIMAL_TEXT"):
        db_type = decimal_type(declared, *sizes[:2]) if sizes else DbType(declared, OPEN_DECIMAL)
        if name == "DECIMAL_TEXT":
            return db_type
        too_large = f"(abs(TRY_CAST({VALUE} AS DOUBLE)) < 1e{_REAL_DIGITS}) IS NOT TRUE AND {VALUE} IS NOT NULL"
        return DbType(
            declared, db_type.type, (*db_type.lossy, too_large, f"strlen({significant_digits(VALUE)}) > {_REAL_DIGITS}")
        )
    if "INT" in name:
        return DbType(declared, BIGINT)
    if re.search("CHAR|CLOB|TEXT", name):
        return DbType(declared, TEXT)
    if name in ("", "ANY") or "BLOB" in name:
        is_nan = f"typeof({VALUE}) IN ('FLOAT', 'DOUBLE') AND {VALUE}::VARCHAR LIKE '%nan'"
        return DbType(declared or "without a type", ANY, (is_nan,))
    if re.search("REAL|FLOA|DOUB", name):
        return DbType(declared, DOUBLE, (f"isnan({VALUE})",))
    if name in _TYPES:
        return DbType(declared, _TYPES[name])
    return DbType(declared, TEXT, (f"TRY_CAST({VALUE} AS DOUBLE) IS NOT NULL",))  # It would become a number.
