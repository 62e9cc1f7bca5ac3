"""One load of one table, up to its commit."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from etl_defs.connectors.base import Rows
from etl_defs.connectors.context import Context
from etl_defs.connectors.databases.column_types import DbType
from etl_defs.connectors.databases.destination import Destination
from etl_defs.connectors.databases.merging import merge_for, not_stored
from etl_defs.connectors.databases.record_checks import (
    DELETES,
    PROBLEM,
    checked_records,
    delete_condition,
    duplicate_key_message,
)
from etl_defs.connectors.databases.session import Session
from etl_defs.connectors.databases.stage import Stage, open_stage
from etl_defs.connectors.databases.transfer import RefusedRows, TransferWithoutSavepoints, transfer, transfer_row_by_row
from etl_defs.connectors.databases.write_options import WriteOptions
from etl_defs.connectors.refusals import DUPLICATE_KEY, Refusals
from etl_defs.errors import EtlError, LoadError
from etl_defs.sql import ROW, replacing, union_by_name
from etl_defs.sql.types import BIGINT, JSON, OPEN_DECIMAL, TEXT

_BYTES_PER_BATCH = 4 << 20

Failures = Generator[tuple[int, EtlError]]


class Batch(NamedTuple):
    """The records that one statement sends, and those that the checks took out."""

    problems: pa.Table
    rows: pa.Table
    packed: Any
    """The rows in the form in which they are sent."""


class Loading:
    """Rows go straight into the table, or through a stage where SQL must see them first."""

    def __init__(self, session: Session, table: Sequence[str], options: WriteOptions, rows: Rows, ctx: Context) -> None:
        self.session, self.options, self.rows, self.ctx = session, options, rows, ctx
        condition = options.delete_when if rows.columns else None
        self.delete_when = delete_condition(condition, rows.columns, ctx) if condition else None
        optional = self.delete_when.used(rows.columns) if self.delete_when else ()
        self.destination = Destination(session, table, options, rows, ctx, optional)
        self.merge = merge_for(self.destination)
        self.positions = range(rows.count)
        self._parts = [rows]
        self._stage_for_loops: Stage | None = None

    @property
    def needs_stage(self) -> bool:
        destination = self.destination
        return bool(
            destination.key or destination.scope or destination.audit or self.session.needs_stage(destination.parts)
        )

    def run(self, later: Iterable[Rows] = ()) -> Refusals:
        """Returns the records that failed. Where one is fatal, it stops at the first.

        Unless it `needs_stage`, `later` may bring more records with the same columns.
        """
        refused, destination = Refusals(self.ctx.db), self.destination
        advancing = self.session.advancing_sequences(destination.parts, destination.placed, self._records)
        with advancing, closing(self._load(later)) as failures:
            for row, error in islice(failures, None if self.rows.tolerant else 1):
                refused.add(row, error)
        self._report_counts()
        return refused

    def _records(self) -> str:
        return union_by_name([part.query for part in self._parts])

    def _report_counts(self) -> None:
        counts = self.merge.counts
        for name in ("inserted", "updated", "unchanged", "deleted"):
            self.ctx.metrics[name] = counts[name]
        self.ctx.metrics["unchanged"] += counts["stale"]
        if self.options.version:
            self.ctx.metrics["stale"] = counts["stale"]

    def _load(self, later: Iterable[Rows]) -> Failures:
        session, destination = self.session, self.destination
        stage = self._open_stage() if self.rows.count and self.needs_stage else None
        self._probe()
        session.has_seen_records = True
        if not stage:
            self._clear()
            if self.rows.count:
                yield from self._send_to_table(self.rows)
            for part in later:
                yield from self._send_to_table(self._appended(part))
            return
        yield from self._send(self.rows, stage.pack, stage.add)
        stage.finish({name: destination.compared_as(name) for name in destination.key})
        yield from self._duplicates_in_the_database(stage)
        yield from self._outside_the_scope(stage)
        self._clear()
        if session.has_savepoints:
            yield from transfer(stage, self.merge, self.positions)
        else:
            yield from TransferWithoutSavepoints(stage, self.merge, self.positions).run()

    def _appended(self, part: Rows) -> Rows:
        """With the positions that its records have among all."""
        start = sum(each.count for each in self._parts)
        self._parts.append(part)
        return replace(part, numbered=replacing(str(part.numbered), {ROW: f"{ROW} + {start}"}))

    def _open_stage(self) -> Stage:
        columns = {name: self.destination.db_types[name] for name in self.merge.columns}
        if self.delete_when:
            columns[DELETES] = DbType("bigint", BIGINT)
        return open_stage(self.session, self.destination.parts, columns, self.destination.key)

    def _probe(self) -> None:
        """A missing privilege, a read-only column or bad SQL shows here, where the error can quote no record."""
        session, destination, columns = self.session, self.destination, self.merge.columns
        if columns:
            into = f"INSERT INTO {destination.table} ({session.names(columns)}) {session.overriding_identity}"
            nulls = ", ".join(["NULL"] * len(columns))
            session.execute(f"{into} SELECT {nulls} FROM (SELECT 1 AS one) AS no_rows WHERE 1 = 0")
        if destination.scope and destination.db_types:
            # The condition must hold for the records too, so it can name no other columns.
            no_rows = f"SELECT {session.names(columns) or '*'} FROM {destination.table} WHERE 1 = 0"
            session.count(f"({no_rows}) AS records WHERE {destination.scope.text}", *destination.scope.values)

    def _clear(self) -> None:
        self.merge.counts["deleted"] += self.destination.clear()

    # Sending

    def _send_to_table(self, records: Rows) -> Failures:
        session, columns = self.session, self.merge.columns

        def insert(rows: Any) -> int:
            stored = session.insert(self.destination.table, columns, rows)
            if stored < len(rows) and not self.options.trust_triggers:
                raise not_stored()
            self.merge.counts["inserted"] += len(rows)
            return stored

        row_by_row = self._insert_row_by_row if self.merge.can_apply_row_by_row else None
        yield from self._send(records, lambda rows: session.pack(rows.select(columns)), insert, row_by_row)

    def _insert_row_by_row(self, rows: pa.Table) -> RefusedRows:
        """For rows on their way straight into the table, once many have been refused."""
        if not self._stage_for_loops:
            self._stage_for_loops = self._open_stage()
            self._stage_for_loops.finish({})
        stage = self._stage_for_loops
        yield from self._insert(rows, stage.pack(rows), stage.add, None)
        yield from transfer_row_by_row(stage, self.merge, range(rows[ROW][0].as_py(), rows[ROW][-1].as_py() + 1))

    def _send(
        self,
        records: Rows,
        pack: Callable[[pa.Table], Any],
        insert: Callable[[Any], int],
        row_by_row: Callable[[pa.Table], RefusedRows] | None = None,
    ) -> Failures:
        chunks = self.ctx.db.batches(checked_records(self.destination, records, self.delete_when, self.ctx.db))
        # The next batch is made while the database is busy with the last.
        with ThreadPoolExecutor(1) as helper:
            coming = helper.submit(_next_batch, chunks, pack)
            while batch := coming.result():
                coming = helper.submit(_next_batch, chunks, pack)
                for record in batch.problems.to_pylist():
                    reason, message = record[PROBLEM]
                    yield record[ROW], LoadError(message, reason=reason)
                yield from self._insert(batch.rows, batch.packed, insert, row_by_row)

    def _insert(
        self,
        rows: pa.Table,
        packed: Any,
        insert: Callable[[Any], int],
        row_by_row: Callable[[pa.Table], RefusedRows] | None,
    ) -> RefusedRows:
        """Isolation counts the batch's rows from 0, and the load goes by their positions among all records."""
        positions = rows[ROW]

        def attempt(part: range) -> None:
            insert(packed[part.start : part.stop])

        def the_rest(part: range) -> RefusedRows:
            assert row_by_row
            indexes = {position: index for index, position in enumerate(positions.to_pylist())}
            return ((indexes[position], error) for position, error in row_by_row(rows.slice(part.start)))

        for index, error in self.session.isolate(range(len(rows)), attempt, the_rest if row_by_row else None):
            yield positions[index].as_py(), error

    # Checks that need the database

    def _duplicates_in_the_database(self, stage: Stage) -> Failures:
        """Keys that differ as text, such as "a" and "A", or "1.5" and "1.50", can be one key to the table."""
        key = self.destination.key
        if not any(self.destination.db_types[name].type in (TEXT, OPEN_DECIMAL, JSON) for name in key):
            return
        counted = f"""
            SELECT {ROW}, count(*) OVER (PARTITION BY {self.session.names(key)}) AS etl_count
            FROM {self._as_in_the_table(stage, self.positions, key)}"""
        found = self.session.rows(f"SELECT {ROW} FROM ({counted}) AS counted WHERE etl_count > 1")
        yield from _taken_out(stage, found, LoadError(duplicate_key_message(key), reason=DUPLICATE_KEY))

    def _outside_the_scope(self, stage: Stage) -> Failures:
        """The next run for the same rows would not delete these, and so would write them twice."""
        scope = self.destination.scope
        if not scope:
            return
        error = LoadError(f"The record does not meet `{self.options.replace_where}`", reason="outside replace_where")
        for part in stage.parts(self.positions):
            records = self._as_in_the_table(stage, part, self.merge.columns)
            query = f"SELECT {ROW} FROM {records} WHERE CASE WHEN {scope.text} THEN 1 ELSE 0 END = 0"
            yield from _taken_out(stage, self.session.rows(query, *scope.values), error)

    def _as_in_the_table(self, stage: Stage, part: range, columns: Sequence[str]) -> str:
        """The empty part of the union lends the staged rows the table's collations."""
        rows, names = stage.select(part, columns), self.session.names(columns)
        return f"""(
            SELECT 0 AS {ROW}, {names} FROM {self.destination.table} WHERE 1 = 0
            UNION ALL SELECT {ROW}, {names} FROM {rows.relation} AS s WHERE {rows.condition}
        ) AS records"""


def _next_batch(chunks: Iterator[pa.RecordBatch], pack: Callable[[pa.Table], Any]) -> Batch | None:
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
    rows = rows.drop_columns(PROBLEM)
    return Batch(problems, rows, pack(rows) if rows.num_rows else ())


def _taken_out(stage: Stage, found: Sequence[tuple[Any, ...]], error: EtlError) -> Failures:
    positions = [int(row) for (row,) in found]
    stage.remove(positions)
    yield from ((position, error) for position in positions)
