"""Builds the report from the plan and the outcomes of its nodes."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any

from etl_defs.connectors.secrets import scrub
from etl_defs.engine.outcome import Outcome
from etl_defs.engine.run import Run
from etl_defs.plan.model import Node, Plan
from etl_defs.plan.params import shown_value
from etl_defs.report.model import MOST_LISTED, Edge, GraphRunReport, NodeReport, RunError, milliseconds


def build_report(
    run: Run, reached: Mapping[str, Outcome], started_at: datetime, error: RunError | None
) -> GraphRunReport:
    plan = run.plan
    outcomes = {id: reached[id] for id in plan.nodes if id in reached}
    nodes = {id: node_report(node, outcomes.get(id)) for id, node in plan.nodes.items()}
    nodes.update((guard, guard_report(plan, guard, outcomes)) for guard in plan.scopes)
    metrics: dict[str, Any] = {f"{id}:extracted": nodes[id].extracted for id in plan.instances}
    for id, outcome in outcomes.items():
        metrics.update((f"{id}:{name}", value) for name, value in metrics_of(outcome))
    own_reports = {id: own_report(node, outcomes.get(id)) for id, node in plan.nodes.items()}
    if error and error.node_id and not (error.node_id in outcomes and outcomes[error.node_id].aborted):
        # Its process died, or another node found the fault for it.
        own_reports[error.node_id] = {"name": plan.nodes[error.node_id].name, "success": False}
    return GraphRunReport.of(
        run_id=run.id,
        pipeline=plan.name,
        started_at=started_at,
        params=shown_params(run.params),
        error=error,
        nodes=list(nodes.values()),
        edges=[Edge.model_validate({"from": outlet.node, "to": node.id}) for outlet, node in plan.edges()],
        metrics=metrics,
        node_reports=own_reports,
    )


def node_report(node: Node, outcome: Outcome | None) -> NodeReport:
    report = NodeReport(id=node.id, kind=node.step.kind, name=scrub(node.name))
    if outcome:
        counts = outcome.model_dump(include={"extracted", "written", "rejected", "rejected_reasons", "finished_at"})
        report = report.model_copy(update=counts)
        if outcome.extracted:
            report.started_at = outcome.started_at
            if outcome.finished_at:
                own_start = outcome.started_at - timedelta(seconds=outcome.shared_seconds)
                report.duration_ms = milliseconds(own_start, outcome.finished_at)
    return report


def guard_report(plan: Plan, guard: str, outcomes: Mapping[str, Outcome]) -> NodeReport:
    """With what the nodes of its scope have sent it so far."""
    report = node_report(plan.nodes[guard], outcomes.get(guard))
    born = [outcomes[node.id] for node in plan.scopes[guard] if node.id in outcomes]
    report.caught = sum(outcome.caught for outcome in born)
    report.caught_errors = [error for outcome in born for error in outcome.caught_errors][:MOST_LISTED]
    return report


def own_report(node: Node, outcome: Outcome | None) -> Any:
    if outcome and outcome.own_report is not None:
        return outcome.own_report
    return {"name": scrub(node.name), "success": not (outcome and outcome.aborted)}


def metrics_of(outcome: Outcome) -> Iterator[tuple[str, Any]]:
    counts = {"filtered": outcome.filtered, "caught": outcome.caught, "unmatched": outcome.unmatched}
    yield from ((name, count) for name, count in counts.items() if count)
    yield from outcome.metrics.items()


def shown_params(params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: shown_value(value) for name, value in params.items()}
