import json
import os
import subprocess
import sys

import jsonschema
import pytest

NOISY = """
import os
from etl_defs import MemorySink, MemorySource, pipeline
print("on import")

def shout(record):
    print("in Python")
    os.system("echo in a child")
    return {"n": 1 // record["n"]}

@pipeline("noisy")
def noisy(g):
    g.param("unused", int, 1)
    g.source("in", MemorySource([{"n": int(os.environ.get("N", 1))}])).apply("shout", shout).sink("out", MemorySink())
"""


def test_the_report_follows_its_schema_and_progress_ends_with_it(project):
    env = {**os.environ, "ETL_ENV": "prod", "ETL_RELEASE": "1.2"}
    done = project.run("etl", "run", "orders-enriched-daily", "--progress", "progress.json", env=env)

    report = json.loads(done.stdout)
    jsonschema.validate(report, json.loads(project.run("etl", "schema", "report").stdout))
    assert (done.returncode, report["status"], report["env"], report["version"]) == (0, "partial", "prod", "1.2")
    assert (len(report["nodes"]), len(report["edges"])) == (17, 16)
    assert done.stderr.splitlines()[-1].startswith(
        "pipeline.completed orders-enriched-daily status=partial extracted=11"
    )
    assert "STEP_START" not in done.stderr
    assert ": 1 caught by " in done.stderr
    assert json.loads((project.root / "progress.json").read_text()) == report


@pytest.mark.parametrize(
    "command",
    [
        ["etl", "run", "noisy"],
        ["etl", "run", "noisy", "--executor", "multiprocess"],
        ["dagster", "job", "execute", "-m", "etl_defs.definitions", "-j", "noisy"],
    ],
    ids=["in-process", "multiprocess", "dagster"],
)
def test_standard_output_is_the_report_alone(project, command):
    project.add("noisy", NOISY)
    done = project.run(*command)
    assert (done.returncode, json.loads(done.stdout)["written"]) == (0, 1)
    assert all(text in done.stderr for text in ("on import", "in Python", "in a child"))

    done = project.run(*command, env={**os.environ, "N": "0"})
    error = json.loads(done.stdout)["error"]
    assert (done.returncode != 0, error["type"], error["nodeId"]) == (True, "TransformError", "shout")
    assert "ZeroDivisionError" in done.stderr and "in shout" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["orders-from-file"], 'Did you mean "orders-from-files"'),
        (["orders-from-files", "-p", "out=x"], "missing: orders, customers"),
        (["orders-from-files", "-p", "outt=x"], 'Did you mean "out"'),
        (["orders-from-files", "-p", "out"], "NAME=VALUE"),
        (["orders-from-files", "--no-such-option"], "--no-such-option"),
    ],
)
def test_a_failure_before_the_graph_gives_a_report(project, arguments, message):
    done = project.run("etl", "run", *arguments)
    report = json.loads(done.stdout)
    assert (done.returncode, report["nodes"], report["error"]["type"]) == (1, [], "ConfigError")
    assert message in report["error"]["message"]
    assert done.stderr.splitlines()[-1].startswith("pipeline.failed")


def test_a_memory_limit_that_is_no_size_is_named(project):
    done = project.run("etl", "run", "orders-enriched-daily", env={**os.environ, "ETL_MEMORY_LIMIT": "lots"})
    assert json.loads(done.stdout)["error"]["message"].startswith("ETL_MEMORY_LIMIT must be a size")


def test_a_module_that_cannot_be_imported_stops_only_its_own_pipelines(project):
    project.add("broken", "import no_such_module")
    message = json.loads(project.run("etl", "run", "broken").stdout)["error"]["message"]
    assert "No module named 'no_such_module'" in message and "broken.py, line 1" in message
    assert project.run("etl", "run", "orders-enriched-daily").returncode == 0


def test_help_does_not_import_dagster():
    code = (
        "import sys; from etl_defs.cli.main import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "replay" in printed
    assert {"dagster", "duckdb", "django"}.isdisjoint(printed.split())


LEAVES_A_FILE_OPEN = """
from etl_defs import MemorySink, MemorySource, pipeline

seen = open("seen.txt", "w")

def note(record):
    seen.write(str(record["n"]))
    return record

@pipeline("notes")
def notes(g):
    g.source("in", MemorySource([{"n": 7}])).apply("note", note).sink("out", MemorySink())
"""


def test_a_file_that_the_pipeline_leaves_open_is_flushed(project):
    project.add("notes", LEAVES_A_FILE_OPEN)
    assert project.run("etl", "run", "notes").returncode == 0
    assert (project.root / "seen.txt").read_text() == "7"


def test_multiprocess_runs_where_a_sockets_path_would_be_too_long(project, tmp_path):
    (deep := tmp_path / ("x" * 100)).mkdir()
    project.add("noisy", NOISY)
    done = project.run("etl", "run", "noisy", "--executor=multiprocess", env={**os.environ, "TMPDIR": str(deep)})
    assert json.loads(done.stdout)["status"] == "success"
