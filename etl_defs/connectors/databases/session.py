"""What reading and loading ask of a database, in standard SQL. Each system overrides where it differs."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, ClassVar

import pyarrow as pa

from etl_defs.connectors.databases.connection import Connection, as_utc
from etl_defs.connectors.databases.db_types import NAIVE, DbType, DbTypes
from etl_defs.connectors.databases.sifting import sift
from etl_defs.connectors.databases.statement import BIND, Statement
from etl_defs.connectors.refusals import Refused
from etl_defs.contracts.model import TEXT, TIMESTAMP
from etl_defs.contracts.values import is_nested
from etl_defs.database import BATCH_ROWS
from etl_defs.errors import ConfigError
from etl_defs.spool import table_of
from etl_defs.sql import HIDDEN, ROW, quote
from etl_defs.sql.parameters import STANDARD_QUOTING

_PORTABLE_TYPES = {
    "TINYINT": "SMALLINT",
    "UTINYINT": "SMALLINT",
    "USMALLINT": "INTEGER",
    "UINTEGER": "BIGINT",
    "UBIGINT": "DECIMAL(20,0)",
    "TIMESTAMP_S": NAIVE,
    "TIMESTAMP_MS": NAIVE,
    "TIMESTAMP_NS": NAIVE,
}


class Session(Connection):
    quoting: ClassVar[str] = STANDARD_QUOTING
    """A verbose regular expression for the parts of a query in which `$name` is no parameter."""
    types: ClassVar[Mapping[str, str]]
    """For new tables: each DuckDB type with the database's own. Any other becomes text."""
    key_text: ClassVar[str] = "TEXT"
    has_one_writer: ClassVar[bool] = False
    insert_into: ClassVar[str] = "INSERT INTO"
    overriding_identity: ClassVar[str] = ""
    """What an `INSERT` says, before its `SELECT`, to fill a column that would generate its own values."""
    update_of: ClassVar[str] = "UPDATE"
    stage: str = f"{HIDDEN}stage"
    """The temporary table through which an upsert goes."""

    def quote(self, name: str) -> str:
        return quote(name)

    def names(self, columns: Iterable[str], prefix: str = "") -> str:
        return ", ".join(prefix + self.quote(name) for name in columns)

    def table(self, parts: Sequence[str]) -> str:
        return ".".join(map(self.quote, parts))

    def ordered(self, value: str, type_: str) -> str:
        """An expression that compares as values of this DuckDB type do."""
        return value

    def comparable(self, name: str, db_type: DbType, type_: str) -> str:
        """A column as it is compared with bound values of a DuckDB type."""
        return self.ordered(self.quote(name), type_)

    # Watermarks

    def horizon(self, *, wall_clock: bool) -> datetime:
        """The earliest time that a row can have which is committed from now on, as far as the database tells.

        A column without a zone may hold the `wall_clock` of the server, which is behind UTC in the west.
        """
        in_utc, on_the_wall = (as_utc(datetime.fromisoformat(str(moment))) for moment in self.earliest_start())
        return min(in_utc, on_the_wall) if wall_clock else in_utc

    def earliest_start(self) -> Sequence[object]:
        """When the oldest open transaction began, or else the present: in UTC, and by the server's own zone."""
        return datetime.now(UTC), datetime.now()

    def open_writers(self, *, undated: bool) -> set[object]:
        """The open transactions that may have written to what was described.

        With `undated`, only those whose start `earliest_start` cannot see.
        """
        return set()

    def refresh_snapshot(self) -> None:
        """Lets the next query see all that has been committed."""

    def highest(self, column: str, db_type: DbType) -> str:
        return f"max({column})"

    # Reading

    @abstractmethod
    def describe(self, query: Statement) -> DbTypes:
        """The columns of a query, without running it."""

    def stream(self, query: Statement, db_types: DbTypes) -> Iterator[pa.Table]:
        """The rows in batches. A column is in its database type's type, or else in a form whose text is exact."""
        cursor = self.execute(query.text, *query.values)
        while rows := cursor.fetchmany(BATCH_ROWS):
            yield self.batch_of(rows, db_types)

    def batch_of(self, rows: Sequence[Sequence[Any]], db_types: DbTypes) -> pa.Table:
        return table_of([dict(zip(db_types, row, strict=True)) for row in rows])

    # Writing

    def columns(self, table: Sequence[str]) -> DbTypes:
        return self.describe(Statement(f"SELECT * FROM {self.table(table)}"))

    def type_for(self, type_: str, is_key: bool) -> str:
        type_ = "JSON" if is_nested(type_) else _PORTABLE_TYPES.get(type_, type_)
        if type_.startswith("DECIMAL") or type_ in ("SMALLINT", "INTEGER", "BIGINT", "DATE"):
            return type_
        if type_ != TEXT and type_ in self.types:
            return self.types[type_]
        return self.key_text if is_key else self.types[TEXT]

    @abstractmethod
    def lock(self, table: Sequence[str]) -> None:
        """Waits until no other run changes the table's rows, and keeps them out until the commit."""

    def create(self, table: str, definition: str) -> None:
        self.execute(f"CREATE TABLE IF NOT EXISTS {table} ({definition})")

    def obstacle(self, table: Sequence[str]) -> str | None:
        """Why the table cannot be written all or nothing, with every record accounted for."""
        return None

    @abstractmethod
    def dependents(self, table: Sequence[str]) -> list[str]:
        """The other tables that change when a row of this one is deleted."""

    def encode(self, value: str, type_: str, declared: str) -> str:
        """In DuckDB's SQL: a value in the form that `insert` sends."""
        if type_ in ("BOOLEAN", "FLOAT", "DOUBLE", "BLOB", TEXT) or type_.endswith(("INT", "INTEGER")):
            return value
        return plain_text(value, type_)

    def pack(self, batch: pa.Table) -> Any:
        """Rows for `insert`, in any form that can be sliced. It runs in another thread."""
        return rows_of(batch)

    def insert(self, table: str, columns: Sequence[str], rows: Any) -> None:
        statement = f"{self.insert_into} {table} ({self.names(columns)}) VALUES ({', '.join(BIND * len(columns))})"
        self.cursor().executemany(self.render(Statement(statement)), rows)

    def needs_stage(self, table: Sequence[str]) -> bool:
        """Whether even an append must go through the stage."""
        return False

    def create_stage(self, table: str, columns: Sequence[str], key: Sequence[str]) -> None:
        """It has the table's types for these columns, and `ROW`."""
        select = f"SELECT CAST(0 AS BIGINT) AS {ROW}, {self.names(columns)} FROM {table} LIMIT 0"
        self.execute(f"CREATE TEMPORARY TABLE {self.stage} AS {select}")

    def finish_stage(self) -> None:
        self.execute(f"CREATE INDEX etl_stage_row ON {self.stage} ({ROW})")

    def unstage(self, rows: Sequence[int]) -> None:
        for start in range(0, len(rows), 1000):
            self.execute(f"DELETE FROM {self.stage} WHERE {ROW} IN ({', '.join(map(str, rows[start : start + 1000]))})")

    def update(self, table: str, columns: Sequence[str], match: str, condition: str) -> str:
        """Sets the columns of the table, `t`, from the stage, `s`."""
        assignments = ", ".join(f"{self.quote(name)} = s.{self.quote(name)}" for name in columns)
        return f"{self.update_of} {table} AS t SET {assignments} FROM {self.stage} AS s WHERE {match} AND {condition}"

    def transfer(
        self, table: Sequence[str], statements: Callable[[str], list[str]], parts: Sequence[range], first: list[str]
    ) -> Iterator[tuple[int, Refused]]:
        """Runs `first`, then moves the stage's rows by the statements for a condition on them. Yields the refused."""
        self.execute_all(first)
        for part in parts:
            yield from sift(self, part, lambda rows: self.execute_all(statements(within(rows))))


def within(part: range) -> str:
    return f"s.{ROW} BETWEEN {part.start} AND {part.stop - 1}"


def plain_text(value: str, type_: str) -> str:
    """A moment loses its offset, which is always zero."""
    if is_nested(type_):
        return f"CAST(to_json({value}) AS VARCHAR)"
    return f"CAST({f'CAST({value} AS {NAIVE})' if type_ == TIMESTAMP else value} AS VARCHAR)"


def rows_of(batch: pa.Table | pa.RecordBatch) -> list[tuple[Any, ...]]:
    return list(zip(*(column.to_pylist() for column in batch.columns), strict=True))


def unique_names(names: Sequence[str]) -> Sequence[str]:
    for name in {name for name in names if names.count(name) > 1}:
        raise ConfigError(f'The query has two columns named "{name}". Give one another name with AS.')
    return names
