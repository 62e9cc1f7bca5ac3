"""Sends the queued mail, never twice, and keeps what did not go out for owners and admins to see."""

import logging
from datetime import timedelta
from threading import Event
from typing import NamedTuple

from django.conf import settings
from django.db.models import F, QuerySet
from django.utils import timezone

from etl_defs.portal.errors import Refused
from etl_defs.portal.mail import smtp
from etl_defs.portal.mail.notices import configured, current_text
from etl_defs.portal.store.models import MANAGERS, Mail, Person

State = Mail.State
_MOST_ATTEMPTS = 13
_UNCONFIRMED = "The mail server did not confirm this mail. It may or may not have arrived."
_log = logging.getLogger(__name__)


class _Unconfirmed(Exception):
    """The server fell silent after a mail's content. The next mail would fare no better."""


class Timeouts(NamedTuple):
    """The seconds that the mail server has for an answer, before it gets a mail's content and after."""

    before: float
    after: float


IN_A_COMMAND = Timeouts(before=5, after=30)
"""Someone is waiting. A mail that the server is too slow to begin stays queued."""


def send_queued(stopping: Event | None = None, timeouts: Timeouts | None = None) -> None:
    """Sends what is due, and returns early once `stopping` is set or the server does not answer.

    A mail that fails for a passing reason is tried again after a minute, then two, and so on, for
    about three days.
    """
    if not configured():
        return
    timeouts = timeouts or Timeouts(settings.EMAIL_TIMEOUT, settings.EMAIL_TIMEOUT)
    due = Mail.objects.filter(state=State.QUEUED, send_at__lte=timezone.now())
    for number in due.order_by("id").values_list("pk", flat=True):
        if stopping and stopping.is_set():
            return
        mail = due.select_related("person", "link__person", "revision__delivery").filter(pk=number).first()
        if mail is None or not _claim(mail):
            continue  # Another process has it.
        try:
            _send(mail, timeouts)
        except _Unconfirmed:
            return
        except smtp.Rejected as rejection:
            _record_failure(mail, rejection, permanent=rejection.permanent)
        except (OSError, ValueError) as error:
            _record_failure(mail, error, permanent=False)
            return


def undelivered(manager: Person) -> QuerySet:
    """The mail that has failed at least once, newest first, without what is on its way just now."""
    manager.require_role(MANAGERS)
    failed = Mail.objects.exclude(error="").exclude(state=State.UNCONFIRMED, send_at__gt=timezone.now())
    return failed.select_related("person").order_by("-id")


def send_again(manager: Person, number: int) -> None:
    if (
        not undelivered(manager)
        .filter(pk=number)
        .update(state=State.QUEUED, error="", attempts=0, send_at=timezone.now())
    ):
        raise _no_such_mail(number)


def dismiss(manager: Person, number: int) -> None:
    if not undelivered(manager).filter(pk=number).delete()[0]:
        raise _no_such_mail(number)


def _no_such_mail(number: int) -> Refused:
    return Refused(f"Mail {number} is not among the undelivered. It may have been sent or dismissed meanwhile.")


def _held(mail: Mail) -> QuerySet:
    """The mail's row, unless someone else has claimed, queued or dismissed it since."""
    return Mail.objects.filter(pk=mail.pk, attempts=mail.attempts)


def _claim(mail: Mail) -> bool:
    retry_at = timezone.now() + timedelta(minutes=2**mail.attempts)
    claimed = _held(mail).filter(state=State.QUEUED).update(attempts=F("attempts") + 1, send_at=retry_at)
    mail.attempts, mail.send_at = mail.attempts + 1, retry_at
    return bool(claimed)


def _send(mail: Mail, timeouts: Timeouts) -> None:
    text = current_text(mail)
    if text is None:
        _held(mail).delete()
        return
    content = smtp.compose(mail.person.email, mail.subject, text)
    with smtp.connected(timeouts.before) as server:
        smtp.send_envelope(server, mail.person.email)
        # Written first, so that a process that dies from here on leaves the mail in doubt, not in the queue.
        answer_by = timezone.now() + timedelta(seconds=timeouts.after)
        if not _held(mail).update(state=State.UNCONFIRMED, error=_UNCONFIRMED, send_at=answer_by):
            return
        try:
            smtp.send_content(server, content, timeouts.after)
        except OSError as error:
            _log.warning("Mail to %s was not confirmed: %s", mail.person.email, error)
            _held(mail).update(send_at=timezone.now())
            raise _Unconfirmed from error
        Mail.objects.filter(pk=mail.pk).delete()


def _record_failure(mail: Mail, error: Exception, *, permanent: bool) -> None:
    reason = smtp.describe(error)
    _log.warning("Mail to %s was not sent. %s", mail.person.email, reason)
    state = State.FAILED if permanent or mail.attempts >= _MOST_ATTEMPTS else State.QUEUED
    _held(mail).update(state=state, error=reason, send_at=mail.send_at)
