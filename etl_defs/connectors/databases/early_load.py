"""A load that begins on another thread while its source is still being read. Only its sink can commit it."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue

from etl_defs.connectors.base import Rows
from etl_defs.connectors.context import Context
from etl_defs.connectors.databases.loading import Loading
from etl_defs.connectors.databases.session import Session
from etl_defs.connectors.refusals import Refusals

_CANCEL_EVERY_SECONDS = 0.2


class EarlyLoad:
    """Whatever goes wrong here is undone, and the sink then loads all records in its turn and meets it again."""

    def __init__(self, session: Session, ctx: Context, begin: Callable[[Rows, Context], Loading], access: str) -> None:
        self.session = session
        self._ctx, self._begin, self._access = ctx, begin, access
        self._parts: SimpleQueue[Rows | None] = SimpleQueue()
        self._offered: list[Rows] = []
        self._load: Future[Refusals | None] | None = None
        self._is_stopped = False

    def add(self, part: Rows) -> None:
        """The next records, which must be staged."""
        self._offered.append(part)
        if not _are_alike(part, self._offered[0]):
            self._stop()
        elif self._load:
            self._parts.put(part)
        else:
            self._ctx = replace(self._ctx, db=self._ctx.db.sibling(), metrics={})
            thread = ThreadPoolExecutor(1)
            self._load = thread.submit(self._run, part)
            thread.shutdown(wait=False)

    def finish(self, rows: Rows, ctx: Context) -> Refusals | None:
        """Waits for the load, and returns what was refused. None if the session does not hold exactly these `rows`."""
        # A source that has started over has offered too many.
        is_whole = sum(part.count for part in self._offered) == rows.count
        if self._load and is_whole and _are_alike(rows, self._offered[0]):
            self._parts.put(None)
            if (refused := self._load.result()) is not None and not self._is_stopped:
                ctx.metrics.update(self._ctx.metrics)
                return refused
        self._stop()
        return None

    def close(self) -> None:
        self._stop()
        if self._load:
            self._ctx.db.connection.close()

    def _run(self, first: Rows) -> Refusals | None:
        def load() -> Refusals | None:
            loading = self._begin(first, self._ctx)
            return None if loading.needs_stage else loading.run(self._later_parts())

        refused = None
        with suppress(Exception):
            refused = self.session.run(load, self._ctx.db, self._access, retries=0)
        if refused is None:
            self.session.close()
        return refused

    def _later_parts(self) -> Iterator[Rows]:
        while (part := self._parts.get()) and not self._is_stopped:
            yield part
        if self._is_stopped:
            raise CancelledError

    def _stop(self) -> None:
        self._is_stopped = True
        self._parts.put(None)
        while self._load and not self._load.done():
            self._ctx.db.connection.interrupt()
            with suppress(Exception):  # It may be connecting, or have just closed.
                self.session.cancel()
            with suppress(TimeoutError):
                self._load.result(_CANCEL_EVERY_SECONDS)
        self.session.close()


def _are_alike(rows: Rows, other: Rows) -> bool:
    """A column's type can depend on its values, and so differ between the parts and the whole."""
    return list(rows.columns.items()) == list(other.columns.items()) and rows.inferred == other.inferred
