"""A store that was written at migration 0002 opens whole.

`store-0002.tar.gz` holds its SQLite dump and its files. Its deliveries are, by number: 1 exported; 2 sent back, with a
comment and a note; 3 blocked, in its second revision; 4 approved; 5 waiting, with a file without a role; 6 not yet
checked.
"""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from django.conf import settings
from django.core.management import call_command
from django.db import DatabaseError, connection
from django.test import Client

from etl_defs.deliveries import verify_package
from etl_defs.portal import summary, workflow
from etl_defs.portal.store.models import Delivery, Entry, Person
from tests.portal.team import UNKNOWN_ACCOUNT, file, run_jobs, signed_in


@pytest.fixture
def owner(store):
    connection.close()
    with tarfile.open(Path(__file__).with_name("store-0002.tar.gz")) as archive:
        archive.extractall(settings.PORTAL_HOME, filter="data")
    (settings.PORTAL_HOME / "store.sqlite").unlink()
    with closing(sqlite3.connect(settings.PORTAL_HOME / "store.sqlite")) as database:
        database.executescript((settings.PORTAL_HOME / "store.sql").read_text())
    call_command("migrate", verbosity=0, skip_checks=True)
    return Person.objects.get(role="owner")


def test_everything_that_was_stored_can_be_read(owner, tmp_path):
    client = signed_in(owner)
    assert Client().login(username="provider@example.org", password="three unrelated words")
    assert client.get("/").text.count('class="whole"') == 6
    pages = {}
    for delivery in Delivery.objects.all():
        assert json.dumps(summary.as_json(owner, delivery), default=str) and summary.status_text(delivery)
        for revision in delivery.revisions.all():
            parts = ["", "files/0/", "violations.xlsx", "report.json"] if revision.result else [""]
            answers = [client.get(f"/deliveries/{delivery.pk}/{part}", {"revision": revision.number}) for part in parts]
            assert {answer.status_code for answer in answers} == {200}
            pages[delivery.pk, revision.number] = answers[0].text

    assert "Machine time" in pages[1, 1]
    assert all(text in pages[2, 1] for text in ("Sent back by The approver", "needs an invoice", "A comment", "A note"))
    assert ">2026-02-30</td>" in pages[3, 1]
    assert ">A-01</td>" in pages[3, 2] and "1 fixed" in pages[3, 2]
    assert "May.csv" in pages[5, 1]
    for group, text in [("fixed", "2026-02-30"), (0, "must be unique"), (1, "Account 0630")]:
        assert text in client.get("/deliveries/3/violations/", {"group": group}).text
    (tmp_path / "package.zip").write_bytes(client.get("/deliveries/1/package.zip").getvalue())
    assert verify_package(tmp_path / "package.zip") == []
    with pytest.raises(DatabaseError, match="append-only"):
        Entry.objects.update(text="")


def test_the_work_goes_on_where_it_stood(owner):
    blocked, approved, unchecked = (Delivery.objects.get(pk=number) for number in (3, 4, 6))
    workflow.export(owner, approved, 1)
    workflow.add_files(owner, blocked, [file("journal.csv", UNKNOWN_ACCOUNT.replace("text\n", "text\n\n"))])
    assert (run_jobs(approved).status, run_jobs(unchecked).status) == ("exported", "to_confirm")
    assert run_jobs(blocked).revision.result["changes"] == {"fixed": 0, "new": 0, "remaining": 2, "unchecked": 0}


@pytest.mark.slow
def test_an_old_export_has_totals_and_is_consolidated_and_corrected(owner, tmp_path):
    export = Delivery.objects.get(pk=1)
    assert "sum of amount above zero" in summary.totals_text(owner, export)
    table, _ = workflow.consolidate(
        owner, export.contract, "bookings", export.period, "csv", tmp_path, allow_missing=True
    )
    assert table.read_text().splitlines()[1].endswith(f",{export.provider},{export.period},1")

    correction = Delivery.objects.get(pk=2)
    workflow.confirm(owner, correction, 1)
    for approver in Person.objects.filter(role="approver")[:2]:
        workflow.approve(approver, correction, 1)
    workflow.export(owner, correction, 1)
    assert (run_jobs(correction).status, run_jobs(export).status) == ("exported", "superseded")
