import io
import json
import zipfile
from pathlib import Path

import openpyxl
import pytest

from etl_defs.deliveries import verify_package
from etl_defs.portal import jobs, permissions, work, workflow
from etl_defs.portal.filing import files_of, shown_name, stored_copy
from etl_defs.portal.models import Entry, Job, SignOff
from etl_defs.portal.refusal import Forbidden, Refused
from etl_defs.portal.storage import Storage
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


def roles(delivery):
    return [(each.name, each.role) for each in files_of(delivery)]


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
    slow = jobs.claim(Job.objects.all())
    workflow.add_files(team.provider, delivery, [file("journal.csv", BAD_DATE)])
    work.perform(slow)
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
    assert permissions.possible_actions(team.owner, delivery) == {"comment", "note"}
    with pytest.raises(Refused, match="A correction is a new delivery"):
        workflow.add_files(team.owner, delivery, [file("journal.csv", BAD_DATE)])
    assert team.created() != delivery


def test_a_file_whose_name_fits_no_role_is_assigned_by_hand(team):
    delivery = team.checked()
    workflow.add_files(team.provider, delivery, [file("March (final).csv", BAD_DATE)])
    with pytest.raises(Refused, match="First give"):
        workflow.confirm(team.provider, delivery, 1)
    with pytest.raises(Refused, match='Did you mean "journal"'):
        workflow.assign_file(team.provider, delivery, "March (final).csv", ["journals"])

    workflow.assign_file(team.provider, delivery, "March (final).csv", ["journal"])
    workflow.add_files(team.provider, delivery, [file("March (final).csv", JOURNAL)])
    assert roles(delivery) == [("March (final).csv", "journal"), ("rent_roll.csv", "rent_roll")]
    assert state(run_jobs(delivery)) == ("VALIDATED", "ok", "not_applicable", 3)


def test_a_correction_without_a_role_holds_up_approval_and_export(team):
    delivery, correction = team.confirmed(), file("corrected.csv", BAD_DATE)
    for step, person in [
        (workflow.approve, team.approver),
        (workflow.approve, team.second),
        (workflow.export, team.member),
    ]:
        workflow.add_files(team.provider, delivery, [correction])
        assert "Say what this file is" in signed_in(team.provider).get(f"/deliveries/{delivery.pk}/").text
        with pytest.raises(Refused, match="First give"):
            step(person, delivery, 1)
        workflow.remove_file(team.provider, delivery, "corrected.csv", None)
        step(person, delivery, 1)
    with pytest.raises(Refused, match="being exported"):
        workflow.add_files(team.provider, delivery, [correction])


@pytest.fixture
def fill_in(team, tmp_path):
    """Uploads the template with these tables. One for a name that it lacks goes on a new sheet."""

    def upload(delivery, name="March.xlsx", for_role=None, **tables):
        template = signed_in(team.provider).get(f"/deliveries/{delivery.pk}/template.xlsx").getvalue()
        book = openpyxl.load_workbook(io.BytesIO(template))
        for title, text in tables.items():
            sheet, first = (book[title], 1) if title in book else (book.create_sheet(title), 0)
            for line in text.splitlines()[first:]:
                sheet.append(line.split(","))
        book.save(tmp_path / name)
        workflow.add_files(team.provider, delivery, [stored_copy(tmp_path / name, for_role)])
        return {role: name for name, role in roles(delivery)}

    return upload


def test_a_filled_in_template_gives_each_role_its_sheet(team, fill_in):
    delivery, both = team.created(), {"journal": "March.xlsx", "rent_roll": "March.xlsx"}
    found = fill_in(delivery, journal=UNKNOWN_ACCOUNT, rent_roll=RENT_ROLL, deposits="unit,held\nA-01,1\n")
    assert (found, run_jobs(delivery).error_class) == ({**both, "deposits": "March.xlsx"}, "content")
    page = signed_in(team.provider).get(f"/deliveries/{delivery.pk}/", {"role": "rent_roll"}).text
    assert "<small>March.xlsx, sheet “rent_roll”</small>" in page

    assert fill_in(delivery, for_role="journal", journal=JOURNAL, rent_roll=RENT_ROLL) == both
    assert (run_jobs(delivery).health, delivery.revision.number) == ("ok", 2)
    workflow.remove_file(team.provider, delivery, "March.xlsx", None)
    assert roles(delivery) == []


def test_a_workbook_named_after_one_role_loses_none_of_its_other_sheets(team, fill_in):
    delivery, tables = team.uploaded(), {"journal": JOURNAL, "rent_roll": RENT_ROLL, "deposits": "unit,held\nA-01,1\n"}
    for name in ("journal.xlsx", "journal 2.xlsx"):
        assert fill_in(delivery, name, **tables) == {"journal": name, "rent_roll": "rent_roll.csv", "deposits": name}
    assert fill_in(delivery, name, journal=JOURNAL) == {"journal": name, "rent_roll": "rent_roll.csv"}


def test_an_empty_sheet_displaces_no_file(team, fill_in):
    assert fill_in(team.uploaded(), journal=JOURNAL) == {"journal": "March.xlsx", "rent_roll": "rent_roll.csv"}


def test_people_say_what_a_workbook_holds_if_a_sheet_of_another_name_could_have_a_role(team, fill_in):
    delivery, tables = team.created(), {"journal": JOURNAL, "rent_roll": RENT_ROLL, "Kautionen": "unit,held\nA-01,1\n"}
    assert fill_in(delivery, **tables) == {None: "March.xlsx"}
    workflow.assign_file(team.provider, delivery, "March.xlsx", ["journal", "rent_roll"])
    assert None in fill_in(delivery, **tables | {"journal": BAD_DATE})
    assert signed_in(team.provider).get(f"/deliveries/{delivery.pk}/").text.count(" checked>") == 2


def test_a_name_that_two_roles_share_decides_nothing(team):
    delivery = team.created()
    for role, text in [("journal", JOURNAL), ("rent_roll", RENT_ROLL), (None, BAD_DATE)]:
        workflow.add_files(team.provider, delivery, [file("export.csv", text, role)])
    assert [role for _, role in roles(delivery)] == ["journal", "rent_roll", None]


def test_two_files_for_one_role_are_kept_but_neither_is_chosen(team):
    delivery = team.created()
    workflow.add_files(team.provider, delivery, [file("journal-a.csv", JOURNAL), file("journal-b.csv", BAD_DATE)])
    assert roles(delivery) == [("journal-a.csv", None), ("journal-b.csv", None)]


def test_a_role_of_several_files_gathers_them(team):
    change_contract('match: "journal*"', 'match: "journal*"\n    multiple: true')
    delivery = team.uploaded()
    workflow.add_files(team.provider, delivery, [file("journal-2.csv", UNKNOWN_ACCOUNT.replace("E", "F"))])
    [violation] = run_jobs(delivery).revision.result["groups"][0]["examples"]
    assert (violation["file"], violation["line"]) == ("journal-2.csv", 4)

    workflow.remove_file(team.provider, delivery, "rent_roll.csv", "rent_roll")
    assert state(delivery) == ("CREATED", "ok", None, 3)


@pytest.mark.parametrize(
    ("given", "shown"),
    [("../../a.csv", "a.csv"), ("C:\\x\\a.csv", "a.csv"), ("..", "unnamed"), ("a\r\n\0\u202e.csv", "a.csv")],
)
def test_a_files_name_loses_its_folders_and_unprintable_characters(given, shown):
    assert shown_name(given) == shown
