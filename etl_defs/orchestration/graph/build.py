"""Wires a plan's ops together. Every edge carries `Nothing`, since records pass through staging."""

import dagster as dg

from etl_defs.orchestration.graph.layout import CLOSING_OP, OPENING_OP
from etl_defs.orchestration.graph.nesting import Nesting, Path
from etl_defs.orchestration.graph.ops import AFTER, RECORDS, Ops, input_names
from etl_defs.plan.model import Outlet
from etl_defs.plan.order import preferred_order

_OPENING, _CLOSING = (OPENING_OP,), (CLOSING_OP,)


def build_graph(ops: Ops, config: dg.ConfigMapping | None = None) -> dg.GraphDefinition:
    layout, plan, nesting = ops.layout, ops.layout.plan, Nesting()

    def wait_for(tasks: list[Outlet], path: Path) -> None:
        nesting.fan_in([(layout.paths[task], RECORDS) for task in tasks], path, AFTER)

    nesting.add(_OPENING, ops.opening_op())
    positions = {id: position for position, id in enumerate(preferred_order(plan))}
    for node in plan.nodes.values():
        path = layout.paths[Outlet(node.id)]
        nesting.add(path, ops.node_op(node, positions[node.id]))
        for outlet, name in zip(node.inputs, input_names(node), strict=True):
            nesting.connect(layout.paths[outlet], RECORDS, path, name)
        if not node.inputs:
            nesting.connect(_OPENING, RECORDS, path, AFTER)
        elif waits := layout.order.waits.get(node.id):
            # With its own input among them, it still runs when all that it waits for is skipped.
            wait_for([node.inputs[0], *map(Outlet, waits)], path)

    for guard in plan.scopes:
        task = Outlet(guard, catch=True)
        nesting.add(layout.paths[task], ops.collector_op(guard))
        wait_for(list(layout.order.needs[task]), layout.paths[task])

    # With the opening op among them, the closing op is never skipped.
    nesting.add(_CLOSING, ops.closing_op())
    last = [(layout.paths[task], RECORDS) for task in layout.last_tasks()]
    nesting.fan_in([(_OPENING, RECORDS), *last], _CLOSING, AFTER)

    for name in ops.inputs.values():
        nesting.expose_input(OPENING_OP, name)
    for name in ops.output_names:
        nesting.expose_output(CLOSING_OP, name)

    def describe(path: Path) -> tuple[str, str]:
        if not path:
            return ops.graph_name, ops.asset_map.pipeline.about.purpose
        instance = plan.instances[layout.graphs[path]]
        return f"{ops.definition_name(path)}_graph", f"`{instance.id}`: {instance.purpose}"

    return nesting.graph(describe, config=config)
