"""Runs stages over their records once: counts what each has stopped, and keeps what has failed and what has passed."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.database import BATCH_ROWS, Database
from etl_defs.engine.failures.queries import Split
from etl_defs.engine.handle import Draft, Handle
from etl_defs.engine.passes import query as sql
from etl_defs.engine.passes.feed import Feed
from etl_defs.engine.passes.stage import Stage
from etl_defs.engine.passes.timing import READING, WRITING, work_by_stage
from etl_defs.engine.passes.writer import Writer, carried
from etl_defs.sql import FILE, ROW, Columns
from etl_defs.sql.types import BIGINT

_ROWS_PER_BATCH = 30_720
_BYTES_PER_BATCH = 8_000_000
_ROWS_TO_WEIGH = 256


@dataclass(frozen=True)
class Wanted:
    """What those below a pass need of it."""

    draft: bool = False
    """Whether a sink would deliver its result, if that were a Parquet file without hidden columns."""
    hidden: bool = True
    profile: bool = False
    """Whether its time is to be divided."""


class Tally(NamedTuple):
    """What one stage has done."""

    passed: int
    failed: int
    filtered: int
    unmatched: int
    failing: str | None
    """The records that failed, with the stage's evidence."""


class Scanned(NamedTuple):
    output: Handle
    tallies: list[Tally]
    work: Mapping[int, float]
    """Seconds of computing, by the keys of `timing`."""


def split(db: Database, records: Handle, stages: Sequence[Stage]) -> Split:
    """A pass within one node."""
    with db.keeping_join_sides():
        output, tallies, _ = scan(db, records, stages, Wanted())
    failing = ((stage, tally.failing) for stage, tally in zip(stages, tallies, strict=True))
    return Split(output, [failures for stage, rows in failing if rows for failures in stage.explain(rows)])


def scan(db: Database, source: Handle | Feed, stages: Sequence[Stage], wanted: Wanted) -> Scanned:
    """The result stays a view if the stages are cheap to run again, and is staged otherwise."""
    if isinstance(source, Feed):
        return _staged(db, source, stages, wanted)
    is_idle = not any(stage.counts or stage.changes_columns for stage in stages)
    # A sink that reads a filter's view decodes only the rows that are left.
    needs_draft = wanted.draft and not (source.draft_file or is_idle or any(stage.filters for stage in stages))
    if all(stage.is_cheap for stage in stages) and not needs_draft:
        return db.with_enough_memory(lambda: _as_view(db, source, stages, wanted))
    return db.with_enough_memory(lambda: _staged(db, source, stages, wanted))


class _Counts:
    def __init__(self, stages: Sequence[Stage]) -> None:
        self.rows = 0
        self.stops: Counter[int] = Counter()
        self._unmatched = {number: 0 for number, stage in enumerate(stages) if stage.unmatched}

    def add(self, batch: pa.RecordBatch) -> None:
        self.rows += batch.num_rows
        if batch[sql.STOP].null_count < batch.num_rows:
            found = pc.value_counts(batch[sql.STOP].drop_null()).to_pylist()
            self.stops.update({each["values"]: each["counts"] for each in found})
        for number in self._unmatched:
            self._unmatched[number] += batch[sql.unmatched_at(number)].true_count

    def tally(self, number: int, failing: str | None = None) -> Tally:
        stopped = sum(count for code, count in self.stops.items() if code <= sql.filtered_at(number))
        failed, filtered = self.stops[sql.failed_at(number)], self.stops[sql.filtered_at(number)]
        return Tally(self.rows - stopped, failed, filtered, self._unmatched.get(number, 0), failing)


def _as_view(db: Database, records: Handle, stages: Sequence[Stage], wanted: Wanted) -> Scanned:
    """The stages still run once here, on no more columns than they read, so that they are counted and can fail."""
    counts, work = _Counts(stages), defaultdict[int, float](float)
    if any(stage.counts for stage in stages):
        with _profiling(db, wanted) as profile:
            for batch in db.batches(sql.pass_query(records.query, {}, stages, None).sql, 4 * _ROWS_PER_BATCH):
                counts.add(batch)
        work = work_by_stage(profile)
    else:
        counts.rows = records.count

    query, tallies, depth = records.query, [], records.depth
    for number, stage in enumerate(stages):
        tally = counts.tally(number)
        failing = db.stage(sql.failing_view(query, stage), BATCH_ROWS).query if tally.failed else None
        tallies.append(tally._replace(failing=failing))
        view = sql.passing_view(query, stage, stops_any=bool(tally.failed or tally.filtered))
        query, depth = view, max([depth, *(each.depth for each in stage.consults)]) + (view != query)
    if not stages:
        return Scanned(records, [], work)
    consulted = [each for stage in stages for each in stage.consults]
    output = replace(
        stages[-1].output,
        query=query,
        count=tallies[-1].passed,
        depth=depth,
        shuffled=records.shuffled or bool(consulted),
        fingerprints={path: mark for each in (records, *consulted) for path, mark in each.fingerprints.items()},
        draft=records.draft,
    )
    return Scanned(output, tallies, work)


def _staged(db: Database, source: Handle | Feed, stages: Sequence[Stage], wanted: Wanted) -> Scanned:
    records = source.records if isinstance(source, Feed) else source
    last, types = stages[-1].output if stages else records, db.columns(source.query)
    is_draft = wanted.draft and bool(last.columns) and all(carried(each) == each for each in last.columns.values())
    hidden = sql.types_of({}, last.hidden if wanted.hidden else (), types)
    files: list[Columns] = [{**last.columns, **hidden} or {ROW: BIGINT}]
    if is_draft:
        files = [last.columns, hidden] if hidden else [last.columns]
    query = sql.pass_query(source.query, types, stages, {**last.columns, **hidden})

    size = _batch_size(db, source, len(last.columns))
    counts, started, writing = _Counts(stages), time.process_time(), 0.0
    with ExitStack() as stack:

        def writer(columns: Columns, **options: int) -> Writer:
            return stack.enter_context(closing(Writer(db.new_file(), columns, **options)))  # type: ignore[arg-type]

        passed = [(writer(columns, draft=is_draft and columns is files[0]), list(columns)) for columns in files]
        failed = {number: writer(columns, rows_per_group=BATCH_ROWS) for number, columns in query.failing.items()}
        with _profiling(db, wanted) as profile:
            for batch in db.batches(query.sql, size, at_least_one=True):
                before = time.thread_time()
                counts.add(batch)
                _part(batch, passed, failed)
                writing += time.thread_time() - before
        staged = [each.finish() for each, _ in passed]
        failing = {number: each.finish().query for number, each in failed.items() if each.count}

    work = work_by_stage(profile)
    work[WRITING] += writing
    # A reader's own threads are in no operator's time.
    work[READING] += max(0, time.process_time() - started - sum(work.values()))

    def readable(rows: str, columns: Columns) -> str:
        return source.with_paths(rows) if isinstance(source, Feed) and FILE in columns else rows

    tallies = [
        counts.tally(number, readable(failing[number], query.failing[number]) if number in failing else None)
        for number in range(len(stages))
    ]
    rows = readable("FROM " + " POSITIONAL JOIN ".join(f"({each.query})" for each in staged), hidden)
    found = Handle.of(db, rows, staged[0].count)
    draft = Draft(staged[0].name, rows) if is_draft else None
    output = replace(last, query=rows, count=found.count, columns=found.columns, hidden=found.hidden, draft=draft)
    return Scanned(replace(output, depth=0, shuffled=False, fingerprints={}), tallies, work)


def _batch_size(db: Database, source: Handle | Feed, width: int) -> int:
    """Fewer rows where they are wide, or where the first ones hold long values."""
    weight = source.bytes_per_row if isinstance(source, Feed) else 0
    if isinstance(source, Handle) and source.count > 4 * _ROWS_TO_WEIGH:
        first = db.batches(f"FROM ({source.query}) LIMIT {_ROWS_TO_WEIGH}")
        weight = sum(batch.nbytes for batch in first) // _ROWS_TO_WEIGH
    return max(1, min(_ROWS_PER_BATCH, _BYTES_PER_BATCH // max(1, weight, 16 * width)))


def _profiling(db: Database, wanted: Wanted) -> AbstractContextManager[dict[str, Any]]:
    return db.profiling() if wanted.profile else nullcontext({})


def _part(batch: pa.RecordBatch, passed: Sequence[tuple[Writer, list[str]]], failed: Mapping[int, Writer]) -> None:
    stops = batch[sql.STOP]
    for number, writer in failed.items():
        lists = batch[sql.failing_at(number)]
        if lists.null_count < batch.num_rows:
            writer.add(_copied(pa.RecordBatch.from_struct_array(lists.flatten())))
    for number, (writer, names) in enumerate(passed):
        rows = pa.record_batch({ROW: stops}) if names == [ROW] else batch.select(names)
        if stops.null_count < batch.num_rows:
            writer.add(rows.filter(stops.is_null()))
        else:
            writer.add(_copied(rows) if number else rows)


def _copied(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Any part of a batch from DuckDB keeps all of it in memory, and a writer gathers small parts for long."""
    return pa.concat_batches([rows])
