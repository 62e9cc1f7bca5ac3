"""What the engine asks of a source and of a sink.

An `EtlError` from a connector involves no record: its message is shown in full, and it is fatal under any guard.
A sink gives the records that it refuses in its `Load`, or raises `Unisolated` if it cannot tell which they are.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

from etl_defs.connectors.context import Context
from etl_defs.connectors.refusals import Refusals
from etl_defs.connectors.secrets import without_passwords
from etl_defs.connectors.settings import resolve, variables_in
from etl_defs.contracts import Column
from etl_defs.files import Stream
from etl_defs.sql import Columns

Mode: TypeAlias = Literal["replace", "append", "upsert", "scd2", "per-run"]


class Connector(ABC):
    """Making one needs no credentials and no data."""

    @property
    def default_name(self) -> str | None:
        """What reports call its node, unless the author names it."""
        return None

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Its `system` and whatever else decides its behaviour, as JSON, with references left unresolved."""

    def describe(self) -> dict[str, Any]:
        """The settings for a plan, less any password that was written into them."""
        settings = {key: value for key, value in self.settings().items() if value is not None}
        return {key: without_passwords(value) if isinstance(value, str) else value for key, value in settings.items()}

    def texts(self) -> Iterator[str]:
        """The settings that may refer to parameters and environment variables."""
        return (value for value in self.settings().values() if isinstance(value, str))

    def environment(self) -> list[str]:
        return [name for text in self.texts() for name in variables_in(text)]

    def check(self, params: Mapping[str, Any]) -> None:
        """Raises a `ConfigError`, before the graph starts, if something that it needs is not set."""
        for text in self.texts():
            resolve(text, params)


@dataclass(frozen=True)
class Extract:
    """What a source has read."""

    query: str
    """It gives the same rows each time, so it reads staged files, or files that `fingerprints` watch."""
    count: int
    fingerprints: dict[str, Any] = field(default_factory=dict)
    schemaless: bool = False
    """Whether its columns are just the keys that its records happened to have."""


class Source(Connector):
    """The base of all sources, for type annotations. To write your own, use `FunctionSource`."""

    @abstractmethod
    def read(self, ctx: Context, wanted: Sequence[Column]) -> Extract:
        """`wanted` has the columns that the contracts below the source declare, if there are any."""

    def stream(self, ctx: Context, wanted: Sequence[Column]) -> Stream | None:
        """The records of `read` without staging them, if the source can give them so."""
        return None

    def fetch(self, ctx: Context, wanted: Sequence[Column], keys: str) -> Extract:
        """For a lookup: at least the records that match a row of the query `keys`, on all of its columns."""
        return self.read(ctx, wanted)


@dataclass(frozen=True)
class Rows:
    """The records for a sink, as queries on `ctx.db`."""

    query: str
    columns: Columns
    """Empty if there are no records and nothing declares their columns."""
    count: int
    numbered: str | None = None
    """For a sink that isolates: the same rows in the same order, with their position from 0 in `sql.ROW`."""
    tolerant: bool = True
    """False where one refusal fails the run, so that the sink may stop at the first."""
    inferred: frozenset[str] = frozenset()
    """The decimal columns whose size this run's values decided, so that the next run's may differ."""
    parquet: Path | None = None
    """For a sink that `takes_parquet`: a file with exactly these rows, if a pass has written one."""


@dataclass(frozen=True)
class Load:
    written: int
    refused: Refusals | None = None


class Sink(Connector):
    """The base of all sinks, for type annotations. To write your own, subclass `CustomSink`."""

    mode: Mode

    @property
    def isolates(self) -> bool:
        """Whether it can refuse single records and keep the others."""
        return False

    @property
    def takes_parquet(self) -> bool:
        """Whether it could deliver a finished Parquet file, compressed with Snappy, in place of writing its own."""
        return False

    @abstractmethod
    def write(self, ctx: Context, rows: Rows) -> AbstractContextManager[Load]:
        """Prepares the write on entry. Commits it on a clean exit, and otherwise leaves the old content."""

    def target(self, params: Mapping[str, Any]) -> str | None:
        """Where it writes, without credentials. No other sink may write where one replaces."""
        return None

    def loses_rows_below(self, column: str, param: str) -> bool:
        """Whether it replaces parts of its content, of which this watermark would bring only the changes."""
        return False

    def for_failed_records(self) -> Self:
        """The sink as it should work for dead letters and on a catch branch."""
        return self
