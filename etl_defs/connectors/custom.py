"""A pipeline's own sources and sinks, written in Python."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby, islice
from typing import Any, TypeAlias

import pyarrow as pa
from pydantic import BaseModel

from etl_defs.connectors.base import Extract, Load, Mode, Refusal, Rows, Sink, Source
from etl_defs.connectors.context import Context
from etl_defs.connectors.narrowing import narrow
from etl_defs.connectors.patience import with_retries
from etl_defs.contracts import Column
from etl_defs.database import BATCH_ROWS
from etl_defs.errors import CancelledError, EtlError, ExtractError, LoadError, Unisolated, withheld
from etl_defs.spool import Spool, as_record, table_of
from etl_defs.sql import Record

Item: TypeAlias = Mapping[str, Any] | BaseModel | pa.RecordBatch | pa.Table


def function_name(function: Callable[..., object]) -> str:
    """Without the module, so that moving code does not change a plan."""
    return str(getattr(function, "__name__", type(function).__name__))


class FunctionSource(Source):
    """Reads what a function yields: records, or Arrow batches. After a passing fault it starts over."""

    def __init__(self, function: Callable[..., Iterable[Item]], *, retries: int = 3) -> None:
        self.function = function
        self.retries = retries

    def settings(self) -> dict[str, Any]:
        return {"system": "python", "function": function_name(self.function)}

    def read(self, ctx: Context, wanted: Sequence[Column]) -> Extract:
        spool = with_retries(lambda: self._spool(ctx), self.retries)
        return Extract(spool.finish(), spool.count, loose=True)

    def _spool(self, ctx: Context) -> Spool:
        spool = Spool(ctx.db)
        for are_batches, items in groupby(self._items(ctx), lambda item: isinstance(item, pa.RecordBatch | pa.Table)):
            if are_batches:
                for batch in items:
                    spool.add(batch)
            else:
                while records := list(map(as_record, islice(items, BATCH_ROWS))):
                    spool.add(table_of(records))
        return spool

    def _items(self, ctx: Context) -> Iterator[Item]:
        try:
            yield from ctx.given_to(self.function)()
        except EtlError as error:
            raise withheld(error, ExtractError, "The source's function failed") from error


class CustomSink(Sink):
    """Subclass it with `load`, and with `load_one` if it can tell good records from bad."""

    mode: Mode = "append"
    batch_size = BATCH_ROWS
    retries = 3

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

    @contextmanager
    def write(self, ctx: Context, rows: Rows) -> Iterator[Load]:
        try:
            with _blaming_the_batch():
                load = self._load_all(ctx, rows)
            yield load
            with _blaming_the_batch():
                self.commit(ctx)
        except BaseException:
            self._roll_back(ctx)
            raise

    def _load_all(self, ctx: Context, rows: Rows) -> Load:
        seen, refused = 0, list[Refusal]()
        for batch in ctx.db.batches(rows.query, self.batch_size):
            for row, error in self._load_batch(ctx, batch.to_pylist()):
                refused.append(Refusal(seen + row, error))
                if not rows.tolerant:
                    return Load(0, refused)
            seen += batch.num_rows
        return Load(seen - len(refused), refused)

    def _load_batch(self, ctx: Context, records: list[Record]) -> Iterable[tuple[int, EtlError]]:
        def attempt(part: range) -> None:
            if len(part) == 1 and self.isolates:
                with_retries(lambda: self.load_one(records[part.start], ctx), self.retries)
            else:
                with_retries(lambda: self.load(records[part.start : part.stop], ctx), self.retries)

        if self.isolates:
            return narrow(range(len(records)), attempt, EtlError)
        attempt(range(len(records)))
        return ()

    def _roll_back(self, ctx: Context) -> None:
        """The error that called for it is the one that the run reports."""
        try:
            self.rollback(ctx)
        except Exception as error:
            ctx.log.warning(withheld(error, LoadError, f"{ctx.node_id}: The rollback failed too").message)


@contextmanager
def _blaming_the_batch() -> Iterator[None]:
    try:
        yield
    except CancelledError:
        raise
    except EtlError as error:
        raise Unisolated(withheld(error, LoadError, "The sink refused its records")) from error
