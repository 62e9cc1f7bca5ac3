"""What must finish before what. A task is the work that fills one outlet: a node, or collecting a guard's errors."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

from etl_defs.errors import ConfigError
from etl_defs.plan.model import Outlet, Plan

T = TypeVar("T")


@dataclass(frozen=True)
class Order:
    tasks: tuple[Outlet, ...]
    """In an order in which they can run."""
    needs: Mapping[Outlet, tuple[Outlet, ...]]
    """What each task must see finished, `waits` included."""
    waits: Mapping[str, tuple[str, ...]]
    """For each ordinary sink, the nodes that hold it back although it does not read them."""
    lead_sink: str | None
    """The sink that waits for the graph's logic. The others wait for it, which keeps the edges few."""
    after_a_sink: frozenset[Outlet]
    """The tasks that read what an ordinary sink may refuse."""


def order_of(plan: Plan) -> Order:
    needs = {Outlet(id): node.inputs for id, node in plan.nodes.items()}
    for guard, scope in plan.scopes.items():
        needs[Outlet(guard, catch=True)] = (Outlet(guard), *(Outlet(node.id) for node in scope))

    # Records that a sink refused can be restored and rejoin an ordinary flow. No sink can wait for that.
    sinks = [Outlet(id) for id, node in plan.nodes.items() if node.is_ordinary_sink]
    after_a_sink: set[Outlet] = set()
    ordinary = set(sinks)
    for task in _sorted(needs):
        if any(need in after_a_sink or need in ordinary for need in needs[task]):
            after_a_sink.add(task)

    logic = [
        n for id, n in plan.nodes.items() if n.step.kind != "sink" and not n.catching and Outlet(id) not in after_a_sink
    ]
    read = {outlet for node in logic for outlet in node.inputs}
    lead = next((sink for sink in sinks if sink not in after_a_sink), None)
    waits = {}
    for sink in sinks:
        assert lead
        holders = [Outlet(node.id) for node in logic if Outlet(node.id) not in read] if sink == lead else [lead]
        waits[sink.node] = tuple(holder.node for holder in holders if holder not in needs[sink])
        needs[sink] += tuple(map(Outlet, waits[sink.node]))
    return Order(_sorted(needs), needs, waits, lead.node if lead else None, frozenset(after_a_sink))


def preferred_order(plan: Plan) -> list[str]:
    """The nodes as declared, except that what a node consults comes before the unbranched chain that leads to it.

    The node can then share that chain's pass.
    """
    order = list(plan.nodes)
    for node in plan.nodes.values():
        if not node.consulted:
            continue
        first = node
        while first.inputs and len(plan.consumers[first.inputs[0]]) == 1 and not first.inputs[0].catch:
            first = plan.nodes[first.inputs[0].node]
        needed = with_upstream(plan, node.consulted)
        start = order.index(first.id)
        order[start:] = sorted(order[start:], key=lambda id: id not in needed)
    return order


def reachable(starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> set[T]:
    """The starts, their neighbours, the neighbours of those, and so on."""
    found, pending = set[T](), list(starts)
    while pending:
        item = pending.pop()
        if item not in found:
            found.add(item)
            pending += neighbours(item)
    return found


def with_upstream(plan: Plan, outlets: Iterable[Outlet]) -> set[str]:
    """The ids of these outlets' nodes, and of all the nodes above them."""
    return {outlet.node for outlet in reachable(outlets, lambda outlet: plan.nodes[outlet.node].inputs)}


def _sorted(needs: Mapping[Outlet, tuple[Outlet, ...]]) -> tuple[Outlet, ...]:
    try:
        return tuple(TopologicalSorter(needs).static_order())
    except CycleError as error:
        cycle = " -> ".join(f"catch of {task.node}" if task.catch else task.node for task in error.args[1])
        raise ConfigError(
            f"The graph has a cycle: {cycle}. A guard's scope cannot read its own catch branch."
        ) from None
