"""Where records enter and leave a graph."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from etl_defs.connectors.base import Sink, Source
from etl_defs.contracts import Column
from etl_defs.database import Database
from etl_defs.graph.steps.base import Step
from etl_defs.graph.steps.catching import Budget
from etl_defs.sql import Columns


@dataclass(frozen=True)
class Read(Step):
    operation = "source"
    kind = "source"

    source: Source
    wanted: tuple[Column, ...] = ()
    """The columns that the contracts straight below it declare."""
    defers_faults: bool = False
    """Whether every path below it leads malformed rows to a contract, where they fail."""

    @property
    def purpose(self) -> str:
        return "Reads records"

    @property
    def connector(self) -> Source:
        return self.source

    def shape(self, db: Database, inputs: Sequence[Columns]) -> None:
        return None


@dataclass(frozen=True)
class Write(Step):
    operation = "sink"
    kind = "sink"

    sink: Sink

    @property
    def purpose(self) -> str:
        return "Writes records"

    @property
    def isolates(self) -> bool:
        return self.sink.isolates

    @property
    def connector(self) -> Sink:
        return self.sink


@dataclass(frozen=True)
class DeadLetterSink:
    """Takes the envelopes of the records that one node rejects. Past a maximum, the run fails."""

    id: str
    sink: Sink
    _: KW_ONLY
    max_count: int | None = None
    max_share: float | None = None
    purpose: str = "Keeps the rejected records"

    def __post_init__(self) -> None:
        Budget(self.max_count, self.max_share)

    @property
    def budget(self) -> Budget:
        return Budget(self.max_count, self.max_share)
