"""Schedules and sensors, a tick at a time. The daemon's own test is in test_dagster.py."""

import json
import sqlite3
import time
from contextlib import closing
from datetime import date, datetime
from pathlib import Path

import dagster as dg
import pytest

from etl_defs import (
    ConfigError,
    Cron,
    Daily,
    DatabaseSource,
    Env,
    FileSink,
    LoadError,
    MemorySink,
    MemorySource,
    NewFiles,
    Watermark,
    alert,
    pipeline,
)
from etl_defs.connectors import s3 as objects
from etl_defs.orchestration import history
from etl_defs.orchestration.launch import launch
from etl_defs.orchestration.runtime import pipeline_run
from etl_defs.orchestration.triggers import ended_runs, file_sensor
from etl_defs.report.text import closing_line
from pipelines.langfuse_sessions_daily.pipeline import langfuse_sessions_daily
from pipelines.orders_enriched_daily.pipeline import orders_enriched_daily
from tests.operations.support import as_json, definitions_of, until

NIGHTLY = Cron("30 2 * * *")
DAYS = Daily("day", since=date(2026, 3, 1))


@pytest.fixture
def instance(project, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(project.folder))
    monkeypatch.chdir(project.folder)
    with project.instance() as instance:
        yield instance


@pytest.fixture
def later(monkeypatch):
    """Moves the clock on, by seconds."""

    def move(seconds):
        before = time.time
        monkeypatch.setattr(time, "time", lambda: before() + seconds)

    return move


def declared(*params, write=None, **triggers):
    def declare(g):
        for param in params:
            g.param(*param)
        g.source("a", MemorySource([{"n": 1}])).sink("b", MemorySink(write))

    return pipeline("p", **triggers)(declare)


def scheduled(instance, declared, at="2026-03-10T02:30Z"):
    """The runs that a tick asks for."""
    repository = definitions_of(declared).get_repository_def()
    time = datetime.fromisoformat(at)
    with dg.build_schedule_context(instance, time, repository_def=repository) as context:
        return repository.schedule_defs[0].evaluate_tick(context).run_requests


def params_in(request):
    return request.run_config["resources"]["params"]["config"]


def started(instance, job_name="p", **tags):
    """A run that has started, and has no process."""
    run = instance.add_run(dg.DagsterRun(job_name, tags=tags))
    instance.report_dagster_event(dg.DagsterEvent("PIPELINE_START", job_name), run.run_id)
    return run


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: declared(schedule="30 2 * * *"), r"Write schedule=Cron\("),
        (lambda: declared(schedule=Cron("2 * * *")), "five fields"),
        (lambda: declared(schedule=Cron("61 2 * * *")), 'schedule of "p" is not a valid cron expression'),
        (lambda: declared(schedule=Cron("@daily", timezone="Rome")), 'no time zone "Rome"'),
        (lambda: declared(("out", Path), schedule=NIGHTLY), 'Cron cannot give the parameter "out"'),
        (lambda: declared(("days", date), partitions=DAYS), 'Did you mean "days"'),
        (lambda: declared(("day", str), partitions=DAYS), "must be date"),
        (lambda: Daily("day", since="2026-01-01"), "start at a date"),
        (lambda: declared(("file", int), sensor=NewFiles("*", param="file")), "must be Path or str"),
        (lambda: NewFiles("${folder}/*", param="file"), "not to parameters"),
    ],
)
def test_a_trigger_that_could_not_work_is_refused(declare, message):
    with pytest.raises(ConfigError, match=message):
        definitions_of(declare())


@pytest.mark.parametrize(
    ("timezone", "at", "days"),
    [
        ("UTC", "2026-03-10T02:30Z", ["2026-03-09"]),
        ("Pacific/Auckland", "2026-03-10T13:30Z", ["2026-03-10"]),
        ("UTC", "2026-03-01T02:30Z", []),
    ],
)
def test_a_schedule_runs_the_last_day_that_has_ended(instance, timezone, at, days):
    daily = declared(("day", date), schedule=Cron("30 2 * * *", timezone=timezone), partitions=DAYS)
    assert [request.partition_key for request in scheduled(instance, daily, at)] == days


def test_a_schedule_is_on_unless_it_is_paused():
    pipelines = declared(schedule=NIGHTLY), langfuse_sessions_daily
    assert [definitions_of(each).schedules[0].default_status.name for each in pipelines] == ["RUNNING", "STOPPED"]


def test_a_schedule_waits_for_a_run_of_the_same_partition_only(instance):
    daily = declared(("day", date), schedule=NIGHTLY, partitions=DAYS)
    started(instance, **{"dagster/partition": "2026-03-08"})
    started(instance, "another_job", **{"dagster/partition": "2026-03-09"})
    assert scheduled(instance, daily)

    run = started(instance, **{"dagster/partition": "2026-03-09"})
    assert not scheduled(instance, daily)
    instance.report_run_failed(run)
    assert scheduled(instance, daily)


def test_a_dead_run_does_not_hold_a_schedule_up_for_ever(instance, later):
    nightly, run = declared(schedule=NIGHTLY), started(instance)
    assert not scheduled(instance, nightly)
    later(history.DEAD_AFTER_MINUTES * 60 + 1)
    assert scheduled(instance, nightly)
    assert instance.get_run_by_id(run.run_id).is_failure


def test_a_run_that_never_starts_is_failed_and_told_of(instance, later):
    told, nightly = [], declared(schedule=NIGHTLY)
    tick = alert_tick(instance, told.append)
    run = instance.add_run(dg.DagsterRun("p"))
    instance.report_dagster_event(dg.DagsterEvent("PIPELINE_STARTING", "p"), run.run_id)
    assert not scheduled(instance, nightly)
    later(history.DEAD_AFTER_MINUTES * 60 + 5)
    assert scheduled(instance, nightly)
    tick()
    assert ["has not started" in report.error.message for report in told] == [True]


@pytest.mark.parametrize(("path", "days"), [("${day}.csv", ["07", "09"]), ("latest.csv", ["09"])])
def test_a_schedule_makes_up_for_missed_days_unless_they_would_replace_a_later_one(instance, path, days):
    @pipeline("p", schedule=NIGHTLY, partitions=DAYS)
    def daily(g):
        g.param("day", date)
        g.source("a", MemorySource([{"n": 1}])).sink("b", FileSink(path))

    started(instance, **{"dagster/partition": "2026-03-06", "dagster/schedule_name": "p_schedule"})
    started(instance, **{"dagster/partition": "2026-03-08"})
    assert [request.partition_key[-2:] for request in scheduled(instance, daily)] == days


def test_a_long_run_gives_signs_of_life_and_stops_if_dagster_ends_it(instance, monkeypatch):
    monkeypatch.setattr(pipeline_run, "HEARTBEAT_SECONDS", 0.05)

    def write(record, ctx):
        until(lambda: "etl/last_alive" in instance.get_run_by_id(ctx.run_id).tags)
        instance.report_run_failed(instance.get_run_by_id(ctx.run_id))
        until(lambda: False)

    report = launch(declared(write=write), {})
    assert (report.error.message, report.written) == ("Dagster has ended the run.", 0)


def test_a_schedule_takes_its_watermark_from_the_last_run_that_was_ok(instance):
    def insert(*ids):
        with closing(sqlite3.connect("events.db")) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS events (id INTEGER)")
            db.executemany("INSERT INTO events VALUES (?)", [(id,) for id in ids])

    def tick(**connectors):
        [request] = scheduled(instance, incremental)
        return launch(incremental, params_in(request), connectors=connectors).status

    sink = MemorySink()

    @pipeline("incremental", schedule=NIGHTLY)
    def incremental(g):
        watermark = Watermark("id", g.param("after", int, None), strictly_increasing=True)
        source = DatabaseSource("sqlite:///events.db", "events", watermark=watermark)
        g.source("events", source).sink("copy", sink)

    insert()
    assert tick() == "success"
    insert(1, 9)
    assert tick() == "success"
    insert(10)
    assert tick(copy=MemorySink(refuse)) == "failed"
    insert(11)
    assert [tick(), tick(), tick()] == ["success"] * 3
    assert [record["id"] for record in sink.records] == [1, 9, 10, 11]


@pytest.fixture
def regional():
    """Reads the events 1 and 2 of one region, and 7 of another."""
    with closing(sqlite3.connect("events.db")) as db, db:
        db.execute("CREATE TABLE events (id INTEGER, region TEXT)")
        db.executemany("INSERT INTO events VALUES (?, ?)", [(1, "eu"), (2, "eu"), (7, "us")])

    @pipeline("regional", schedule=NIGHTLY)
    def regional(g):
        g.param("region", str, "eu")
        watermark = Watermark("id", g.param("after", int, None))
        query = "SELECT * FROM events WHERE region = $region"
        g.source("events", DatabaseSource("sqlite:///events.db", query=query, watermark=watermark)).discard()
        g.source("one", MemorySource([{"n": 1}])).sink("copy", MemorySink())

    return regional


def test_a_preview_moves_no_watermark_and_materializes_nothing(instance, regional):
    assert launch(regional, {}, connectors={"copy": MemorySink()}).metrics["events:watermark"] == 2
    assert params_in(*scheduled(instance, regional)) == {}
    assert instance.get_asset_keys() == []


def test_a_run_that_starts_past_the_watermark_does_not_move_it(instance, regional):
    def after(*starts):
        for start in starts:
            launch(regional, {"after": start})
        return params_in(*scheduled(instance, regional)).get("after")

    assert [after(2), after(None)] == [None, 2]
    with closing(sqlite3.connect("events.db")) as db, db:
        db.execute("INSERT INTO events VALUES (3, 'eu'), (5, 'eu')")
    assert [after(4, 5), after(2)] == [2, 5]


def test_a_run_with_other_parameters_moves_no_watermark(instance, regional):
    launch(regional, {"region": "us"})
    assert params_in(*scheduled(instance, regional)) == {}
    launch(regional, {"region": "eu"})
    launch(regional, {"region": "us"})
    assert params_in(*scheduled(instance, regional)) == {"after": 2}


@pytest.mark.parametrize(
    ("report_config", "params"),
    [({"stdout": False}, {}), ({"stdout": False, "show_values": False, "progress": None}, {"after": 2})],
    ids=["the library, which may have replaced connectors", "etl run"],
)
def test_the_history_of_version_0_2(instance, regional, report_config, params):
    report = launch(regional, {}, connectors={"copy": MemorySink()})
    config = {"resources": {"report": {"config": report_config}}}
    old = instance.add_run(dg.DagsterRun("regional", run_config=config, status=dg.DagsterRunStatus.SUCCESS))
    event = instance.report_engine_event(closing_line(report), job_name="regional", run_id=report.run_id)
    data = event.engine_event_data._replace(metadata={"report": dg.MetadataValue.json(as_json(report))})
    instance.report_dagster_event(event._replace(event_specific_data=data), old.run_id)
    assert params_in(*scheduled(instance, regional)) == params


class Ticks:
    """Evaluates a sensor as the daemon would, keeping its cursor and recording its runs."""

    def __init__(self, instance, sensor):
        self._instance, self._sensor, self.cursor = instance, sensor, None

    def __call__(self):
        with dg.build_sensor_context(self._instance, self.cursor) as context:
            result = self._sensor.evaluate_tick(context)
        self.cursor = result.cursor
        for request in result.run_requests:
            assert request.tags["etl/path"] == params_in(request)["file"]
            self._instance.add_run(dg.DagsterRun("p", tags=request.tags))
        return [params_in(request)["file"].rpartition("/")[2] for request in result.run_requests]


@pytest.fixture(params=["local", "s3"])
def inbox(request, tmp_path, monkeypatch):
    """Writes a file into the folder that INBOX names."""
    if request.param == "local":
        monkeypatch.setenv("INBOX", str(tmp_path))
        return lambda name, content: (tmp_path / name).write_bytes(content)
    monkeypatch.setenv("INBOX", bucket := request.getfixturevalue("s3_bucket"))
    return lambda name, content: objects.filesystem().pipe_file(f"{bucket}/{name}", content)


@pytest.fixture
def file_tick(instance):
    [sensor] = definitions_of(declared(("file", str), sensor=NewFiles(f"{Env('INBOX')}/*.csv", param="file"))).sensors
    return Ticks(instance, sensor)


def test_a_file_is_run_once_when_it_has_stopped_growing(inbox, file_tick, later):
    assert file_tick() == []
    for name in ("still.csv", "growing.csv", "other.txt", ".hidden.csv", "~$open.csv"):
        inbox(name, b"n\n")
    assert file_tick() == []
    later(61)
    inbox("growing.csv", b"n\n1\n")
    assert file_tick() == ["still.csv"]
    later(30)
    assert file_tick() == []
    later(31)
    assert file_tick() == ["growing.csv"]
    later(61)
    assert (file_tick(), file_tick.cursor) == ([], "{}")

    inbox("still.csv", b"n\n2\n")
    assert file_tick() == []
    later(61)
    assert file_tick() == ["still.csv"]


def test_many_files_pass_through_a_cursor_of_bounded_size(inbox, file_tick, later, monkeypatch):
    monkeypatch.setattr(file_sensor, "MOST_WATCHED", 3)
    names, asked = [f"{n}.csv" for n in range(8)], []
    for name in names:
        inbox(name, b"n\n")
    for _ in range(7):
        asked += file_tick()
        assert len(json.loads(file_tick.cursor)) <= 3
        later(61)
    assert asked == names


def alert_tick(instance, function):
    plans = {each.name: each.plan() for each in (declared(), orders_enriched_daily)}
    tick = Ticks(instance, ended_runs.alert_sensor(alert(function), plans))
    tick()
    return tick


def refuse(record):
    raise LoadError("no")


def test_an_alert_gets_each_new_failed_or_partial_report_once(instance):
    told = []
    launch(declared(write=refuse), {})
    tick = alert_tick(instance, told.append)

    reports = [launch(which, {}) for which in (declared(), orders_enriched_daily, declared(write=refuse))]
    launch(declared(), {}, connectors={"b": MemorySink(refuse)})
    instance.report_run_failed(started(instance, "not_in_the_catalogue"))
    tick()
    tick()
    assert [report.status for report in reports] == ["success", "partial", "failed"]
    assert list(map(as_json, told)) == list(map(as_json, reports[1:]))


def test_an_alert_tells_of_a_run_that_died_without_a_report(instance, later):
    told = []
    tick, run = alert_tick(instance, told.append), started(instance)
    later(history.DEAD_AFTER_MINUTES * 60 + 1)
    tick()
    [report] = told
    assert (report.run_id, report.pipeline, report.status) == (run.run_id, "p", "failed")
    assert "no sign of life" in report.error.message


def test_an_alert_that_raises_is_tried_again_and_holds_no_other_back(instance, later, monkeypatch):
    monkeypatch.setattr(ended_runs, "MOST_ATTEMPTS", 4)
    calls = []

    def flaky(report):
        calls.append(report.run_id)
        if report.run_id == poison.run_id:
            raise ConnectionError

    tick, poison, other = alert_tick(instance, flaky), started(instance), started(instance)
    instance.report_run_failed(poison)
    instance.report_run_failed(other)
    for _ in range(6):
        tick()
        tick()
        later(3600)
    assert (calls.count(poison.run_id), calls.count(other.run_id)) == (4, 1)
