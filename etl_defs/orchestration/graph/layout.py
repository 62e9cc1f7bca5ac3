"""How a plan's tasks sit in Dagster: in which nested graph, and under which name."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from etl_defs.orchestration.names import UniqueNames
from etl_defs.plan.model import Outlet, Plan
from etl_defs.plan.order import Order, order_of, reachable

OPENING_OP, CLOSING_OP = "start", "finish"


@dataclass(frozen=True)
class Layout:
    plan: Plan
    order: Order
    paths: Mapping[Outlet, tuple[str, ...]]
    """The names of the graphs around each task's op, and then its own."""
    graphs: Mapping[tuple[str, ...], str]
    """The instance at each path."""
    never_skipped: frozenset[Outlet]
    """These yield even without records, so that a final step runs."""

    def step_key(self, node_id: str) -> str:
        """Within the pipeline's own graph."""
        return ".".join(self.paths[Outlet(node_id)])

    def last_tasks(self) -> list[Outlet]:
        """Those that no other task waits for."""
        needed = {need for needs in self.order.needs.values() for need in needs}
        return [task for task in self.paths if task not in needed]

    def node_ids_by_step_key(self) -> dict[str, str]:
        return {".".join(path): task.node for task, path in self.paths.items() if not task.catch}


def layout_of(plan: Plan) -> Layout:
    order = order_of(plan)
    before_finals = [need for id, node in plan.nodes.items() if node.final for need in order.needs[Outlet(id)]]
    never_skipped = reachable(before_finals, lambda task: order.needs[task])

    names: dict[tuple[str, ...], UniqueNames] = defaultdict(UniqueNames)
    names[()] = UniqueNames(OPENING_OP, CLOSING_OP)
    graph_paths: dict[str | None, tuple[str, ...]] = {None: ()}
    for id, instance in plan.instances.items():
        parent = graph_paths[instance.parent]
        graph_paths[id] = (*parent, names[parent].new(_local(id)))

    hoisted, paths = _hoisted(plan, order), {}
    for task in order.needs:
        node = plan.nodes[task.node]
        graph = () if task in hoisted else graph_paths[node.instance]
        name = (node.id if task in hoisted else _local(node.id)) + ("-catch" if task.catch else "")
        paths[task] = (*graph, names[graph].new(name))
    graphs = {path: id for id, path in graph_paths.items() if id}
    return Layout(plan, order, paths, graphs, frozenset(never_skipped))


def _hoisted(plan: Plan, order: Order) -> set[Outlet]:
    """An ordinary sink inside an instance waits for nodes outside it, which Dagster would take for a cycle.

    So it stands in the job's own graph, with the rest of its instance that comes after a sink.
    """
    sinks = {Outlet(id) for id, node in plan.nodes.items() if node.is_ordinary_sink}
    members = defaultdict(set)
    for task in order.tasks:
        if plan.nodes[task.node].instance:
            members[task.node.partition("/")[0]].add(task)
    late = sinks | order.after_a_sink
    return {task for tasks in members.values() if tasks & sinks or not tasks <= late for task in tasks & late}


def _local(id: str) -> str:
    return id.rpartition("/")[2]
