"""Runs stages over their records once: counts what each has stopped, and keeps what has failed and what has passed."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.database import BATCH_ROWS, Database
from etl_defs.engine.failures.queries import Split
from etl_defs.engine.handle import Draft, Handle
from etl_defs.engine.passes import query as sql
from etl_defs.engine.passes.feed import Feed, feeding
from etl_defs.engine.passes.parts import Parts
from etl_defs.engine.passes.stage import Stage, in_bulk
from etl_defs.engine.passes.timing import READING, WRITING, work_by_stage
from etl_defs.files import staging
from etl_defs.sql import FILE, Columns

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
    is_idle = not any(stage.counts or stage.changes_columns for stage in stages)
    if isinstance(source, Feed):
        return _as_read(db, source, stages) if is_idle and not wanted.draft else _staged(db, source, stages, wanted)
    if (text := staging.file_behind(db, source.query)) and in_bulk(stages)[1]:
        return db.with_enough_memory(lambda: _fed_again(db, text, source, stages, wanted))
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


def _as_read(db: Database, feed: Feed, stages: Sequence[Stage]) -> Scanned:
    """Where there is nothing to compute, the batches need not pass through DuckDB."""
    [(query, count)] = staging.stage(db, feed.batches(), ())
    last = stages[-1].output if stages else feed.records
    output = replace(last, query=query, count=count, hidden=Handle.of(db, query, count).hidden)
    return Scanned(output, [Tally(count, 0, 0, 0, None)] * len(stages), {READING: 1.0})


def _fed_again(db: Database, text: Path, records: Handle, stages: Sequence[Stage], wanted: Wanted) -> Scanned:
    """Staged text comes back as Arrow batches, so that it too is converted in bulk."""
    with feeding(db, staging.stream_again(text, [*records.columns, *records.hidden])) as feed:
        return _staged(db, feed, stages, wanted)


def _staged(db: Database, source: Handle | Feed, stages: Sequence[Stage], wanted: Wanted) -> Scanned:
    records = source.records if isinstance(source, Feed) else source
    last = stages[-1].output if stages else records
    types = db.columns(source.sample if isinstance(source, Feed) else source.query)
    hidden = sql.hidden_types(last.hidden if wanted.hidden else (), types)
    if isinstance(source, Feed):
        quicker, added = in_bulk(stages)
        query = sql.pass_query(source.table(added), types, quicker, last.columns | hidden, list(added))
    else:
        query = sql.pass_query(source.query, types, stages, last.columns | hidden)
    size = _batch_size(db, source, len(last.columns))

    counts, started, writing = _Counts(stages), time.process_time(), 0.0
    with closing(Parts(db, last.columns, hidden, query.failing, draft=wanted.draft)) as parts:
        with _profiling(db, wanted) as profile:
            for batch in db.batches(query.sql, size, at_least_one=True):
                before = time.thread_time()
                counts.add(batch)
                parts.add(batch)
                writing += time.thread_time() - before
        passed, failing = parts.finish()

    work = work_by_stage(profile)
    work[WRITING] += writing
    # A reader's own threads are in no operator's time.
    work[READING] += max(0, time.process_time() - started - sum(work.values()))

    def readable(rows: str, columns: Columns) -> str:
        return source.with_paths(rows) if isinstance(source, Feed) and FILE in columns else rows

    failing = {number: readable(rows, query.failing[number]) for number, rows in failing.items()}
    found = Handle.of(db, readable(passed, hidden), parts.passed.count)
    output = replace(
        last,
        query=found.query,
        count=found.count,
        columns=found.columns,
        hidden=found.hidden,
        draft=Draft(parts.passed.path.name, found.query) if parts.is_draft else None,
        depth=0,
        shuffled=False,
        fingerprints={},
    )
    return Scanned(output, [counts.tally(number, failing.get(number)) for number in range(len(stages))], work)


def _batch_size(db: Database, source: Handle | Feed, width: int) -> int:
    """Fewer rows where they are wide, or where the first ones hold long values."""
    weight = source.bytes_per_row if isinstance(source, Feed) else 0
    if isinstance(source, Handle) and source.count > 4 * _ROWS_TO_WEIGH:
        first = db.batches(f"FROM ({source.query}) LIMIT {_ROWS_TO_WEIGH}")
        weight = sum(batch.nbytes for batch in first) // _ROWS_TO_WEIGH
    return max(1, min(_ROWS_PER_BATCH, _BYTES_PER_BATCH // max(1, weight, 16 * width)))


def _profiling(db: Database, wanted: Wanted) -> AbstractContextManager[dict[str, Any]]:
    return db.profiling() if wanted.profile else nullcontext({})
