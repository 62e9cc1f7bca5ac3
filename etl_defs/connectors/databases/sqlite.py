"""SQLite, whose columns have only an affinity for a type. The declared type says how their values are read."""

import re
import sqlite3
from collections.abc import Sequence
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa

from etl_defs.connectors.databases.connection import Cause, as_utc
from etl_defs.connectors.databases.db_types import ANY, NAIVE, VALUE, DbType, DbTypes, decimal_type, significant_digits
from etl_defs.connectors.databases.session import Session, unique_names
from etl_defs.connectors.databases.statement import BIND, Statement
from etl_defs.contracts.model import OPEN_DECIMAL, TEXT, TIMESTAMP
from etl_defs.errors import ExtractError
from etl_defs.sql import decimal_size
from etl_defs.sql.parameters import STANDARD_QUOTING

_REAL_DIGITS = 15
_TYPES = {
    "BOOLEAN": "BOOLEAN",
    "BOOL": "BOOLEAN",
    "DATE": "DATE",
    "TIME": "TIME",
    "DATETIME": NAIVE,
    "TIMESTAMP": NAIVE,
    "TIMESTAMPTZ": TIMESTAMP,
    "UUID": "UUID",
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
    quoting = STANDARD_QUOTING + r" | \[[^\]]*\]"
    types = {  # noqa: RUF012
        **{ours: theirs for theirs, ours in _TYPES.items()},
        TEXT: "TEXT",
        "BOOLEAN": "BOOLEAN",
        "FLOAT": "REAL",
        "DOUBLE": "REAL",
        "BLOB": "BLOB",
    }
    has_one_writer = True
    insert_into = "INSERT OR ABORT INTO"  # A table may ask to ignore or replace conflicting rows.
    update_of = "UPDATE OR ABORT"
    error = sqlite3.Error

    def connect(self, access: str) -> Any:
        """Even a reader may have to write, to undo the journal of a writer that was killed."""
        path = self.file(access)
        connection = sqlite3.connect(path, timeout=self.timeout, isolation_level=None)
        connection.create_function("etl_moment", 1, _moment, deterministic=True)
        connection.execute("PRAGMA foreign_keys = ON")
        return connection

    def cause(self, error: Any) -> Cause:
        if str(error).startswith("no such table"):
            return Cause.MISSING
        return _CAUSES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, Cause.OTHER)

    def constraint(self, error: Any) -> str | None:
        if error.sqlite_errorcode == sqlite3.SQLITE_CONSTRAINT_TRIGGER:  # Its words are the trigger's own.
            return None
        found = re.fullmatch(r"(?s)([A-Z ]+) constraint failed(?:: (.*))?", str(error))
        return found and (f"{found[1]} ({found[2]})" if found[2] else f"a {found[1]}")

    def ordered(self, value: str, type_: str) -> str:
        if type_ in (NAIVE, TIMESTAMP):
            return f"etl_moment({value})"
        return f"CAST({value} AS NUMERIC)" if type_.startswith(OPEN_DECIMAL) else value

    def adapt(self, value: object) -> object:
        return str(super().adapt(value)) if isinstance(value, date | time | Decimal | UUID) else value

    def describe(self, query: Statement) -> DbTypes:
        """Only a view tells the declared types of a query's columns."""
        self.execute(f"CREATE TEMPORARY VIEW etl_query AS {query.with_markers(lambda _: 'NULL')}")
        try:
            columns = self.rows("SELECT name, type FROM pragma_table_info('etl_query')")
        finally:
            self.execute("DROP VIEW etl_query")
        unique_names([re.sub(r":\d+$", "", name) for name, _ in columns])
        return {name: _db_type(declared) for name, declared in columns}

    def batch_of(self, rows: Sequence[Sequence[Any]], db_types: DbTypes) -> pa.Table:
        for name, values in zip(db_types, zip(*rows, strict=True), strict=True):
            if bytes in (kinds := set(map(type, values))) and kinds & {str, int, float}:
                raise ExtractError(f'The column "{name}" mixes binary values with others. Cast it in a query.')
        return super().batch_of(rows, db_types)

    def columns(self, table: Sequence[str]) -> DbTypes:
        """A view may report a type by its affinity alone."""
        self.execute(f"SELECT * FROM {self.table(table)} LIMIT 0")
        columns = self.rows(f"SELECT name, type FROM pragma_table_xinfo({BIND})", table[-1])
        return {name: _db_type(declared) for name, declared in columns}

    def type_for(self, type_: str, is_key: bool) -> str:
        """A longer decimal needs the affinity of text, or it would be stored as a floating-point number."""
        declared = super().type_for(type_, is_key)
        size = decimal_size(declared)
        return declared.replace("DECIMAL", "DECIMAL_TEXT") if size and size[0] > _REAL_DIGITS else declared

    def begin(self) -> None:
        self.execute("BEGIN IMMEDIATE")

    def lock(self, table: Sequence[str]) -> None:
        pass

    def dependents(self, table: Sequence[str]) -> list[str]:
        query = f"""SELECT DISTINCT m.name FROM sqlite_master AS m, pragma_foreign_key_list(m.name) AS k
            WHERE k."table" = {BIND} COLLATE NOCASE AND m.name <> k."table" COLLATE NOCASE
            AND k.on_delete NOT IN ('RESTRICT', 'NO ACTION')"""
        return [name for (name,) in self.rows(query, table[-1])]

    def encode(self, value: str, type_: str, declared: str) -> str:
        if _db_type(declared).type.startswith(OPEN_DECIMAL) and "TEXT" not in declared.upper():
            return f"TRY_CAST(CAST({value} AS VARCHAR) AS DOUBLE)"  # SQLite's own reading can be off by a bit.
        return super().encode(value, type_, declared)

    def create_stage(self, table: str, columns: Sequence[str], key: Sequence[str]) -> None:
        super().create_stage(table, columns, key)
        self.execute(f"CREATE INDEX etl_stage_key ON {self.stage} ({self.names(key)})")


def _moment(text: Any) -> str | None:
    """One spelling for a time, since SQLite compares them as text."""
    try:
        return as_utc(datetime.fromisoformat(str(text))).isoformat(" ", "microseconds")
    except (ValueError, OverflowError):
        return None


def _db_type(declared: str) -> DbType:
    """Follows SQLite's rules of affinity, in their order."""
    name, sizes = declared.upper().partition("(")[0].strip(), [int(size) for size in re.findall(r"\d+", declared)]
    if name in ("DECIMAL", "NUMERIC", "DECIMAL_TEXT"):
        db_type = decimal_type(declared, *[*sizes, 0][:2]) if sizes else DbType(declared, OPEN_DECIMAL)
        if name == "DECIMAL_TEXT":
            return db_type
        too_large = f"(abs(TRY_CAST({VALUE} AS DOUBLE)) < 1e{_REAL_DIGITS}) IS NOT TRUE AND {VALUE} IS NOT NULL"
        return DbType(
            declared, db_type.type, (*db_type.lossy, too_large, f"strlen({significant_digits(VALUE)}) > {_REAL_DIGITS}")
        )
    if "INT" in name:
        return DbType(declared, "BIGINT")
    if re.search("CHAR|CLOB|TEXT", name):
        return DbType(declared, TEXT)
    if name in ("", "ANY") or "BLOB" in name:
        is_nan = f"typeof({VALUE}) IN ('FLOAT', 'DOUBLE') AND {VALUE}::VARCHAR LIKE '%nan'"
        return DbType(declared or "without a type", ANY, (is_nan,))
    if re.search("REAL|FLOA|DOUB", name):
        return DbType(declared, "DOUBLE", (f"isnan({VALUE})",))
    if name in _TYPES:
        return DbType(declared, _TYPES[name])
    return DbType(declared, TEXT, (f"TRY_CAST({VALUE} AS DOUBLE) IS NOT NULL",))  # It would become a number.
