"""Without a supervisor, Dagster's own `execute_in_process` ends on the model test's graphs, with the right report."""

import dagster as dg
import pytest
from hypothesis import given, seed, settings

import etl_defs as etl
from etl_defs.orchestration.graph.layout import layout_of
from etl_defs.orchestration.job import build_job
from tests.model.graphs import random_graph
from tests.model.test_model import GRAPHS, QUIETLY, SEED, check, randoms

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def instance():
    with dg.DagsterInstance.ephemeral(settings={"telemetry": {"enabled": False}}) as instance:
        yield instance


@seed(SEED)
@settings(QUIETLY, max_examples=GRAPHS)
@given(randoms("engine"))
def test_every_graph_ends_with_its_report_as_a_job_or_as_assets(instance, random):
    def execute(pipeline, plan):
        has_sinks = any(node.step.kind == "sink" for node in plan.nodes.values())
        if has_sinks and random.random() < 0.5:
            result = dg.materialize([etl.assets(pipeline)], instance=instance, raise_on_error=False)
            steps = [event.step_key.partition(".")[2] for event in result.all_events if event.is_step_start]
        else:
            result = build_job(pipeline, plan).execute_in_process(instance=instance, raise_on_error=False)
            steps = [event.step_key for event in result.all_events if event.is_step_start]
        [report] = etl.dagster_reports(result).values()
        assert result.success == report.ok
        node_ids = layout_of(plan).node_ids_by_step_key()
        return report, [node_ids[step] for step in steps if step in node_ids]

    check(random_graph(random), execute)
