"""A pipeline's own sources and sinks, written in Python."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby, islice
from typing import Any, TypeAlias

import pyarrow as pa
from pydantic import BaseModel

from etl_defs.connectors.base import Extract, Load, Mode, Rows, Sink, Source
from etl_defs.connectors.context import Context
from etl_defs.connectors.custom_writing import Writing
from etl_defs.connectors.patience import Overdue, Watchdog, check_patience, with_retries
from etl_defs.contracts import Column
from etl_defs.contracts.records import preserved
from etl_defs.database import BATCH_ROWS
from etl_defs.errors import ConfigError, EtlError, ExtractError, withheld
from etl_defs.spool import Spool, as_record, table_of
from etl_defs.sql import Record

Item: TypeAlias = Mapping[str, Any] | BaseModel | pa.RecordBatch | pa.Table

_ROWS_WATCHED = 1000


def function_name(function: Callable[..., object]) -> str:
    """Without the module, so that moving code does not change a plan."""
    return str(getattr(function, "__name__", type(function).__name__))


class FunctionSource(Source):
    """Reads what a function yields: records, or Arrow batches.

    `timeout` is the longest wait for the next one, in seconds. After a passing fault it starts over, `retries` times.
    """

    def __init__(
        self, function: Callable[..., Iterable[Item]], *, timeout: float | None = None, retries: int = 3
    ) -> None:
        if not callable(function):
            raise ConfigError("A FunctionSource takes the function itself, not its result: leave out the brackets.")
        check_patience(timeout, retries)
        self.function = function
        self.timeout = timeout
        self.retries = retries

    def settings(self) -> dict[str, Any]:
        return {"system": "python", "function": function_name(self.function)}

    def read(self, ctx: Context, wanted: Sequence[Column]) -> Extract:
        restarts = _Restarts()

        def attempt() -> Spool:
            spool = Spool(ctx.db)
            with Watchdog(self.timeout) as watchdog, ctx.attempt() as own:
                batches = _batches(watchdog.hearing(self._items(own, restarts)), wanted)
                while (batch := watchdog.call(lambda: next(batches, None))) is not None:
                    spool.add(batch)
            return spool

        try:
            spool = with_retries(attempt, self.retries)
        except Overdue:
            limits = f"timeout={self.timeout}, retries={self.retries}"
            raise ExtractError(f"The source's function did not answer in time ({limits}).") from None
        return Extract(spool.finish(), spool.count, loose=True)

    def _items(self, ctx: Context, restarts: "_Restarts") -> Iterator[Item]:
        try:
            is_whole = yield from restarts.watch(iter(ctx.given_to(self.function)()))
        except EtlError as error:
            raise withheld(error, ExtractError, "The source's function failed") from error
        if not is_whole:
            raise ExtractError(
                "The source's function lost its connection or timed out, and cannot start over: called again, it did "
                "not yield its first record. Have it begin anew each time, or retry inside it and say retries=0."
            )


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
        for item in items:
            values = _first_field(item)
            self._first = self._first or next(iter(values), None)
            yield item
            if self._first in values:
                yield from items
                return True
        return self._first is None


def _first_field(item: Item) -> list[str]:
    if isinstance(item, pa.RecordBatch | pa.Table):
        return [repr(value) for value in item.column(0)[:_ROWS_WATCHED]] if item.num_columns else []
    return [repr(value) for value in islice(as_record(item).values(), 1)]


def _batches(items: Iterator[Item], wanted: Sequence[Column]) -> Iterator[pa.RecordBatch | pa.Table]:
    for are_batches, alike in groupby(items, lambda item: isinstance(item, pa.RecordBatch | pa.Table)):
        if are_batches:
            yield from alike
        else:
            while records := list(map(as_record, islice(alike, BATCH_ROWS))):
                yield table_of(preserved(records, wanted))


class CustomSink(Sink):
    """Subclass it with `load`, and with `load_one` if it can tell good records from bad."""

    mode: Mode = "append"
    batch_size = BATCH_ROWS
    retries = 3
    call_timeout: float | None = None
    """The seconds that one call of a method may take. One that takes longer may yet succeed, so it is not repeated."""

    @abstractmethod
    def load(self, records: list[Record], ctx: Context) -> None:
        """Takes all of the records or, by raising an `EtlError`, none."""

    def load_one(self, record: Record, ctx: Context) -> None:
        """Takes one record of a batch that `load` refused, or refuses it by raising an `EtlError`."""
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
        check_patience(self.call_timeout, self.retries)

    @contextmanager
    def write(self, ctx: Context, rows: Rows) -> Iterator[Load]:
        with Watchdog(self.call_timeout) as watchdog:
            writing = Writing(self, ctx, watchdog)
            try:
                load = writing.load_all(rows)
                yield load
                writing.commit()
            except BaseException:
                writing.roll_back()
                raise
