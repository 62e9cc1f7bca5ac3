"""One SMTP transaction, taken step by step, since what may be tried again depends on where it fails."""

import smtplib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parseaddr

from django.conf import settings
from django.core.mail import EmailMessage, get_connection

_NEEDS_AUTHENTICATION = 530


class Rejected(Exception):
    """The server has said no to this mail."""

    def __init__(self, code: int, reply: bytes | str) -> None:
        super().__init__(_answer(code, reply))
        self.permanent = code >= 500 and code != _NEEDS_AUTHENTICATION


@contextmanager
def connected(timeout: float) -> Iterator[smtplib.SMTP]:
    """Encrypted and signed in, as the settings say. A failure to say goodbye is no failure."""
    backend = get_connection(timeout=timeout)
    try:
        backend.open()
        backend.connection.ehlo_or_helo_if_needed()
        yield backend.connection
    finally:
        with suppress(OSError):
            backend.close()


def send_envelope(server: smtplib.SMTP, to: str) -> None:
    """Names the sender and the recipient. Nothing is delivered until `send_content`."""
    _require_success(*server.mail(_ascii_address(settings.DEFAULT_FROM_EMAIL)))
    _require_success(*server.rcpt(_ascii_address(to)))


def compose(to: str, subject: str, text: str) -> bytes:
    message = EmailMessage(subject, text, to=[to], headers={"Auto-Submitted": "auto-generated"})
    return message.message().as_bytes(linesep="\r\n")


def send_content(server: smtplib.SMTP, content: bytes, timeout: float) -> None:
    """After any error but `Rejected`, nobody knows whether the server has taken the mail."""
    assert server.sock
    server.sock.settimeout(timeout)
    try:
        _require_success(*server.data(content))
    except smtplib.SMTPDataError as error:
        raise Rejected(error.smtp_code, error.smtp_error) from None


def describe(error: Exception) -> str:
    if isinstance(error, smtplib.SMTPResponseException):
        return _answer(error.smtp_code, error.smtp_error)
    if isinstance(error, UnicodeError):  # Its own text would quote a character of the password.
        return "An address, or the name or password in ETL_PORTAL_SMTP, has a character that SMTP cannot carry."
    return str(error) if isinstance(error, Rejected) else f"The connection to the mail server failed: {error}"


def _answer(code: int, reply: bytes | str) -> str:
    text = reply.decode(errors="replace") if isinstance(reply, bytes) else reply
    return f"The mail server answered: {code} {' '.join(text.split())}".replace("\0", "")


def _require_success(code: int, reply: bytes) -> None:
    if not 200 <= code < 300:
        raise Rejected(code, reply)


def _ascii_address(address: str) -> str:
    mailbox, _, domain = parseaddr(address)[1].rpartition("@")
    return f"{mailbox}@{domain.encode('idna').decode()}"
