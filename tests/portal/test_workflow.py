import json
import zipfile
from pathlib import Path

import pytest

from etl_defs.deliveries import verify_package
from etl_defs.portal import workflow
from etl_defs.portal.errors import Forbidden, Refused
from etl_defs.portal.jobs import queue, tasks
from etl_defs.portal.store.models import Entry, Job, SignOff
from etl_defs.portal.store.storage import Storage
from etl_defs.portal.workflow import permissions
from tests.portal.team import (
    BAD_DATE,
    CONTRACT,
    JOURNAL,
    MARCH,
    RENT_ROLL,
    UNKNOWN_ACCOUNT,
    change_contract,
    file,
    on_every_backend,
    run_jobs,
    signed_in,
)


def state(delivery):
    return delivery.stage, delivery.health, delivery.error_class, delivery.revision.number


def test_a_delivery_waits_until_every_required_role_has_a_file(team):
    delivery = team.created()
    workflow.add_files(team.provider, delivery, [file("journal.csv", JOURNAL)])
    assert (state(delivery), Job.objects.count()) == (("CREATED", "ok", None, 1), 0)

    workflow.add_files(team.provider, delivery, [file("rent_roll.csv", RENT_ROLL)])
    assert state(delivery) == ("UPLOADED", "ok", None, 1)
    assert state(run_jobs(delivery)) == ("VALIDATED", "ok", "not_applicable", 1)
    stages = delivery.entries.values_list("stage", flat=True)
    assert list(dict.fromkeys(stages)) == ["CREATED", "UPLOADED", "PARSED", "TRANSFORMED", "VALIDATED"]


@pytest.mark.parametrize(("created_by", "refused"), [("organisation", "provider"), ("provider", "member")])
def test_the_contract_says_who_may_create(team, created_by, refused):
    change_contract("createdBy: both", f"createdBy: {created_by}")
    with pytest.raises(Forbidden, match=f"only the {created_by}"):
        workflow.create(getattr(team, refused), team.north, CONTRACT, MARCH, {})
    assert workflow.create(team.member if refused == "provider" else team.provider, team.north, CONTRACT, MARCH, {}).pk


def test_a_provider_creates_only_for_itself_and_only_once(team):
    with pytest.raises(Forbidden):
        workflow.create(team.stranger, team.north, CONTRACT, MARCH, {})
    first = team.created()
    with pytest.raises(Refused, match=f"already has an open delivery for 2026-03: number {first.pk}"):
        team.created()
    workflow.withdraw(team.member, first, "The wrong month.")
    assert team.created() != first


def test_context_values_are_bound_and_a_provider_cannot_override_the_organisations(team):
    change_contract("category IS NOT NULL", "account <> $banned")
    team.north.assignments.update(context={"banned": "0620"})
    with pytest.raises(Refused, match='"banned" is set by the organisation'):
        workflow.create(team.provider, team.north, CONTRACT, MARCH, {"banned": "none"})
    assert team.checked().error_class == "content"


def test_a_delivery_keeps_its_snapshot_until_it_is_moved_to_the_current_catalogues(team):
    delivery = team.uploaded(UNKNOWN_ACCOUNT)
    Path("accounts.csv").write_text(Path("accounts.csv").read_text() + "0630,garden\n")
    assert state(run_jobs(delivery)) == ("VALIDATED", "blocked", "content", 1)

    with pytest.raises(Forbidden):
        workflow.update_contract(team.provider, delivery)
    workflow.update_contract(team.member, delivery)
    assert state(run_jobs(delivery)) == ("VALIDATED", "ok", "not_applicable", 2)
    with pytest.raises(Refused, match="already uses the current"):
        workflow.update_contract(team.member, delivery)


def test_a_missing_catalogue_is_a_system_error_that_the_organisation_can_repair(team):
    away = Path("accounts.csv").rename("away.csv")
    delivery = team.checked()
    assert (delivery.status, delivery.error_class) == ("broken", "system")
    away.rename("accounts.csv")
    workflow.update_contract(team.member, delivery)
    assert run_jobs(delivery).status == "to_confirm"


def test_revisions_show_what_is_fixed_new_and_remaining(team):
    late = UNKNOWN_ACCOUNT.replace("2026-03-17,1200", "2026-04-01,1200")
    delivery = team.checked(late)
    moved_down = UNKNOWN_ACCOUNT.replace("text\n", "text\n\n\n").replace("-1250.00", "-1205.00")
    result = team.replace(delivery, moved_down).revision.result
    assert result["changes"] == {"fixed": 1, "new": 1, "remaining": 1, "unchecked": 0}
    assert {group["rule"]: group["new"] for group in result["groups"]} == {"account-is-known": 0, "entries-balance": 1}

    result = team.replace(delivery, BAD_DATE).revision.result
    assert result["changes"] == {"fixed": 0, "new": 1, "remaining": 0, "unchecked": 2}
    assert [revision.result["violationCount"] for revision in delivery.revisions.all()] == [1, 2, 2]


def test_a_file_that_cannot_be_read_has_fixed_none_of_its_cells(team):
    result = team.replace(team.checked(BAD_DATE), BAD_DATE.replace("amount", "sum")).revision.result
    assert result["changes"] == {"fixed": 0, "new": 1, "remaining": 0, "unchecked": 1}


def test_a_duplicate_remains_when_its_lines_move_and_its_file_is_renamed(team):
    delivery, twice = team.created(), RENT_ROLL + "A-01,1250.00\n"
    workflow.add_files(team.provider, delivery, [file("journal.csv", JOURNAL), file("rent_roll.csv", twice)])
    run_jobs(delivery)
    workflow.add_files(team.provider, delivery, [file("v2.csv", twice.replace("rent\n", "rent\n\n"), "rent_roll")])
    result = run_jobs(delivery).revision.result
    assert result["groups"][0]["examples"][0]["message"].endswith("is also in line 3 of v2.csv")
    assert result["changes"] == {"fixed": 0, "new": 0, "remaining": result["violationCount"], "unchecked": 0}


def test_a_changed_file_voids_the_sign_offs_and_the_same_file_does_not(team):
    delivery = team.approved()
    assert state(team.replace(delivery, JOURNAL)) == ("APPROVED", "ok", "not_applicable", 1)
    assert state(team.replace(delivery, JOURNAL.replace("Repair", "Mending"))) == (
        "VALIDATED",
        "ok",
        "not_applicable",
        2,
    )
    assert list(SignOff.objects.values_list("void", flat=True)) == [True] * 3


def test_a_result_commits_only_for_the_current_revision(team):
    delivery = team.uploaded()
    slow = queue.claim(Job.objects.all())
    workflow.add_files(team.provider, delivery, [file("journal.csv", BAD_DATE)])
    tasks.perform(slow)
    delivery.refresh_from_db()
    assert (delivery.status, delivery.revisions.get(number=1).result) == ("checking", None)
    assert state(run_jobs(delivery)) == ("UPLOADED", "blocked", "format", 2)


@on_every_backend
def test_a_blocked_delivery_cannot_be_confirmed(team):
    delivery = team.checked(UNKNOWN_ACCOUNT)
    with pytest.raises(Refused, match="blocked"):
        workflow.confirm(team.owner, delivery, 1)
    assert not SignOff.objects.exists()


def test_a_warning_does_not_block_and_single_approval_takes_one_person(team):
    change_contract("approval: dual", "approval: single")
    delivery = team.confirmed(JOURNAL.replace("A-01", ""))
    with pytest.raises(Forbidden):
        workflow.approve(team.member, delivery, 1)
    workflow.approve(team.approver, delivery, 1)
    assert (delivery.stage, delivery.health) == ("APPROVED", "warning")


def test_sending_back_needs_a_reason_and_voids_the_sign_offs(team):
    delivery = team.confirmed()
    workflow.approve(team.approver, delivery, 1)
    with pytest.raises(Refused, match="Give a reason"):
        workflow.send_back(team.second, delivery, 1, " ")
    workflow.send_back(team.second, delivery, 1, "E2 needs an invoice.")
    assert delivery.stage == "VALIDATED"

    workflow.confirm(team.provider, delivery, 1)
    workflow.approve(team.second, delivery, 1)
    assert delivery.stage == "CONFIRMED"


def test_a_change_and_its_entry_commit_together(team, monkeypatch):
    delivery = team.checked()
    monkeypatch.setattr(Entry, "save", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        workflow.confirm(team.provider, delivery, 1)
    delivery.refresh_from_db()
    assert (delivery.stage, SignOff.objects.count()) == ("VALIDATED", 0)


@on_every_backend
def test_the_package_holds_the_stored_results_the_omissions_and_the_sign_offs(team, tmp_path):
    delivery = team.approved()
    Path("accounts.csv").write_text("account,category\n")
    Path("ledger.yaml").unlink()
    workflow.export(team.member, delivery, 1)
    download = signed_in(team.member).get(f"/deliveries/{run_jobs(delivery).pk}/package.zip")
    (tmp_path / "package.zip").write_bytes(download.getvalue())

    assert verify_package(tmp_path / "package.zip") == []
    with zipfile.ZipFile(tmp_path / "package.zip") as package:
        descriptor = json.loads(package.read("datapackage.json"))
        bookings = package.read(next(name for name in package.namelist() if name.endswith("bookings.csv")))
    assert b"repairs" in bookings
    omissions = [{"role": "deposits", "reason": "optional_not_delivered"}]
    assert descriptor["omissions"] == delivery.revision.export["omissions"] == omissions
    assert all(f"{who}@example.org" in json.dumps(descriptor) for who in ("provider", "approver", "second"))


def test_a_contract_of_one_source_and_nothing_else_goes_the_whole_way(team):
    source = "{role: units, schema: {fields: [{name: unit}, {name: rent, type: number}]}}"
    Path("ledger.yaml").write_text(f"name: {CONTRACT}\nsources: [{source}]\n")
    delivery = team.created()
    workflow.add_files(team.provider, delivery, [file("units.csv", RENT_ROLL)])
    for step in (workflow.confirm, workflow.approve, workflow.export):
        step(team.owner, run_jobs(delivery), 1)
    assert len(run_jobs(delivery).revision.export["resources"]) == 1
    assert "Download the package" in signed_in(team.owner).get(f"/deliveries/{delivery.pk}/").text


def test_stored_results_that_were_altered_are_not_exported(team):
    delivery = team.approved()
    entities = Path(Storage().path(delivery.revision.result["folder"])) / "entities"
    (entities / "bookings.parquet").write_bytes((entities / "units.parquet").read_bytes())
    workflow.export(team.member, delivery, 1)
    assert run_jobs(delivery).status == "to_export"
    assert "has changed since it was written" in delivery.entries.last().text


def test_an_exported_delivery_never_changes_and_a_correction_is_a_new_one(team):
    delivery = team.exported()
    assert permissions.possible_actions(team.owner, delivery) == {"comment", "note", "correct"}
    with pytest.raises(Refused, match="A correction is a new delivery"):
        workflow.add_files(team.owner, delivery, [file("journal.csv", BAD_DATE)])
    assert team.created() != delivery
