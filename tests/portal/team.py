"""A workspace with a person in each role, and short ways to bring a delivery to each stage."""

import hashlib
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import pytest
from django.test import Client

from etl_defs.deliveries import Period
from etl_defs.portal import workflow, workspace
from etl_defs.portal.jobs import queue, tasks
from etl_defs.portal.store.models import Job
from etl_defs.portal.store.storage import Storage, scratch
from etl_defs.portal.workflow.files import File
from tests.servers import free_port

on_every_backend = pytest.mark.parametrize("backend", ["local", "postgres+s3"], indirect=True)

ETL = str(Path(sys.executable).with_name("etl"))
CONTRACT = "monthly-ledger"
MARCH = Period.parse("2026-03")
JOURNAL = """entry,booked_on,account,amount,unit,text
E1,2026-03-02,1200,1250.00,A-01,Rent received
E1,2026-03-02,4100,-1250.00,A-01,Rent
E2,2026-03-17,0620,238.00,,Repair
E2,2026-03-17,1200,-238.00,,Repair paid
"""
RENT_ROLL = "unit,rent\nA-01,1250.00\n"
BAD_DATE = JOURNAL.replace("2026-03-17,0620", "2026-02-30,0620")
UNKNOWN_ACCOUNT = JOURNAL.replace("0620", "0630")


def file(name, text, role=None):
    with scratch() as folder:
        (folder / "file").write_text(text)
        Storage().put_content(folder / "file")
    return File(name, hashlib.sha256(text.encode()).hexdigest(), len(text), role)


def run_jobs(delivery):
    """Does a worker's job in this process, which is quicker."""
    while job := queue.claim(Job.objects.all()):
        tasks.perform(job)
        assert not queue.held(job).exists(), "the job failed"
    delivery.refresh_from_db()
    return delivery


def signed_in(person):
    client = Client()
    client.force_login(person)
    return client


def change_contract(old, new):
    path = Path("ledger.yaml")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


@contextmanager
def serving(*options, **environment):
    """`etl serve` as a process, with its address as `.url` and what it printed as `.greeting`."""
    port = free_port()
    command = [ETL, "serve", "--port", str(port), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment) as server:
        try:
            server.url, server.greeting = f"http://127.0.0.1:{port}", ""
            while "Ctrl-C" not in server.greeting:
                line = server.stdout.readline()
                assert line, "the server did not start"
                server.greeting += line
            yield server
        finally:
            server.send_signal(signal.SIGTERM)


class Team:
    def __init__(self):
        self.owner = workspace.create_first_owner("owner@example.org", "The owner")
        self.north, self.south = (workspace.add_provider(self.owner, name) for name in ("North", "South"))
        for provider in (self.north, self.south):
            provider.assignments.create(contract=CONTRACT, since=date(2999, 1, 1))  # So that nothing is due.
        self.admin = self._invite("admin", "admin")
        self.approver = self._invite("approver", "approver")
        self.second = self._invite("second", "approver")
        self.member = self._invite("member", "member")
        self.provider = self._invite("provider", "provider", self.north)
        self.stranger = self._invite("stranger", "provider", self.south)

    def _invite(self, name, role, provider=None):
        return workspace.invite(self.owner, f"{name}@example.org", f"The {name}", role, provider)

    def created(self):
        return workflow.create(self.member, self.north, CONTRACT, MARCH, {})

    def uploaded(self, journal=JOURNAL):
        delivery = self.created()
        workflow.add_files(self.provider, delivery, [file("journal.csv", journal), file("rent_roll.csv", RENT_ROLL)])
        return delivery

    def checked(self, journal=JOURNAL):
        return run_jobs(self.uploaded(journal))

    def replace(self, delivery, journal):
        workflow.add_files(self.provider, delivery, [file("journal.csv", journal)])
        return run_jobs(delivery)

    def confirmed(self, journal=JOURNAL):
        delivery = self.checked(journal)
        workflow.confirm(self.provider, delivery, 1)
        return delivery

    def approved(self, journal=JOURNAL):
        delivery = self.confirmed(journal)
        workflow.approve(self.approver, delivery, 1)
        workflow.approve(self.second, delivery, 1)
        return delivery

    def exported(self, journal=JOURNAL):
        delivery = self.approved(journal)
        workflow.export(self.member, delivery, 1)
        return run_jobs(delivery)
