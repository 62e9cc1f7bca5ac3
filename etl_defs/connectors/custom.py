"""A pipeline's own sources and sinks, written in Python."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from typing import Any, TypeAlias

import pyarrow as pa
from pydantic import BaseModel

from etl_defs.connectors.base import Extract, Load, Mode, Rows, Sink, Source
from etl_defs.connectors.bisection import bisect_failures
from etl_defs.connectors.context import Context
from etl_defs.connectors.cursor import Cursor
from etl_defs.connectors.databases.watermark import Watermark
from etl_defs.connectors.frames import from_frame, library_of
from etl_defs.connectors.records import records_for_a_sink
from etl_defs.connectors.refusals import Refusals
from etl_defs.connectors.retries import (
    CallTimeout,
    Watchdog,
    check_retry_options,
    had_no_effect,
    is_transient,
    with_retries,
)
from etl_defs.contracts import Column
from etl_defs.contracts.records import preserved, wishes_of
from etl_defs.database import BATCH_ROWS
from etl_defs.errors import CancelledError, ConfigError, EtlError, ExtractError, LoadError, Unisolated, redacted
from etl_defs.spool import RECORDS_PER_BATCH, Spool, as_record, table_of
from etl_defs.sql import Record

Item: TypeAlias = Mapping[str, Any] | BaseModel | pa.RecordBatch | pa.Table

_ROWS_WATCHED = 1000


def function_name(function: Callable[..., object]) -> str:
    """Without the module, so that moving code does not change a plan."""
    return str(getattr(function, "__name__", type(function).__name__))


class FunctionSource(Source):
    """Reads what a Python function yields: dicts, pydantic models, Arrow batches, or pandas or Polars frames.

    Args:
        function: Yields the records, from the first each time that it is called. If it has a parameter named `ctx`, it
            gets the `Context`.
        watermark: Makes the source incremental. The function finds where to start, which is the watermark less the
            lookback, in `ctx.params`.
        timeout: The longest wait for the next record, in seconds. With one, the function runs in a thread of its own.
        retries: How often to call it afresh after a lost connection, a timeout or a busy HTTP server.

    Raises:
        ConfigError: `function` is not callable.

    Example:
        def tickets(ctx):
            yield from requests.get(URL, params={"day": ctx.params["day"]}, timeout=30).json()

        g.source("tickets", FunctionSource(tickets))
    """

    def __init__(
        self,
        function: Callable[..., Iterable[Item]],
        *,
        watermark: Watermark | None = None,
        timeout: float | None = None,
        retries: int = 3,
    ) -> None:
        if not callable(function):
            raise ConfigError("A FunctionSource takes the function itself, not its result: leave out the brackets.")
        check_retry_options(timeout, retries)
        self.function = function
        self.watermark = watermark
        self.timeout = timeout
        self.retries = retries

    def settings(self) -> dict[str, Any]:
        watermark = self.watermark and self.watermark.settings()
        return {"system": "python", "function": function_name(self.function), "watermark": watermark}

    def read(self, ctx: Context, wanted: Sequence[Column]) -> Extract:
        if not self.watermark:
            return self._read_all(ctx, wanted)
        cursor = Cursor(self.watermark, ctx)
        return cursor.advanced(self._read_all(cursor.context(), wanted))

    def _opener(self, ctx: Context) -> Callable[[], Iterable[Item]]:
        """What starts one attempt. An `EtlError` from this method is shown in full, unlike one from its result."""
        return ctx.given_to(self.function)

    def _read_all(self, ctx: Context, wanted: Sequence[Column]) -> Extract:
        restarts, wishes = _Restarts(), wishes_of(wanted)

        def attempt() -> Spool:
            spool = Spool(ctx.db, wishes)
            with Watchdog(self.timeout) as watchdog, ctx.attempt() as own:
                batches = _batches(watchdog.with_heartbeat(self._items(own, restarts)))
                while (batch := watchdog.call(lambda: next(batches, None))) is not None:
                    if isinstance(batch, list):
                        spool.add(table_of(preserved(batch, wanted), wishes), may_wait=True)
                    else:
                        spool.add(batch)
            return spool

        try:
            spool = with_retries(attempt, self.retries)
        except CallTimeout:
            limits = f"timeout={self.timeout}, retries={self.retries}"
            raise ExtractError(f"The source's function did not answer in time ({limits}).") from None
        return Extract(spool.finish(), spool.count, schemaless=True)

    def _items(self, ctx: Context, restarts: "_Restarts") -> Iterator[Item]:
        open_items = self._opener(ctx)
        try:
            is_whole = yield from restarts.watch(iter(as_items(open_items())))
        except EtlError as error:
            raise redacted(error, ExtractError, "The source's function failed") from error
        if not is_whole:
            raise ExtractError(
                "The source's function lost its connection or timed out, and cannot start over: called again, it did "
                "not yield its first record. Have it begin anew each time, or retry inside it and say retries=0."
            )


def as_items(result: Any) -> Iterable[Item]:
    """A whole table or frame is one item. Iterating over it would give its columns."""
    is_whole = isinstance(result, pa.RecordBatch | pa.Table) or library_of(result)
    items: Iterable[Item] = [result] if is_whole else result
    return items


class _Restarts:
    """Tells a function that starts over from one that goes on where it failed, whose rest would pass for all."""

    def __init__(self) -> None:
        self._iterators: list[Iterator[Item]] = []
        self._first: str | None = None

    def watch(self, items: Iterator[Item]) -> Generator[Item, None, bool]:
        """Returns whether the first record of all came by. It is known by its first field, as others may change."""
        if items in self._iterators:
            return False
        self._iterators.append(items)
        for item in map(from_frame, items):
            values = _first_field(item)
            self._first = self._first or next(iter(values), None)
            yield item
            if self._first in values:
                yield from map(from_frame, items)
                return True
        return self._first is None


def _first_field(item: Item) -> list[str]:
    if isinstance(item, pa.RecordBatch | pa.Table):
        return [repr(value) for value in item.column(0)[:_ROWS_WATCHED]] if item.num_columns else []
    return [repr(value) for value in islice(as_record(item).values(), 1)]


def _batches(items: Iterator[Item]) -> Iterator[pa.RecordBatch | pa.Table | list[Record]]:
    for are_batches, alike in groupby(items, lambda item: isinstance(item, pa.RecordBatch | pa.Table)):
        if are_batches:
            yield from alike
        else:
            while records := list(map(as_record, islice(alike, RECORDS_PER_BATCH))):
                yield records


class CustomSink(Sink):
    """The base of your own sinks. Write `load`, and also `load_one` if the sink can refuse single records.

    Attributes:
        mode: What the sink does to old content, for plans, watermarks and replay: "append", "upsert" or "replace".
        batch_size: The most records in one call of `load`.
        retries: How often a `load` is repeated that did not arrive, or, for an upsert, that met any transient fault.
        call_timeout: The seconds that one call may take. One that takes longer may yet succeed, so it is not repeated.

    Example:
        class Crm(CustomSink):
            def load(self, records, ctx):
                requests.post(URL, json=records, timeout=30).raise_for_status()
    """

    mode: Mode = "append"
    batch_size = BATCH_ROWS
    retries = 3
    call_timeout: float | None = None

    @abstractmethod
    def load(self, records: list[Record], ctx: Context) -> None:
        """Takes a batch of records.

        Args:
            records: At most `batch_size` dicts.
            ctx: The run's parameters, log and counters.

        Raises:
            EtlError: The batch is refused, and none of it was taken.
        """

    def load_one(self, record: Record, ctx: Context) -> None:
        """Takes one record of a batch that `load` refused.

        Args:
            record: The record.
            ctx: The run's parameters, log and counters.

        Raises:
            EtlError: The record is refused, and fails alone.
        """
        raise NotImplementedError

    def commit(self, ctx: Context) -> None:
        """Makes what was loaded final."""

    def rollback(self, ctx: Context) -> None:
        """Undoes what was loaded."""

    @property
    def isolates(self) -> bool:
        return type(self).load_one is not CustomSink.load_one

    def settings(self) -> dict[str, Any]:
        return {"system": "python", "class": type(self).__name__, "mode": self.mode}

    def check(self, params: Mapping[str, Any]) -> None:
        super().check(params)
        check_retry_options(self.call_timeout, self.retries)

    @contextmanager
    def write(self, ctx: Context, rows: Rows) -> Iterator[Load]:
        with Watchdog(self.call_timeout) as watchdog:
            calls = _SinkCalls(self, ctx, watchdog)
            try:
                with calls.translating_errors(
                    "The sink did not take a batch within {} seconds, so it was not told to commit."
                ):
                    load = calls.load_all(rows)
                yield load
                with calls.translating_errors("The sink's commit did not end within {} seconds, and may yet succeed."):
                    watchdog.call(partial(self.commit, ctx))
            except BaseException:
                calls.roll_back()
                raise


@dataclass
class _SinkCalls:
    """One run's calls of a `CustomSink`: in batches, timed, retried, and halved down to what it refuses."""

    sink: CustomSink
    ctx: Context
    watchdog: Watchdog

    def load_all(self, rows: Rows) -> Load:
        refused, seen = Refusals(self.ctx.db), 0
        for batch in self.ctx.db.batches(rows.query, self.sink.batch_size):
            for index, error in self._failures(list(records_for_a_sink(batch, self.sink.isolates))):
                refused.add(seen + index, error)
                if not rows.tolerant:
                    return Load(0, refused)
            seen += batch.num_rows
        return Load(seen - len(refused), refused)

    def roll_back(self) -> None:
        """It waits its turn behind a call that was abandoned. The run reports the error that called for it."""
        try:
            self.watchdog.call(partial(self.sink.rollback, self.ctx))
        except Exception as error:
            self.ctx.log.warning(redacted(error, LoadError, f"{self.ctx.node_id}: The rollback failed too").message)

    @contextmanager
    def translating_errors(self, if_timed_out: str) -> Iterator[None]:
        try:
            yield
        except CallTimeout:
            raise LoadError(if_timed_out.format(self.sink.call_timeout)) from None
        except CancelledError:
            raise
        except EtlError as error:
            raise Unisolated(redacted(error, LoadError, "The sink refused its records")) from error

    def _failures(self, batch: list[Record | EtlError]) -> Iterator[tuple[int, EtlError]]:
        """An error in the batch stands for a record that Python cannot hold."""
        yield from ((index, error) for index, error in enumerate(batch) if isinstance(error, EtlError))
        positions = [index for index, record in enumerate(batch) if isinstance(record, dict)]
        records = [record for record in batch if isinstance(record, dict)]

        def attempt(part: range) -> None:
            with_retries(lambda: self._load(records[part.start : part.stop]), self.sink.retries, self._may_be_repeated)

        for index, error in bisect_failures(range(len(records)), attempt, EtlError if self.sink.isolates else ()):
            yield positions[index], error

    def _load(self, records: list[Record]) -> None:
        with self.ctx.attempt() as ctx:
            if len(records) == 1 and self.sink.isolates:
                self.watchdog.call(partial(self.sink.load_one, records[0], ctx))
            else:
                self.watchdog.call(partial(self.sink.load, records, ctx))

    def _may_be_repeated(self, error: BaseException) -> bool:
        """Only an upsert can take a batch twice."""
        if self.sink.mode == "upsert":
            return is_transient(error) and not isinstance(error, CallTimeout)
        return had_no_effect(error)
