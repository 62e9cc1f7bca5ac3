"""Every route with every role, and what must never reach whom."""

import io
import re
import zipfile
from pathlib import Path

import openpyxl
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import transaction
from django.test import Client
from django.urls import get_resolver, reverse

from etl_defs.files.limits import UPLOAD_BYTES
from etl_defs.portal import summary, workflow, workspace
from etl_defs.portal.store.models import Entry
from etl_defs.portal.workflow.files import files_of
from tests.portal.team import CONTRACT, JOURNAL, RENT_ROLL, change_contract, file, run_jobs, signed_in

MANAGERS = {"owner", "admin"}
APPROVERS = MANAGERS | {"approver"}
ORGANISATION = APPROVERS | {"member"}
INVOLVED = ORGANISATION | {"provider"}
ANYONE = INVOLVED | {"stranger"}

PUBLIC = {"sign-in", "forgot-password", "choose-password", "set-up", "demo"}
ROUTES = {
    "deliveries": ("get", ANYONE),
    "create": ("get", ANYONE),
    "account": ("get", ANYONE),
    "resume": ("get", ANYONE),
    "sign-out": ("post", ANYONE),
    **dict.fromkeys(["delivery", "violations", "file", "template", "violations-workbook"], ("get", INVOLVED)),
    **dict.fromkeys(["upload", "assign-file", "remove-file", "confirm", "comment"], ("post", INVOLVED)),
    **dict.fromkeys(["check-again", "correct", "request-waiver"], ("post", INVOLVED)),
    **dict.fromkeys(["report", "package", "periods", "overview"], ("get", ORGANISATION)),
    **dict.fromkeys(["remind", "update-all", "consolidate"], ("post", ORGANISATION)),
    **dict.fromkeys(["waive", "decline-waiver", "revoke-waiver"], ("post", APPROVERS)),
    "waiver": ("get", APPROVERS),
    **dict.fromkeys(["update", "export", "withdraw"], ("post", ORGANISATION)),
    **dict.fromkeys(["approve", "send-back"], ("post", APPROVERS)),
    **dict.fromkeys(["people", "person", "providers", "provider", "assignment", "settings", "mail"], ("get", MANAGERS)),
    **dict.fromkeys(["password-link", "rename-provider", "end-contract"], ("post", MANAGERS)),
    **dict.fromkeys(["send-mail-again", "dismiss-mail"], ("post", MANAGERS)),
}
MARKUP = "<img src=x onerror=alert(1)>"


def address(name, team, delivery):
    number = team.member.pk if name in ("person", "password-link") else delivery.pk
    [(_, parameters)] = get_resolver().reverse_dict[name][0]
    known = {"number": number, "index": 0, "contract": CONTRACT}
    return reverse(name, kwargs={parameter: known[parameter] for parameter in parameters})


def everything_for(person, team, delivery):
    """The text of every page and download that a person can get, for every revision."""
    client, parts = signed_in(person), []
    for name in [name for name, (method, _) in ROUTES.items() if method == "get"]:
        for revision in delivery.revisions.all():
            body = client.get(address(name, team, delivery), {"revision": revision.number}).getvalue()
            if zipfile.is_zipfile(io.BytesIO(body)):
                with zipfile.ZipFile(io.BytesIO(body)) as archive:
                    body = b"".join(map(archive.read, archive.namelist()))
            parts.append(body.decode(errors="replace"))
    return "".join(parts)


def test_every_route_is_listed_here():
    assert {name for name in get_resolver().reverse_dict if isinstance(name, str)} == ROUTES.keys() | PUBLIC


@pytest.mark.parametrize("stage", ["confirmed", "exported"])
def test_every_route_with_every_role(team, stage):
    delivery = getattr(team, stage)(JOURNAL.replace("A-01", ""))
    for name, (method, allowed) in ROUTES.items():
        url = address(name, team, delivery)
        for answer in (Client().get(url), Client().post(url)):
            assert (answer.status_code, answer.content) == (302, b""), name
            assert answer.url.startswith("/sign-in/")
        for role in ANYONE:
            with transaction.atomic():
                client = signed_in(getattr(team, role))
                data = {
                    "version": delivery.version,
                    "text": "x",
                    "reason": "x",
                    "name": "journal.csv",
                    "role": "journal",
                    "subject": "1",
                    "period": "2026-03",
                }
                status = getattr(client, method)(url, data).status_code
                if role in allowed:
                    assert status in (200, 302), (name, role)
                else:
                    assert status == (404 if role == "stranger" and "/deliveries/" in url else 403), (name, role)
                    assert client.post(url, data).status_code in (403, 404), (name, role)
                transaction.set_rollback(True)


def test_the_public_routes_give_nothing_away(team):
    team.created()
    for url in ["/sign-in/", "/password/", "/password/MQ/guess/", "/set-up/guess/", "/demo/guess/", "/demo/None/"]:
        answer = Client().get(url)
        assert answer.status_code == (404 if url.startswith(("/set-up", "/demo")) else 200)
        assert not re.search("North|example.org|ledger", answer.text)


def test_a_form_from_another_site_is_refused(team):
    delivery, client = team.created(), Client(enforce_csrf_checks=True)
    client.force_login(team.owner)
    assert client.post(reverse("comment", args=[delivery.pk]), {"text": "x"}).status_code == 403
    assert not Entry.objects.filter(type="COMMENT").exists()


def test_a_provider_gets_nothing_of_another_providers(team):
    delivery = team.checked()
    assert "North" in everything_for(team.provider, team, delivery)
    assert not re.search("North|A-01|The provider", everything_for(team.stranger, team, delivery))
    assert "North" not in signed_in(team.stranger).get("/", {"provider": team.north.pk}).text
    theirs = {"assignment": team.north.assignments.get().pk, "period": "2026-04"}
    assert "Select a valid choice" in signed_in(team.stranger).post(reverse("create"), theirs).text


def test_a_provider_gets_no_internal_note_no_detail_and_no_catalogue_row(team):
    accounts = Path("accounts.csv").read_text()
    Path("accounts.csv").write_text(accounts + "9999,classified,surplus\n")
    delivery = team.checked()
    assert delivery.error_class == "system"
    Path("accounts.csv").write_text(accounts.replace("repairs", "classified"))
    change_contract("category IS NOT NULL", "category::INTEGER > 0 OR category <> 'classified'")
    workflow.update_contract(team.member, delivery)
    [failure] = run_jobs(delivery).revision.result["groups"][0]["examples"]
    workflow.comment(team.member, delivery, "between ourselves", internal=True)

    secrets = ["between ourselves", "Technical detail", failure["detail"].split("'")[0]]
    assert all(secret in everything_for(team.member, team, delivery) for secret in secrets)
    seen = everything_for(team.provider, team, delivery)
    assert "The organisation must act" in seen
    assert not [secret for secret in [*secrets, "classified"] if secret in seen]
    note = {"text": "x", "internal": "on"}
    assert signed_in(team.provider).post(reverse("comment", args=[delivery.pk]), note).status_code == 403


def test_a_provider_gets_the_addresses_of_its_own_people_only(team):
    delivery = team.approved()
    workflow.comment(team.member, delivery, "A comment")
    for _ in ("with its sign-offs", "sent back"):
        seen = everything_for(team.provider, team, delivery) + str(summary.as_json(team.provider, delivery))
        assert set(re.findall(r"\w+@example.org", seen)) == {"provider@example.org"}
        assert "approver@example.org" in everything_for(team.member, team, delivery)
        if delivery.status == "to_export":
            workflow.send_back(team.approver, delivery, 1, "Look again.")


def test_markup_stays_text(team):
    workspace.rename_provider(team.owner, team.north, MARKUP)
    delivery = team.created()
    journal = file(f"{MARKUP}.csv", JOURNAL.replace("0620", MARKUP), "journal")
    workflow.add_files(team.provider, delivery, [journal, file("rent.csv", RENT_ROLL), file(MARKUP, "")])
    workflow.comment(team.provider, run_jobs(delivery), MARKUP)

    client = signed_in(team.owner)
    for name in ("deliveries", "delivery", "violations", "create", "people", "providers", "provider"):
        answer = client.get(address(name, team, delivery))
        assert "&lt;img src=x" in answer.text
        assert "<img src=x" not in answer.text
        assert "default-src 'none'" in answer["Content-Security-Policy"]
    download = client.get(address("file", team, delivery))
    assert download["Content-Type"] == "application/octet-stream"
    assert download["Content-Disposition"].startswith("attachment")


def test_a_formula_stays_text_in_every_workbook(team):
    change_contract("formats: [csv, parquet]", "formats: [xlsx]")
    change_contract("{name: text, type: string}", "{name: text, type: string, description: '=1+1'}")
    delivery = team.created()
    files = [file("journal.csv", JOURNAL.replace("E2", "=1+1")), file("=1+1.csv", "unit,rent\n=1+1,5\n", "rent_roll")]
    workflow.add_files(team.provider, delivery, files)
    workflow.confirm(team.provider, run_jobs(delivery), 1)
    for approver in (team.approver, team.second):
        workflow.approve(approver, delivery, 1)
    workflow.export(team.member, delivery, 1)
    run_jobs(delivery)

    def download(name):
        return io.BytesIO(signed_in(team.owner).get(address(name, team, delivery)).getvalue())

    package = zipfile.ZipFile(download("package"))
    exported = [io.BytesIO(package.read(name)) for name in package.namelist() if name.endswith(".xlsx")]
    for books, holds_one in [
        ([download("violations-workbook")], True),
        (exported, True),
        ([download("template")], False),
    ]:
        cells = [cell for book in books for sheet in openpyxl.load_workbook(book) for row in sheet for cell in row]
        assert not [cell for cell in cells if cell.data_type == "f"]
        assert not holds_one or any(str(cell.value).startswith("=1+1") for cell in cells)


@pytest.mark.parametrize("name", ["../../escaped.csv", "..\\..\\escaped.csv", "escaped." + "x" * 300])
def test_a_file_name_cannot_leave_its_folder(team, tmp_path, name):
    delivery, upload = team.uploaded(), SimpleUploadedFile("x", JOURNAL.encode() + b"\n")
    upload._name = name  # The test client would tidy it otherwise.
    signed_in(team.provider).post(
        reverse("upload", args=[delivery.pk]), {"files": upload, "role": "journal", "version": 1}
    )
    [kept] = [each for each in files_of(run_jobs(delivery)) if each.role == "journal"]
    assert (delivery.revision.number, set(kept.name) & set("/\\")) == (2, set())
    assert not list(tmp_path.rglob("*escaped*"))


def test_an_upload_past_the_limit_is_refused_unread(team):
    url = reverse("upload", args=[team.created().pk])
    assert signed_in(team.provider).post(url, CONTENT_LENGTH=UPLOAD_BYTES + 1).status_code == 413
    assert Client().post("/sign-in/", CONTENT_LENGTH=2_000_000).status_code == 413


def test_too_many_files_at_once_are_refused_with_the_limit(team):
    files = [SimpleUploadedFile(f"{number}.csv", b"") for number in range(101)]
    response = signed_in(team.provider).post(f"/deliveries/{team.created().pk}/upload/", {"files": files})
    assert (response.status_code, "at most 100 at a time" in response.text) == (400, True)
