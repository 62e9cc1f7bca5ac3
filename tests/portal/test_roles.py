"""Which files a delivery takes, and which role each gets."""

import io

import openpyxl
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from etl_defs.deliveries import DeliveredFile
from etl_defs.portal import summary, workflow
from etl_defs.portal.errors import Refused
from etl_defs.portal.store.models import Entry
from etl_defs.portal.workflow.files import files_of, shown_name
from tests.files.workbooks import zipped
from tests.portal.forms import form_on
from tests.portal.team import (
    BAD_DATE,
    JOURNAL,
    RENT_ROLL,
    UNKNOWN_ACCOUNT,
    change_contract,
    file,
    run_jobs,
    signed_in,
)


def state(delivery):
    return delivery.stage, delivery.health, delivery.error_class, delivery.revision.number


def roles(delivery):
    return [(each.name, each.role) for each in files_of(delivery)]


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
        workflow.upload(team.provider, delivery, [DeliveredFile(for_role, tmp_path / name)])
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
    assert "Rent roll still comes from rent_roll.csv" in Entry.objects.last().text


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


BOTH = {"journal": JOURNAL, "rent_roll": RENT_ROLL}
DEPOSITS = "unit,held\nA-01,1\n"


@pytest.mark.parametrize("for_role", [None, "journal"])
@pytest.mark.parametrize("multiple", ["false", "true"])
def test_a_workbook_of_another_name_replaces_the_earlier_one_whole(team, fill_in, for_role, multiple):
    change_contract('match: "journal*"', f'match: "journal*"\n    multiple: {multiple}')
    delivery = team.created()
    fill_in(delivery, "July v3.xlsx", **BOTH, deposits=DEPOSITS)
    fill_in(delivery, "July v4.xlsx", for_role, **BOTH)
    assert roles(delivery) == [("July v4.xlsx", "journal"), ("July v4.xlsx", "rent_roll")]
    assert "Deposits came from July v3.xlsx, which is replaced" in delivery.entries.last().text


def test_an_empty_sheet_replaces_that_of_a_table_which_may_be_empty(team, fill_in):
    change_contract("required: false", "minRows: 0")
    delivery = team.created()
    fill_in(delivery, "v3.xlsx", **BOTH, deposits=DEPOSITS)
    assert fill_in(delivery, "v4.xlsx", **BOTH) == dict.fromkeys([*BOTH, "deposits"], "v4.xlsx")


def test_the_page_asks_about_a_workbook_that_is_replaced_in_part(team, fill_in):
    delivery = team.created()
    fill_in(delivery, "v3.xlsx", **BOTH)
    assert fill_in(delivery, "v4.xlsx", journal=JOURNAL) == {"journal": "v4.xlsx", None: "v3.xlsx"}
    assert "Say whether v3.xlsx still holds" in delivery.entries.last().text
    workflow.assign_file(team.provider, delivery, "v3.xlsx", ["rent_roll"])
    assert roles(delivery) == [("v4.xlsx", "journal"), ("v3.xlsx", "rent_roll")]


def test_the_page_asks_about_the_last_sheet_of_an_earlier_workbook(team, fill_in):
    delivery = team.created()
    fill_in(delivery, "v3.xlsx", **BOTH, deposits=DEPOSITS)
    workflow.add_files(team.provider, delivery, [file("journal.csv", JOURNAL)])
    assert None not in dict(roles(delivery)).values()
    assert "Say whether v3.xlsx" in workflow.add_files(team.provider, delivery, [file("rent_roll.csv", RENT_ROLL)])
    workflow.assign_file(team.provider, delivery, "v3.xlsx", ["deposits"])
    assert fill_in(delivery, "v4.xlsx", **BOTH) == {**dict.fromkeys(BOTH, "v4.xlsx"), None: "v3.xlsx"}


def test_a_workbook_that_is_assigned_by_hand_replaces_the_earlier_one_whole(team, fill_in):
    delivery = team.created()
    fill_in(delivery, "v3.xlsx", **BOTH, deposits=DEPOSITS)
    assert fill_in(delivery, "v4.xlsx", Buchungen=JOURNAL, Mieten=RENT_ROLL)[None] == "v4.xlsx"
    workflow.assign_file(team.provider, delivery, "v4.xlsx", list(BOTH))
    assert roles(delivery) == [("v4.xlsx", "journal"), ("v4.xlsx", "rent_roll")]


def test_of_two_versions_that_are_uploaded_together_no_sheet_is_chosen(team, fill_in, tmp_path):
    first = team.created()
    fill_in(first, "v3.xlsx", **BOTH, deposits=DEPOSITS)
    fill_in(first, "v4.xlsx", **BOTH)
    workflow.withdraw(team.member, first, "It only served to make the workbooks.")
    delivery = team.created()
    workflow.upload(team.provider, delivery, [DeliveredFile(None, tmp_path / name) for name in ("v3.xlsx", "v4.xlsx")])
    assert roles(delivery) == [("v3.xlsx", None), ("v4.xlsx", None)]


def test_no_page_calls_a_delivery_ready_while_a_file_has_no_role(team):
    delivery, client = team.checked(), signed_in(team.provider)
    workflow.add_files(team.provider, delivery, [file("notes.csv", "a\n1\n")])
    for text in (client.get("/").text, client.get(f"/deliveries/{delivery.pk}/").text, summary.status_text(delivery)):
        assert "File needs a role" in text and "Ready to confirm" not in text
    assert "<b>0</b> To confirm" in client.get("/").text
    assert "No delivery matches" in client.get("/", {"show": "confirm"}).text


def test_an_unreadable_file_is_refused_at_once_and_replaces_nothing(team):
    delivery, empty_workbook = team.uploaded(), io.BytesIO()
    openpyxl.Workbook().save(empty_workbook)
    form, before = form_on(signed_in(team.provider), f"/deliveries/{delivery.pk}/", "upload/"), files_of(delivery)
    for name, content, told in [
        ("journal.pdf", b"%PDF-1.7", "is a PDF"),
        ("letter.pdf", b"%PDF-1.7", "is a PDF"),
        ("journal.csv", b"", "is empty"),
        ("journal.csv", b"\xef\xbb\xbf\r\n \r\n", "is empty"),
        ("journal.xlsx", empty_workbook.getvalue(), "is empty"),
        ("journal.xlsx", empty_workbook.getvalue()[:900], "damaged"),
        ("journal.parquet", b"PAR1\x15", "damaged"),
        ("journal.jsonl", b'{"entry": "E1"}\n{"entry": "E', "cut off"),
        ("journal.json", b'[{"entry": "E1"}, {"entry": "E', "JSON"),
        ("journal.csv", bytes(range(128, 256)), "encoding"),
    ]:
        files = [SimpleUploadedFile("deposits.csv", DEPOSITS.encode()), SimpleUploadedFile(name, content)]
        text = form.post(files=files).text
        assert f"{name} cannot be read" in text and told in text, name
    delivery.refresh_from_db()
    assert files_of(delivery) == before


def test_a_file_is_readable_in_the_encoding_of_a_role_that_it_may_get(team):
    change_contract('match: "rent*"', 'match: "rent*"\n    encoding: cp1252')
    delivery = team.created()
    form = form_on(signed_in(team.provider), f"/deliveries/{delivery.pk}/", "upload/")
    form.post(files=[SimpleUploadedFile(name, "unit\nSüd\n".encode("cp1252")) for name in ("rent.csv", "Mieten.csv")])
    delivery.refresh_from_db()
    assert roles(delivery) == [("rent.csv", "rent_roll"), ("Mieten.csv", None)]


@pytest.mark.parametrize(("earlier", "name"), [("v3.xlsx", "v7.xlsx"), (None, "journal May.xlsx")])
def test_a_sheet_of_another_name_is_never_dropped_unasked(team, fill_in, earlier, name):
    delivery = team.created()
    if earlier:
        fill_in(delivery, earlier, **BOTH, deposits=DEPOSITS)
    assert fill_in(delivery, name, **BOTH, Kautionen=DEPOSITS)[None] == name


@pytest.mark.parametrize("for_role", [None, "deposits"])
def test_a_workbook_for_an_optional_table_leaves_the_others_alone(team, fill_in, for_role):
    delivery = team.created()
    fill_in(delivery, "v3.xlsx", **BOTH, deposits=DEPOSITS)
    found = fill_in(delivery, "Kautionen.xlsx", for_role, deposits=DEPOSITS + "A-01,2\n")
    assert found == {**dict.fromkeys(BOTH, "v3.xlsx"), "deposits": "Kautionen.xlsx"}


def test_the_files_in_a_zip_are_stored_one_by_one(team, tmp_path):
    delivery = team.checked()
    (path := tmp_path / "March.zip").write_bytes(zipped({"March/journal.csv": BAD_DATE, "other.csv": JOURNAL}))
    workflow.upload(team.provider, delivery, [DeliveredFile(None, path)])
    assert roles(delivery) == [("journal.csv", "journal"), ("rent_roll.csv", "rent_roll"), ("other.csv", None)]
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(Refused, match=r"March\.zip cannot be read.*damaged"):
        workflow.upload(team.provider, delivery, [DeliveredFile(None, path)])


def test_a_contract_can_have_other_files_left_out(team):
    change_contract("approval: dual", "otherFiles: ignore")
    delivery = team.created()
    form = form_on(signed_in(team.provider), f"/deliveries/{delivery.pk}/", "upload/")
    assert "upload it for its role" in form.post(files=[SimpleUploadedFile("March.csv", JOURNAL.encode())]).text
    files = [SimpleUploadedFile("journal.csv", JOURNAL.encode()), SimpleUploadedFile("letter.pdf", b"%PDF-1.7")]
    assert "Left out, since no role fits: letter.pdf" in form.post(files=files).text
    assert roles(run_jobs(delivery)) == [("journal.csv", "journal")]


def test_a_zip_with_a_whole_delivery_replaces_an_earlier_one_whole(team, tmp_path):
    change_contract("approval: dual", "otherFiles: ignore")
    delivery, both = team.created(), {"journal.csv": JOURNAL, "rent_roll.csv": RENT_ROLL}

    def upload(members):
        (tmp_path / "March.zip").write_bytes(zipped(members))
        notice = workflow.upload(team.provider, delivery, [DeliveredFile(None, tmp_path / "March.zip")])
        return notice, sorted(role for _, role in roles(delivery))

    everything = ["deposits", "journal", "rent_roll"]
    first = both | {"deposits.csv": DEPOSITS, "letter.pdf": "%PDF-1.7"}
    assert upload(first) == ("Left out, since no role fits: letter.pdf.", everything)
    assert upload({"journal.csv": BAD_DATE}) == ("", everything)
    notice, held = upload(both)
    assert "Deposits came from deposits.csv" in notice and held == ["journal", "rent_roll"]
