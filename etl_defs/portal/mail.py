"""What people are told by mail. Without an SMTP server nothing is queued."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta

from django.conf import settings
from django.core.mail import send_mail
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from etl_defs.portal.due import expected
from etl_defs.portal.models import (
    APPROVERS,
    MANAGERS,
    Assignment,
    Delivery,
    Mail,
    Person,
    Provider,
    Reminder,
    Status,
    Workspace,
)
from etl_defs.portal.wording import ERROR_CLASSES, period_name

_MOST_ATTEMPTS = 12
_log = logging.getLogger(__name__)


def configured() -> bool:
    return bool(settings.EMAIL_HOST)


def invitation(person: Person, link: str) -> None:
    text = f"You are invited to the delivery portal of {Workspace.objects.get().name}."
    _queue([person], "Your invitation", f"{text} Choose your password here, within three days:\n\n{link}")


def password_reset(person: Person, link: str) -> None:
    text = f"Choose a new password here, within three days:\n\n{link}"
    _queue([person], "Reset your password", f"{text}\n\nIf you did not ask for this, you need do nothing.")


def blocked(delivery: Delivery) -> None:
    who = Q(role__in=MANAGERS) if delivery.error_class == "system" else Q(provider=delivery.provider)
    creator = Q(pk=delivery.created_by_id, provider=None)
    error = ERROR_CLASSES[delivery.error_class]
    _about(delivery, who | creator, "is blocked", f"{error.headline}. {error.advice}")


def sent_back(delivery: Delivery, approver: Person, reason: str) -> None:
    who = Q(provider=delivery.provider) | Q(pk__in=_signers(delivery, "confirmed"))
    _about(delivery, who, "was sent back", f"{approver.name} sent the delivery back:\n\n{reason}")


def approval_waiting(delivery: Delivery) -> None:
    who = Q(role__in=APPROVERS) & ~Q(pk__in=_signers(delivery, "approved"))
    _about(delivery, who, "awaits your approval", "The delivery is confirmed. Please approve it or send it back.")


def remind_of_overdue() -> None:
    """Tells a provider's people, or the owners and admins if it has none. Each period is told of once."""
    if not configured():
        return
    waiting = Delivery.objects.filter(status=Status.WAITING).select_related("provider")
    overdue = defaultdict[Provider, dict[str, str]](dict)
    for late in [*expected(Assignment.objects.all()), *waiting]:
        if late.overdue:
            line = f"- {late.contract} for {period_name(late.period)}, due on {late.due_on}\n"
            overdue[late.provider][f"overdue/{late.provider.pk}/{late.contract}/{late.period}"] = line
    for provider, lines in overdue.items():
        with transaction.atomic():
            if news := "".join(line for key, line in lines.items() if Reminder.objects.get_or_create(about=key)[1]):
                active = Person.objects.filter(is_active=True)
                people = active.filter(provider=provider) or active.filter(role__in=MANAGERS)
                text = f"The files have not arrived for:\n\n{news}\n{settings.PORTAL_URL}/"
                _queue(people, f"A delivery of {provider} is overdue", text)


def send_queued() -> None:
    """A mail that cannot be sent is tried again after a minute, then two, and so on for about three days."""
    for mail in Mail.objects.filter(send_at__lte=timezone.now()).order_by("id"):
        queued = Mail.objects.filter(pk=mail.pk)
        retry_at = timezone.now() + timedelta(minutes=2**mail.attempts)
        if not queued.filter(attempts=mail.attempts).update(attempts=mail.attempts + 1, send_at=retry_at):
            continue  # Another process has it.
        try:
            send_mail(mail.subject, mail.body, None, [mail.to])
        except OSError as error:
            _log.warning("Mail to %s was not sent: %s", mail.to, error)
            if mail.attempts < _MOST_ATTEMPTS:
                return
        queued.delete()


def _signers(delivery: Delivery, action: str) -> list[int]:
    return list(delivery.revision.signed(action).values_list("person", flat=True))


def _about(delivery: Delivery, who: Q, news: str, text: str) -> None:
    link = f"{settings.PORTAL_URL}/deliveries/{delivery.pk}/"
    subject = f"The delivery of {delivery.provider} for {period_name(delivery.period)} {news}"
    _queue(Person.objects.filter(who, is_active=True), subject, f"{text}\n\n{link}")


def _queue(people: Iterable[Person], subject: str, text: str) -> None:
    if configured():
        subject = " ".join(subject.split())
        Mail.objects.bulk_create(Mail(to=p.email, subject=subject, body=f"Hello {p.name},\n\n{text}\n") for p in people)
