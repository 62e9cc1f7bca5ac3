"""Where failed records go, how many may, and the envelope in which they travel."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple, TypeAlias, TypedDict

from etl_defs.connectors.base import Sink
from etl_defs.errors import ConfigError
from etl_defs.sql.types import BIGINT, TEXT, SqlType

GuardMode: TypeAlias = Literal["per-record", "circuit-breaker"]


@dataclass(frozen=True)
class Budget:
    max_count: int | None = None
    max_share: float | None = None

    def __post_init__(self) -> None:
        if (self.max_count or 0) < 0 or not 0 <= (self.max_share or 0) <= 1:
            raise ConfigError("A budget's max_count is 0 or more, and its max_share between 0 and 1.")

    def __bool__(self) -> bool:
        return self.max_count is not None or self.max_share is not None

    def overrun(self, failed: int, entered: int) -> str | None:
        """How the budget is exceeded, in words, if it is."""
        if self.max_count is not None and failed > self.max_count:
            return f"{failed} failed, and at most {self.max_count} may"
        if self.max_share is not None and failed and failed / max(entered, 1) > self.max_share:
            return f"{failed} of {entered} failed, and at most {self.max_share * 100:g}% may"
        return None


@dataclass(frozen=True)
class GuardPolicy:
    """The options of `Flow.guard`."""

    mode: GuardMode
    budget: Budget
    discard: bool
    include_raw_in_report: bool
    guard_snapshots: bool


@dataclass(frozen=True)
class DeadLetterSink:
    """Takes the envelopes of the records that one node rejects, under an id of its own and within a budget.

    Args:
        id: Its id in plans and on pages.
        sink: Where the envelopes are written.
        max_count: If more records fail, their envelopes are written and the run fails.
        max_share: The same for a share of the records that enter the node, from 0 to 1.
        purpose: One line for its page.

    Example:
        >>> rejects = DeadLetterSink("bad-orders", FileSink("rejected.parquet"), max_share=0.01)
        >>> orders.validate("valid", Order, dead_letter=rejects)
    """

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


class DeadLetterContext(TypedDict):
    nodeId: str
    recordId: str | None
    derivedFrom: list[str] | None


class DeadLetterError(TypedDict):
    type: str
    message: str
    stage: str
    nodeId: str
    reason: str
    context: DeadLetterContext


class DeadLetter(TypedDict):
    """The envelope of a rejected or caught record, as a dead-letter sink or a catch branch gets it.

    Attributes:
        raw: The record as it entered the node, as JSON. None if a whole node failed.
        error: Its type, message and reason, and the node in which it arose.
        pipeline: The pipeline's name.
        runId: The run's id.
        source: The file that the record came from.
        line: Its line in that file.
        lastConsumed: Where `raw` is None, the record to blame, if there is one.
        guardSnapshots: With `guard_snapshots=True`, the records that entered the guard and led to this one.

    Example:
        >>> def reason_of(envelope: DeadLetter) -> Record:
        ...     return {"reason": envelope["error"]["reason"]}
        >>> caught.apply("reasons", reason_of)
    """

    raw: str | None
    error: DeadLetterError
    pipeline: str
    runId: str
    source: str | None
    line: int | None
    lastConsumed: str | None
    guardSnapshots: list[str] | None


class FailureGroup(NamedTuple):
    """The envelopes that share a node and a reason, with the message of one of them."""

    node: str
    reason: str
    envelopes: int
    example: str


ENVELOPE_COLUMNS = {
    "raw": TEXT,
    "error": SqlType(
        'STRUCT("type" VARCHAR, message VARCHAR, stage VARCHAR, nodeId VARCHAR, reason VARCHAR, '
        "context STRUCT(nodeId VARCHAR, recordId VARCHAR, derivedFrom VARCHAR[]))"
    ),
    "pipeline": TEXT,
    "runId": TEXT,
    "source": TEXT,
    "line": BIGINT,
    "lastConsumed": TEXT,
    "guardSnapshots": SqlType.list_of(TEXT),
}
