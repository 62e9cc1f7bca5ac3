import json
import re
from pathlib import Path

import dagster as dg
import pytest

import etl_defs
from etl_defs import (
    ConfigError,
    Env,
    FileSink,
    FileSource,
    MemorySink,
    MemorySource,
    Pipeline,
    ProgressReporter,
    build_failed_report,
    report_of,
    run,
)
from etl_defs.orchestration.job import build_job
from etl_defs.orchestration.launch import launch
from etl_defs.report.progress import ProgressFile
from pipelines.orders_enriched_daily.pipeline import orders_enriched_daily


def test_each_node_is_an_op_and_each_instance_a_nested_graph():
    plan = orders_enriched_daily.plan()
    graph = build_job(orders_enriched_daily, plan).graph
    nested = graph.node_named("riepilogo_ordini").definition

    assert {node.name for node in nested.nodes} == {"riepilogo_ordini", "tier_summary", "fatti", "per_tier"}
    ops = list(graph.iterate_op_defs())
    assert {op.tags["etl/node"]: op.tags["kind"] for op in ops if "etl/node" in op.tags} == {
        id: node.step.kind for id, node in plan.nodes.items()
    }
    assert len(ops) == len(plan.nodes) + 3


def test_ids_that_dagster_would_confuse_or_reserve():
    def declare(g):
        source = g.source("input", MemorySource([{"n": 1}]))
        for id in ("a-b", "a_b", "a.b", "finish", "größe"):
            source.sink(id, MemorySink())

    assert run(Pipeline("import", declare)).written == 5


def test_the_event_log_has_counts_materializations_and_the_report(tmp_path, monkeypatch):
    (tmp_path / "dagster.yaml").write_text("telemetry: {enabled: false}")
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    report = run(orders_enriched_daily)

    with dg.DagsterInstance.get() as instance:
        events = [entry.dagster_event for entry in instance.all_logs(report.run_id) if entry.dagster_event]
        tags = instance.get_run_by_id(report.run_id).tags
    outputs = {e.step_key: e.event_specific_data.metadata for e in events if e.is_successful_output}
    assert outputs["validate_orders"]["rejected"].value == 1
    assert [column.name for column in outputs["customers"]["columns"].schema.columns] == ["customer_id", "name", "tier"]
    assert sorted(event.asset_key.path[-1] for event in events if event.is_step_materialization) == [
        *("caught_errors", "enriched_orders", "orders-fallback", "orders_dead_letter", "tier_summary")
    ]
    [logged] = [event.event_specific_data.expectation_result for event in events if event.is_expectation_result]
    assert (logged.success, logged.metadata["report"].value) == (False, json.loads(report.to_json()))
    assert (tags["etl/status"], tags["etl/health"]) == ("partial", "warning")

    rows = [line.split("|")[2:-1] for line in logged.metadata["nodes"].value.splitlines()[2:]]
    counted = [[int(cell) for cell in row[:5]] for row in rows if row[-1].strip() == ""]
    assert len(counted) == 14
    assert all(entered == sum(fates) for entered, *fates in counted)


def test_a_node_that_fails_under_a_guard_is_red_and_its_sink_is_skipped(tmp_path, monkeypatch):
    (tmp_path / "dagster.yaml").write_text("telemetry: {enabled: false}")
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))

    def declare(g):
        rows, errors = g.source("in", MemorySource([{"n": "x"}])).guard("guard", mode="circuit-breaker")
        rows.map("parse", {"n": "n::INT"}).sink("out", MemorySink())
        errors.sink("errors", MemorySink())

    report = launch(Pipeline("p", declare), {})
    with dg.DagsterInstance.get() as instance:
        states = {step.step_key: step.status.name for step in instance.get_run_step_stats(report.run_id)}
    assert [states[step] for step in ("parse", "out", "errors")] == ["FAILURE", "SKIPPED", "SUCCESS"]


def test_only_the_celery_executor_imports_dagsters_internals():
    package = Path(etl_defs.__file__).parent
    internals = re.compile(r"\bdagster\w*(\.\w+)*\._|from dagster\w* import .*\b_|\bdg\._|dagster_shared")
    assert [path.name for path in package.rglob("*.py") if internals.search(path.read_text())] == ["celery_executor.py"]


def test_progress_shows_what_is_running_and_a_broken_reporter_is_harmless(tmp_path):
    path, seen = tmp_path / "progress.json", []

    class Broken(ProgressReporter):
        def on_node_start(self, node_id):
            raise RuntimeError

    def peek(record):
        seen.append(json.loads(path.read_text()))
        return record

    def declare(g):
        g.source("in", MemorySource([{"n": 1}])).apply("peek", peek).sink("out", MemorySink())

    assert run(Pipeline("p", declare), reporters=[Broken(), ProgressFile(path)]).status == "success"
    assert seen[0]["updatedAt"]
    assert (seen[0]["runningNodes"], list(seen[0]["nodeReports"])) == (["peek"], ["in"])
    assert "runningNodes" not in json.loads(path.read_text())


def test_progress_has_what_a_guard_has_caught_so_far(tmp_path):
    path, seen = tmp_path / "progress.json", []

    def declare(g):
        rows, errors = g.source("in", MemorySource([{"n": "1"}, {"n": "x"}])).guard("guard")
        parsed = rows.map("parse", {"n": "n::INT"})
        parsed.sink("out", MemorySink(lambda record: seen.append(json.loads(path.read_text()))))
        errors.sink("errors", MemorySink())

    run(Pipeline("p", declare), reporters=[ProgressFile(path)])
    assert (seen[0]["nodes"][1]["caught"], seen[0]["metrics"]) == (1, {"parse:caught": 1})


def test_settings_are_checked_before_the_graph_starts(tmp_path, monkeypatch):
    def declare(g):
        source = g.source("in", MemorySource([{"n": 1}]))
        source.sink("a", FileSink(tmp_path / "x.csv"))
        source.sink("b", FileSink(f"{Env('FOLDER')}/x.csv"))

    with pytest.raises(ConfigError, match="FOLDER is not set") as failure:
        run(Pipeline("p", declare))
    assert report_of(failure.value).nodes == []

    monkeypatch.setenv("FOLDER", str(tmp_path))
    with pytest.raises(ConfigError, match='"a" and "b" both write'):
        run(Pipeline("p", declare))
    assert list(tmp_path.iterdir()) == []


def test_a_report_for_a_failure_of_the_caller():
    report = build_failed_report("p", ConfigError("No licence"))
    assert (report.ok, report.nodes, report.error.type, report.error.message) == (
        False,
        [],
        "ConfigError",
        "No licence",
    )


def test_a_run_may_replace_the_file_that_it_reads(tmp_path):
    (path := tmp_path / "x.csv").write_text("n\n1\n")

    def declare(g):
        doubled = g.source("in", FileSource(path)).map("twice", {"n": "n::INT * 2"})
        doubled.sink("same", FileSink(path))
        doubled.sink("copy", FileSink(tmp_path / "y.csv"))

    assert run(Pipeline("p", declare)).status == "success"
    assert path.read_text() == (tmp_path / "y.csv").read_text() == "n\n2\n"


@pytest.mark.slow
def test_a_chain_longer_than_pythons_recursion_limit_becomes_a_job():
    def declare(g):
        flow = g.source("in", MemorySource([]))
        for number in range(3000):
            flow = flow.apply(f"n{number}", dict)
        flow.sink("out", MemorySink())

    chain = Pipeline("chain", declare)

    assert len(build_job(chain, chain.plan()).graph.nodes) == 3004
