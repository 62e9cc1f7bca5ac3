"""Dagster's own commands, and its daemon."""

import json
from datetime import timedelta
from urllib.request import ProxyHandler, Request, build_opener

import dagster as dg
import pytest

from etl_defs import GraphRunReport
from tests.operations.support import logged_report, rows_of, until
from tests.servers import HOST, free_port

PARTITION = '{"dagster/partition": "2026-03-02"}'


def test_job_execute_prints_one_report_and_takes_the_day_from_its_partition(project):
    project.lists("tests.operations.triggered")
    report = project.execute("days", "--tags", PARTITION).report()
    assert (report.status, report.params) == ("success", {"day": "2026-03-02"})

    report = project.execute("days", "--tags", PARTITION, day="2026-03-03").report()
    assert "another day" in report.error.message


def test_a_subset_of_the_ops_is_refused_with_a_report(project):
    report = project.execute("to_file", "--op-selection", "csv").report()
    assert (report.error.type, report.nodes) == ("ConfigError", [])
    assert "whole run" in report.error.message


def test_only_a_whole_run_is_executed_again(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    job = dg.build_reconstructable_job("etl_defs.catalogue", "job_named", ("to-file",))
    (project.folder / "out/numbers.csv").mkdir(parents=True)
    with project.instance() as instance:
        failed = dg.execute_job(job, instance).run_id
        (project.folder / "out/numbers.csv").rmdir()

        def again(options):
            return logged_report(instance, dg.execute_job(job, instance, reexecution_options=options).run_id)

        assert again(dg.ReexecutionOptions.from_failure(failed, instance)).error.type == "ConfigError"
        assert again(dg.ReexecutionOptions(failed, step_selection=["csv"])).error.type == "ConfigError"
        assert again(dg.ReexecutionOptions(failed)).ok


def test_dg_launches_a_job_of_a_new_project(project):
    pytest.importorskip("dagster_dg_cli")
    (project.folder / "pyproject.toml").unlink()
    for name in ("dagster.yaml", "workspace.yaml"):
        (project.folder / name).unlink()
    project.start("etl", "init", ".").succeeds()
    launched = project.start(
        "dg", "launch", "--job", "orders_enriched_daily", DAGSTER_HOME=str(project.folder)
    ).succeeds()
    assert '"status": "partial"' in launched.stdout


def test_the_daemon_runs_schedules_sensors_backfills_and_alerts(project):
    project.lists("tests.operations.triggered")
    (inbox := project.folder / "inbox").mkdir()
    with project.instance() as instance:
        port = free_port()
        dev = project.start("dagster", "dev", "--host", HOST, "--port", port)

        def reports(job, **tags):
            ended = dg.RunsFilter(job_name=job, tags=tags, statuses=[dg.DagsterRunStatus.SUCCESS])
            return [logged_report(instance, run_id) for run_id in instance.get_run_ids(ended)]

        def ticks(sensor):
            states = (state for state in instance.all_instigator_state() if state.instigator_name == sensor)
            found = (
                tick for state in states for tick in instance.get_ticks(state.instigator_origin_id, state.selector_id)
            )
            return [tick for tick in found if tick.end_timestamp]

        until(lambda: ticks("keep_report"), dev)
        (inbox / "first.csv").write_text("n\n1\nten\n")
        [first] = until(lambda: reports("files"), dev)
        assert (first.params, first.status) == ({"file": "inbox/first.csv"}, "partial")
        assert rows_of(project.folder / "numbers.parquet") == [(1,)]
        seen = len(ticks("files_files"))

        backfill = {"repositoryName": "__repository__", "repositoryLocationName": "etl_defs.definitions"}
        selector = {"partitionSetName": "days_partition_set", "repositorySelector": backfill}
        until(lambda: answers(port), dev)
        launched = graphql(
            port, BACKFILL, params={"selector": selector, "partitionNames": ["2026-03-01", "2026-03-02"]}
        )
        tags = {"dagster/backfill": launched["launchPartitionBackfill"]["backfillId"]}
        until(lambda: len(reports("days", **tags)) == 2, dev)
        assert {report.params["day"] for report in reports("days", **tags)} == {"2026-03-01", "2026-03-02"}

        scheduled = until(lambda: reports("days", **{"dagster/schedule_name": "days_schedule"}), dev)[0]
        yesterdays = {str((scheduled.started_at - timedelta(days=1, hours=hours)).date()) for hours in (0, 1)}
        assert scheduled.params["day"] in yesterdays

        def alerted(run_id):
            until((file := project.folder / f"{run_id}.json").exists, dev)
            return GraphRunReport.model_validate_json(file.read_text())

        assert alerted(first.run_id) == first
        [killed] = until(lambda: instance.get_run_ids(dg.RunsFilter(job_name="killed")), dev)
        assert "SIGKILL" in alerted(killed).error.message

        until(lambda: len(ticks("files_files")) > seen + 2, dev)
        assert instance.get_runs_count(dg.RunsFilter(job_name="files")) == 1


BACKFILL = """
    mutation ($params: LaunchBackfillParams!) {
        launchPartitionBackfill(backfillParams: $params) {
            ... on LaunchBackfillSuccess { backfillId }
            ... on Error { message }
        }
    }
"""


def graphql(port, query, **variables):
    body = json.dumps({"query": query, "variables": variables}).encode()
    request = Request(f"http://{HOST}:{port}/graphql", body, {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request) as response:
        return json.load(response)["data"]


def answers(port):
    try:
        return graphql(port, "{ version }")
    except OSError:
        return None
