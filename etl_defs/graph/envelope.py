"""The envelope in which a failed record travels, to a dead-letter sink or down a catch branch."""

from typing import TypedDict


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
    raw: str | None
    error: DeadLetterError
    pipeline: str
    runId: str
    source: str | None
    line: int | None
    lastConsumed: str | None
    guardSnapshots: list[str] | None


ENVELOPE_COLUMNS = {
    "raw": "VARCHAR",
    "error": 'STRUCT("type" VARCHAR, message VARCHAR, stage VARCHAR, nodeId VARCHAR, reason VARCHAR, '
    "context STRUCT(nodeId VARCHAR, recordId VARCHAR, derivedFrom VARCHAR[]))",
    "pipeline": "VARCHAR",
    "runId": "VARCHAR",
    "source": "VARCHAR",
    "line": "BIGINT",
    "lastConsumed": "VARCHAR",
    "guardSnapshots": "VARCHAR[]",
}
