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
from etl_defs.connectors.databases.column_types import ANY, DbTypes, column_named
from etl_defs.connectors.databases.connection import Cause
from etl_defs.connectors.databases.screening import DUPLICATE_KEY, PROBLEM, duplicate_key_message, screened
from etl_defs.connectors.databases.session import Session
from etl_defs.connectors.refusals import Refusals, Refused
from etl_defs.errors import ConfigError, EtlError, LoadError
from etl_defs.sql import ROW, quote
from etl_defs.sql.types import JSON, OPEN_DECIMAL, TEXT, UUID, SqlType

_BYTES_PER_BATCH = 4 << 20
_ROWS_PER_TRANSFER = 1_000_000
"""Keeps each statement well within a timeout."""
_TRUST = "If that is by design, give the sink trust_triggers=True"

Failures = Generator[tuple[int, EtlError]]


@dataclass(frozen=True)
class Target:
    """The sink's options, as they are in this run."""

    table: Sequence[str]
    replaces: bool
    key: Sequence[str]
    version: str | None
    create: bool
    trust_triggers: bool

    @property
    def name(self) -> str:
        return ".".join(self.table)


class Batch(NamedTuple):
    """Rows that are sent in one statement, with their positions, and the records that screening took out."""

    problems: pa.Table
    positions: pa.ChunkedArray
    rows: Any


class Loading:
    """Rows go straight into the table, or through a stage, `s`, where they must meet those of the table, `t`."""

    def __init__(self, session: Session, target: Target, rows: Rows, ctx: Context) -> None:
        self.session, self.target, self.rows, self.ctx = session, target, rows, ctx
        self.table = session.table(target.table)
        self.db_types = self._open()
        self.placed = self._place()
        self.key = [self._column(name) for name in target.key if self.placed]
        self.version = self._column(target.version) if target.version and self.placed else None
        audit = session.audit(target.table) if self.db_types else None
        self.audit = None if target.trust_triggers else audit
        self.is_staged = rows.count > 0 and bool(self.key or audit or session.needs_stage(target.table))

    def run(self) -> Refusals:
        """Returns the records that failed. Where one is fatal, it stops at the first."""
        refused = Refusals(self.ctx.db)
        with self.session.advancing_sequences(self.target.table, list(self.placed)), closing(self._load()) as failures:
            for row, error in islice(failures, None if self.rows.tolerant else 1):
                refused.add(row, error)
        return refused

    # The table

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
        if target.replaces and (obstacle := self._delete_obstacle()):
            raise LoadError(f"Cannot replace the rows of {target.name}: {obstacle}.")
        return db_types

    def _delete_obstacle(self) -> str | None:
        session, table = self.session, self.target.table
        if doubt := session.hidden_dependents(table):
            return f"deleting them might change other tables through foreign keys, and {doubt}, or use an upsert"
        if dependents := session.dependents(table):
            return f"deleting them would change {', '.join(dependents)} through a foreign key. Use an upsert"
        if not self.target.trust_triggers and (triggers := session.delete_triggers(table)):
            return f"deleting them would run {', '.join(triggers)}, which may change other tables. {_TRUST}"
        return None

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
        text_keys = [name for name in key if session.type_for(columns[name]) == session.type_for(TEXT)]

        def declared(name: str) -> str:
            if name in text_keys:
                return session.key_text(len(text_keys))
            if name in self.rows.inferred:
                largest = self.ctx.db.value(f"SELECT max(abs({quote(name)})) FROM ({self.rows.query})")
                return session.open_decimal(columns[name], whole_digits=len(str(int(largest or 0))))
            return session.type_for(columns[name])

        lines = [f"{session.quote(name)} {declared(name)}" for name in columns]
        if key:
            lines.append(f"PRIMARY KEY ({session.names(key)})")
        return ", ".join(lines)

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

    def _compared_as(self, name: str) -> SqlType:
        """A time in a column of text is still compared as a time."""
        type_, given = self.db_types[name].type, self.rows.columns[self.placed[name]]
        return given if type_ in (TEXT, ANY) and (given.is_temporal or given == UUID) else type_

    # The load

    def _load(self) -> Failures:
        session, names = self.session, self.session.names(self.placed)
        if self.placed:
            # A missing privilege or a read-only column shows here, where the database's words can quote no record.
            select = f"SELECT {names} FROM {self.table} WHERE 1 = 0"
            session.execute(f"INSERT INTO {self.table} ({names}) {session.overriding_identity} {select}")
        if self.is_staged:
            session.create_stage(self.target.table, {name: self.db_types[name] for name in self.placed}, self.key)
        session.has_seen_records = True
        if not self.is_staged:
            self._clear()
            yield from self._send(self.table, list(self.placed)) if self.rows.count else ()
            return
        yield from self._send(session.stage, [ROW, *self.placed])
        session.finish_stage(self.table, {name: self._compared_as(name) for name in self.key})
        yield from self._duplicates_in_the_database()
        if self.version:
            self.ctx.metrics["stale"] = session.count(f"{self._matched()} WHERE NOT {self._newer()}")
        positions = range(self.rows.count)
        parts = [positions[start : start + _ROWS_PER_TRANSFER] for start in positions[::_ROWS_PER_TRANSFER]]
        yield from session.transfer(self.target.table, self._clear, self._move, parts)

    def _clear(self) -> None:
        if not self.target.replaces or not self.db_types:
            return
        self.session.clear(self.target.table)
        if self.audit and self.session.count(self.table):
            raise LoadError(
                f"Cannot replace the rows of {self.target.name}: a policy or a trigger keeps some from being deleted."
            )

    def _send(self, table: str, columns: list[str]) -> Failures:
        assert self.rows.numbered
        query = screened(
            self.session, self.rows.numbered, self.rows.columns, self.placed, self.db_types, self.key, self.version
        )
        chunks = self.ctx.db.batches(query)
        # The next batch is made while the database is busy with the last.
        with ThreadPoolExecutor(1) as helper:
            coming = helper.submit(self._next_batch, chunks, columns)
            while batch := coming.result():
                coming = helper.submit(self._next_batch, chunks, columns)
                for record in batch.problems.to_pylist():
                    reason, message = record[PROBLEM]
                    yield record[ROW], LoadError(message, reason=reason)
                yield from self._insert(table, columns, batch)

    def _next_batch(self, chunks: Iterator[pa.RecordBatch], columns: list[str]) -> Batch | None:
        gathered, size = [], 0
        while size < _BYTES_PER_BATCH and (chunk := next(chunks, None)) is not None:
            gathered.append(chunk)
            size += chunk.nbytes
        if not gathered:
            return None
        rows = pa.Table.from_batches(gathered)
        problems = rows.select([ROW, PROBLEM]).drop_null()
        if problems.num_rows:
            rows = rows.filter(rows[PROBLEM].is_null())
        return Batch(problems, rows[ROW], self.session.pack(rows.select(columns)) if rows.num_rows else ())

    def _insert(self, table: str, columns: list[str], batch: Batch) -> Failures:
        def insert(part: range) -> None:
            stored = self.session.insert(table, columns, batch.rows[part.start : part.stop])
            if stored < len(part) and not self.target.trust_triggers:
                raise _not_stored()

        for index, error in self.session.isolate(range(len(batch.positions)), insert):
            yield batch.positions[index].as_py(), error

    def _duplicates_in_the_database(self) -> Failures:
        """Keys that differ as text, such as "a" and "A", or "1.5" and "1.50", can be one key to the table."""
        if not any(self.db_types[name].type in (TEXT, OPEN_DECIMAL, JSON) for name in self.key):
            return
        session, key = self.session, self.session.names(self.key)
        # The empty part of the union lends it the table's collation.
        query = f"""
            SELECT {ROW} FROM (
                SELECT {ROW}, count(*) OVER (PARTITION BY {key}) AS etl_count FROM (
                    SELECT 0 AS {ROW}, {key} FROM {self.table} WHERE 1 = 0
                    UNION ALL SELECT {ROW}, {key} FROM {session.stage}
                ) AS keyed
            ) AS counted WHERE etl_count > 1"""
        duplicates = [int(row) for (row,) in session.rows(query)]
        session.unstage(duplicates)
        for row in duplicates:
            yield row, LoadError(duplicate_key_message(self.key), reason=DUPLICATE_KEY)

    # From the stage to the table

    def _move(self, chosen: str) -> None:
        """Moves the rows of the stage that meet a condition.

        `ON CONFLICT` and its kin are no use here: they differ in which unique keys they act on.
        """
        session, names, audit = self.session, self.session.names, self.audit
        before = session.number(audit.row_counter) if audit else 0
        new = f"{session.stage} AS s WHERE {chosen}"
        if self.key:
            self._update(chosen)
            is_absent = f"t.{session.quote(self.key[0])} IS NULL"
            new = f"{session.stage} AS s LEFT JOIN {self.table} AS t ON {self._match()} WHERE {is_absent} AND {chosen}"
        expected = session.count(new) if audit else 0
        into = f"{session.insert_into} {self.table} ({names(self.placed)}) {session.overriding_identity}"
        session.execute(f"{into} SELECT {names(self.placed, 's.')} FROM {new}")
        if audit and session.number(audit.row_counter) - before < expected:
            raise _not_stored()

    def _update(self, chosen: str) -> None:
        session, audit = self.session, self.audit
        columns = [name for name in self.placed if name not in self.key]
        if not columns:
            return
        condition = f"{chosen} AND {self._newer()}" if self.version else chosen
        outdated = f"{self._matched()} WHERE {condition} AND {session.differs(columns)}"
        expected = session.count(outdated) if audit else 0
        updated = session.update(self.table, columns, self._match(), condition)
        # A trigger may change values on their way in, so they are compared only where the count proves nothing.
        if audit and (updated < expected or not audit.counts_updates) and session.count(outdated):
            raise _not_stored()

    def _match(self) -> str:
        return " AND ".join(f"t.{name} = s.{name}" for name in map(self.session.quote, self.key))

    def _matched(self) -> str:
        return f"{self.session.stage} AS s JOIN {self.table} AS t ON {self._match()}"

    def _newer(self) -> str:
        assert self.version
        name, type_ = self.session.quote(self.version), self._compared_as(self.version)
        ours, theirs = (self.session.ordered(f"{side}.{name}", type_) for side in "st")
        return f"({theirs} IS NULL OR {ours} > {theirs})"


def _not_stored() -> Refused:
    message = (
        f"The table did not keep the record: a trigger, a rule or a policy dropped it or sent it elsewhere. {_TRUST}"
    )
    return Refused(message, "not stored", "a trigger, rule or policy that drops rows (see trust_triggers)")
