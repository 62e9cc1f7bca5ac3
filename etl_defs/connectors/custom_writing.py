"""One run's calls of a `CustomSink`: in batches, retried, timed, and narrowed down to what it refuses."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from etl_defs.connectors.base import Load, Rows
from etl_defs.connectors.context import Context
from etl_defs.connectors.narrowing import narrow
from etl_defs.connectors.patience import Overdue, Watchdog, had_no_effect, is_passing, with_retries
from etl_defs.connectors.records import records_for_a_sink
from etl_defs.connectors.refusals import Refusals
from etl_defs.errors import CancelledError, EtlError, LoadError, Unisolated, withheld
from etl_defs.sql import Record

if TYPE_CHECKING:
    from etl_defs.connectors.custom import CustomSink


@dataclass
class Writing:
    sink: "CustomSink"
    ctx: Context
    watchdog: Watchdog
    _seen: int = 0

    def load_all(self, rows: Rows) -> Load:
        refused = Refusals(self.ctx.db)
        with self._telling("The sink did not take a batch within {} seconds, so it was not told to commit."):
            for row, error in self._failures(rows):
                refused.add(row, error)
                if not rows.tolerant:
                    return Load(0, refused)
        return Load(self._seen - len(refused), refused)

    def commit(self) -> None:
        with self._telling("The sink's commit did not end within {} seconds, and may yet succeed."):
            self.watchdog.call(partial(self.sink.commit, self.ctx))

    def roll_back(self) -> None:
        """It waits its turn behind a call that was abandoned. The run reports the error that called for it."""
        try:
            self.watchdog.call(partial(self.sink.rollback, self.ctx))
        except Exception as error:
            self.ctx.log.warning(withheld(error, LoadError, f"{self.ctx.node_id}: The rollback failed too").message)

    def _failures(self, rows: Rows) -> Iterator[tuple[int, EtlError]]:
        for batch in self.ctx.db.batches(rows.query, self.sink.batch_size):
            given = dict(enumerate(records_for_a_sink(batch, self.sink.isolates), self._seen))
            self._seen += len(given)
            yield from ((row, error) for row, error in given.items() if isinstance(error, EtlError))
            yield from self._load({row: record for row, record in given.items() if isinstance(record, dict)})

    def _load(self, batch: dict[int, Record]) -> Iterator[tuple[int, EtlError]]:
        sink, positions, records = self.sink, list(batch), list(batch.values())

        def once(part: range) -> None:
            with self.ctx.attempt() as ctx:
                if len(part) == 1 and sink.isolates:
                    self.watchdog.call(partial(sink.load_one, records[part.start], ctx))
                else:
                    self.watchdog.call(partial(sink.load, records[part.start : part.stop], ctx))

        def attempt(part: range) -> None:
            with_retries(partial(once, part), sink.retries, self._may_be_repeated)

        for index, error in narrow(range(len(records)), attempt, EtlError if sink.isolates else ()):
            yield positions[index], error

    @contextmanager
    def _telling(self, if_overdue: str) -> Iterator[None]:
        try:
            yield
        except Overdue:
            raise LoadError(if_overdue.format(self.sink.call_timeout)) from None
        except CancelledError:
            raise
        except EtlError as error:
            raise Unisolated(withheld(error, LoadError, "The sink refused its records")) from error

    def _may_be_repeated(self, error: BaseException) -> bool:
        """Only an upsert can take a batch twice."""
        if self.sink.mode == "upsert":
            return is_passing(error) and not isinstance(error, Overdue)
        return had_no_effect(error)
