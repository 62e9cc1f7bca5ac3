"""Sinks, and the rules for when they may commit."""

from collections.abc import Sequence

import pyarrow as pa

from etl_defs.connectors.base import Refusal
from etl_defs.database import BATCH_ROWS
from etl_defs.engine.accounting import check_counts, check_files
from etl_defs.engine.diagnosis import abort_of
from etl_defs.engine.failures import ERROR, error_array, failures_of
from etl_defs.engine.handle import Handle
from etl_defs.engine.routing import Fatal, route, rows_for
from etl_defs.engine.work import Work
from etl_defs.errors import LoadError
from etl_defs.graph.plan import Node
from etl_defs.graph.steps import Write
from etl_defs.spool import Spool
from etl_defs.sql import ROW

_STARVED = "Every record for this sink has failed, so it keeps its old content."


class Stopped(Exception):
    """The run was aborted elsewhere, so this sink must not commit."""


def write(work: Work, step: Write, records: Handle) -> Handle:
    if work.node.id == work.run.order.lead_sink:
        _refuse_starved_sinks(work)
    rows, numbered = rows_for(work, records, step.isolates)
    with step.sink.write(work.ctx, rows) as load:
        if load.refused:
            work.failures.append(_refused(work, numbered, load.refused))
        route(work)
        check_counts(work, records.count, load.written)
        check_files([records])
        if _replaces(work.node) and not load.written and (load.refused or records.starved):
            raise LoadError(_STARVED)
        if work.node.is_ordinary_sink and work.run.staging.aborted():
            raise Stopped
    work.outcome.written = load.written
    return Handle(records.query, load.written, records.columns)


def _refuse_starved_sinks(work: Work) -> None:
    """Before the first commit, so that the other sinks keep their old content too."""
    for node in filter(_replaces, work.run.plan.nodes.values()):
        above = work.run.staging.outcome(node.inputs[0].node)
        if above and above.output and above.output.starved:
            raise Fatal(abort_of(LoadError(_STARVED), node))


def _replaces(node: Node) -> bool:
    return node.is_ordinary_sink and isinstance(node.step, Write) and node.step.sink.mode == "replace"


def _refused(work: Work, numbered: Handle, refusals: Sequence[Refusal]) -> str:
    errors = Spool(work.db)
    for start in range(0, len(refusals), BATCH_ROWS):
        rows, causes = zip(*refusals[start : start + BATCH_ROWS], strict=True)
        errors.add(
            pa.table(
                {ROW: pa.array(rows, pa.int64()), ERROR: error_array(causes, LoadError, "The sink refused the record")}
            )
        )
    source = f"({numbered.query}) JOIN ({errors.finish()}) USING ({ROW}) ORDER BY {ROW}"
    return work.db.stage(failures_of(numbered, ERROR, source)).query
