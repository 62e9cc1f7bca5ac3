"""Sinks, and the rules for when they may commit."""

from dataclasses import replace

from etl_defs.engine.accounting import check_counts, check_files
from etl_defs.engine.diagnosis import abort_of
from etl_defs.engine.handle import Handle
from etl_defs.engine.loading import inferred_decimals, refused_among, rows_for
from etl_defs.engine.routing import Fatal, route, tolerates_failures
from etl_defs.engine.signals import signals_held
from etl_defs.engine.work import Work
from etl_defs.errors import LoadError
from etl_defs.graph.plan import Node
from etl_defs.graph.steps import Write

_STARVED = "Every record for this sink has failed, so it keeps its old content."


class Stopped(Exception):
    """The run was aborted elsewhere, so this sink must not commit."""


def write(work: Work, step: Write, records: Handle) -> Handle:
    if work.node.id == work.run.order.lead_sink:
        _refuse_starved_sinks(work)
    rows, fixed = rows_for(work.db, records, step.sink, tolerant=tolerates_failures(work))
    rows = replace(rows, inferred=inferred_decimals(records, work.node.columns))
    with step.sink.write(work.ctx, rows) as load:
        if load.refused:
            work.failures.append(refused_among(work.db, fixed, load.refused))
            route(work)
        check_counts(work, records.count, load.written)
        check_files([records])
        if _replaces(work.node) and not load.written and (load.refused or records.starved):
            raise LoadError(_STARVED)
        if work.node.is_ordinary_sink and work.run.staging.aborted():
            raise Stopped
        work.until_saved.enter_context(signals_held())  # What is committed must be reported.
    work.outcome.written = load.written
    if not load.refused:
        route(work)  # An empty dead-letter sink completes last, since it may share a database that has one writer.
    return Handle(records.query, load.written, records.columns)


def _refuse_starved_sinks(work: Work) -> None:
    """Before the first commit, so that the other sinks keep their old content too."""
    for node in filter(_replaces, work.run.plan.nodes.values()):
        above = work.run.staging.outcome(node.inputs[0].node)
        if above and above.output and above.output.starved:
            raise Fatal(abort_of(LoadError(_STARVED), node))


def _replaces(node: Node) -> bool:
    return node.is_ordinary_sink and isinstance(node.step, Write) and node.step.sink.mode == "replace"
