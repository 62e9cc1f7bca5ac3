"""The report of a run. It holds counts, categories and ids, and never a record's values."""

import os
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, WithJsonSchema
from pydantic.alias_generators import to_camel

MOST_LISTED = 100
"""How many caught errors a guard lists, and how many ids an error."""

Kind: TypeAlias = Literal["source", "transform", "lookup", "join", "sink", "try-catch"]
Instant: TypeAlias = Annotated[
    datetime,
    PlainSerializer(lambda at: f"{at.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z", when_used="json"),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]


def _optional() -> Any:
    """A key that is left out, rather than null, when it does not apply."""
    return Field(default=None, exclude_if=lambda value: value is None)


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        json_schema_serialization_defaults_required=True,
        use_attribute_docstrings=True,
        extra="forbid",
    )


class ErrorContext(Model):
    record_id: str | None = _optional()
    derived_from: list[str] | None = _optional()
    """The first 100 ids of the source records that contributed."""


class RunError(Model):
    type: str
    message: str
    stage: str | None = None
    """The short name of the node where the error was born."""
    node_id: str | None = None
    context: ErrorContext | None = _optional()


class CaughtError(RunError):
    raw: str | None = _optional()
    """The record as JSON, only from a guard with `include_raw_in_report`."""


class Counts(Model):
    extracted: int = 0
    """Records in."""
    written: int = 0
    """Records out; for a sink, those that it committed."""
    rejected: int = 0
    """Records sent to the node's dead-letter sink."""
    caught: int = 0


class NodeReport(Counts):
    id: str
    kind: Kind
    name: str
    rejected_reasons: dict[str, int] = {}
    caught_errors: list[CaughtError] = []
    """A guard's first 100."""
    started_at: Instant | None = None
    """Null if no record reached the node."""
    finished_at: Instant | None = None
    """Null if the node did not complete."""
    duration_ms: float = 0


class Edge(Model):
    source: str = Field(alias="from")
    target: str = Field(alias="to")


class GraphRunReport(Model):
    """What a run did, in counts that add up. It holds no value of any record.

    Its attributes are the keys of its JSON form, in snake case.

    Example:
        >>> report = run(orders)
        >>> report.status, report.written, report.rejected_reasons
        ('partial', 7, {'amount:type': 1})
    """

    report_schema_version: Literal[4] = 4
    run_id: str
    pipeline: str
    status: Literal["success", "partial", "failed"]
    """`partial` if any record was rejected or caught."""
    ok: bool
    env: str
    version: str | None
    started_at: Instant
    finished_at: Instant
    duration_ms: float
    nodes: list[NodeReport]
    edges: list[Edge]
    params: dict[str, Any]
    extracted: int
    """The sum over the sources."""
    written: int
    """The sum over the sinks."""
    rejected: int
    rejected_reasons: dict[str, int]
    metrics: dict[str, int | float | str]
    node_reports: dict[str, Any]
    error: RunError | None

    @classmethod
    def of(
        cls,
        *,
        run_id: str,
        pipeline: str,
        started_at: datetime,
        params: dict[str, Any],
        error: RunError | None,
        nodes: list[NodeReport],
        edges: list[Edge],
        metrics: Mapping[str, int | float | str],
        node_reports: dict[str, Any],
    ) -> Self:
        """The report of a run that ends now, with its status and totals worked out from its nodes."""
        finished_at = datetime.now(UTC)
        extracted = sum(node.extracted for node in nodes if node.kind == "source")
        written = sum(node.written for node in nodes if node.kind == "sink")
        reasons = Counter[str]()
        for node in nodes:
            reasons.update(node.rejected_reasons)
        return cls(
            run_id=run_id,
            pipeline=pipeline,
            status="failed" if error else "partial" if any(n.rejected or n.caught for n in nodes) else "success",
            ok=error is None,
            env=os.environ.get("ETL_ENV") or "dev",
            version=os.environ.get("ETL_RELEASE") or None,
            started_at=started_at,
            finished_at=finished_at,
            duration_ms=milliseconds(started_at, finished_at),
            nodes=nodes,
            edges=edges,
            params=params,
            extracted=extracted,
            written=written,
            rejected=sum(node.rejected for node in nodes),
            rejected_reasons=dict(reasons),
            metrics={"extracted": extracted, "written": written, **metrics},
            node_reports=node_reports,
            error=error,
        )

    def node(self, id: str) -> NodeReport:
        """Gives one node's counts and times.

        Args:
            id: The node's id. Inside a sub-pipeline it is `instance/node`.

        Example:
            >>> report.node("valid").rejected
            1
        """
        return {node.id: node for node in self.nodes}[id]

    @property
    def caught(self) -> int:
        """The records that all guards caught."""
        return sum(node.caught for node in self.nodes)

    def to_json(self) -> str:
        """Gives the JSON that `etl run` prints.

        Example:
            >>> Path("report.json").write_text(report.to_json())
        """
        return self.model_dump_json(indent=2)


def milliseconds(start: datetime, end: datetime) -> float:
    return round((end - start).total_seconds() * 1000, 1)
