import email.policy
from datetime import date

import pytest
from aiosmtpd.controller import Controller
from django.test import Client, override_settings
from django.utils import timezone

from etl_defs.portal import mail, workflow, workspace
from etl_defs.portal.models import Mail
from tests.portal.team import BAD_DATE, CONTRACT, JOURNAL, MARCH
from tests.servers import free_port


class Post:
    def __init__(self):
        self.letters = []

    async def handle_DATA(self, server, session, envelope):
        self.letters.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def collect(self):
        """What has been sent since the last look, by the name before the @."""
        self.letters.clear()
        mail.send_queued()
        return {letter["To"].split("@")[0]: f"{letter['Subject']}\n{letter.get_content()}" for letter in self.letters}


@pytest.fixture
def post(team):
    server = Controller(Post(), hostname="127.0.0.1", port=free_port())
    server.start()
    with override_settings(EMAIL_HOST="127.0.0.1", EMAIL_PORT=server.port):
        yield server.handler
    server.stop()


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


def test_mail_waits_while_the_server_is_down(team, post):
    workspace.invite(team.admin, "new@example.org", "New", "member")
    with override_settings(EMAIL_PORT=free_port()):
        assert post.collect() == {}
    Mail.objects.update(send_at=timezone.now())
    assert (post.collect().keys(), Mail.objects.count()) == ({"new"}, 0)


def test_without_a_server_nothing_is_queued(team):
    team.checked(BAD_DATE)
    assert not Mail.objects.exists()
