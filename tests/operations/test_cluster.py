"""Celery workers, with Redis, PostgreSQL and S3, set up as docs/deployment.md says."""

import os
import random
import re
import shlex
import signal
import subprocess
from contextlib import ExitStack

import dagster as dg
import pytest

from etl_defs import run
from etl_defs.connectors import s3 as objects
from etl_defs.orchestration.history import report_in
from pipelines.orders_from_files.pipeline import orders_from_files
from tests.operations.support import CHECKOUT, Project, as_json, logged_report, rows_of, until
from tests.servers import HOST, PASSWORD, free_port

pytest.importorskip("dagster_celery")
pytest.importorskip("dagster_postgres")

TIMEOUT = 12
MANUAL = (CHECKOUT / "docs/deployment.md").read_text()
DAGSTER_YAML = re.search(r'```yaml title="home/dagster.yaml"\n(.*?)```', MANUAL, re.DOTALL)[1]
WORKER = shlex.split(re.search(r"^\$ (celery .*)", MANUAL, re.MULTILINE)[1])


@pytest.fixture
def machine(tmp_path, postgres_url, redis_url, s3_bucket, monkeypatch):
    """Makes a machine of the cluster: a copy of the project, with its own folder for temporary files."""
    monkeypatch.setenv("DAGSTER_STORAGE_URL", postgres_url.replace("postgresql:", "postgresql+psycopg2:"))
    with ExitStack() as machines:

        def new(name):
            (folder := tmp_path / name).mkdir()
            project = machines.enter_context(Project(folder))
            project.lists("tests.operations.sample", "pipelines.orders_from_files.pipeline")
            (folder / "dagster.yaml").write_text(DAGSTER_YAML)
            settings = {"ETL_EXECUTOR": "celery", "ETL_STAGING": f"{s3_bucket}/staging", "CELERY_BROKER_URL": redis_url}
            (folder / ".env").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
            return project

        yield new


@pytest.fixture
def head(machine):
    return machine("head")


@pytest.fixture
def instance(head):
    with head.instance() as instance:
        yield instance


def start_workers(*machines):
    workers = [m.start(*WORKER, "--concurrency=1", f"--hostname={m.folder.name}@here") for m in machines]
    for worker in workers:
        until(lambda worker=worker: "ready." in worker.stderr, worker)
    return workers


def write_orders(folder):
    chance = random.Random(5)
    amounts = ["12.50", "80", "0.99", "-1", "twelve"]
    orders = (f"o{n},c{chance.randrange(4)},{chance.choice(amounts)},2026-03-02\n" for n in range(5000))
    (folder / "orders.csv").write_text("order_id,customer_id,amount,created_at\n" + "".join(orders))
    (folder / "customers.csv").write_text("customer_id,name,tier\nc0,A,gold\nc1,B,silver\nc2,C,bronze\n")


def counts(report):
    nodes = [node.model_dump(exclude={"started_at", "finished_at", "duration_ms"}) for node in report.nodes]
    return report.status, report.metrics, report.node_reports, nodes


def test_the_orders_pipeline_on_two_workers_equals_a_run_in_process(machine, head, instance, s3_bucket, tmp_path):
    workers = machine("one"), machine("two")
    start_workers(*workers)
    write_orders(tmp_path)
    inputs = {name: f"{s3_bucket}/{name}.csv" for name in ("orders", "customers")}
    for name, url in inputs.items():
        objects.upload(tmp_path / f"{name}.csv", url)

    report = head.run("orders-from-files", out=f"{s3_bucket}/out", **inputs).report()
    expected = run(orders_from_files, {"out": tmp_path / "expected", **inputs})

    assert counts(report) == counts(expected)
    assert report.rejected and report.caught
    outputs = list((tmp_path / "expected").iterdir())
    assert len(outputs) == 5
    for output in outputs:
        objects.download(f"{s3_bucket}/out/{output.name}", copy := tmp_path / output.name)
        assert str(rows_of(copy)).replace(report.run_id, expected.run_id) == str(rows_of(output))

    events = instance.all_logs(report.run_id, dg.DagsterEventType.ENGINE_EVENT)
    metadata = [entry.dagster_event.engine_event_data.metadata for entry in events]
    assert {data["Celery worker"].value for data in metadata if "Celery worker" in data} == {"one@here", "two@here"}
    logged = (entry.dagster_event for entry in instance.all_logs(report.run_id) if entry.dagster_event)
    assert len(list(filter(report_in, logged))) == 1
    assert as_json(logged_report(instance, report.run_id)) == as_json(report)
    assert objects.filesystem().find(f"{s3_bucket}/staging") == []
    assert not any(project.staged() for project in (head, *workers))


def test_a_run_ends_with_a_report_whatever_becomes_of_its_worker(machine, head, instance, s3_bucket):
    one, two = machine("one"), machine("two")
    [worker], gate, out = start_workers(one), one.folder / "gate", f"{s3_bucket}/out"
    objects.filesystem().pipe_file(f"{out}/numbers.csv", b"old")

    def failure_after(act):
        command = head.run("to-file", gate="gate", out=out)
        until(gate.exists, command)
        act(command)
        error = command.report().error
        gate.unlink()
        assert objects.filesystem().cat(f"{out}/numbers.csv") == b"old"
        return error

    assert failure_after(lambda command: command.process.terminate()).type == "CancelledError"

    error = failure_after(lambda _: os.kill(int(gate.read_text()), signal.SIGKILL))
    assert (error.node_id, "SIGKILL" in error.message) == ("numbers", True)

    def outlast_the_timeout_then_kill_the_worker(at_work):
        queued = head.run("to-file", "--progress=progress.json", gate="gate")
        until((head.folder / "progress.json").exists, queued)
        with pytest.raises(subprocess.TimeoutExpired):
            queued.process.wait(TIMEOUT + 3)
        assert at_work.process.poll() is None
        worker.kill()
        assert "No Celery worker has answered" in queued.report().error.message

    head.environment["ETL_WORKER_TIMEOUT"] = str(TIMEOUT)
    error = failure_after(outlast_the_timeout_then_kill_the_worker)
    assert (error.node_id, "one@here has not answered" in error.message) == ("numbers", True)

    del head.environment["ETL_WORKER_TIMEOUT"]
    start_workers(two)
    assert head.execute("to_file", out=out, count=1).report().ok
    assert objects.filesystem().cat(f"{out}/numbers.csv") == b"id,edition\n0,1\n"
    assert not (two.folder / "gate").exists(), "the step that was still queued must not run"
    assert objects.filesystem().find(f"{s3_bucket}/staging") == []


@pytest.mark.parametrize(
    ("broker", "message"), [("", "needs CELERY_BROKER_URL"), ("closed", "broker cannot be reached")]
)
def test_a_missing_broker_is_named(project, broker, message):
    project.environment["CELERY_BROKER_URL"] = broker and f"redis://:{PASSWORD}@{HOST}:{free_port()}/0"
    command = project.run("to-file", "--executor=celery")
    assert message in command.report().error.message
    assert PASSWORD not in command.stdout + command.stderr
