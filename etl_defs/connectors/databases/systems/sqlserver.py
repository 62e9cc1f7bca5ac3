"""SQL Server 2016 and later, through mssql-python.

Rows go in as one JSON array a batch, because the driver's bulk copy opens a connection outside the transaction.
"""

import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from itertools import count
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.connectors.databases.column_types import (
    NOT_FINITE,
    VALUE,
    DbType,
    DbTypes,
    as_literal,
    decimal_type,
    text_type,
    time_type,
)
from etl_defs.connectors.databases.connection import Cause
from etl_defs.connectors.databases.session import Audit, Session, rows_of, unique_names
from etl_defs.connectors.databases.statement import BIND, Statement
from etl_defs.connectors.drivers import driver
from etl_defs.errors import ConfigError
from etl_defs.sql import HIDDEN, matches
from etl_defs.sql.types import BLOB, BOOLEAN, DOUBLE, FLOAT, TEXT, TIME, TIMESTAMP, TIMESTAMPTZ, UUID, SqlType

_TYPES = {
    "bit": "BOOLEAN",
    "tinyint": "UTINYINT",
    "smallint": "SMALLINT",
    "int": "INTEGER",
    "bigint": "BIGINT",
    "money": "DECIMAL(19,4)",
    "smallmoney": "DECIMAL(10,4)",
    "date": "DATE",
    "uniqueidentifier": "UUID",
}
_TIMES = {"time": TIME, "datetime2": TIMESTAMP, "datetimeoffset": TIMESTAMPTZ}
_PARAMETER_TYPES = {
    bool: "bit",
    int: "bigint",
    float: "float",
    Decimal: "decimal(38,9)",
    date: "date",
    datetime: "datetime2(6)",
}
_CAUSES = {
    **dict.fromkeys((515, 547, 550, 2601, 2627), Cause.CONSTRAINT),
    **dict.fromkeys((220, 232, 242, 2628, 8115, 8152), Cause.VALUE),
    **dict.fromkeys((1105, 9002), Cause.DISK),
    **dict.fromkeys((1205, 1222), Cause.BUSY),
    **dict.fromkeys((40197, 40501, 40613), Cause.LOST),  # Azure moves or throttles a database.
    50000: Cause.CONSTRAINT,  # A trigger's RAISERROR.
    208: Cause.MISSING,
    701: Cause.MEMORY,
}
_STATES = {"22": Cause.VALUE, "23": Cause.CONSTRAINT, "08": Cause.LOST, "HYT": Cause.SLOW, "42S02": Cause.MISSING}
_READ_COMMITTED = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"
"""Also for a new connection, since one from the pool keeps its last level."""
_OPENJSON_LEVEL = 130


class SQLServer(Session):
    schemes = ("sqlserver", "mssql")
    quoting = r"""'[^']*' | "[^"]*" | \[(?:[^\]]|\]\])*\]"""
    variables = ("SQLCMDSERVER", "SQLCMDDBNAME", "SQLCMDUSER", "SQLCMDPASSWORD")
    type_names: ClassVar[dict[str, str]] = {
        **{ours: f"{theirs}(6)" for theirs, ours in _TIMES.items()},
        TEXT: "nvarchar(max)",
        BOOLEAN: "bit",
        FLOAT: "real",
        DOUBLE: "float",
        BLOB: "varbinary(max)",
        UUID: "uniqueidentifier",
    }
    stage = "#etl_stage"

    def __init__(self, url: str, timeout: float) -> None:
        super().__init__(url, timeout)
        address = self.address
        host = f"{address.host},{address.port}" if address.host and address.port else address.host
        given = (host, address.database, address.user, address.password)
        values = [value or os.environ.get(variable) for value, variable in zip(given, self.variables, strict=True)]
        self.host_or_fail(values[0])
        self.keywords = {**dict(zip(("Server", "Database", "UID", "PWD"), values, strict=True)), **address.options}
        self.mssql = driver("mssql_python", "SQL Server", "mssql-python>=1.19")
        self.error = self.mssql.Error

    def connect(self, access: str) -> Any:
        text = ";".join(f"{name}={{{value.replace('}', '}}')}}}" for name, value in self.keywords.items() if value)
        try:
            self.connection = self.mssql.connect(text, autocommit=True, timeout=min(math.ceil(self.timeout), 30))
        except self.mssql.ConnectionStringParseError as error:
            raise ConfigError(f"The options of the SQL Server URL are not valid: {self.message(error)}") from None
        self.connection.timeout = math.ceil(self.timeout)
        self.execute(f"SET NOCOUNT ON; SET XACT_ABORT OFF; SET ANSI_WARNINGS ON; {_READ_COMMITTED}")
        return self.connection

    def close(self) -> None:
        """The driver pools its connections, so closing one does not end its transaction."""
        if self.is_open:
            with suppress(self.error):
                self.execute("IF @@TRANCOUNT > 0 ROLLBACK")
        super().close()

    def cause(self, error: Any) -> Cause:
        by_state = (cause for start, cause in _STATES.items() if (error.sqlstate or "").startswith(start))
        return _CAUSES.get(error.native_error) or next(by_state, Cause.OTHER)

    def constraint(self, error: Any) -> str | None:
        """Each of these messages has the name before any value."""
        found = re.search(r"""(?:constraint|unique index|NULL into column) ['"]([^'"]*)""", str(error))
        if not found or error.native_error not in (515, 547, 2601, 2627):
            return None
        return f"NOT NULL ({found[1]})" if error.native_error == 515 else found[1]

    def quote(self, name: str) -> str:
        return "[" + name.replace("]", "]]") + "]"

    def instant(self, text: str) -> str:
        return f"TRY_CAST({text} AS datetimeoffset)"

    def comparable(self, name: str, db_type: DbType, type_: SqlType) -> str:
        """A `datetime` counts in thirds of ten milliseconds, and is read as the nearest millisecond."""
        return f"CAST({self.quote(name)} AS datetime2(3))" if db_type.declared == "datetime" else self.quote(name)

    def earliest_start(self) -> Sequence[object]:
        return self.rows("SELECT SYSUTCDATETIME(), SYSDATETIME()")[0]

    def shows_writers(self) -> bool:
        return False

    @contextmanager
    def reading_uncommitted(self) -> Iterator[None]:
        self.execute("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
        yield
        self.execute(_READ_COMMITTED)

    def describe(self, query: Statement) -> DbTypes:
        kinds = (_PARAMETER_TYPES.get(type(value), "nvarchar(max)") for value in query.values)
        declarations = ", ".join(f"@p{position} {kind}" for position, kind in enumerate(kinds))
        positions = count()
        columns = self.rows(
            f"""SELECT name, coalesce(system_type_name, user_type_name), collation_name, error_number, error_message
            FROM sys.dm_exec_describe_first_result_set({BIND}, {BIND}, 0) ORDER BY column_ordinal""",
            re.sub(BIND, lambda _: f"@p{next(positions)}", query.text),
            declarations,
        )
        for *_, number, message in sorted((column for column in columns if column[3]), key=lambda column: column[3]):
            raise self.mssql.ProgrammingError(message, "", native_error=number)
        if not all(column[0] for column in columns):
            raise ConfigError("Each column of the query needs a name. Give it one with AS.")
        for name, declared, *_ in columns:
            if not declared:
                raise ConfigError(f'The server names no type for the column "{name}". Give it one with CAST.')
        unique_names([column[0] for column in columns])
        return {name: _db_type(declared, collation or "") for name, declared, collation, *_ in columns}

    def batch_of(self, rows: Sequence[Sequence[Any]], db_types: DbTypes) -> pa.Table:
        """The server ignores the spaces with which it pads `char`, so they are no part of the value."""
        batch = super().batch_of(rows, db_types)
        for position, (name, db_type) in enumerate(db_types.items()):
            if db_type.declared.startswith(("char", "nchar")) and batch[name].type == pa.string():
                batch = batch.set_column(position, name, pc.utf8_rtrim(batch[name], " "))
        return batch

    def count(self, rows: str, *values: object) -> int:
        return self.number(f"SELECT COUNT_BIG(*) FROM {rows}", *values)

    def affected(self, text: str, *values: object) -> int:
        return int(self.rows(f"{text}; SELECT @@ROWCOUNT", *values)[0][0])

    def key_text(self, parts: int) -> str:
        return "nvarchar(450) COLLATE Latin1_General_100_BIN2"

    def begin(self) -> None:
        self.execute("BEGIN TRANSACTION")

    def lock(self, table: Sequence[str]) -> None:
        wait = f"@LockMode = 'Exclusive', @LockTimeout = {self.lock_milliseconds}"
        call = f"DECLARE @result int; EXEC @result = sp_getapplock @Resource = {BIND}, {wait}; SELECT @result"
        if self.rows(call, f"etl-defs {table[-1].lower()}")[0][0] < 0:
            raise self.mssql.OperationalError("Another run is writing this table", "", native_error=1222)

    def create(self, table: str, definition: str) -> None:
        if self.rows(f"SELECT OBJECT_ID({BIND})", table) == [(None,)]:
            self.execute(f"CREATE TABLE {table} ({definition})")

    def obstacle(self, table: Sequence[str]) -> str | None:
        level = self.number("SELECT compatibility_level FROM sys.databases WHERE name = DB_NAME()")
        if level < _OPENJSON_LEVEL:
            return f"the database's compatibility level is {level}. Raise it to {_OPENJSON_LEVEL} or more"
        query = f"SELECT name FROM sys.indexes WHERE object_id = OBJECT_ID({BIND}) AND ignore_dup_key = 1"
        for (index,) in self.rows(query, self.table(table)):
            return f"its index {index} has IGNORE_DUP_KEY, and would drop records unseen"
        return None

    def _property(self, table: Sequence[str], name: str) -> int | None:
        """These tell of an object whatever else the account may see. One of another database has none."""
        if len(table) > 2:
            return None
        value: int | None = self.rows(f"SELECT OBJECTPROPERTY(OBJECT_ID({BIND}), '{name}')", self.table(table))[0][0]
        return value

    def audit(self, table: Sequence[str], *, updates: bool) -> Audit | None:
        properties = ("TableHasInsertTrigger", "TableHasUpdateTrigger")
        if self._property(table, "IsUserTable") and all(self._property(table, name) == 0 for name in properties):
            return None
        is_diverted = not self._property(table, "IsUserTable") or self._property(table, "HasInsteadOfTrigger") != 0
        may_undo = self._property(table, "TableHasUpdateTrigger") != 0
        counter = f"SELECT COUNT_BIG(*) FROM {self.table(table)}"
        return Audit(counter, counts_updates=not is_diverted, may_undo_updates=may_undo)

    def dependents(self, table: Sequence[str], *, keeps_rows: bool) -> list[str]:
        """The server allows no cascade from a table to itself."""
        query = f"""
            SELECT DISTINCT OBJECT_NAME(parent_object_id) FROM sys.foreign_keys
            WHERE referenced_object_id = OBJECT_ID({BIND}) AND delete_referential_action <> 0"""
        return [name for (name,) in self.rows(query, self.table(table))]

    def hidden_dependents(self, table: Sequence[str]) -> str | None:
        """An account sees only the keys of the tables on which it has a permission."""
        if not self._property(table, "IsUserTable"):
            return "it is a view, a synonym or in another database. Name the table itself"
        sees_all = "SELECT coalesce(HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DEFINITION'), 0)"
        if self._property(table, "TableHasForeignRef") != 0 and not self.number(sees_all):
            return "this account cannot see them all. Grant it VIEW DEFINITION on the database"
        return None

    def delete_triggers(self, table: Sequence[str]) -> list[str]:
        return [] if self._property(table, "TableHasDeleteTrigger") == 0 else ["a trigger"]

    def encode(self, value: str, type_: SqlType, declared: str) -> str:
        if type_ == BLOB:
            return f"encode(to_base64({value}))"  # Still binary, so that `insert` knows its type.
        text = as_literal(value, type_)
        return (
            f"replace({text}, ' ', 'T')" if type_ in (TIMESTAMP, TIMESTAMPTZ) else text
        )  # No language setting misreads it.

    def pack(self, batch: pa.Table) -> Any:
        return batch

    def insert(self, table: str, columns: Sequence[str], rows: Any) -> int:
        kinds = ("varbinary(max)" if field.type == pa.binary() else "nvarchar(max)" for field in rows.schema)
        fields = ", ".join(f"c{position} {kind} '$[{position}]'" for position, kind in enumerate(kinds))
        return self.affected(
            f"INSERT INTO {table} ({self.names(columns)}) SELECT * FROM OPENJSON({BIND}) WITH ({fields})",
            json.dumps(rows_of(rows), default=bytes.decode),
        )

    def savepoint(self, verb: str) -> None:
        """None needs releasing. But a rollback may use one up, and the next would then undo rows that were kept."""
        if verb == "ROLLBACK TO SAVEPOINT":
            self.execute("ROLLBACK TRANSACTION etl")
        if verb != "RELEASE SAVEPOINT":
            self.execute("SAVE TRANSACTION etl")

    def create_stage(self, table: Sequence[str], columns: DbTypes, key: Sequence[str]) -> bool:
        """The outer join lets every column be null, and keeps an identity column from being one in the stage too."""
        origin = f"(SELECT 1 AS {HIDDEN}one) AS one LEFT JOIN {self.table(table)} AS t ON 1 = 0"
        self.execute(f"SELECT TOP 0 {self.stage_columns(columns, 'CAST(0 AS bigint)')} INTO {self.stage} FROM {origin}")
        return True

    def differs(self, columns: DbTypes) -> str:
        """As JSON, since some types have no equality."""
        ours, theirs = (f"(SELECT {self.names(columns, side)} FOR JSON PATH)" for side in ("s.", "t."))
        return f"{ours} COLLATE Latin1_General_100_BIN2 <> {theirs}"

    def update_statements(
        self, table: str, values: Mapping[str, str], stage: str, match: str, condition: str
    ) -> list[str]:
        assignments = ", ".join(f"{self.quote(name)} = {value}" for name, value in values.items())
        return [f"UPDATE t SET {assignments} FROM {table} AS t JOIN {stage} AS s ON {match} WHERE {condition}"]


def _db_type(declared: str, collation: str) -> DbType:
    name, _, parameters = declared.partition("(")
    sizes = [int(size) for size in re.findall(r"\d+", parameters)]
    if name in _TYPES:
        return DbType(declared, SqlType(_TYPES[name]))
    if name in ("decimal", "numeric"):
        return decimal_type(declared, *sizes)
    if name in ("float", "real"):
        return DbType(declared, DOUBLE if name == "float" else FLOAT, (NOT_FINITE,))
    if name in _TIMES:
        # The driver would drop the seventh digit of a second.
        is_fine = sizes[0] > 6
        text = f"CONVERT(varchar(40), {VALUE}, {121 if name == 'time' else 126})"
        return replace(time_type(declared, _TIMES[name], sizes[0]), read=text if is_fine else VALUE)
    if name == "datetime":
        return time_type(declared, TIMESTAMP, 3, f"millisecond({VALUE}) % 10 NOT IN (0, 3, 7)", f"year({VALUE}) < 1753")
    if name == "smalldatetime":
        return time_type(declared, TIMESTAMP, 0, f"second({VALUE}) <> 0")
    if name in ("binary", "varbinary", "image", "timestamp"):
        return DbType(declared, BLOB, (f"octet_length({VALUE}) <> {sizes[0]}",) if name == "binary" else ())
    return text_type(declared, sizes[0] if sizes else None, *_outside_code_page(name, collation))


def _outside_code_page(name: str, collation: str) -> list[str]:
    """A character that the column's code page lacks would be stored as a question mark, or as a similar letter."""
    if name not in ("char", "varchar", "text") or collation.endswith("_UTF8"):
        return []
    is_western = collation.startswith(("Latin1_General", "SQL_Latin1_General_CP1_"))
    upper_half = bytes(range(128, 256)).decode("cp1252", "ignore") if is_western else ""
    return ["NOT " + matches(VALUE, rf"[\x00-\x7f{upper_half}]*")]
