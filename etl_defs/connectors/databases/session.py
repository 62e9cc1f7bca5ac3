"""What reading and loading ask of a database, in standard SQL. Each system overrides where it differs."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from etl_defs.connectors.databases.column_types import Converted, DbType, DbTypes, as_literal, convert
from etl_defs.connectors.databases.connection import Connection, as_utc
from etl_defs.connectors.databases.statement import BIND, Statement
from etl_defs.connectors.refusals import Refused
from etl_defs.database import BATCH_ROWS
from etl_defs.errors import ConfigError
from etl_defs.spool import table_of
from etl_defs.sql import HIDDEN, ROW, Columns, quote
from etl_defs.sql.parameters import STANDARD_QUOTING
from etl_defs.sql.types import BIGINT, BLOB, BOOLEAN, DATE, JSON, MAX_DIGITS, TEXT, TIMESTAMP, TIMESTAMPTZ, SqlType

_PORTABLE_TYPES: dict[str, str] = {
    "TINYINT": "SMALLINT",
    "UTINYINT": "SMALLINT",
    "USMALLINT": "INTEGER",
    "UINTEGER": "BIGINT",
    "UBIGINT": "DECIMAL(20,0)",
    "TIMESTAMP_S": TIMESTAMP,
    "TIMESTAMP_MS": TIMESTAMP,
    "TIMESTAMP_NS": TIMESTAMP,
}
_OPEN_SCALE = 18


class Audit(NamedTuple):
    """How to see what became of the rows of a table whose triggers, rules or policies may drop them unseen."""

    row_counter: str | None
    """A query for a number that grows by one with each row that the table gains. None if no insert can be dropped."""
    counts_updates: bool = True
    """Whether the rows that an `UPDATE` reports are really the table's."""
    may_skip_updates: bool = True
    may_undo_updates: bool = False
    """Whether a trigger may put a row's old values back, so that the update is reported but has no effect."""


class Session(Connection):
    quoting: ClassVar[str] = STANDARD_QUOTING
    """A verbose regular expression for the parts of a query in which `$name` is no parameter."""
    type_names: ClassVar[Mapping[str, str]]
    """For new tables: each DuckDB type with the database's own. Any other becomes text."""
    insert_into: ClassVar[str] = "INSERT INTO"
    overriding_identity: ClassVar[str] = ""
    """What an `INSERT` says, before its `SELECT`, to fill a column that would generate its own values."""
    update_of: ClassVar[str] = "UPDATE"
    is_distinct_from: ClassVar[str] = "({}) IS DISTINCT FROM ({})"
    """Compares two lists of values, in which null equals null."""
    has_savepoints: ClassVar[bool] = True
    loads_early: ClassVar[bool] = False
    """Whether an open load keeps no reader waiting, leaves no table behind, and can pass to another thread."""
    rows_per_inline_relation: ClassVar[int] = 2000
    stage: str = f"{HIDDEN}stage"
    """The temporary table through which an upsert goes."""

    def quote(self, name: str) -> str:
        return quote(name)

    def names(self, columns: Iterable[str], prefix: str = "") -> str:
        return ", ".join(prefix + self.quote(name) for name in columns)

    def table(self, parts: Sequence[str]) -> str:
        return ".".join(map(self.quote, parts))

    def ordered(self, value: str, type_: SqlType) -> str:
        """An expression that compares as values of this DuckDB type do."""
        return value

    def comparable(self, name: str, db_type: DbType, type_: SqlType) -> str:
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

    def shows_writers(self) -> bool:
        """Whether `open_writers` misses none. A file has one writer at a time, whose rows follow all before them."""
        return True

    @contextmanager
    def reading_uncommitted(self) -> Iterator[None]:
        """For a database that does not show its writers: queries in the block also see what is not committed."""
        yield

    def has_zone(self, db_type: DbType) -> bool:
        """Whether a column's times mean the same, whatever zone their writer was in."""
        return db_type.type == TIMESTAMPTZ

    def refresh_snapshot(self) -> None:
        """Lets the next query see all that has been committed."""

    def highest(self, column: str, db_type: DbType) -> str:
        return f"max({column})"

    # Reading

    @abstractmethod
    def describe(self, query: Statement) -> DbTypes:
        """The columns of a query, without running it."""

    def stream(self, query: Statement, db_types: DbTypes) -> Iterator[pa.Table]:
        """The rows in batches. A column is in its DuckDB type, or else in a form whose text is exact."""
        cursor = self.execute(query.text, *query.values)
        while rows := cursor.fetchmany(BATCH_ROWS):
            yield self.batch_of(rows, db_types)

    def batch_of(self, rows: Sequence[Sequence[Any]], db_types: DbTypes) -> pa.Table:
        return table_of([dict(zip(db_types, row, strict=True)) for row in rows])

    # Writing

    def columns(self, table: Sequence[str]) -> DbTypes:
        return self.describe(Statement(f"SELECT * FROM {self.table(table)}"))

    def type_for(self, type_: SqlType) -> str:
        """For a new table: the database's own type for a DuckDB type."""
        name = JSON if type_.is_nested else _PORTABLE_TYPES.get(type_, type_)
        if SqlType(name).is_decimal or name in ("SMALLINT", "INTEGER", BIGINT, DATE):
            return name
        return self.type_names.get(name, self.type_names[TEXT])

    def key_text(self, parts: int) -> str:
        """The type for text in a primary key that has so many such parts."""
        return self.type_for(TEXT)

    def open_decimal(self, type_: SqlType, whole_digits: int) -> str:
        """The type for a decimal that has this type and so many whole digits today, and may need more tomorrow."""
        return SqlType.decimal(MAX_DIGITS, max(type_.scale, min(_OPEN_SCALE, MAX_DIGITS - whole_digits - 2)))

    def lock(self, table: Sequence[str]) -> None:
        """Waits until no other run changes the table's rows, and keeps them out until the commit.

        A file needs no lock of its own.
        """

    def create(self, table: str, definition: str) -> None:
        self.execute(f"CREATE TABLE IF NOT EXISTS {table} ({definition})")

    def add_column(self, table: str, definition: str) -> None:
        self.execute(f"ALTER TABLE {table} ADD {definition}")

    def obstacle(self, table: Sequence[str]) -> str | None:
        """Why the table cannot be written all or nothing, with every record accounted for."""
        return None

    def audit(self, table: Sequence[str], *, updates: bool) -> Audit | None:
        """None if nothing stands between a statement and the table, for a load that `updates` or only inserts."""
        return None

    def dependents(self, table: Sequence[str], *, keeps_rows: bool) -> list[str]:
        """The tables that a delete from this one would change. If it `keeps_rows`, that may be the table itself."""
        return []

    def inheriting_tables(self, table: Sequence[str]) -> list[str]:
        """The tables, other than its partitions, that a delete from this one would empty too."""
        return []

    def hides_rows(self, table: Sequence[str]) -> bool:
        """Whether the table may have rows that this account cannot see."""
        return False

    def hidden_dependents(self, table: Sequence[str]) -> str | None:
        """Why there may be more than `dependents` finds, and what to do about it."""
        return None

    def delete_triggers(self, table: Sequence[str]) -> list[str]:
        """The triggers and rules that a `DELETE` would run."""
        return []

    def clear(self, table: Sequence[str]) -> int:
        """Deletes all rows, and returns their number."""
        return self.affected(f"DELETE FROM {self.table(table)}")

    @contextmanager
    def advancing_sequences(
        self, table: Sequence[str], given: Mapping[str, str], records: Callable[[], str]
    ) -> Iterator[None]:
        """After the block, a column that generates its values goes on from the highest that it was given.

        `given` has each column that is loaded, with its name among the `records`, which are a query on `local`.
        """
        yield

    def convert(self, source: str, source_type: SqlType, db_type: DbType, alias: str | None) -> Converted:
        return convert(source, source_type, db_type, alias)

    def encode(self, value: str, type_: SqlType, declared: str) -> str:
        """In DuckDB's SQL: a value in the form that `insert` sends."""
        if type_ in (BOOLEAN, BLOB, TEXT) or type_.is_float or type_.is_integer:
            return value
        return as_literal(value, type_)

    def pack(self, batch: pa.Table) -> Any:
        """Rows for `insert`, in any form that can be sliced. It runs in another thread."""
        return rows_of(batch)

    def insert(self, table: str, columns: Sequence[str], rows: Any) -> int:
        """Returns how many rows the database says that it took."""
        statement = f"{self.insert_into} {table} ({self.names(columns)}) VALUES ({', '.join(BIND * len(columns))})"
        cursor = self.cursor()
        cursor.executemany(self.render(statement), rows)
        return int(cursor.rowcount)

    # Staging

    def needs_stage(self, table: Sequence[str]) -> bool:
        """Whether even an append must go through the stage."""
        return False

    def create_stage(self, table: Sequence[str], columns: DbTypes, key: Sequence[str]) -> bool:
        """Makes the temporary table `stage`, with `ROW` and these columns. False if this account cannot have one."""
        select = f"SELECT {self.stage_columns(columns, 'CAST(0 AS BIGINT)')} FROM {self.table(table)} LIMIT 0"
        self.execute(f"CREATE TEMPORARY TABLE {self.stage} AS {select}")
        return True

    def stage_columns(self, columns: Iterable[str], integer: str) -> str:
        """A select list over the table, which has `integer` for each of the sink's own columns."""
        return ", ".join(
            f"{integer} AS {name}" if name.startswith(HIDDEN) else self.quote(name) for name in (ROW, *columns)
        )

    def finish_stage(self, table: str, key: Columns) -> None:
        """Readies the filled stage for meeting the table on `key`, whose values compare as its DuckDB types do."""
        self.execute(f"CREATE INDEX etl_stage_row ON {self.stage} ({ROW})")

    def inline_relation(self, query: str, table: Sequence[str], columns: DbTypes) -> str:
        """In place of a stage: SQL for the rows of a query on `local`, which has `ROW` and these columns, encoded."""
        raise NotImplementedError

    # From the stage, `s`, to the table, `t`

    def instant(self, text: str) -> str:
        """The moment that a text spells in ISO 8601, in a form that compares. It is null for any other text."""
        return f"TRY_CAST({text} AS TIMESTAMPTZ)"

    def exact_form(self, value: str, db_type: DbType) -> str:
        """An expression that is equal only for equal values, whatever the column's collation."""
        return value

    def differs(self, columns: DbTypes) -> str:
        sides = (
            ", ".join(self.exact_form(f"{side}.{self.quote(name)}", db_type) for name, db_type in columns.items())
            for side in "st"
        )
        return f"({self.is_distinct_from.format(*sides)})"

    def fingerprint(self, columns: Sequence[str]) -> str:
        """A select list that shows any change to these columns of the table."""
        return self.names(columns, "t.")

    def update_statements(
        self, table: str, values: Mapping[str, str], stage: str, match: str, condition: str
    ) -> list[str]:
        assignments = ", ".join(f"{self.quote(name)} = {value}" for name, value in values.items())
        return [f"{self.update_of} {table} AS t SET {assignments} FROM {stage} AS s WHERE {match} AND {condition}"]

    def delete_statement(self, table: str, key: Sequence[str], stage: str, match: str, condition: str) -> str:
        return f"DELETE t FROM {table} AS t JOIN {stage} AS s ON {match} WHERE {condition}"

    # Finding refused rows

    def can_run_row_by_row(self, table: Sequence[str]) -> bool:
        return False

    def run_row_by_row(self, positions: range, statements: Callable[[str], Sequence[str]]) -> dict[int, Refused]:
        """Runs, in a loop on the server, the statements for each row of the stage. Returns the rows that are refused.

        `statements` gets the condition that picks the row.
        """
        raise NotImplementedError

    def violations(self, table: Sequence[str], columns: DbTypes, appends: bool) -> list[tuple[str, str]]:
        """Without savepoints: each constraint in words, with the clause that picks the staged rows that break it."""
        return []

    def self_references(self, table: Sequence[str]) -> list[tuple[Any, ...]]:
        """The columns of each foreign key from the table to itself, and those that it leads to."""
        return []


def reads_old_row(trigger: str | None) -> bool:
    """Whether a trigger's code could put a row's old values back. Code that cannot be seen could."""
    return not trigger or bool(re.search(r"\bold\b", trigger, re.IGNORECASE))


def rows_of(batch: pa.Table | pa.RecordBatch) -> list[tuple[Any, ...]]:
    return list(zip(*(column.to_pylist() for column in batch.columns), strict=True))


def unique_names(names: Sequence[str]) -> Sequence[str]:
    for name in {name for name in names if names.count(name) > 1}:
        raise ConfigError(f'The query has two columns named "{name}". Give one another name with AS.')
    return names
