"""No value of a failing record shows in a report, on standard error or in Dagster's event log."""

import errno
import os
import subprocess
import sys
import traceback
from pathlib import Path

import dagster as dg
import duckdb
import pytest
from pydantic import BaseModel, Field, field_validator

from etl_defs import (
    CancelledError,
    Contract,
    CustomSink,
    DeadLetterSink,
    EtlError,
    FileSource,
    FunctionSource,
    MemorySink,
    MemorySource,
    pipeline,
)
from etl_defs.orchestration.launch import launch
from etl_defs.report.failure import error_of
from tests.engine.support import Number, catching, numbers

MARKER = "zq7marker"


def raising(kind):
    """A function of anything, whose error and its cause both quote what it was given."""

    def fail(*given):
        try:
            raise LookupError(f"cause: {given}")
        except LookupError as cause:
            cause.add_note(f"note: {given}")
            raise kind(f"error: {given}") from cause

    return fail


def checked_by(function, mode="after"):
    class Checked(Contract):
        n: str
        check = field_validator("n", mode=mode)(lambda value: function(value))

    return Checked


class Short(Contract):
    n: str = Field(max_length=2)


class Distinct(Contract):
    n: str
    unique_keys = (("n",),)


class Answer(Contract):
    answer: int


class Refusing(CustomSink):
    def __init__(self, kind):
        self.fail, self.seen = raising(kind), None

    def load(self, records, ctx):
        self.seen = records
        self.fail(records)

    def rollback(self, ctx):
        raising(EtlError)(self.seen)


class RefusingEach(Refusing):
    def load_one(self, record, ctx):
        self.load([record], ctx)


class Driver(Exception):
    sqlstate = "23505"


def yielding_then(fail):
    def read():
        yield {"n": 1}
        fail(MARKER)

    return FunctionSource(read)


def file_with(line):
    Path("rows.csv").write_text(f"n,other\n{line}\n")
    return FileSource("rows.csv")


def unchecked_model(record):
    class Model(BaseModel):
        n: int

    return Model.model_construct(**record)


def lookup(flow, id, using, **options):
    return flow.lookup(id, using, on="n", returns=Answer, retries=0, **options)


# Each adds a node that fails on the marker. The words must be in the report or the log, for a diagnosis.
FAILS_A_RECORD = {
    "type": (lambda f, id: f.validate(id, Number), "n:type"),
    "constraint": (lambda f, id: f.validate(id, Short), "n:maxLength"),
    "unique": (lambda f, id: f.validate(id, Distinct), "n:unique"),
    "validator": (lambda f, id: f.validate(id, checked_by(raising(ValueError))), "n:value_error"),
    "before-validator": (lambda f, id: f.validate(id, checked_by(raising(ValueError), "before")), "n:value_error"),
    "cast": (lambda f, id: f.map(id, {"x": "n::INTEGER"}), "x:sql"),
    "sql-error": (lambda f, id: f.filter(id, "if(n = '', true, error(n))"), "filter:sql"),
    "volatile": (lambda f, id: f.map(id, {"x": "n::INTEGER + random()"}), "x:sql"),
    "function": (lambda f, id: f.apply(id, raising(EtlError)), "The function fail refused"),
    "model": (lambda f, id: f.apply(id, unchecked_model, Number), "n:type"),
    "batch": (lambda f, id: f.apply_batch(id, raising(EtlError)), "The function fail refused"),
    "miss": (lambda f, id: lookup(f, id, lambda keys: {}, miss="fail"), "n:miss"),
    "key": (lambda f, id: lookup(f, id, raising(EtlError)), "refused the key"),
    "answer": (lambda f, id: lookup(f, id, lambda keys: {key: {"answer": key} for key in keys}), "answer:type"),
    "memory-sink": (lambda f, id: f.sink(id, MemorySink(raising(EtlError))), "The sink refused the record"),
    "own-sink": (lambda f, id: f.sink(id, RefusingEach(EtlError)), "The sink refused the record"),
}
FAILS_THE_RUN = {
    "join": (lambda f, id: f.join(id, f, on="n"), "many=True"),
    "group-key": (lambda f, id: f.group_by(id, by={"key": "n::INTEGER"}, aggregates={}), "key:sql"),
    "aggregate": (lambda f, id: f.group_by(id, by={}, aggregates={"x": "min(n)::INTEGER"}), "ConversionException"),
    "emitted": (lambda f, id: f.group_by(id, Number, by="n", aggregates={}), "n:type"),
    "query": (lambda f, id: f.graph.query(id, "SELECT n::INTEGER FROM t", {"t": f}), "ConversionException"),
    "bug": (lambda f, id: f.apply(id, raising(KeyError)), 'test_no_payloads.py", line'),
    "exit": (lambda f, id: f.apply(id, raising(SystemExit)), "SystemExit"),
    "cancelled": (lambda f, id: f.apply(id, raising(CancelledError)), "cancelled"),
    "own-query": (lambda f, id: f.apply(id, lambda record: duckdb.sql(f"SELECT {record['n']}")), "BinderException"),
    "own-path": (lambda f, id: f.apply(id, lambda record: Path(record["n"]).read_text()), f"[{errno.ENOENT}]"),
    "own-key": (lambda f, id: f.apply(id, lambda record: {(record["n"],): 1}), "keys name its columns"),
    "validator-bug": (lambda f, id: f.validate(id, checked_by(raising(TypeError))), "TypeError"),
    "batch-bug": (lambda f, id: f.apply_batch(id, lambda batch: batch["n"].cast("int64")), "ArrowInvalid"),
    "lookup-down": (lambda f, id: lookup(f, id, raising(ConnectionError)), "ConnectionError"),
    "lookup-slow": (lambda f, id: lookup(f, id, raising(TimeoutError)), "timed out"),
    "whole-sink": (lambda f, id: f.sink(id, Refusing(EtlError)), "refused its records"),
    "driver": (lambda f, id: f.sink(id, RefusingEach(Driver)), "Driver [23505]"),
    "dead-letter-sink": (lambda f, id: f.validate(id, Number, dead_letter=Refusing(EtlError)), "Dead-letter sink"),
    "budget": (
        lambda f, id: f.validate(id, Number, dead_letter=DeadLetterSink("rejects", MemorySink(), max_count=0)),
        "over its budget",
    ),
    "source": (lambda f, id: f.graph.source(id, yielding_then(raising(EtlError))), "function failed"),
    "source-bug": (lambda f, id: f.graph.source(id, yielding_then(int)), "ValueError"),
    "malformed-row": (lambda f, id: f.graph.source(id, file_with(f"1,2,{MARKER}")), "line 2 of rows.csv"),
    "open-quote": (lambda f, id: f.graph.source(id, file_with(f'1,"{MARKER}')), "line 2"),
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("dagster-home")
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}\n")
    return home


@pytest.fixture
def told(home, tmp_path, monkeypatch, capfd, recwarn):
    """Runs a graph as a job, and returns its report with all that it said anywhere."""
    monkeypatch.setenv("DAGSTER_HOME", str(home))
    monkeypatch.chdir(tmp_path)

    def run(declare):
        report = launch(pipeline("secretive")(declare), {}, verbose=True)
        with dg.DagsterInstance.get() as instance:
            events = "\n".join(map(dg.serialize_value, instance.all_logs(report.run_id)))
        assert "STEP_START" in events
        raised = traceback.format_exception(error_of(report)) if report.error else []
        return report, "\n".join([report.to_json(), *capfd.readouterr(), events, *raised, *map(str, recwarn)])

    return run


def marked(g):
    return g.source("in", MemorySource(numbers(MARKER, MARKER)))


def add(flow, id, case):
    if hasattr(node := case(flow, id), "discard"):
        node.discard()


def test_caught_records_show_only_in_their_envelopes(told):
    errors = MemorySink()

    def declare(g):
        flow, caught = marked(g).guard("guard", write_report=lambda *_: int(MARKER))
        for id, (case, _) in FAILS_A_RECORD.items():
            add(flow, id, case)
        caught.log("log").sink("errors", errors)

    report, said = told(declare)

    assert report.status == "partial" and MARKER not in said
    assert {envelope["error"]["nodeId"] for envelope in errors.records} == FAILS_A_RECORD.keys()
    assert all(MARKER in envelope["raw"] and MARKER in envelope["error"]["message"] for envelope in errors.records)
    assert all(words in said for _, words in FAILS_A_RECORD.values())


@pytest.mark.parametrize("id", FAILS_A_RECORD)
def test_a_record_that_nothing_catches_stays_out_of_the_fatal_error(told, id):
    case, words = FAILS_A_RECORD[id]
    report, said = told(lambda g: add(marked(g), id, case))

    assert report.error.node_id == id and MARKER not in said
    assert words in report.error.message


@pytest.mark.parametrize("id", FAILS_THE_RUN)
def test_a_fatal_error_under_a_guard_is_told_without_values(told, id):
    case, words = FAILS_THE_RUN[id]

    def declare(g):
        flow = catching(marked(g), "guard", MemorySink(), include_raw_in_report=True)
        flow.discard()
        add(flow, id, case)

    report, said = told(declare)

    assert report.error.node_id == id and MARKER not in said
    assert words in said


PROJECT = """
from etl_defs import Env, FunctionSource, MemorySink, pipeline

@pipeline("secretive")
def secretive(g):
    flow = g.source("in", FunctionSource(lambda ctx: [{"n": ctx.resolve(Env("VALUE"))}]))
    flow.apply("bug", lambda record: int(record["n"])).sink("out", MemorySink())
"""


@pytest.mark.slow
def test_the_command_shows_the_full_error_only_on_request(home, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.etl]\ncatalogue = ["secretive"]\n')
    (tmp_path / "secretive.py").write_text(PROJECT)

    def etl_run(*options, **variables):
        command = [Path(sys.executable).with_name("etl"), "run", "secretive", *options]
        environment = {**os.environ, "VALUE": MARKER, **variables}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    quiet = etl_run("--executor", "multiprocess", DAGSTER_HOME=str(home), ETL_ERROR_DIR="errors")
    shown = etl_run("--show-values")

    assert MARKER not in quiet.stdout + quiet.stderr + shown.stdout
    assert not [path for path in home.rglob("*") if path.is_file() and MARKER.encode() in path.read_bytes()]
    assert "ValueError" in quiet.stderr and 'secretive.py", line 7' in quiet.stderr
    [kept] = (tmp_path / "errors").iterdir()
    assert MARKER in shown.stderr and MARKER in kept.read_text() and kept.stat().st_mode & 0o077 == 0
