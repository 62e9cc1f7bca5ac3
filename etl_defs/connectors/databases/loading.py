"""One load of one table, up to its commit."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from etl_defs.connectors.base import Rows
from etl_defs.connectors.context import Context
from etl_defs.connectors.databases.connection import Cause
from etl_defs.connectors.databases.db_types import DbTypes, column_named
from etl_defs.connectors.databases.screening import DUPLICATE_KEY, PROBLEM, duplicate_key_message, screened
from etl_defs.connectors.databases.session import Session
from etl_defs.connectors.databases.sifting import sift
from etl_defs.connectors.refusals import Refusals
from etl_defs.contracts.model import TEXT
from etl_defs.errors import ConfigError, EtlError, LoadError
from etl_defs.sql import ROW

_BYTES_PER_BATCH = 4 << 20
_ROWS_PER_TRANSFER = 1_000_000
"""Keeps each statement well within a timeout."""

Failures = Generator[tuple[int, EtlError]]


@dataclass(frozen=True)
class Target:
    table: Sequence[str]
    replaces: bool
    key: Sequence[str]
    version: str | None
    create: bool

    @property
    def name(self) -> str:
        return ".".join(self.table)


class Batch(NamedTuple):
    """Rows that are sent in one statement, with their positions, and the records that screening took out."""

    problems: pa.Table
    positions: pa.ChunkedArray
    rows: Any


class Loading:
    """Rows go straight into the table, or through a stage where they must meet those that are there."""

    def __init__(self, session: Session, target: Target, rows: Rows, ctx: Context) -> None:
        self.session, self.target, self.rows, self.ctx = session, target, rows, ctx
        self.table = session.table(target.table)
        self.db_types = self._open()
        self.placed = self._place()
        self.key = [self._column(name) for name in target.key if self.placed]
        self.version = self._column(target.version) if target.version and self.placed else None

    def run(self) -> Refusals:
        """Returns the records that failed. Where one is fatal, it stops at the first."""
        refused = Refusals(self.ctx.db)
        with closing(self._load()) as failures:
            for row, error in islice(failures, None if self.rows.tolerant else 1):
                refused.add(row, error)
        return refused

    def _open(self) -> DbTypes:
        """Begins the transaction, and returns the table's columns."""
        session, target = self.session, self.target
        db_types = self._existing()
        session.begin()
        if target.replaces or target.key or db_types is None:
            session.lock(target.table)
        if db_types is None:
            if not self.rows.columns:
                return {}
            session.create(self.table, self._definition())
            db_types = session.columns(target.table)
        if obstacle := session.obstacle(target.table):
            raise LoadError(f"Cannot write the table {target.name}: {obstacle}.")
        if target.replaces and (dependents := session.dependents(target.table)):
            raise LoadError(
                f"Cannot replace the rows of {target.name}: deleting them would change {', '.join(dependents)} "
                "through a foreign key. Use an upsert."
            )
        return db_types

    def _existing(self) -> DbTypes | None:
        try:
            return self.session.columns(self.target.table)
        except self.session.error as error:
            if self.session.cause(error) is not Cause.MISSING:
                raise
            if not self.target.create:
                raise LoadError(
                    f"There is no table {self.target.name} in {self.session.address}. "
                    f"Create it, or give the sink create=True. The database says: {self.session.message(error)}"
                ) from None
            return None

    def _definition(self) -> str:
        session, columns = self.session, self.rows.columns
        key = [column_named(name, columns, "The sink's input") for name in self.target.key]
        lines = [f"{session.quote(name)} {session.type_for(type_, name in key)}" for name, type_ in columns.items()]
        return ", ".join([*lines, *([f"PRIMARY KEY ({session.names(key)})"] if key else [])])

    def _place(self) -> dict[str, str]:
        """The table's columns that get values, each with the records' name for it."""
        placed: dict[str, str] = {}
        for source in self.rows.columns:
            name = column_named(source, self.db_types, f"The table {self.target.name}")
            if (other := placed.setdefault(name, source)) != source:
                raise ConfigError(f'The columns "{other}" and "{source}" would both go into "{name}".')
        return placed

    def _column(self, name: str) -> str:
        source = column_named(name, self.rows.columns, "The sink's input")
        return next(column for column, other in self.placed.items() if other == source)

    def _load(self) -> Failures:
        session, names = self.session, self.session.names(self.placed)
        clearing = [f"DELETE FROM {self.table}"] if self.target.replaces and self.db_types else []
        is_staged = self.rows.count > 0 and (bool(self.key) or session.needs_stage(self.target.table))
        if self.placed:
            # A missing privilege or a read-only column shows here, where the database's words can quote no record.
            select = f"SELECT {names} FROM {self.table} WHERE 1 = 0"
            session.execute(f"INSERT INTO {self.table} ({names}) {session.overriding_identity} {select}")
        if is_staged:
            session.create_stage(self.table, list(self.placed), self.key)
        session.has_seen_records = True
        if not is_staged:
            session.execute_all(clearing)
            yield from self._send(self.table, list(self.placed)) if self.rows.count else ()
            return
        yield from self._send(session.stage, [ROW, *self.placed])
        session.finish_stage()
        yield from self._duplicates_by_collation()
        if self.version:
            stale = f"FROM {session.stage} AS s JOIN {self.table} AS t ON {self._match()} WHERE NOT {self._newer()}"
            self.ctx.metrics["stale"] = int(session.rows(f"SELECT count(*) {stale}")[0][0])
        positions = range(self.rows.count)
        parts = [positions[start : start + _ROWS_PER_TRANSFER] for start in positions[::_ROWS_PER_TRANSFER]]
        yield from session.transfer(self.target.table, self._statements, parts, clearing)

    def _send(self, table: str, columns: list[str]) -> Failures:
        assert self.rows.numbered
        query = screened(
            self.session, self.rows.numbered, self.rows.columns, self.placed, self.db_types, self.key, self.version
        )
        chunks = self.ctx.db.batches(query)
        # The next parcel is made while the database is busy with the last.
        with ThreadPoolExecutor(1) as helper:
            coming = helper.submit(self._parcel, chunks, columns)
            while parcel := coming.result():
                coming = helper.submit(self._parcel, chunks, columns)
                for record in parcel.problems.to_pylist():
                    reason, message = record[PROBLEM]
                    yield record[ROW], LoadError(message, reason=reason)
                yield from self._insert(table, columns, parcel)

    def _parcel(self, chunks: Iterator[pa.RecordBatch], columns: list[str]) -> Batch | None:
        gathered, size = [], 0
        while size < _BYTES_PER_BATCH and (chunk := next(chunks, None)) is not None:
            gathered.append(chunk)
            size += chunk.nbytes
        if not gathered:
            return None
        batch = pa.Table.from_batches(gathered)
        problems = batch.select([ROW, PROBLEM]).drop_null()
        if problems.num_rows:
            batch = batch.filter(batch[PROBLEM].is_null())
        return Batch(problems, batch[ROW], self.session.pack(batch.select(columns)) if batch.num_rows else ())

    def _insert(self, table: str, columns: list[str], parcel: Batch) -> Failures:
        def insert(part: range) -> None:
            self.session.insert(table, columns, parcel.rows[part.start : part.stop])

        for index, error in sift(self.session, range(len(parcel.positions)), insert):
            yield parcel.positions[index].as_py(), error

    def _duplicates_by_collation(self) -> Failures:
        """Keys that differ as text, such as "a" and "A", can be one key to the table."""
        if not any(self.db_types[name].type == TEXT for name in self.key):
            return
        session, key = self.session, self.session.names(self.key)
        # The empty part lends the union the table's collation.
        keys = (
            f"SELECT 0 AS {ROW}, {key} FROM {self.table} WHERE 1 = 0 UNION ALL SELECT {ROW}, {key} FROM {session.stage}"
        )
        counted = f"SELECT {ROW}, count(*) OVER (PARTITION BY {key}) AS etl_count FROM ({keys}) AS u"
        duplicates = [int(row) for (row,) in session.rows(f"SELECT {ROW} FROM ({counted}) AS c WHERE etl_count > 1")]
        session.unstage(duplicates)
        for row in duplicates:
            yield row, LoadError(duplicate_key_message(self.key), reason=DUPLICATE_KEY)

    def _statements(self, chosen: str) -> list[str]:
        """They move the rows of the stage, `s`, that meet a condition.

        `ON CONFLICT` and its kin are no use here: they differ in which unique keys they act on.
        """
        session, names = self.session, self.session.names
        select = f"SELECT {names(self.placed, 's.')} FROM {session.stage} AS s"
        insert = f"{session.insert_into} {self.table} ({names(self.placed)}) {session.overriding_identity} {select}"
        if not self.key:
            return [f"{insert} WHERE {chosen}"]
        absent = f"t.{session.quote(self.key[0])} IS NULL"
        statements = [f"{insert} LEFT JOIN {self.table} AS t ON {self._match()} WHERE {absent} AND {chosen}"]
        if others := [name for name in self.placed if name not in self.key]:
            condition = f"{chosen} AND {self._newer()}" if self.version else chosen
            statements.insert(0, session.update(self.table, others, self._match(), condition))
        return statements

    def _match(self) -> str:
        return " AND ".join(f"t.{name} = s.{name}" for name in map(self.session.quote, self.key))

    def _newer(self) -> str:
        assert self.version
        name, type_ = self.session.quote(self.version), self.db_types[self.version].type
        ours, theirs = (self.session.ordered(f"{side}.{name}", type_) for side in "st")
        return f"({theirs} IS NULL OR {ours} > {theirs})"
