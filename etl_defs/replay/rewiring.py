"""The plan of a replay: a source for the failed records, the original's nodes below it, and what those need."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from etl_defs.connectors.base import Extract, Sink, Source
from etl_defs.connectors.context import Context
from etl_defs.connectors.custom import FunctionSource
from etl_defs.connectors.databases.sink import DatabaseSink
from etl_defs.connectors.memory import MemorySink
from etl_defs.contracts import Column, Schema
from etl_defs.contracts.readers import value_of
from etl_defs.engine.failures.raw import RAW
from etl_defs.nodes.sink import Write
from etl_defs.nodes.source import Read
from etl_defs.nodes.union import Union
from etl_defs.nodes.validate import Validate
from etl_defs.plan.failures import DeadLetterSink
from etl_defs.plan.model import Node, Outlet, Plan
from etl_defs.plan.order import with_upstream
from etl_defs.plan.step import Step
from etl_defs.replay.column_types import InputTypes
from etl_defs.replay.newest import NewestVersion
from etl_defs.replay.rejects import NOT_FINITE, Rejects
from etl_defs.sql import Columns, case, matches, quote, replacing
from etl_defs.sql.types import DATE, TEXT

SUFFIX = ".replay"


def rewired(
    plan: Plan,
    entries: Collection[str],
    live: frozenset[str],
    input_types: InputTypes,
    failures_sink: Callable[[], Sink],
) -> Plan:
    """`failures_sink` makes a sink for records that fail again, where the plan's own would replace its content."""
    guards, catching, read_again = _needed(plan, live)
    flowing = live | catching
    nodes: dict[str, Node] = {}

    def helper(node: Node, role: str, step: Step, *inputs: Outlet) -> Outlet:
        id = f"{node.id}{SUFFIX}{role}"
        nodes[id] = Node(id, id, step.purpose, step, inputs, None, (), node.catching, None, None, None)
        return Outlet(id)

    for id, node in plan.nodes.items():
        inputs = [outlet for outlet in node.inputs if outlet.node in (guards if outlet.catch else flowing)]
        through_followed = id not in flowing or node.inputs[:1] == tuple(inputs[:1])
        node = replace(node, step=node.step.for_replay(through_followed=through_followed))
        if id in flowing:
            if node.consulted:
                inputs = list(node.inputs)
            elif not node.inputs:
                node = replace(node, step=Read(Replayed(input_types.rejects, id, {})))
            elif id in entries:
                takes_text = node.step.validates and not inputs
                types = {} if takes_text else input_types.entering(node, alone=not inputs)
                records = helper(node, "", Read(Replayed(input_types.rejects, id, types), defers_faults=takes_text))
                if not takes_text:
                    records = helper(node, "-types", Validate(contract=_as_contract(types)), records)
                inputs = [helper(node, "-union", Union(), *inputs, records) if inputs else records]
            elif node.step.merges and node.columns:
                empty = helper(node, "", Read(FunctionSource(list)))
                inputs.append(helper(node, "-types", Validate(contract=_as_contract(node.columns)), empty))
            sink = node.step.connector
            if isinstance(sink, DatabaseSink) and sink.mode == "upsert" and sink.version:
                inputs = [helper(node, "-newest", NewestVersion(sink.key, (sink.version,)), *inputs)]
            nodes[id] = _keeping_failures(replace(node, inputs=tuple(inputs)), failures_sink)
        elif id in read_again:
            nodes[id] = _dropping_failures(node)
        elif id in guards:
            empty = helper(node, "", Read(FunctionSource(list)))
            nodes[id] = replace(node, inputs=(empty,))

    flat = {id: replace(node, instance=None) for id, node in nodes.items()}
    return replace(plan, name=plan.name + SUFFIX, nodes=flat, instances={})


def _needed(plan: Plan, live: frozenset[str]) -> tuple[set[str], set[str], set[str]]:
    """The guards over the live nodes, their catch branches, and all that the joins among those read again."""
    guards, catching = {guard for id in live for guard in plan.nodes[id].guards}, set[str]()
    for id, node in plan.nodes.items():
        if node.catching and any(o.node in (guards if o.catch else catching) for o in node.inputs):
            catching.add(id)
    joins = [plan.nodes[id] for id in live | catching if plan.nodes[id].consulted]
    other_inputs = [outlet for join in joins for outlet in join.inputs if outlet.node not in live | catching]
    return guards, catching, with_upstream(plan, other_inputs)


def _keeping_failures(node: Node, failures_sink: Callable[[], Sink]) -> Node:
    if node.dead_letter:
        sink = failures_sink() if node.dead_letter.sink.mode == "replace" else node.dead_letter.sink
        node = replace(node, dead_letter=replace(node.dead_letter, sink=sink, max_share=None))
    if node.sink_mode == "replace":
        node = replace(node, step=Write(failures_sink()))
    return node


def _dropping_failures(node: Node) -> Node:
    """The run that is being replayed has dealt with them. A budget still holds, in case the input has gone bad."""
    dead_letter = node.dead_letter
    if node.guard and node.step.isolates and not dead_letter:
        dead_letter = DeadLetterSink(f"{node.id}{SUFFIX}-dropped", MemorySink())
    return replace(
        node, dead_letter=dead_letter and replace(dead_letter, sink=MemorySink()), guards=(), read_again=True
    )


def _as_contract(types: Columns) -> Schema:
    """Brings text back to the types that the node had. A correction that does not fit them stops the replay."""
    return Schema(
        "replayed", tuple(Column(name, type_, trim=False, missing_values=()) for name, type_ in types.items())
    )


class Replayed(Source):
    """They come as text, for a contract to convert, except where no contract reads the spelling of `raw`."""

    def __init__(self, rejects: Rejects, node: str, types: Columns) -> None:
        self._rejects, self._node, self._types = rejects, node, types

    def settings(self) -> dict[str, Any]:
        return {"system": "replay"}

    def read(self, ctx: Context, wanted: Sequence[Column]) -> Extract:
        records = self._rejects.records(ctx.db, self._node).without(RAW)
        decoded = {}
        for name in records.columns.keys() & self._types.keys():
            text, type_ = quote(name), self._types[name]
            if type_.contains("BLOB", "MAP"):
                decoded[name] = f"{text}{'::JSON' * type_.is_nested}::{type_}"
            elif type_.is_float or type_ == DATE or type_.is_timestamp:
                finite = value_of(Column(name, type_), text, TEXT).sql
                value = case({matches(text, NOT_FINITE): f"TRY_CAST({text} AS {type_})"}, finite)
                # Or else it stays text, so that the contract says which correction does not fit.
                if ctx.db.value(f"SELECT count({text}) = count({value}) FROM ({records.query})"):
                    decoded[name] = value
        return Extract(replacing(records.query, decoded), records.count, schemaless=True)
