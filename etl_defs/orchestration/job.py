"""The Dagster job of a plan."""

import dagster as dg

from etl_defs.graph.pipeline import Pipeline
from etl_defs.orchestration.executor import reporting_executor
from etl_defs.orchestration.layout import CLOSING_OP, Layout, layout_of
from etl_defs.orchestration.loggers import LOGGERS
from etl_defs.orchestration.names import dagster_name
from etl_defs.orchestration.nesting import Nesting, Path
from etl_defs.orchestration.ops import AFTER, ERRORS, RECORDS, closing_op, collector_op, input_names, node_op
from etl_defs.orchestration.reporter import ReportResource
from etl_defs.orchestration.resources import resources_of
from etl_defs.orchestration.schedules import days_of
from etl_defs.plan.model import Outlet, Plan


def build_job(pipeline: Pipeline, plan: Plan, *, preview: bool = False) -> dg.JobDefinition:
    """A `preview` has replaced connectors. It is a job of another name, and materializes nothing."""
    layout, nesting, description = layout_of(plan), Nesting(), pipeline.about.purpose

    def definition_name(path: Path) -> str:
        """Definitions must differ across all jobs. The graph shows each under its short name."""
        return "__".join((dagster_name(plan.name), *path))

    def describe(path: Path) -> tuple[str, str]:
        if not path:
            return definition_name(path), description
        instance = plan.instances[layout.graphs[path]]
        return f"{definition_name(path)}_graph", f"`{instance.id}`: {instance.purpose}"

    for position, node in enumerate(plan.nodes.values()):
        path = layout.paths[Outlet(node.id)]
        nesting.add(path, node_op(layout, node, definition_name(path), position, preview))
        for outlet, name in zip(node.inputs, input_names(node), strict=True):
            nesting.connect(layout.paths[outlet], RECORDS, path, name)
        if waits := layout.order.waits.get(node.id):
            # With its own input among them, it still runs when all that it waits for is skipped.
            holders = [node.inputs[0], *map(Outlet, waits)]
            nesting.fan_in([(layout.paths[holder], RECORDS) for holder in holders], path, AFTER)

    for guard, scope in plan.scopes.items():
        path = layout.paths[Outlet(guard, catch=True)]
        nesting.add(path, collector_op(guard, definition_name(path)))
        errors = [(layout.paths[Outlet(node.id)], ERRORS) for node in scope]
        nesting.fan_in([(layout.paths[Outlet(guard)], RECORDS), *errors], path, AFTER)

    if layout.quiet:
        nesting.add((CLOSING_OP,), closing_op(definition_name((CLOSING_OP,)), len(plan.nodes)))
        nesting.fan_in(_before_closing(layout), (CLOSING_OP,), AFTER)

    return nesting.graph(describe).to_job(
        name=dagster_name(plan.name) + ("__preview" if preview else ""),
        description=description,
        resource_defs={**resources_of(plan, pipeline.partitions), "report": ReportResource.configure_at_launch()},
        executor_def=reporting_executor(layout, pipeline.partitions),
        partitions_def=days_of(pipeline),
        logger_defs=LOGGERS,
    )


def _before_closing(layout: Layout) -> list[tuple[Path, str]]:
    """Whichever quiet op aborts the run, at least one of these is there to start the closing op."""
    plan, outputs = layout.plan, []
    for task, path in layout.paths.items():
        node = plan.nodes[task.node]
        if task.catch or node.final or (node.catching and node.step.kind == "sink"):
            outputs.append((path, RECORDS))
        elif task in layout.quiet and not node.guard and task not in layout.never_skipped:
            outputs.append((path, ERRORS))
    return outputs
