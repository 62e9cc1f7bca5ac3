"""An SMTP server on loopback, which a test can make refuse, dawdle or hang up."""

import email.policy
import ssl
from contextlib import contextmanager

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from django.test import override_settings

from etl_defs.portal import mail
from etl_defs.portal.settings import django_settings
from tests.servers import HOST, free_port

USER, PASSWORD = "portal@example.org", "p@ss/word"


class Mailbox:
    def __init__(self):
        self.letters = []
        self.refusals = {}
        """The answer to each recipient that is refused."""
        self.asked = []

    async def handle_RCPT(self, server, session, envelope, address, options):
        self.asked.append(address)
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        self.letters.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        self.encrypted = bool(server.transport.get_extra_info("ssl_object"))
        self.authenticated = session.authenticated
        return await self.answer(server)

    async def answer(self, server):
        return "250 OK"

    def collect(self):
        """What has been sent since the last look, by the name before the @."""
        self.letters.clear()
        mail.send_queued()
        return {letter["To"].split("@")[0]: f"{letter['Subject']}\n{letter.get_content()}" for letter in self.letters}


def _authenticate(server, session, envelope, mechanism, given):
    return AuthResult(success=(given.login, given.password) == (USER.encode(), PASSWORD.encode()), handled=False)


@contextmanager
def mail_server(monkeypatch, scheme="smtp", credentials="", certificate=None):
    """Starts a server, and points the portal at it as `ETL_PORTAL_SMTP` would."""
    options = {}
    if certificate:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(certificate.path, certificate.key)
        options = {"ssl_context" if scheme == "smtps" else "tls_context": context}
    if credentials:
        options |= {"authenticator": _authenticate, "auth_required": True, "auth_require_tls": scheme != "smtps"}
    server = Controller(Mailbox(), hostname=HOST, port=free_port(), server_hostname="mail.example.org", **options)
    server.start()
    monkeypatch.setenv("ETL_PORTAL_SMTP", f"{scheme}://{credentials}{HOST}:{server.port}")
    try:
        with override_settings(**{name: value for name, value in django_settings().items() if "EMAIL" in name}):
            yield server.handler
    finally:
        server.stop()
