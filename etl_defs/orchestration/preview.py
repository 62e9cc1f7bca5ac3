"""Shows the records that come out of one node, and writes nothing."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyarrow as pa

from etl_defs.connectors.base import Connector, Load, Mode, Rows, Sink
from etl_defs.connectors.context import Context
from etl_defs.errors import ConfigError
from etl_defs.graph.excerpt import excerpt
from etl_defs.graph.pipeline import DerivedPipeline, Pipeline
from etl_defs.orchestration.launch import launch, raise_if_failed
from etl_defs.plan.failures import FailureGroup
from etl_defs.report.model import GraphRunReport


class Preview(NamedTuple):
    records: pa.Table
    total: int
    """How many records there are without the limit."""
    failures: list[FailureGroup]
    report: GraphRunReport


def preview(
    pipeline: Pipeline,
    node_id: str,
    params: Mapping[str, object] | None = None,
    limit: int | None = 20,
    *,
    connectors: Mapping[str, Connector] | None = None,
) -> pa.Table:
    """Gives the records that come out of a node, as an Arrow table.

    Only the nodes that it needs run, on all their records. No sink is written and no watermark moves. Records that
    fail on the way are left out, even where they would end a real run.

    Args:
        pipeline: What `@pipeline` has declared.
        node_id: The node. For a sink, the records are those that it would get.
        params: Values for the pipeline's parameters. Those that only sinks need may be left out.
        limit: The most records to give, or None for all.
        connectors: Replacements for its connectors, by node id.

    Raises:
        EtlError: A fatal error on the way to the node.

    Example:
        >>> etl.preview(orders, "valid", {"day": "2026-03-02"}, limit=5).to_pandas()
    """
    result = look_at(pipeline, node_id, params or {}, limit, connectors=connectors)
    raise_if_failed(result.report)
    return result.records


def look_at(
    pipeline: Pipeline,
    node_id: str,
    params: Mapping[str, object],
    limit: int | None,
    *,
    connectors: Mapping[str, Connector] | None = None,
    show_values: bool = False,
) -> Preview:
    """Returns whatever the run's status. Raises only for a pipeline or node that is wrongly declared or named."""
    if limit is not None and limit < 0:
        raise ConfigError("The limit must be 0 or more.")
    sample, failures = _Sample(limit), list[FailureGroup]()
    plan = excerpt(pipeline.plan(connectors), node_id, sample, lambda: _Summary(failures))
    part = DerivedPipeline(pipeline.name, pipeline.declare, derived=plan)
    report = launch(part, params, preview=True, report_config={"show_values": show_values})
    return Preview(sample.records, sample.total, failures, report)


class _PreviewSink(Sink):
    mode: Mode = "upsert"

    def settings(self) -> dict[str, Any]:
        return {"system": "preview"}


class _Sample(_PreviewSink):
    def __init__(self, limit: int | None) -> None:
        self.records, self.total, self._limit = pa.table({}), 0, limit

    @contextmanager
    def write(self, ctx: Context, rows: Rows) -> Iterator[Load]:
        first = ctx.db.connection.sql(f"FROM ({rows.query}) LIMIT {rows.count if self._limit is None else self._limit}")
        self.records, self.total = first.to_arrow_table().select(list(rows.columns)), rows.count
        yield Load(rows.count)


class _Summary(_PreviewSink):
    def __init__(self, failures: list[FailureGroup]) -> None:
        self._failures = failures

    @contextmanager
    def write(self, ctx: Context, rows: Rows) -> Iterator[Load]:
        groups = f"""
            SELECT error.nodeId, error.reason, count(*), arg_min(error.message, coalesce(line, 0))
            FROM ({rows.query}) GROUP BY 1, 2 ORDER BY 3 DESC, 2
        """
        self._failures += (FailureGroup(*row) for row in ctx.db.rows(groups))
        yield Load(rows.count)
