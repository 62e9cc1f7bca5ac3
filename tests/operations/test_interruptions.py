"""Whatever stops a run, each sink has its old content or its new, and the next run succeeds."""

import os
import random
import signal
import sqlite3
import time
from pathlib import Path

import dagster as dg
import pyarrow as pa
import pytest

from etl_defs import CustomSink, EtlError, MemorySink, MemorySource, pipeline, report_of, run
from tests.operations.sample import RECORDS, to_all
from tests.operations.support import rows_of, until

psycopg = pytest.importorskip("psycopg")
pytestmark = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="these tests read Linux's /proc")

OLD, NEW = 1, 2
NODES = ["numbers", "hash", "parquet", "replaced", "upserted", "csv"]


class Sinks:
    def __init__(self, project, url, monkeypatch):
        self._project, self._url = project, url
        monkeypatch.setenv("WAREHOUSE", url)
        monkeypatch.setenv("ETL_STAGING", str(project.folder / "tmp"))
        self.the_next_run_succeeds()

    def editions(self):
        """The one edition that each sink holds, whole."""
        contents = {kind: rows_of(self._project.folder / f"out/numbers.{kind}") for kind in ("parquet", "csv")}
        with psycopg.connect(self._url) as db:
            contents |= {t: db.execute(f"SELECT * FROM {t} ORDER BY id").fetchall() for t in ("replaced", "upserted")}
        for rows in contents.values():
            assert [row[:2] for row in rows] == [(id, rows[0][1]) for id in range(RECORDS)]
        return {sink: rows[0][1] for sink, rows in contents.items()}

    def agree_with(self, report):
        written = {node.id: node.written for node in report.nodes}
        editions = self.editions()
        assert editions == {sink: NEW if written.get(sink) else OLD for sink in editions}

    def the_next_run_succeeds(self):
        run(to_all, {"edition": OLD, "out": str(self._project.folder / "out")})
        assert set(self.editions().values()) == {OLD}
        assert sorted(path.name for path in (self._project.folder / "out").iterdir()) == [
            "numbers.csv",
            "numbers.parquet",
        ]
        assert not self._project.staged()


@pytest.fixture
def sinks(project, postgres_url, monkeypatch):
    return Sinks(project, postgres_url, monkeypatch)


def handles_sigterm(command):
    status = Path(f"/proc/{command.process.pid}/status").read_text()
    return int(status.partition("SigCgt:")[2].split()[0], 16) >> (signal.SIGTERM - 1) & 1


def wait_for_a_moment(command, seed):
    """The seeds go through the stages of a run in turn: the imports, and then what follows each node."""
    stage, chance = seed % (len(NODES) + 1), random.Random(seed)
    until(lambda: f"{NODES[stage - 1]}: " in command.stderr if stage else handles_sigterm(command), command)
    time.sleep(chance.uniform(0, 0.15 if stage else 2))


@pytest.mark.parametrize("seed", range(7))
def test_sigterm_at_any_moment_gives_one_true_report(project, sinks, seed):
    command = project.run("to-all", edition=NEW)
    wait_for_a_moment(command, seed)
    command.process.terminate()

    report = command.report()
    assert report.error.type == "CancelledError" if report.error else set(sinks.editions().values()) == {NEW}
    assert not project.staged()
    sinks.agree_with(report)
    sinks.the_next_run_succeeds()


@pytest.mark.parametrize("seed", range(9, 13))
def test_sigkill_at_any_moment_leaves_no_mix_and_the_next_run_cleans_up(project, sinks, seed):
    command = project.run("to-all", edition=NEW)
    wait_for_a_moment(command, seed)
    command.kill()

    assert set(sinks.editions().values()) <= {OLD, NEW}
    sinks.the_next_run_succeeds()


def test_sigterm_during_the_librarys_imports(project):
    command = project.run("to-file", gate="gate")
    until(lambda: handles_sigterm(command), command)
    command.process.terminate()
    assert command.report().error.type == "CancelledError"


@pytest.mark.parametrize("reaction", ["pass", "raise ImportError('initialization failed')"])
def test_sigterm_that_a_pipelines_import_swallows(project, reaction):
    (project.folder / "stubborn.py").write_text(
        "import signal\n"
        f"try: signal.raise_signal(signal.SIGTERM)\nexcept BaseException: {reaction}\n"
        "from tests.operations.sample import to_file\n"
    )
    project.lists("stubborn")
    assert project.run("to-file", gate="gate").report().error.type == "CancelledError"


def test_a_signal_waits_for_a_commit_and_the_report_counts_it():
    class Interrupted(CustomSink):
        committed = False

        def load(self, records, ctx):
            pass

        def commit(self, ctx):
            signal.raise_signal(signal.SIGINT)
            self.committed = True

    sink = Interrupted()
    with pytest.raises(EtlError) as raised:
        run(pipeline("p")(lambda g: g.source("a", MemorySource([{"n": 1}])).sink("b", sink)))
    report = report_of(raised.value)
    assert (report.error.type, report.written, sink.committed) == ("CancelledError", 1, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_query_that_would_take_days(project, number):
    (project.folder / "endless.py").write_text(
        "from etl_defs import MemorySource, pipeline\n"
        "@pipeline('endless')\n"
        "def endless(g):\n"
        "    t = g.source('in', MemorySource({'n': n} for n in range(100_000)))\n"
        "    g.query('all', 'SELECT sum(hash(a.n + b.n + c.n)) FROM t a, t b, t c', {'t': t}).discard()\n"
    )
    project.lists("endless")
    command = project.run("endless")
    until(lambda: "in: " in command.stderr, command)
    time.sleep(1)
    command.process.send_signal(number)

    assert command.report().error.type == "CancelledError"


def test_a_signal_to_a_functions_forked_worker_cancels_nothing():
    def in_a_worker(batch):
        if not (child := os.fork()):
            signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
            signal.raise_signal(signal.SIGTERM)
        os.waitpid(child, 0)
        return batch

    source = MemorySource(pa.table({"n": pa.arange(0, 1_000_000)}))
    report = run(pipeline("p")(lambda g: g.source("a", source).apply_batch("b", in_a_worker).discard()))

    assert report.node("b").written == 1_000_000


def test_a_run_leaves_its_callers_signal_handlers():
    before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    run(pipeline("p")(lambda g: g.source("a", MemorySource([{"n": 1}])).discard()))
    assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == before


@pytest.mark.parametrize("victim", ["step", "run"])
def test_multiprocess_with_a_killed_step_or_a_cancelled_run(project, sinks, victim):
    command = project.run("to-all", "--executor=multiprocess", edition=NEW, gate=(gate := project.folder / "gate"))
    until(gate.exists, command)
    if victim == "step":
        os.kill(int(gate.read_text()), signal.SIGKILL)
        error = command.report().error
        assert (error.type, error.node_id) == ("ExtractError", "numbers")
        assert "SIGKILL" in error.message
    else:
        command.process.terminate()
        assert command.report().error.type == "CancelledError"
    assert "DEBUG" not in command.stderr
    assert set(sinks.editions().values()) == {OLD}
    sinks.the_next_run_succeeds()


def test_a_database_that_stops_in_mid_load(project, own_postgres, monkeypatch):
    sinks = Sinks(project, url := own_postgres.url(), monkeypatch)
    own_postgres.execute(f"""
        CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); RETURN NEW; END';
        CREATE TRIGGER halfway BEFORE INSERT ON replaced
        FOR EACH ROW WHEN (NEW.id = {RECORDS // 2} AND NEW.edition = {NEW}) EXECUTE FUNCTION stall()
    """)
    command = project.run("to-all", edition=NEW)
    with psycopg.connect(url, autocommit=True) as db:
        until(lambda: db.execute("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'").fetchone(), command)
    own_postgres.stop()

    report = command.report()
    assert (report.error.type, report.error.node_id) == ("LoadError", "replaced")
    assert "connection" in report.error.message
    own_postgres.start()
    assert sinks.editions() == {"parquet": NEW, "replaced": OLD, "upserted": OLD, "csv": OLD}
    sinks.agree_with(report)
    sinks.the_next_run_succeeds()


def test_a_run_whose_event_log_fails_still_reports_its_counts(monkeypatch, tmp_path):
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))

    def store(*_, **__):
        raise sqlite3.OperationalError("disk I/O error")

    def break_the_log(record):
        monkeypatch.setattr(dg.DagsterInstance, "handle_new_event", store)
        return record

    @pipeline("p")
    def declared(g):
        g.source("a", MemorySource([{"n": 1}])).apply("b", break_the_log).sink("c", MemorySink())

    with pytest.raises(EtlError, match="disk I/O error") as raised:
        run(declared)
    assert (report_of(raised.value).extracted, report_of(raised.value).written) == (1, 0)


class SmallDisk:
    """Two megabytes at `path`, in a mount namespace that only the commands run `within` it see."""

    def __init__(self, project):
        self.path = project.folder / "disk"
        self.path.mkdir()
        mount = ["unshare", "--map-root-user", "--mount", "sh", "-c", "mount -t tmpfs -o size=2m none disk && $0"]
        if project.start(*mount, "true").process.wait():
            pytest.skip("this user cannot mount a tmpfs in a namespace")
        holder = project.start(*mount[:-1], f"{mount[-1]} mounted && exec sleep 3600", "touch")
        until((project.folder / "mounted").exists, holder)
        pid = holder.process.pid
        self.within = ["nsenter", f"--target={pid}", "--user", "--mount", "--preserve-credentials", "--wd"]
        self.from_outside = Path(f"/proc/{pid}/root{self.path}")


@pytest.mark.parametrize(("full", "node"), [("staging", "numbers"), ("sink", "csv")])
def test_a_disk_that_fills_up(project, full, node):
    disk = SmallDisk(project)
    if full == "staging":
        project.environment["ETL_STAGING"] = str(disk.path)
    out = disk.from_outside if full == "sink" else project.folder

    def runs(**params):
        return project.run("to-file", within=disk.within, out="disk" if full == "sink" else ".", **params).report()

    (out / "numbers.csv").write_text("old")
    error = runs(count=1_000_000).error
    assert error.node_id == node
    assert "No space left on device" in error.message
    assert (out / "numbers.csv").read_text() == "old"

    assert runs(count=1).ok
    assert (out / "numbers.csv").read_text() == "id,edition\n0,1\n"
    assert [path.name for path in disk.from_outside.rglob("*") if path.is_file()] in ([], ["numbers.csv"])


def test_a_staging_disk_that_another_program_fills(project):
    """Not even the marker that aborts the run can be written."""
    disk = SmallDisk(project)
    project.environment["ETL_STAGING"] = str(disk.path)
    command = project.run("to-file", within=disk.within, gate=(gate := project.folder / "gate"))
    until(gate.exists, command)
    with pytest.raises(OSError, match="No space"):
        (disk.from_outside / "filler").write_bytes(bytes(3 << 20))
    gate.unlink()

    error = command.report().error
    assert error.node_id == "numbers"
    assert "No space left on device" in error.message
    assert not (project.folder / "out").exists()
    assert "No space left on device" in project.run("to-file", within=disk.within).report().error.message
