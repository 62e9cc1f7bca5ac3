"""The part of a plan that one node needs, with other sinks in place of its own."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from etl_defs.connectors.base import Sink
from etl_defs.connectors.settings import Param, params_in
from etl_defs.errors import check_known
from etl_defs.graph.rules import faults_reach_contracts
from etl_defs.nodes.sink import Write
from etl_defs.nodes.source import Read
from etl_defs.plan.failures import DeadLetterSink
from etl_defs.plan.model import Node, Outlet, Plan
from etl_defs.plan.order import reachable


def excerpt(plan: Plan, id: str, records: Sink, failures: Callable[[], Sink]) -> Plan:
    """The nodes above `id`, and that node, whose records go to `records`. For a sink, they are those that it gets.

    A failed record goes to a sink from `failures`, without any budget, unless a catch branch above `id` needs it.
    """
    check_known("node", [id], plan.nodes)
    target = plan.nodes[id]
    outlet = target.inputs[0] if target.step.kind == "sink" else Outlet(id)
    needed = reachable([outlet], lambda each: _needs(plan, each))

    nodes: dict[str, Node] = {}
    for node in (node for node in plan.nodes.values() if Outlet(node.id) in needed):
        guards = tuple(guard for guard in node.guards if Outlet(guard, catch=True) in needed)
        is_caught = not node.dead_letter and node.guard in guards
        dead_letter = DeadLetterSink(f"{node.id}.failed", failures()) if node.step.isolates and not is_caught else None
        guards = guards if node.guard in guards else ()
        nodes[node.id] = replace(node, guards=guards, dead_letter=dead_letter, instance=None, write_report=None)
    end, step = f"{id}.records", Write(records)
    nodes[end] = Node(end, end, step.purpose, step, (outlet,), None, (), False, None, None, None)

    cut = replace(plan, nodes=nodes, instances={})
    nodes = {id: _failing_faults(cut, node) for id, node in nodes.items()}
    params = {name: _unless_unused(param, plan, cut) for name, param in plan.params.items()}
    return replace(cut, nodes=nodes, params=params)


def _needs(plan: Plan, outlet: Outlet) -> Sequence[Outlet]:
    if outlet.catch:
        return [Outlet(outlet.node), *(Outlet(n.id) for n in plan.scopes[outlet.node] if n.step.kind != "sink")]
    return plan.nodes[outlet.node].inputs


def _failing_faults(plan: Plan, node: Node) -> Node:
    """A source fails a malformed row itself, if the contract that would have done so is cut off."""
    if isinstance(node.step, Read) and not faults_reach_contracts(plan, node):
        return replace(node, step=replace(node.step, defers_faults=False))
    return node


def _unless_unused(param: Param[Any], whole: Plan, cut: Plan) -> Param[Any]:
    """A parameter that only the connectors which are cut off need is no longer required."""

    def is_in_a_connector(plan: Plan) -> bool:
        return any(param.name in params_in(text) for _, connector in plan.connectors() for text in connector.texts())

    sql = json.dumps([node.step.behaviour() for node in cut.nodes.values()], default=str)
    is_passed_on = any(
        isinstance(value, Param) and value.name == param.name
        for instance in whole.instances.values()
        for value in instance.params.values()
    )
    is_used = is_in_a_connector(cut) or f"${param.name}" in sql or is_passed_on
    return replace(param, required=False) if is_in_a_connector(whole) and not is_used else param
