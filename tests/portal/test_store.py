"""What an auditor relies on, on SQLite with a folder and on PostgreSQL with S3."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from django.core.management import call_command
from django.db import DatabaseError, connection
from django.utils import timezone

from etl_defs.deliveries import verify_package
from etl_defs.portal import workflow
from etl_defs.portal.errors import Refused
from etl_defs.portal.jobs import queue, tasks
from etl_defs.portal.store.models import Delivery, Entry, Job, SignOff
from etl_defs.portal.workflow import actions
from tests.portal.team import ETL, JOURNAL, file, on_every_backend, run_jobs, serving, signed_in, until


def together(*actions):
    """Starts the actions at one moment, each on a connection of its own, and returns which of them succeeded."""
    start = threading.Barrier(len(actions))

    def attempt(action):
        try:
            delivery = Delivery.objects.get()
            start.wait()
            action(delivery)
        except Refused:
            return False
        finally:
            connection.close()
        return True

    with ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(attempt, actions))


@pytest.mark.slow
@on_every_backend
@pytest.mark.parametrize("head_start", ["approval", "upload"])
def test_an_approval_racing_an_upload_never_approves_the_new_files(team, monkeypatch, head_start):
    delivery = team.confirmed()
    workflow.approve(team.approver, delivery, 1)
    changed = file("journal.csv", JOURNAL.replace("1250.00", "9999.00"))
    require = actions.require
    # Whoever comes first dawdles between checking the rules and writing, so that the other arrives in between.
    monkeypatch.setattr(actions, "require", lambda *given: (require(*given), time.sleep(0.3)))

    def approve(delivery):
        time.sleep(0.1 * (head_start != "approval"))
        workflow.approve(team.second, delivery, 1)

    def upload(delivery):
        time.sleep(0.1 * (head_start != "upload"))
        workflow.add_files(team.provider, delivery, [changed])

    assert together(approve, upload)[1]
    delivery.refresh_from_db()
    assert (delivery.stage, delivery.revision.number) == ("UPLOADED", 2)
    assert not SignOff.objects.filter(void=False).exists()


@on_every_backend
def test_an_approval_of_what_was_on_a_stale_page_is_refused(team):
    delivery = team.replace(team.confirmed(), JOURNAL.replace("Repair", "Mending"))
    workflow.confirm(team.provider, delivery, 2)
    with pytest.raises(Refused, match="you saw revision 1"):
        workflow.approve(team.approver, delivery, 1)


@on_every_backend
def test_one_person_cannot_approve_twice(team):
    delivery = team.confirmed()
    assert sorted(together(*[lambda delivery: workflow.approve(team.approver, delivery, 1)] * 4)) == [0, 0, 0, 1]
    delivery.refresh_from_db()
    assert (delivery.stage, SignOff.objects.filter(action="approved").count()) == ("CONFIRMED", 1)


@on_every_backend
def test_the_database_refuses_to_change_or_delete_an_audit_entry(team):
    team.created()
    before = list(Entry.objects.values())
    wholesale = {
        "sqlite": "INSERT OR REPLACE INTO portal_entry SELECT * FROM portal_entry",
        "postgresql": "TRUNCATE portal_entry",
    }
    for statement in ("UPDATE portal_entry SET text = 'x'", "DELETE FROM portal_entry", wholesale[connection.vendor]):
        with pytest.raises(DatabaseError, match="append-only"), connection.cursor() as cursor:
            cursor.execute(statement)
    assert list(Entry.objects.values()) == before != []


@on_every_backend
def test_a_cell_with_a_nul_is_the_providers_error(team):
    delivery = team.checked(JOURNAL.replace("238.00,,Repair\n", "2\x0038,,Repair\n"))
    assert delivery.error_class == "format"
    assert signed_in(team.provider).get(f"/deliveries/{delivery.pk}/").status_code == 200


def kill_in_mid_job(server, under_way):
    """Kills the server and its worker at once, as a power cut would."""
    until(under_way)
    children = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()
    assert children, "the job ended too soon"
    for pid in (server.pid, *children):
        os.kill(int(pid), signal.SIGKILL)
    Job.objects.update(lease_ends=timezone.now())  # Rather than wait for it.


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="finds the worker through /proc")
@on_every_backend
def test_a_server_killed_during_a_check_or_an_export_loses_nothing(team, project, tmp_path):
    header, _, rows = JOURNAL.partition("\n")
    delivery = team.uploaded(f"{header}\n{rows * 50_000}")
    now = Delivery.objects.filter(pk=delivery.pk)

    with serving() as server:
        kill_in_mid_job(server, now.exclude(stage="UPLOADED").exists)
    assert now.get().status == "checking"

    with serving() as server:
        until(now.filter(status="to_confirm").exists)
        workflow.confirm(team.provider, delivery, 1)
        for approver in (team.approver, team.second):
            workflow.approve(approver, delivery, 1)
        workflow.export(team.member, delivery, 1)
        kill_in_mid_job(server, lambda: list(project.glob("portal-data/scratch/*/entities")))
    assert now.get().status == "exporting"

    with serving():
        until(now.filter(status="exported").exists)
    with workflow.open_package(team.member, now.get().revision) as package:
        (tmp_path / "package.zip").write_bytes(package.read())
    assert verify_package(tmp_path / "package.zip") == []
    assert now.get().revision.result["transformers"][0]["rows"] == 200_000
    assert Entry.objects.filter(text__startswith="Exported").count() == 1
    assert not list(project.glob("portal-data/scratch/*/entities"))


def test_a_job_passes_on_only_when_its_lease_has_ended(team):
    delivery = team.uploaded()
    lost = queue.claim(Job.objects.all())
    assert queue.claim(Job.objects.all()) is None

    Job.objects.update(lease_ends=timezone.now())
    heir = queue.claim(Job.objects.all())
    assert (queue.renew(lost), queue.renew(heir)) == (False, True)
    with pytest.raises(Refused):
        tasks._record_progress(lost, "PARSED")
    tasks.perform(heir)
    assert run_jobs(delivery).status == "to_confirm"


def test_a_check_that_keeps_dying_becomes_a_system_error(team):
    delivery = team.uploaded()
    Job.objects.update(attempts=tasks.MOST_ATTEMPTS)
    assert run_jobs(delivery).error_class == "system"
    workflow.update_contract(team.member, delivery)
    assert run_jobs(delivery).status == "to_confirm"


def test_a_store_that_cannot_be_written_stops_the_server_at_its_start(project, s3_bucket, monkeypatch):
    monkeypatch.setenv("ETL_PORTAL_FILES", f"{s3_bucket}-misspelt")
    ended = subprocess.run([ETL, "serve"], capture_output=True, text=True, timeout=120)
    assert (ended.returncode, "Cannot write to s3://" in ended.stderr) == (1, True)


def test_the_migrations_match_the_models(store):
    call_command("makemigrations", check_changes=True, dry_run=True, verbosity=0)


@pytest.mark.slow
def test_a_missing_extra_gives_the_install_command(project):
    without_django = "import sys; sys.modules['django'] = None; from etl_defs.cli.main import main; main(['serve'])"
    ended = subprocess.run([sys.executable, "-c", without_django], capture_output=True, text=True)
    assert (ended.returncode, 'pip install "django' in ended.stderr) == (1, True)
