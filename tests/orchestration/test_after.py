"""A run goes on from an earlier one's watermarks, by its report or by Dagster's history."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import etl_defs as etl

SOURCE = """
from pathlib import Path

import etl_defs as etl

sink = etl.MemorySink()


def events():
    return [{"id": int(word)} for word in Path("ids").read_text().split()]


@etl.pipeline("events")
def load(g):
    g.param("region", str, "eu")
    watermark = etl.Watermark("id", g.param("since", int, None), strictly_increasing=True)
    g.source("in", etl.FunctionSource(events, watermark=watermark)).filter("check", "1 / id > 0").sink("out", sink)
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = {}
    exec(SOURCE, module)

    def run(ids, *arguments, **options):
        Path("ids").write_text(ids)
        return etl.run(module["load"], *arguments, **options)

    return run


def test_each_run_reads_what_is_new_since_the_report(load):
    first = load("-2 -1", connectors={"out": etl.MemorySink()})
    with pytest.raises(etl.TransformError) as raised:
        load("-2 -1 0 1", after=first)
    assert load("-2 -1 1 2", after=etl.report_of(raised.value)).written == 2, "a failed run moves nothing"
    assert load("1 2 3", {"since": 2}, after=first).written == 1


def test_a_report_that_could_skip_records_is_refused(load):
    first = load("1 2")
    with pytest.raises(etl.ConfigError, match='had another "region"') as raised:
        load("1 2", {"region": "us"}, after=first)
    with pytest.raises(etl.ConfigError, match="failed before it started"):
        load("1 2", after=etl.report_of(raised.value))
    with pytest.raises(etl.ConfigError, match='is of "others"'):
        load("1 2", after=first.model_copy(update={"pipeline": "others"}))
    with pytest.raises(etl.ConfigError, match="DAGSTER_HOME"):
        load("1 2", resume=True)


@pytest.mark.slow
def test_the_command_goes_on_after_a_report_or_from_the_history(tmp_path, monkeypatch):
    (tmp_path / "events.py").write_text(SOURCE)
    (tmp_path / "pyproject.toml").write_text('[tool.etl]\ncatalogue = ["events"]')
    (tmp_path / "dagster.yaml").write_text("telemetry: {enabled: false}")
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))

    def run(ids, *options):
        (tmp_path / "ids").write_text(ids)
        command = [Path(sys.executable).with_name("etl"), "run", "events", *options]
        printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
        (tmp_path / "last.json").write_text(printed)
        return json.loads(printed)

    assert run("1 2", "--resume")["written"] == 2
    assert run("1 2 3", "--after", "last.json")["written"] == 1
    assert run("1 2 3 4 5", "--resume")["written"] == 2
    assert "is not the report of a run" in run("1", "--after", "ids")["error"]["message"]
