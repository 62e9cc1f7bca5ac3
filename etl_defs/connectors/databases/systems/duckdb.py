"""A DuckDB file. It has no savepoints, so its rows are staged in Parquet, where refused ones can be sought."""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import duckdb
import pyarrow as pa

from etl_defs.connectors.bisection import bisect_failures
from etl_defs.connectors.databases.column_types import VALUE, DbType, DbTypes, time_type
from etl_defs.connectors.databases.connection import Cause
from etl_defs.connectors.databases.session import Session, unique_names, within
from etl_defs.connectors.databases.statement import Statement
from etl_defs.connectors.refusals import Refused
from etl_defs.database import BATCH_ROWS, DATA_ERRORS, Database
from etl_defs.spool import Spool
from etl_defs.sql import ROW, Columns, literal, names, quote
from etl_defs.sql.expressions import matches
from etl_defs.sql.types import NULL_TYPE, OPEN_DECIMAL, TEXT, TIMESTAMP, SqlType

_HUGE = ("HUGEINT", "UHUGEINT", "BIGNUM")
_UNFIT_FOR_PARQUET = (*_HUGE, "INTERVAL", "BIT", "TIME WITH TIME ZONE", "ENUM")
_OF_THE_TABLE = "lower(schema_name) = lower(?) AND lower(table_name) = lower(?)"
_LOCKED = "Could not set lock"


class DuckDB(Session):
    schemes = ("duckdb",)
    is_file = True
    error = duckdb.Error
    _is_cleared = False

    def connect(self, access: str) -> Any:
        path = self.file(access)
        self.connection = Database(self.local.new_file().parent).connection
        alias = quote(path.stem if path.stem not in ("memory", "temp", "system", "main") else "target")
        attach = f"ATTACH {literal(str(path))} AS {alias} (TYPE duckdb{', READ_ONLY' * (access == 'read')})"
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                return self.connection.execute(f"{attach}; USE {alias}")
            except duckdb.Error as error:
                if _LOCKED not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    def cause(self, error: Any) -> Cause:
        if isinstance(error, duckdb.InterruptException):
            raise error
        if isinstance(error, duckdb.ConstraintException):
            return Cause.CONSTRAINT
        if isinstance(error, DATA_ERRORS):
            return Cause.VALUE
        if isinstance(error, duckdb.OutOfMemoryException):
            return Cause.MEMORY
        causes = {"Table with name": Cause.MISSING, _LOCKED: Cause.BUSY, "No space left": Cause.DISK}
        return next((cause for words, cause in causes.items() if words in str(error)), Cause.OTHER)

    def constraint(self, error: Any) -> str | None:
        """Most are named by `_violations`. Of the others, only a check is told without values."""
        found = re.match(r"Constraint Error: CHECK constraint failed on table \S+ with expression (.*)", str(error))
        return found and found[1]

    def adapt(self, value: object) -> object:
        return value

    def cursor(self) -> Any:
        """DuckDB's cursors are other connections, outside the transaction."""
        return self.connection

    def describe(self, query: Statement) -> DbTypes:
        columns = self.rows(f"DESCRIBE {query.text}", *query.values)
        unique_names([name for name, *_ in columns])
        return {name: _db_type(SqlType(declared)) for name, declared, *_ in columns}

    def stream(self, query: Statement, db_types: DbTypes) -> Iterator[pa.Table]:
        relation = self.connection.sql(self.render(query.text), params=query.values)
        for batch in relation.to_arrow_reader(BATCH_ROWS):
            yield pa.Table.from_batches([batch])

    def type_for(self, type_: SqlType) -> str:
        return type_.swapped((NULL_TYPE,), TEXT)

    def clear(self, table: Sequence[str]) -> None:
        self._is_cleared = True
        super().clear(table)

    def encode(self, value: str, type_: SqlType, declared: str) -> str:
        return value

    def needs_stage(self, table: Sequence[str]) -> bool:
        return True

    def create_stage(self, table: Sequence[str], columns: DbTypes, key: Sequence[str]) -> None:
        self._spool, self._key = Spool(self.local), key
        self._types = {ROW: "BIGINT", **{name: db_type.declared for name, db_type in columns.items()}}
        nested = [name for name, db_type in columns.items() if db_type.type.is_nested]
        self._rewritten = {*_indexed_columns(self.connection, table, list(columns)), *nested}
        # Indexes and updates cannot spill, and a transaction cannot be given more memory halfway.
        has_indexes = self.count("duckdb_tables() WHERE index_count > 0")
        if (key or has_indexes) and not os.environ.get("ETL_MEMORY_LIMIT"):
            self.execute("RESET memory_limit")

    def pack(self, batch: pa.Table) -> Any:
        return batch

    def insert(self, table: str, columns: Sequence[str], rows: Any) -> int:
        self._spool.add(rows)
        return len(rows)

    def affected(self, text: str, *values: object) -> int:
        return int(self.rows(text, *values)[0][0])

    def update(self, table: str, columns: Sequence[str], match: str, condition: str) -> int:
        """Setting an indexed or nested column deletes and inserts its row, which a foreign key to the row forbids.

        So those columns are set only in the rows where one of them changes.
        """
        rewritten = [name for name in columns if name in self._rewritten]
        if not rewritten:
            return super().update(table, columns, match, condition)
        # As text, since equal values may differ in case, and binary, since the text would keep its collation.
        ours, theirs = (f"encode(CAST(row({self.names(rewritten, side)}) AS VARCHAR))" for side in ("s.", "t."))
        others = [name for name in columns if name not in rewritten]
        in_place = super().update(table, others, match, f"{condition} AND {ours} = {theirs}") if others else 0
        return in_place + super().update(table, columns, match, f"{condition} AND {ours} <> {theirs}")

    def savepoint(self, verb: str) -> None:
        """Nothing refuses a row on its way into the stage, and `transfer` does without."""

    def finish_stage(self, table: str, key: Columns) -> None:
        typed = ", ".join(f"CAST({quote(name)} AS {type_}) AS {quote(name)}" for name, type_ in self._types.items())
        self.stage = f"(SELECT {typed} FROM ({self._spool.finish(self._types)}))"

    def unstage(self, rows: Sequence[int]) -> None:
        if rows:
            gone = Spool(self.local)
            gone.add(pa.table({ROW: rows}))
            self.stage = f"(FROM {self.stage} ANTI JOIN ({gone.finish()}) USING ({ROW}))"

    def transfer(
        self, table: Sequence[str], clear: Callable[[], None], move: Callable[[str], None], parts: Sequence[range]
    ) -> Iterator[tuple[int, Refused]]:
        """A refusal ends the transaction. This finds them all, then closes, and the sink loads the others afresh."""

        def rehearse(part: range) -> None:
            try:
                self.begin()
                clear()
                move(within(part))
            except duckdb.Error as error:
                raise self.refusal(error) from None
            finally:
                self.execute("ROLLBACK")

        clear()
        try:
            move("true")
        except duckdb.Error as error:
            self.refusal(error)
            self.execute("ROLLBACK")
            yield from self._violating(table, appends=not self._is_cleared and not self._key)
            for part in parts:
                yield from bisect_failures(part, rehearse, Refused)
            self.close()

    def _violating(self, table: Sequence[str], appends: bool) -> Iterator[tuple[int, Refused]]:
        for constraint, clause in _violations(self.connection, table, appends):
            with suppress(duckdb.BinderException):  # The records lack one of its columns.
                rows = [row for (row,) in self.rows(f"SELECT {ROW} FROM {self.stage} AS s {clause}")]
                self.unstage(rows)
                refusal = Refused(f"The database refused the record: it breaks {constraint}", "constraint", constraint)
                yield from ((row, refusal) for row in rows)


def _db_type(declared: SqlType) -> DbType:
    """A type that would not get through Arrow and Parquet unchanged travels as text."""
    if declared in _HUGE:
        fraction = matches(VALUE, r".*\.0*[1-9].*")
        return DbType(declared, OPEN_DECIMAL, (_is_not_castable(declared), fraction), f"CAST({VALUE} AS VARCHAR)")
    if declared in ("TIMESTAMP_S", "TIMESTAMP_MS"):
        return time_type(declared, TIMESTAMP, 0 if declared == "TIMESTAMP_S" else 3)
    if declared.contains(*_UNFIT_FOR_PARQUET):
        staged = declared.swapped(_UNFIT_FOR_PARQUET, TEXT)
        return DbType(declared, staged, (_is_not_castable(declared),), f"CAST({VALUE} AS {staged})")
    return DbType(declared, declared)


def _is_not_castable(type_: SqlType) -> str:
    return f"TRY(CAST({VALUE} AS {type_})) IS NULL AND {VALUE} IS NOT NULL"


def _indexed_columns(connection: duckdb.DuckDBPyConnection, table: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Those of the columns that a key or an index of the table names."""
    query = f"""
        SELECT unnest(constraint_column_names) FROM duckdb_constraints()
        WHERE constraint_type IN ('PRIMARY KEY', 'UNIQUE', 'FOREIGN KEY') AND {_OF_THE_TABLE}
        UNION SELECT expressions FROM duckdb_indexes() WHERE {_OF_THE_TABLE}"""
    place = table[-2] if len(table) > 1 else "main", table[-1]
    keys = " ".join(key for (key,) in connection.execute(query, place * 2).fetchall())
    return [name for name in columns if re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", keys)]


def _violations(
    connection: duckdb.DuckDBPyConnection, table: Sequence[str], appends: bool
) -> Iterator[tuple[str, str]]:
    """Each constraint in words, with the clause that picks the rows of the stage, `s`, that break it.

    They find in one pass what halving would in many. Clashes between staged rows come last, since
    a row that has failed clashes with nothing.
    """
    place = schema, name = table[-2] if len(table) > 1 else "main", table[-1]
    constraints = f"""SELECT constraint_type, constraint_text, expression, constraint_column_names, referenced_table,
        referenced_column_names FROM duckdb_constraints() WHERE {_OF_THE_TABLE}"""
    indexes = f"SELECT expressions::VARCHAR[] FROM duckdb_indexes() WHERE is_unique AND {_OF_THE_TABLE}"
    keys = [key for (key,) in connection.execute(indexes, place).fetchall()]

    def is_in(other: str, ours: Sequence[str], theirs: str) -> str:
        aliases = ", ".join(f"{ROW}{position}" for position in range(len(ours)))
        equal = " AND ".join(f"{ROW}{position} = {part}" for position, part in enumerate(ours))
        return f"EXISTS (FROM (SELECT {theirs} FROM {quote(schema)}.{quote(other)}) AS o ({aliases}) WHERE {equal})"

    for kind, text, expression, columns, parent, parent_columns in connection.execute(constraints, place).fetchall():
        quoted = list(map(quote, columns))
        if kind == "CHECK":
            yield text, f"WHERE NOT TRY({expression})"
        elif kind == "NOT NULL":
            yield f"NOT NULL ({columns[0]})", f"WHERE {quoted[0]} IS NULL"
        elif kind == "FOREIGN KEY" and parent.lower() != name.lower():
            yield text, f"WHERE {_known(quoted)} AND NOT {is_in(parent, quoted, names(parent_columns))}"
        elif kind in ("PRIMARY KEY", "UNIQUE"):
            keys.append(quoted)
    for key in keys if appends else ():
        yield f"UNIQUE({', '.join(key)})", f"WHERE {_known(key)} AND {is_in(name, key, ', '.join(key))}"
    for key in keys:
        position = f"row_number() OVER (PARTITION BY {', '.join(key)} ORDER BY {ROW})"
        yield f"UNIQUE({', '.join(key)})", f"WHERE {_known(key)} QUALIFY {position} > 1"


def _known(key: Sequence[str]) -> str:
    return " AND ".join(f"{part} IS NOT NULL" for part in key)
