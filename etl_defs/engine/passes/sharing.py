"""The first node of a pass runs it for all of its nodes, and leaves each of the others its share in staging.

Each still routes its own failures and is held to its own budget, in its own op. A pass only computes, so if the run
stops at one of its nodes, it is as if those below had never been part of it.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import duckdb
from pydantic import BaseModel

from etl_defs.connectors.base import Sink
from etl_defs.engine.context import StepContext
from etl_defs.engine.evaluation.unconverted import unconverted_in
from etl_defs.engine.handle import Handle
from etl_defs.engine.outcome import Outcome
from etl_defs.engine.passes.feed import Feed
from etl_defs.engine.passes.scan import Scanned, Wanted, scan
from etl_defs.engine.passes.stage import CannotShare, Stage
from etl_defs.engine.passes.timing import WRITING
from etl_defs.errors import EtlError
from etl_defs.plan.model import Node, Outlet, Plan
from etl_defs.plan.step import Step

_MOST_NODES = 40
"""DuckDB takes more than linear time to plan a deep query."""


@dataclass(frozen=True)
class RowStep(Step):
    """A step that looks at one record at a time, in SQL, and so can share a pass with those around it."""

    def stages(self, *arguments: Any, **options: Any) -> Sequence[Stage]:
        """Takes what `execute` does. For records in flight that it must see first, it raises `CannotShare`."""
        raise NotImplementedError

    def execute(self, context: StepContext, records: Handle, *consulted: Handle) -> Handle:
        return lead(context, records, self.stages(context, records, *consulted), *consulted)


class Share(BaseModel):
    """What a pass has done for one node."""

    seconds: float
    output: Handle | None = None
    """None for the sink whose draft it has written."""
    failures: list[Handle] = []
    filtered: int = 0
    unmatched: int = 0


class SharedPassFailed(Exception):
    """Nothing shows which node is to blame. So the first runs alone, and the next one leads the others."""


@dataclass
class _Member:
    node: Node
    stages: Sequence[Stage]
    output: Handle
    seconds: float = 0

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started


def share_or_execute(context: StepContext, execute: Callable[[], Handle | None]) -> Handle | None:
    """Takes the node's share of an earlier node's pass, or else has `execute` run it."""
    if text := context.run.staging.read(_key(context.node)):
        share = Share.model_validate_json(text)
        context.run.staging.fetch(share.output, *share.failures)
        context.outcome.shared_seconds += share.seconds
        if share.output:
            return _take(context, share)
    try:
        return execute()
    except SharedPassFailed:
        context.runs_alone = True
        return execute()


def lead(context: StepContext, source: Handle | Feed, stages: Sequence[Stage], *consulted: Handle) -> Handle:
    """Runs the node's stages, and with them those of as many nodes below it as can follow."""
    plan, records = context.run.plan, source.records if isinstance(source, Feed) else source
    members = [_member(context.node, stages, records, *consulted)]
    sample = source.sample if isinstance(source, Feed) else None
    while not context.runs_alone and len(members) < _MOST_NODES:
        if not (follower := _follower(context, members[-1], sample if members[-1].output.as_read else None)):
            break
        members.append(follower)
    sink = _sink_of_draft(plan, members[-1].node)
    wanted = Wanted(draft=sink is not None, hidden=_needs_hidden(plan, members[-1].node), profile=bool(members[1:]))

    try:
        started = time.perf_counter()
        with context.db.keeping_join_sides():
            scanned = scan(context.db, source, [stage for member in members for stage in member.stages], wanted)
        seconds = time.perf_counter() - started
        shares = _shares(members, scanned, source.count, seconds)
    except duckdb.InterruptException:
        raise
    except (duckdb.Error, CannotShare) as error:
        if members[1:]:
            raise SharedPassFailed from error
        raise

    others = dict(zip((member.node.id for member in members[1:]), shares[1:], strict=True))
    writing = _part_of(seconds, scanned, [WRITING])
    if sink and scanned.output.draft_file and not records.draft_file:
        others[sink.id] = Share(seconds=writing)
    else:
        shares[-1].seconds += writing
    for id, share in others.items():
        _leave(context, plan.nodes[id], share)
        context.outcome.shared_seconds -= share.seconds
    return _take(context, shares[0])


def _member(node: Node, stages: Sequence[Stage], *inputs: Handle) -> _Member:
    output = stages[-1].output if stages else inputs[0].in_flight(as_read=inputs[0].as_read)
    unconverted = unconverted_in(output, node.step, inputs if node.inputs else ())
    return _Member(node, stages, replace(output, unconverted=unconverted))


def _follower(context: StepContext, above: _Member, sample: str | None) -> _Member | None:
    """The one node that reads `above`, if it works row by row and all else that it reads is finished."""
    run, outlet = context.run, Outlet(above.node.id)
    below = run.plan.consumers.get(outlet, [])
    if len(below) != 1:
        return None
    [node] = below
    if not isinstance(node.step, RowStep) or node.inputs[0] != outlet:
        return None
    outcomes = [None if each.catch else run.staging.outcome(each.node) for each in node.consulted]
    consulted = [outcome.output for outcome in outcomes if outcome and outcome.output]
    if len(consulted) < len(outcomes):
        return None
    started = time.perf_counter()
    own = StepContext(run, node, context.user_context, Outcome(started_at=context.outcome.started_at), sample=sample)
    try:
        run.staging.fetch(*consulted)
        stages = node.step.stages(own, above.output, *consulted)
    except duckdb.InterruptException:
        raise
    except (CannotShare, EtlError, duckdb.Error):
        return None  # Its own op will meet any error again.
    return replace(_member(node, stages, above.output, *consulted), seconds=time.perf_counter() - started)


def _sink_of_draft(plan: Plan, node: Node) -> Node | None:
    """A sink that takes Parquet, and is likely to get the node's records as they are."""
    for below in plan.consumers.get(Outlet(node.id), []):
        step = below.step
        if isinstance(step.connector, Sink) and step.connector.takes_parquet:
            return below
        passes_on = step.validates and below.columns == node.columns is not None
        if (passes_on or (step.keeps_columns and not step.filters)) and (sink := _sink_of_draft(plan, below)):
            return sink
    return None


def _needs_hidden(plan: Plan, node: Node) -> bool:
    """Lines and lineage are for failures, which a sink that takes all records or none does not have."""
    return any(below.step.kind != "sink" or below.step.isolates for below in plan.consumers.get(Outlet(node.id), []))


def _shares(members: Sequence[_Member], scanned: Scanned, count: int, seconds: float) -> list[Share]:
    shares, first = [], 0
    for member in members:
        numbers = range(first, first + len(member.stages))
        first, tallies = numbers.stop, scanned.tallies[numbers.start : numbers.stop]
        with member.timed():
            failing = ((stage, tally.failing) for stage, tally in zip(member.stages, tallies, strict=True))
            failures = [query for stage, rows in failing if rows for query in stage.explain(rows)]
        count = tallies[-1].passed if tallies else count
        output = scanned.output if member is members[-1] else replace(member.output, count=count)
        shares.append(
            Share(
                seconds=member.seconds + _part_of(seconds, scanned, numbers),
                output=output,
                failures=[Handle(query, 0, {}) for query in failures],
                filtered=sum(tally.filtered for tally in tallies),
                unmatched=sum(tally.unmatched for tally in tallies),
            )
        )
    return shares


def _part_of(seconds: float, scanned: Scanned, keys: Sequence[int]) -> float:
    total = sum(scanned.work.values())
    return seconds * sum(scanned.work.get(key, 0) for key in keys) / total if total else 0


def _leave(context: StepContext, node: Node, share: Share) -> None:
    staging = context.run.staging
    share.output = share.output and staging.share(context.db, share.output)
    share.failures = [staging.share(context.db, failures) for failures in share.failures]
    staging.write(_key(node), share.model_dump_json())


def _take(context: StepContext, share: Share) -> Handle:
    assert share.output
    context.failures += (failures.query for failures in share.failures)
    context.outcome.filtered += share.filtered
    context.outcome.unmatched += share.unmatched
    return share.output


def _key(node: Node) -> str:
    return f"share of {node.id}"
