"""Forms that are posted from an outdated page, twice, or after the session has ended."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection

from etl_defs.portal import workflow, workspace
from etl_defs.portal.store.models import Delivery, Entry, Person, Workspace
from etl_defs.portal.workflow.files import files_of
from tests.portal.forms import form_on
from tests.portal.team import BAD_DATE, CONTRACT, JOURNAL, MARCH, RENT_ROLL, file, on_every_backend, run_jobs, signed_in

OUTDATED = "changed since you opened the page"


def test_every_button_of_an_outdated_delivery_page_is_refused(team):
    delivery = team.created()
    url, owner = f"/deliveries/{delivery.pk}/", signed_in(team.owner)
    forms = [form_on(owner, url, action) for action in ("withdraw/", "update/", "upload/", "comment/")]
    workflow.add_files(team.provider, delivery, [file("journal.csv", JOURNAL), file("x.csv", RENT_ROLL)])
    forms += [form_on(owner, url, action) for action in ("assign-file/", "remove-file/")]
    workflow.assign_file(team.provider, delivery, "x.csv", ["rent_roll"])
    run_jobs(delivery)
    forms.append(form_on(owner, url, "confirm/"))
    workflow.confirm(team.provider, delivery, 1)
    forms += [form_on(owner, url, action) for action in ("approve/", "send-back/")]
    for _ in range(2):  # The same revision is approved twice over, so only the version tells the pages apart.
        workflow.send_back(team.approver, delivery, 1, "Look again.")
        workflow.confirm(team.provider, delivery, 1)
        workflow.approve(team.approver, delivery, 1)
        workflow.approve(team.second, delivery, 1)
        forms.append(form_on(owner, url, "export/"))
    export, comment, entries = forms.pop(), forms.pop(3), Entry.objects.count()

    for form in forms:
        upload = SimpleUploadedFile("journal.csv", BAD_DATE.encode())
        assert OUTDATED in form.post(reason="x", files=upload).text, form.action
    assert Entry.objects.count() == entries
    assert "Still wanted" in comment.post(text="Still wanted").text
    assert "Writing the package" in export.post().text


def test_the_end_of_a_check_outdates_no_page(team):
    delivery = team.uploaded()
    form = form_on(signed_in(team.provider), f"/deliveries/{delivery.pk}/", "upload/")
    run_jobs(delivery)
    assert "Revision 2" in form.post(files=SimpleUploadedFile("journal.csv", BAD_DATE.encode())).text


def test_every_outdated_form_of_the_workspace_is_refused(team):
    owner, assignment = signed_in(team.owner), team.north.assignments.get()
    person, provider = f"/people/{team.approver.pk}/", f"/providers/{team.north.pk}/"
    pages = {person: person, provider: "rename/", "/settings/": "", f"/assignments/{assignment.pk}/": ""}
    forms = [form_on(owner, page, action) for page, action in pages.items()]
    forms += [form_on(owner, person, "password-link/"), form_on(owner, provider, "end/")]
    workspace.change_person(team.admin, team.approver, name=None, role="member", provider=None, active=False)
    workspace.rename_provider(team.admin, team.north, "Northern")
    workspace.configure(team.admin, stage_timing=True)
    workspace.assign_contract(team.admin, team.north, CONTRACT, MARCH, None)

    for form in forms:
        assert OUTDATED in form.post().text, form.action
    assert Person.objects.filter(pk=team.approver.pk, role="member", is_active=False).exists()
    assert (Workspace.objects.get().stage_timing, team.north.assignments.get().since) == (True, MARCH.start)
    for page, action in pages.items():
        assert "saved" in form_on(owner, page, action).post().text, page


def test_an_assignment_is_edited_and_never_reset(team):
    owner, url = signed_in(team.owner), f"/providers/{team.north.pk}/"
    workspace.end_contract(team.owner, team.north, CONTRACT)
    again = form_on(owner, url, url)
    assignment = workspace.assign_contract(team.admin, team.north, CONTRACT, MARCH, {"fund": "A"})
    assert "assigned already" in again.post(contract=CONTRACT).text

    edit = form_on(owner, f"/assignments/{assignment.pk}/", "")
    assert (edit.fields["since"], edit.fields["context"]) == ("2026-03", "fund = A")
    assert "must lie in the years" in edit.post(since="2962-01").text
    assert "since January 2026" in edit.post(since="2026-01").text
    assert team.north.assignments.get().context == {"fund": "A"}
    form_on(owner, url, "end/").post()
    assert "has been ended" in edit.post().text


def test_ending_a_contract_and_voiding_sign_offs_ask_first(team):
    owner, delivery = signed_in(team.owner), team.checked()
    url = f"/deliveries/{delivery.pk}/"
    assert form_on(owner, f"/providers/{team.north.pk}/", "end/").asks_first
    assert not form_on(owner, url, "remove-file/").asks_first
    workflow.confirm(team.provider, delivery, 1)
    assert form_on(owner, url, "remove-file/").asks_first
    assert form_on(owner, url, "update/").asks_first


def test_a_form_that_is_posted_twice_acts_once_and_shows_no_error(team):
    owner, url = signed_in(team.owner), f"/deliveries/{team.confirmed().pk}/"
    workspace.assign_contract(team.owner, team.south, CONTRACT, MARCH, {})
    for form, typed in [
        (form_on(owner, url, "comment/"), {"text": "Hello"}),
        (form_on(owner, url, "approve/"), {}),
        (form_on(owner, "/", "new/"), {}),
        (form_on(owner, "/providers/", "/providers/"), {"name": "East"}),
        (form_on(owner, "/people/", "/people/"), {"name": "New", "email": "new@example.org", "role": "member"}),
    ]:
        first, second = form.post(**typed), form.post(**typed)
        assert first.redirect_chain == second.redirect_chain != [], form.action
        assert 'role="alert"' not in first.text + second.text, form.action
    assert (Entry.objects.filter(text="Hello").count(), Delivery.objects.count()) == (1, 2)

    form_on(owner, url, "comment/").post(text="Hello")
    assert Entry.objects.filter(text="Hello").count() == 2


@on_every_backend
def test_clicks_that_arrive_together_post_one_comment(team):
    url = f"/deliveries/{team.created().pk}/"
    form = form_on(signed_in(team.owner), url, "comment/")

    def click(client):
        try:
            return client.post(form.action, form.fields | {"text": "Hello"}).url
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(click, [signed_in(team.owner) for _ in range(4)])) == {f"{url}#comments"}
    assert Entry.objects.filter(text="Hello").count() == 1


@pytest.mark.parametrize("stage", ["created", "exported"])
def test_start_on_an_outdated_list_leads_to_the_delivery_that_exists(team, stage):
    workspace.assign_contract(team.owner, team.north, CONTRACT, MARCH, {})
    start = form_on(signed_in(team.provider), "/", "new/")
    delivery = getattr(team, stage)()
    assert start.post().redirect_chain == [(f"/deliveries/{delivery.pk}/", 302)]
    assert Delivery.objects.count() == 1


@pytest.mark.parametrize(("action", "told"), [("upload/", "upload was not saved"), ("confirm/", "nothing was done")])
def test_whoever_posts_after_the_session_has_ended_is_told_and_comes_back(team, action, told):
    team.provider.set_password("three unrelated words")
    team.provider.save()
    client, delivery = signed_in(team.provider), team.checked()
    url, before = f"/deliveries/{delivery.pk}/", files_of(delivery)
    form = form_on(client, url, action)
    client.logout()

    answer = form.post(files=SimpleUploadedFile("journal.csv", BAD_DATE.encode()))
    assert "was not saved" in answer.text
    back = client.post(
        answer.redirect_chain[-1][0],
        {"username": team.provider.email, "password": "three unrelated words"},
        follow=True,
    )
    assert (back.redirect_chain[-1][0], told in back.text) == (url, True)
    assert (run_jobs(delivery).status, files_of(delivery)) == ("to_confirm", before)


def test_a_buttons_address_leads_to_its_page_and_never_to_another_site(team):
    owner, url = signed_in(team.owner), f"/deliveries/{team.created().pk}/"
    for address, page in [(f"{url}approve/", url), ("/sign-out/", "/"), ("/resume/?page=//example.org/", "/")]:
        answer = owner.get(address, follow=True)
        assert (answer.status_code, answer.request["PATH_INFO"]) == (200, page)
