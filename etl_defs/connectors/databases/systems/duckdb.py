"""A DuckDB file. It has no savepoints, so its rows are staged in Parquet, where refused ones can be sought."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import duckdb
import pyarrow as pa

from etl_defs.connectors.databases.column_types import VALUE, DbType, DbTypes, time_type
from etl_defs.connectors.databases.connection import Cause
from etl_defs.connectors.databases.session import Session, unique_names
from etl_defs.connectors.databases.statement import Statement
from etl_defs.database import BATCH_ROWS, DATA_ERRORS, Database
from etl_defs.sql import ROW, aliased, literal, matches, names, nothing, quote
from etl_defs.sql.types import NULL_TYPE, OPEN_DECIMAL, TEXT, TIMESTAMP, SqlType

_HUGE = ("HUGEINT", "UHUGEINT", "BIGNUM")
_UNFIT_FOR_PARQUET = (*_HUGE, "INTERVAL", "BIT", "TIME WITH TIME ZONE", "ENUM")
_OF_THE_TABLE = "lower(schema_name) = lower(?) AND lower(table_name) = lower(?)"
_REFERRING_TO_THE_TABLE = "lower(schema_name) = lower(?) AND lower(referenced_table) = lower(?)"
_LOCKED = "Could not set lock"


class DuckDB(Session):
    schemes = ("duckdb",)
    is_file = True
    error = duckdb.Error
    has_savepoints = False
    rows_per_inline_relation = 1_000_000

    _alterations: tuple[str, ...] = ()

    def connect(self, access: str) -> Any:
        path, self._alterations = self.file(access), ()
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

    def begin(self) -> None:
        """A trial load needs the columns that were rolled back with the first."""
        super().begin()
        for statement in self._alterations:
            self.execute(statement)

    def add_column(self, table: str, definition: str) -> None:
        self._alterations += (f"ALTER TABLE {table} ADD {definition}",)
        self.execute(self._alterations[-1])

    def clear(self, table: Sequence[str]) -> int:
        """DuckDB refuses to delete a row that another row referred to when the transaction began, even a deleted one.

        So a table that refers to itself is made anew, unless another refers to it too.
        """
        place = _place(table)
        referring = f"SELECT table_name FROM duckdb_constraints() WHERE {_REFERRING_TO_THE_TABLE}"
        if {name.lower() for (name,) in self.rows(referring, *place)} != {table[-1].lower()}:
            return super().clear(table)
        name, count = self.table(table), self.count(self.table(table))
        [(definition, comment)] = self.rows(f"SELECT sql, comment FROM duckdb_tables() WHERE {_OF_THE_TABLE}", *place)
        indexes = [sql for (sql,) in self.rows(f"SELECT sql FROM duckdb_indexes() WHERE {_OF_THE_TABLE}", *place)]
        columns = self.rows(f"SELECT column_name, comment FROM duckdb_columns() WHERE {_OF_THE_TABLE}", *place)
        comments = {f"TABLE {name}": comment, **{f"COLUMN {name}.{quote(column)}": text for column, text in columns}}
        commenting = [f"COMMENT ON {subject} IS {literal(text)}" for subject, text in comments.items() if text]
        for statement in (f"DROP TABLE {name}", definition, *commenting, *indexes):
            self.execute(statement)
        return count

    def encode(self, value: str, type_: SqlType, declared: str) -> str:
        return value

    def needs_stage(self, table: Sequence[str]) -> bool:
        return True

    def create_stage(self, table: Sequence[str], columns: DbTypes, key: Sequence[str]) -> bool:
        """A temporary table would not outlive a refusal."""
        indexed = _indexed_columns(self.connection, table, list(columns))
        self._rewritten = {name: one for name, one in columns.items() if name in indexed or one.type.is_nested}
        # Indexes and updates cannot spill, and a transaction cannot be given more memory halfway.
        has_indexes = self.count("duckdb_tables() WHERE index_count > 0")
        if (key or has_indexes) and not os.environ.get("ETL_MEMORY_LIMIT"):
            self.execute("RESET memory_limit")
        return False

    def inline_relation(self, query: str, table: Sequence[str], columns: DbTypes) -> str:
        """This connection reads the run's files itself."""
        typed = {name: f"CAST({quote(name)} AS {db_type.declared})" for name, db_type in columns.items()}
        return f"(SELECT {ROW}, {aliased(typed)} FROM ({query}))"

    def affected(self, text: str, *values: object) -> int:
        return self.number(text, *values)

    def exact_form(self, value: str, db_type: DbType) -> str:
        """Binary, since text would keep its collation."""
        is_plain = db_type.type.is_number or db_type.type.is_temporal
        return value if is_plain else f"encode(CAST({value} AS VARCHAR))"

    def update_statements(
        self, table: str, values: Mapping[str, str], stage: str, match: str, condition: str
    ) -> list[str]:
        """Setting an indexed or nested column deletes and inserts its row, which a foreign key to the row forbids.

        So those columns are set only in the rows where one of them changes.
        """
        rewritten = {name: db_type for name, db_type in self._rewritten.items() if name in values}
        if not rewritten:
            return super().update_statements(table, values, stage, match, condition)
        differs = self.differs(rewritten)
        others = {name: value for name, value in values.items() if name not in rewritten}
        in_place = super().update_statements(table, others, stage, match, f"{condition} AND NOT {differs}")
        anew = super().update_statements(table, values, stage, match, f"{condition} AND {differs}")
        return [*in_place, *anew] if others else anew

    def delete_statement(self, table: str, key: Sequence[str], stage: str, match: str, condition: str) -> str:
        return f"DELETE FROM {table} AS t USING {stage} AS s WHERE {match} AND {condition}"

    def savepoint(self, verb: str) -> None:
        """Nothing refuses a row on its way into the stage."""

    def violations(self, table: Sequence[str], columns: DbTypes, appends: bool) -> list[tuple[str, str]]:
        """Leaves out the constraints on a column that the records lack."""
        no_rows = nothing({ROW: "BIGINT", **{name: db_type.declared for name, db_type in columns.items()}})
        found = []
        for constraint, clause in _violations(self.connection, table, appends):
            with suppress(duckdb.BinderException):
                self.rows(f"FROM ({no_rows}) AS s {clause}")
                found.append((constraint, clause))
        return found

    def self_references(self, table: Sequence[str]) -> list[tuple[Any, ...]]:
        query = f"""
            SELECT constraint_column_names, referenced_column_names FROM duckdb_constraints()
            WHERE {_REFERRING_TO_THE_TABLE} AND lower(table_name) = lower(referenced_table)"""
        return self.rows(query, *_place(table))


def _place(table: Sequence[str]) -> tuple[str, str]:
    return table[-2] if len(table) > 1 else "main", table[-1]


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
    keys = " ".join(key for (key,) in connection.execute(query, _place(table) * 2).fetchall())
    return [name for name in columns if re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", keys)]


def _violations(
    connection: duckdb.DuckDBPyConnection, table: Sequence[str], appends: bool
) -> Iterator[tuple[str, str]]:
    """Each constraint in words, with the clause that picks the rows of the stage, `s`, that break it.

    They find in one pass what bisection would in many. Clashes between staged rows come last, since
    a row that has failed clashes with nothing.
    """
    place = schema, name = _place(table)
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
