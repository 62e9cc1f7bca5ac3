"""Who is told what, and that it is still true when it is sent."""

from datetime import date

import pytest
from django.test import Client
from django.utils import timezone

from etl_defs.portal import mail, workflow, workspace
from etl_defs.portal.store.models import Mail
from tests.portal.mail_server import mail_server
from tests.portal.team import BAD_DATE, CONTRACT, JOURNAL, MARCH


@pytest.fixture
def post(team, monkeypatch):
    with mail_server(monkeypatch) as mailbox:
        yield mailbox


def test_people_are_told_when_a_delivery_needs_them(team, post):
    delivery = team.checked(BAD_DATE)
    sent = post.collect()
    assert sent.keys() == {"provider", "member"}
    assert "North for March 2026 is blocked" in sent["provider"] and f"/deliveries/{delivery.pk}/" in sent["provider"]
    assert "2026-02-30" not in sent["provider"]

    workflow.confirm(team.provider, team.replace(delivery, JOURNAL), 2)
    assert post.collect().keys() == {"owner", "admin", "approver", "second"}
    workflow.approve(team.approver, delivery, 2)
    assert post.collect().keys() == {"owner", "admin", "second"}
    workflow.send_back(team.second, delivery, 2, "E2 needs an invoice.")
    assert "E2 needs an invoice." in post.collect()["provider"]


def test_an_overdue_delivery_is_told_of_once(team, post, monkeypatch):
    workspace.assign_contract(team.owner, team.north, CONTRACT, MARCH, {})
    for day, told in [(10, set()), (11, {"provider"}), (12, set())]:
        monkeypatch.setattr(timezone, "localdate", lambda day=day: date(2026, 4, day))
        mail.remind_of_overdue()
        assert post.collect().keys() == told


def test_invitations_and_resets_carry_a_link_that_works(team, post):
    workspace.invite(team.admin, "new@example.org", "New", "member")
    for address in ("member@example.org", "member@example.org", "nobody@example.org"):
        assert Client().post("/password/", {"email": address}).status_code == 302
    sent = post.collect()
    assert (sent.keys(), len(post.letters)) == ({"new", "member"}, 2)
    for text in sent.values():
        [link] = [word for word in text.split() if word.startswith("http")]
        assert "Choose a password</h1>" in Client().get(link, follow=True).text


def test_a_line_break_in_a_name_stays_out_of_the_headers(team, post):
    workspace.rename_provider(team.owner, team.north, "North\nBcc: x@example.org")
    team.checked(BAD_DATE)
    assert "North Bcc: x@example.org for March" in post.collect()["provider"]


def test_a_reminder_that_waited_names_only_what_is_still_missing(team, post, monkeypatch):
    workspace.assign_contract(team.owner, team.north, CONTRACT, MARCH, {})
    monkeypatch.setattr(timezone, "localdate", lambda: date(2026, 5, 20))
    mail.remind_of_overdue()
    team.uploaded()
    text = post.collect()["provider"]
    assert "April 2026" in text and "March 2026" not in text


@pytest.mark.parametrize("change", ["files arrive", "contract ends", "switched off", "other provider"])
def test_a_reminder_that_is_no_longer_true_is_dropped(team, post, monkeypatch, change):
    workspace.assign_contract(team.owner, team.north, CONTRACT, MARCH, {})
    monkeypatch.setattr(timezone, "localdate", lambda: date(2026, 4, 20))
    mail.remind_of_overdue()
    assert Mail.objects.count() == 1
    {
        "files arrive": team.uploaded,
        "contract ends": lambda: workspace.end_contract(team.owner, team.north, CONTRACT),
        "switched off": lambda: workspace.change_person(team.owner, team.provider, active=False),
        "other provider": lambda: workspace.change_person(team.owner, team.provider, provider=team.south),
    }[change]()
    assert (any("overdue" in text for text in post.collect().values()), Mail.objects.count()) == (False, 0)


def test_a_request_that_was_answered_while_it_waited_is_dropped(team, post):
    delivery = team.replace(team.checked(BAD_DATE), JOURNAL)
    workflow.confirm(team.provider, delivery, 2)
    workflow.send_back(team.approver, delivery, 2, "Look again.")
    workflow.confirm(team.provider, delivery, 2)
    workflow.approve(team.approver, delivery, 2)
    workspace.change_person(team.owner, team.second, role="member")
    asked = {name for name, text in post.collect().items() if "awaits your approval" in text}
    assert asked == {"owner", "admin"}
    assert len(post.letters) == 3, "the third is the new invitation of the person whose role changed"


def test_a_comment_reaches_the_other_people_of_the_delivery_and_a_note_no_provider(team, post):
    delivery = team.created()
    workflow.comment(team.provider, delivery, "Which template?")
    sent = post.collect()
    assert sent.keys() == {"member"}
    assert "The provider <provider@example.org> wrote" in sent["member"] and "Which template?" in sent["member"]
    workflow.comment(team.approver, delivery, "The new one.")
    assert post.collect().keys() == {"member", "provider"}
    workflow.comment(team.member, delivery, "They always ask.", internal=True)
    assert post.collect().keys() == {"approver"}

    workflow.comment(team.member, delivery, "Between ourselves.", internal=True)
    workspace.change_person(team.owner, team.approver, role="provider", provider=team.north)
    assert "Between ourselves" not in "".join(post.collect().values())


def test_a_comment_reaches_the_managers_if_nobody_else_took_part(team, post):
    workflow.comment(team.provider, workflow.create(team.provider, team.north, CONTRACT, MARCH, {}), "Hello?")
    assert post.collect().keys() == {"owner", "admin"}


@pytest.mark.parametrize(
    ("deed", "told"),
    [
        ("upload", {"approver", "second"}),
        ("withdraw", {"approver", "second", "provider"}),
        ("send back", {"approver"}),
    ],
)
def test_those_whose_sign_off_is_void_are_told(team, post, deed, told):
    delivery = team.approved()
    {
        "upload": lambda: team.replace(delivery, JOURNAL.replace("Repair", "Mending")),
        "withdraw": lambda: workflow.withdraw(team.member, delivery, "A mistake."),
        "send back": lambda: workflow.send_back(team.second, delivery, 1, "Look again."),
    }[deed]()
    assert {name for name, text in post.collect().items() if "lost your sign-off" in text} == told


def test_a_corrected_address_gets_the_invitation_and_the_mistyped_one_nothing(team, post):
    person = workspace.invite(team.admin, "mistyped@example.org", "New", "member")
    workspace.change_person(team.admin, person, email="right@example.org")
    assert (post.collect().keys(), len(post.letters)) == ({"right"}, 1)


def test_without_a_server_nothing_is_queued(team):
    team.checked(BAD_DATE)
    assert not Mail.objects.exists()
