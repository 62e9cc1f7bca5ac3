"""A DuckDB file. It has no savepoints, so its rows are staged in Parquet, where refused ones can be sought."""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import duckdb
import pyarrow as pa

from etl_defs.connectors.databases.connection import Cause
from etl_defs.connectors.databases.db_types import NAIVE, VALUE, DbType, DbTypes, time_type
from etl_defs.connectors.databases.duckdb_constraints import indexed_columns, violations
from etl_defs.connectors.databases.session import Session, unique_names, within
from etl_defs.connectors.databases.statement import Statement
from etl_defs.connectors.narrowing import narrow
from etl_defs.connectors.refusals import Refused
from etl_defs.contracts.model import OPEN_DECIMAL, TEXT
from etl_defs.contracts.text import matches
from etl_defs.contracts.values import is_nested
from etl_defs.database import BATCH_ROWS, DATA_ERRORS, Database
from etl_defs.spool import Spool
from etl_defs.sql import NULL_TYPE, ROW, Columns, literal, quote, retyped

_HUGE = ("HUGEINT", "UHUGEINT", "BIGNUM")
_UNFIT_FOR_PARQUET = "|".join([*_HUGE, "INTERVAL", "BIT", "TIME WITH TIME ZONE", r"ENUM\(.*?'\)"])
_LOCKED = "Could not set lock"


class DuckDB(Session):
    has_one_writer = True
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
        """Most are named by `violations`. Of the others, only a check is told without values."""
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
        return {name: _db_type(declared) for name, declared, *_ in columns}

    def stream(self, query: Statement, db_types: DbTypes) -> Iterator[pa.Table]:
        relation = self.connection.sql(self.render(query), params=query.values)
        for batch in relation.to_arrow_reader(BATCH_ROWS):
            yield pa.Table.from_batches([batch])

    def type_for(self, type_: str) -> str:
        return type_.replace(NULL_TYPE, TEXT)

    def lock(self, table: Sequence[str]) -> None:
        pass

    def clear(self, table: Sequence[str]) -> None:
        self._is_cleared = True
        super().clear(table)

    def encode(self, value: str, type_: str, declared: str) -> str:
        return value

    def needs_stage(self, table: Sequence[str]) -> bool:
        return True

    def create_stage(self, table: Sequence[str], columns: DbTypes, key: Sequence[str]) -> None:
        self._spool, self._key = Spool(self.local), key
        self._types = {ROW: "BIGINT", **{name: db_type.declared for name, db_type in columns.items()}}
        nested = [name for name, type_ in self._types.items() if is_nested(type_)]
        self._rewritten = {*indexed_columns(self.connection, table, list(columns)), *nested}
        # Indexes and updates cannot spill, and a transaction cannot be given more memory halfway.
        has_indexes = self.rows("SELECT count(*) FROM duckdb_tables() WHERE index_count > 0")[0][0]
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
                yield from narrow(part, rehearse, Refused)
            self.close()

    def _violating(self, table: Sequence[str], appends: bool) -> Iterator[tuple[int, Refused]]:
        for constraint, clause in violations(self.connection, table, appends):
            with suppress(duckdb.BinderException):  # The records lack one of its columns.
                rows = [row for (row,) in self.rows(f"SELECT {ROW} FROM {self.stage} AS s {clause}")]
                self.unstage(rows)
                refusal = Refused(f"The database refused the record: it breaks {constraint}", "constraint", constraint)
                yield from ((row, refusal) for row in rows)


def _db_type(declared: str) -> DbType:
    """A type that would not get through Arrow and Parquet unchanged travels as text."""
    if declared in _HUGE:
        fraction = matches(VALUE, r".*\.0*[1-9].*")
        return DbType(declared, OPEN_DECIMAL, (_is_no(declared), fraction), f"CAST({VALUE} AS VARCHAR)")
    if (digits := {"TIMESTAMP_S": 0, "TIMESTAMP_MS": 3}.get(declared)) is not None:
        return time_type(declared, NAIVE, digits)
    if (staged := retyped(declared, _UNFIT_FOR_PARQUET, TEXT)) != declared:
        return DbType(declared, staged, (_is_no(declared),), f"CAST({VALUE} AS {staged})")
    return DbType(declared, declared)


def _is_no(type_: str) -> str:
    return f"TRY(CAST({VALUE} AS {type_})) IS NULL AND {VALUE} IS NOT NULL"
