import json
import os
import stat
from datetime import timedelta
from pathlib import Path

import pytest
from pydantic import Field

from etl_defs import (
    ConfigError,
    Contract,
    EtlError,
    MemorySink,
    MemorySource,
    pipeline,
    report_of,
    run,
)
from etl_defs.connectors import s3 as objects
from etl_defs.deliveries import contract_pipeline
from etl_defs.engine.diagnosis import abort_of
from etl_defs.engine.handle import Handle
from etl_defs.engine.staging import s3 as s3_staging
from etl_defs.orchestration.runtime import pipeline_run
from tests.engine.running import open_run
from tests.operations.support import CHECKOUT, rows_of, until
from tests.servers import S3, running


@pipeline("tiny")
def tiny(g):
    g.source("a", MemorySource([{"n": 1}])).sink("b", MemorySink())


@pytest.fixture
def bucket(s3_bucket, monkeypatch):
    monkeypatch.setenv("ETL_STAGING", f"{s3_bucket}/runs")
    return s3_bucket


@pytest.fixture(params=["folder", "bucket"])
def anywhere(request, tmp_path, monkeypatch):
    monkeypatch.setenv("ETL_STAGING", str(tmp_path))
    if request.param == "bucket":
        request.getfixturevalue("bucket")


def process_of_a_run(role="own"):
    return open_run(tiny.plan(), "run-id", {}, role)


def test_the_folder_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("ETL_STAGING", str(tmp_path))
    with process_of_a_run() as opened:
        assert stat.S_IMODE(opened.staging.folder.stat().st_mode) == 0o700
    (tmp_path / f"etl-staging-{os.getuid()}").chmod(0o755)
    with pytest.raises(ConfigError, match="not private"):
        run(tiny)


def test_the_first_abort_stands_for_every_process(anywhere):
    with process_of_a_run() as first, process_of_a_run("join") as second:
        assert first.staging.aborted() is None
        second.staging.mark_aborted(abort_of(EtlError("first"), None))
        first.staging.mark_aborted(abort_of(EtlError("second"), None))
        assert first.staging.aborted().error.message == "first"


def test_a_step_that_outlives_its_run_finds_it_cancelled(anywhere):
    with process_of_a_run(), process_of_a_run("join") as step:
        pass
    assert step.staging.aborted().is_cancellation


def test_a_users_file_reaches_a_process_without_that_disk(bucket, tmp_path):
    (file := tmp_path / "n.csv").write_text("n\n1\n2\n")
    with process_of_a_run() as here, process_of_a_run("join") as there:
        handle = Handle.of(here.db, f"FROM '{file}'", 2, fingerprints={str(file): []})
        shared = here.staging.share(here.db, handle)
        file.unlink()

        there.staging.fetch(shared)
        assert there.staging.folder != here.staging.folder
        assert there.db.rows(shared.query) == [(1,), (2,)]
    assert objects.filesystem().find(bucket) == []


@pytest.fixture
def spread(s3_bucket, monkeypatch):
    """From when it is called, each op starts with an empty folder, as on a machine of its own."""

    def afresh(work):
        def on_another_machine(run, *arguments):
            for path in run.staging.folder.glob("*.*"):
                path.unlink()
            run.staging._in_both.clear()
            return work(run, *arguments)

        return on_another_machine

    def begin():
        monkeypatch.setenv("ETL_STAGING", s3_bucket)
        for name in ("execute", "collect"):
            monkeypatch.setattr(pipeline_run, name, afresh(getattr(pipeline_run, name)))

    return begin


def test_a_guards_snapshots_reach_another_machine(spread):
    class Total(Contract):
        total: int = Field(lt=10)

    errors = MemorySink()

    @pipeline("totals")
    def totals(g):
        records = g.source("a", MemorySource([{"k": 1, "n": 6}, {"k": 1, "n": 7}, {"k": 2, "n": 1}]))
        guarded, caught = records.guard("guard", guard_snapshots=True)
        sums = guarded.group_by("sums", by="k", aggregates={"total": "sum(n)::BIGINT"})
        sums.validate("small", Total).sink("kept", MemorySink())
        caught.sink("errors", errors)

    spread()
    assert run(totals).caught == 1
    assert [json.loads(record)["n"] for record in errors.records[0]["guardSnapshots"]] == [6, 7]


def test_a_delivery_is_checked_alike_across_machines(spread, tmp_path):
    ledger = CHECKOUT / "pipelines/monthly_ledger"
    (journal := tmp_path / "journal.csv").write_text((ledger / "journal.csv").read_text().replace("2026-", "2027-", 1))
    files = [str(file) for file in (journal, ledger / "rent_roll.csv", ledger / "vat.csv")]

    def results(out):
        run(contract_pipeline(ledger / "contract.yaml"), {"files": files, "period": "2026-03", "out": out})
        return {str(path.relative_to(out)): rows_of(path) for path in out.rglob("*.parquet")}

    expected = results(tmp_path / "here")
    assert expected["violations.parquet"]
    spread()
    assert results(tmp_path / "there") == expected


def test_a_later_run_removes_only_what_a_dead_run_left_in_the_bucket(bucket, project, monkeypatch):
    objects.filesystem().pipe_file(others := f"{bucket}/runs/not-ours.csv", b"")
    command = project.run("to-file", gate=(gate := project.folder / "gate"))
    until(gate.exists, command)
    command.kill()
    left = objects.filesystem().find(bucket)
    assert len(left) > 1

    run(tiny)
    assert objects.filesystem().find(bucket) == left
    monkeypatch.setattr(s3_staging, "ABANDONED_AFTER", timedelta(0))
    until(lambda: run(tiny) and objects.filesystem().find(bucket) == [others.removeprefix("s3://")])


@pytest.fixture
def own_s3():
    yield from running(S3())


def test_a_bucket_that_goes_away_gives_a_report_with_the_counts_so_far(own_s3, monkeypatch):
    for name, value in {**own_s3.environment(), "ETL_STAGING": own_s3.new_bucket()}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(objects.filesystem(), "retries", 1)
    sink = MemorySink()

    @pipeline("cut-off")
    def cut_off(g):
        g.source("a", MemorySource([{"n": 1}])).apply("b", lambda record: own_s3.stop() or record).sink("c", sink)

    with pytest.raises(EtlError, match="Cannot stage in s3://") as raised:
        run(cut_off)
    report = report_of(raised.value)
    assert (report.error.node_id, report.extracted, sink.records) == ("b", 1, [])


@pytest.mark.parametrize(("place", "message"), [("gs://b", "folder or an s3:// URL"), ("s3://none", "no such bucket")])
def test_a_wrong_place_is_refused_before_the_graph_starts(s3_bucket, monkeypatch, place, message):
    monkeypatch.setenv("ETL_STAGING", place)
    with pytest.raises(ConfigError, match=message) as raised:
        run(tiny)
    assert report_of(raised.value).nodes == []


def test_reports_are_kept_in_a_folder_or_a_bucket(s3_bucket, tmp_path, monkeypatch):
    for place, read in {tmp_path: lambda path: Path(path).read_bytes(), s3_bucket: objects.filesystem().cat}.items():
        monkeypatch.setenv("ETL_REPORTS", str(place))
        report = run(tiny)
        assert read(f"{place}/tiny/{report.run_id}.json").decode() == report.to_json()


def test_a_report_that_cannot_be_kept_does_not_fail_the_run(s3_bucket, monkeypatch, capfd):
    monkeypatch.setenv("ETL_REPORTS", "s3://none")
    assert run(tiny).ok
    assert "Saving the report as s3://none/tiny/" in capfd.readouterr().err
