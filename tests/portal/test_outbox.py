"""How mail goes out: once, over a verified connection, or else onto a page."""

import asyncio
import signal
import socket
import threading
from datetime import timedelta
from urllib.parse import quote

import pytest
from click.testing import CliRunner
from django.conf import settings
from django.test import override_settings
from django.utils import timezone

from etl_defs.cli.commands import delivery
from etl_defs.cli.commands.delivery.workspace import group
from etl_defs.portal import mail, workspace
from etl_defs.portal.mail import smtp
from etl_defs.portal.store.models import Mail
from tests.portal.certificates import Certificate
from tests.portal.mail_server import PASSWORD, USER, mail_server
from tests.portal.team import serving, signed_in, until
from tests.servers import HOST, free_port

CREDENTIALS = f"{quote(USER, safe='')}:{quote(PASSWORD, safe='')}@"
encrypted = pytest.mark.parametrize("scheme", ["smtps", "smtp+starttls"])
pytestmark = pytest.mark.filterwarnings("ignore:Requiring AUTH while not", "ignore:Session.login_data")


@pytest.fixture
def post(team, monkeypatch):
    with mail_server(monkeypatch) as mailbox:
        yield mailbox


def invite(team, name="new"):
    return workspace.invite(team.admin, f"{name}@example.org", name.title(), "member")


def later():
    Mail.objects.update(send_at=timezone.now() - timedelta(seconds=1))


def listed(team):
    return signed_in(team.admin).get("/mail/").text


@encrypted
def test_mail_goes_out_encrypted_and_signed_in(team, monkeypatch, tmp_path, scheme):
    certificate = Certificate(tmp_path / "tls")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate.path))
    with mail_server(monkeypatch, scheme, CREDENTIALS, certificate) as post:
        invite(team)
        assert (post.collect().keys(), post.encrypted, post.authenticated) == ({"new"}, True, True)


@encrypted
@pytest.mark.parametrize(
    ("fault", "reason"), [("issuer", "CERTIFICATE_VERIFY_FAILED"), ("host", "mismatch"), ("password", "535")]
)
def test_a_wrong_certificate_or_password_holds_the_mail_back(team, monkeypatch, tmp_path, scheme, fault, reason):
    certificate = Certificate(tmp_path / "tls", "other.example.org" if fault == "host" else None)
    trusted = Certificate(tmp_path / "other") if fault == "issuer" else certificate
    monkeypatch.setenv("SSL_CERT_FILE", str(trusted.path))
    with mail_server(monkeypatch, scheme, "user:s3cret@" if fault == "password" else CREDENTIALS, certificate) as post:
        invite(team)
        assert post.collect() == {}
    page = listed(team)
    assert reason in page and "Will be tried again" in page and "s3cret" not in page


def test_starttls_never_falls_back_to_plain_text(team, monkeypatch):
    with mail_server(monkeypatch, "smtp+starttls") as post:
        invite(team)
        assert (post.collect(), post.asked) == ({}, [])


def test_mail_waits_while_the_server_is_down_and_fails_after_three_days(team, post):
    invite(team)
    waited = timedelta()
    with override_settings(EMAIL_PORT=free_port()):
        while post.collect() == {} and Mail.objects.get().state == "queued":
            waited += Mail.objects.get().send_at - timezone.now()
            later()
    assert (round(waited / timedelta(days=1)), "Connection refused" in listed(team)) == (3, True)
    signed_in(team.admin).post(f"/mail/{Mail.objects.get().pk}/send-again/")
    assert (post.collect().keys(), Mail.objects.count()) == ({"new"}, 0)


def test_a_refusal_is_tried_again_only_if_it_is_temporary_and_holds_up_no_other_mail(team, post):
    post.refusals = {"gone@example.org": "550 No such user", "full@example.org": "452 Mailbox full"}
    for name in ("gone", "full", "new"):
        invite(team, name)
    assert post.collect().keys() == {"new"}
    post.refusals.clear()
    later()
    assert (post.collect().keys(), post.asked.count("gone@example.org")) == ({"full"}, 1)

    assert "550 No such user" in listed(team) and "gone@example.org" in listed(team)
    assert "1 mail was not delivered" in signed_in(team.admin).get("/").text
    assert "not delivered" not in signed_in(team.member).get("/").text
    signed_in(team.admin).post(f"/mail/{Mail.objects.get().pk}/dismiss/")
    assert "No mail has failed" in listed(team)


@pytest.mark.parametrize(("answer", "state"), [("554 Looks like spam", "failed"), ("451 Try later", "queued")])
def test_a_refusal_of_the_content_is_no_doubt(team, post, answer, state):
    post.answer = lambda server: asyncio.sleep(0, answer)
    invite(team)
    post.collect()
    assert (Mail.objects.get().state, answer in listed(team)) == (state, True)


@pytest.mark.parametrize("fault", ["silence", "hang-up"])
def test_a_mail_that_the_server_does_not_confirm_is_not_sent_twice(team, post, fault):
    async def answer(server):
        if fault == "hang-up":
            server.transport.close()
        await asyncio.Event().wait()

    assert settings.EMAIL_TIMEOUT >= 120, "servers that scan a mail take their time"
    post.answer = answer
    invite(team)
    with override_settings(EMAIL_TIMEOUT=1):
        assert post.collect().keys() == {"new"}
        later()
        assert post.collect() == {}
    assert "may or may not have arrived" in listed(team)


def test_a_command_does_not_wait_for_a_server_that_never_greets(team, post, monkeypatch):
    monkeypatch.setattr(mail, "IN_A_COMMAND", mail.IN_A_COMMAND._replace(before=0.1))
    command = ["invite", "new@example.org", "New", "--role", "member", "--as", team.owner.email]
    with socket.create_server((HOST, 0)) as silent, override_settings(EMAIL_PORT=silent.getsockname()[1]):
        assert CliRunner().invoke(delivery.command, command).exit_code == 0
    assert "timed out" in listed(team)
    later()
    assert post.collect().keys() == {"new"}


def test_a_process_that_dies_during_a_send_leaves_the_mail_in_doubt(team, post, monkeypatch):
    def die(server, content, timeout):
        server.data(content)
        raise SystemExit

    invite(team)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(smtp, "send_content", die)
        post.collect()
    assert not mail.undelivered(team.admin), "it could still be on its way"
    later()
    assert (post.collect(), mail.undelivered(team.admin).count()) == ({}, 1)


@pytest.mark.slow
def test_a_stop_finishes_the_mail_on_its_way_and_leaves_the_others(team, post):
    released = threading.Event()

    async def answer(server):
        await asyncio.to_thread(released.wait, 60)
        return "250 OK"

    post.answer = answer
    invite(team, "first")
    invite(team, "other")
    with serving() as server:
        until(lambda: post.letters)
        server.send_signal(signal.SIGTERM)
        threading.Timer(2, released.set).start()
        assert server.wait() == 0
    later()
    assert (post.collect().keys(), Mail.objects.count()) == ({"other"}, 0)


def test_an_international_domain_and_a_named_sender_are_sent(team, post):
    workspace.invite(team.admin, "new@müller.example", "Jörg", "member")
    with override_settings(DEFAULT_FROM_EMAIL="Büro <office@example.org>"):
        assert "Hello Jörg" in post.collect()["new"]
    assert post.asked == ["new@xn--mller-kva.example"]


def test_the_command_lists_and_resends_undelivered_mail(team, post):
    def run(*options):
        return CliRunner().invoke(group, ["mail", "--as", team.admin.email, *options]).output

    post.refusals = {"new@example.org": "550 No such user"}
    invite(team)
    post.collect()
    assert "550 No such user" in run()
    post.refusals.clear()
    assert "550" not in run("--send-again", str(Mail.objects.get().pk))
    assert len(post.letters) == 1
