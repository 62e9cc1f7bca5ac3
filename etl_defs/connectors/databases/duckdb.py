"""A DuckDB file. It has no savepoints, so its rows are staged in Parquet and tried in transactions of their own."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import duckdb
import pyarrow as pa

from etl_defs.connectors.databases.session import Cause, Refused, Session, unique_names, within
from etl_defs.connectors.databases.slots import IT, NAIVE, Slot, Slots, time_slot
from etl_defs.connectors.databases.statement import VALUE, Statement
from etl_defs.connectors.narrowing import narrow
from etl_defs.contracts.model import OPEN_DECIMAL, TEXT
from etl_defs.contracts.text import matches
from etl_defs.database import BATCH_ROWS, DATA_ERRORS, Database
from etl_defs.spool import Spool
from etl_defs.sql import ROW, literal, quote, retyped

_HUGE = ("HUGEINT", "UHUGEINT", "BIGNUM")
_UNFIT_FOR_PARQUET = "|".join([*_HUGE, "INTERVAL", "BIT", "TIME WITH TIME ZONE", r"ENUM\(.*?'\)"])
_LOCKED = "Could not set lock"


class DuckDB(Session):
    has_savepoints = False
    has_one_writer = True
    error = duckdb.Error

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

    def adapt(self, value: object) -> object:
        return value

    def cursor(self) -> Any:
        """DuckDB's cursors are other connections, outside the transaction."""
        return self.connection

    def describe(self, query: Statement) -> Slots:
        columns = self.rows(f"DESCRIBE {query.text}", *query.values)
        unique_names([name for name, *_ in columns])
        return {name: _slot(declared) for name, declared, *_ in columns}

    def stream(self, query: Statement, slots: Slots) -> Iterator[pa.Table]:
        for batch in self.execute(query.text, *query.values).to_arrow_reader(BATCH_ROWS):
            yield pa.Table.from_batches([batch])

    def type_for(self, type_: str, is_key: bool) -> str:
        return type_.replace('"NULL"', TEXT)

    def lock(self, table: Sequence[str]) -> None:
        pass

    def dependents(self, table: Sequence[str]) -> list[str]:
        return []

    def wire(self, value: str, type_: str, declared: str) -> str:
        return value

    def create_stage(self, table: str, columns: Sequence[str], key: Sequence[str]) -> None:
        self._spool = Spool(self.local)
        # Indexes and updates cannot spill, and a transaction cannot be given more memory halfway.
        has_indexes = self.rows("SELECT count(*) FROM duckdb_tables() WHERE index_count > 0")[0][0]
        if (key or has_indexes) and not os.environ.get("ETL_MEMORY_LIMIT"):
            self.execute("RESET memory_limit")
        self._types = {ROW: "BIGINT"} | {
            name: slot.declared
            for name, slot in self.describe(Statement(f"SELECT {self.names(columns)} FROM {table}")).items()
        }

    def insert(self, table: str, batch: pa.RecordBatch) -> None:
        self._spool.add(batch)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Nothing refuses a row on its way into the stage."""
        yield

    def finish_stage(self) -> None:
        typed = ", ".join(f"CAST({quote(name)} AS {type_}) AS {quote(name)}" for name, type_ in self._types.items())
        self.stage = f"(SELECT {typed} FROM ({self._spool.finish(self._types)}))"

    def unstage(self, rows: Sequence[int]) -> None:
        if rows:
            gone = Spool(self.local)
            gone.add(pa.table({ROW: rows}))
            self.stage = f"(FROM {self.stage} ANTI JOIN ({gone.finish()}) USING ({ROW}))"

    def transfer(
        self, table: Sequence[str], statements: Callable[[str], list[str]], parts: Sequence[range], first: list[str]
    ) -> Iterator[tuple[int, Refused]]:
        """After a refusal it finds the rows that fail alone, then those that clash with an earlier one.

        It then closes, so that the sink loads the others afresh.
        """

        def rehearse(part: range) -> None:
            self.execute_all(["ROLLBACK", "BEGIN", *first])
            try:
                self.execute_all(statements(within(part)))
            except duckdb.Error as error:
                raise self.refusal(error) from None

        try:
            self.execute_all([*first, *statements("true")])
        except duckdb.Error as error:
            self.refusal(error)
            refused = []
            for row, refusal in (failure for part in parts for failure in narrow(part, rehearse, Refused)):
                refused.append(row)
                yield row, refusal
            self.execute_all(["ROLLBACK", "BEGIN"])
            self.unstage(refused)
            clashes = self._clashes(table)
            yield from clashes.items()
            if not refused and not clashes:
                raise
            self.close()

    def _clashes(self, table: Sequence[str]) -> dict[int, Refused]:
        where = f"lower(table_name) = lower({VALUE}) AND lower(schema_name) = lower({VALUE})"
        names = (table[-1], table[-2] if len(table) > 1 else "main")
        constraints = f"""SELECT constraint_column_names FROM duckdb_constraints()
            WHERE constraint_type IN ('PRIMARY KEY', 'UNIQUE') AND {where}"""
        indexes = f"SELECT expressions::VARCHAR[] FROM duckdb_indexes() WHERE is_unique AND {where}"
        keys = [list(map(quote, key)) for (key,) in self.rows(constraints, *names)]
        clashes: dict[int, Refused] = {}
        for key in keys + [key for (key,) in self.rows(indexes, *names)]:
            query = f"""SELECT {ROW} FROM {self.stage} WHERE {" AND ".join(f"{part} IS NOT NULL" for part in key)}
                QUALIFY row_number() OVER (PARTITION BY {", ".join(key)} ORDER BY {ROW}) > 1"""
            with suppress(duckdb.BinderException):  # The records lack a column of this key.
                rows = [row for (row,) in self.rows(query)]
                message = f"An earlier record of this run has the same {', '.join(key)}, which must be unique"
                clashes |= dict.fromkeys(rows, Refused(message, reason="constraint"))
                self.unstage(rows)
        return clashes


def _slot(declared: str) -> Slot:
    """A type that would not get through Arrow and Parquet unchanged travels as text."""
    if declared in _HUGE:
        fraction = matches(IT, r".*\.0*[1-9].*")
        return Slot(declared, OPEN_DECIMAL, (_is_no(declared), fraction), f"CAST({IT} AS VARCHAR)")
    if (digits := {"TIMESTAMP_S": 0, "TIMESTAMP_MS": 3}.get(declared)) is not None:
        return time_slot(declared, NAIVE, digits)
    if (staged := retyped(declared, _UNFIT_FOR_PARQUET, TEXT)) != declared:
        return Slot(declared, staged, (_is_no(declared),), f"CAST({IT} AS {staged})")
    return Slot(declared, declared)


def _is_no(type_: str) -> str:
    return f"TRY(CAST({IT} AS {type_})) IS NULL AND {IT} IS NOT NULL"
