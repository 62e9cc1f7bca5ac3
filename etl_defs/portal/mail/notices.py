"""Who is told what by mail. Without an SMTP server nothing is queued.

A mail can wait for days, so `current_text` asks again, just before it is sent, whether it is still
true and whether its person may still read it.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet

from etl_defs.portal.store import password_links
from etl_defs.portal.store.due import Expected, late
from etl_defs.portal.store.duties import barred_from_approving
from etl_defs.portal.store.models import (
    APPROVERS,
    MANAGERS,
    ORGANISATION,
    Assignment,
    Delivery,
    Mail,
    PasswordLink,
    Person,
    Provider,
    Reminder,
    Status,
    Workspace,
)
from etl_defs.portal.wording import error_words, period_name, status_label

Kind = Mail.Kind

# These ask someone to act, and hold only while their revision has one of these statuses.
_REQUESTS: dict[Any, set[Any]] = {
    Kind.BLOCKED: {Status.BLOCKED, Status.BROKEN},
    Kind.SENT_BACK: {Status.SENT_BACK},
    Kind.APPROVAL: {Status.TO_APPROVE},
    Kind.WAIVER: {Status.BLOCKED, Status.CHECKING},
}
_FOR_APPROVERS = (Kind.APPROVAL, Kind.WAIVER)


def configured() -> bool:
    return bool(settings.EMAIL_HOST)


def password_link(link: PasswordLink) -> None:
    """The URL is made when the mail is sent, so its three days start then, and the store never holds it."""
    if link.person.has_usable_password() or link.maker is None:
        subject = "Reset your password"
        text = "If you did not ask for this, you need do nothing. Choose a new password"
    else:
        subject = "Your invitation"
        text = f"You are invited to the delivery portal of {Workspace.objects.get().name}. Choose your password"
    _queue([link.person], Kind.PASSWORD, subject, f"{text} here, within three days:", link=link)


def blocked(delivery: Delivery) -> None:
    needs_repair = delivery.error_class == "system" and not delivery.revision.gap
    who = Q(role__in=MANAGERS) if needs_repair else Q(provider=delivery.provider)
    creator = Q(pk=delivery.created_by_id, provider=None)
    error = error_words(delivery.revision)
    assert error
    _about(delivery, _active(who | creator), Kind.BLOCKED, "is blocked", f"{error.headline}. {error.advice}")


def sent_back(delivery: Delivery, approver: Person, reason: str) -> None:
    """Call it while the sign-offs still stand."""
    people = _active(Q(provider=delivery.provider) | Q(pk__in=_signers(delivery, "confirmed")))
    text = f"{_named(approver)} sent the delivery back:\n\n{reason}"
    _about(delivery, people, Kind.SENT_BACK, "was sent back", text)
    others = _active(Q(pk__in=_signers(delivery, "approved"))).exclude(pk__in=people).exclude(pk=approver.pk)
    _about(delivery, others, Kind.NEWS, "has lost your sign-off", text)


def sign_offs_void(delivery: Delivery, person: Person, deed: str) -> None:
    """Call it while the sign-offs still stand. `deed` is what the person did, such as "withdrew it"."""
    signers = _active(Q(pk__in=_signers(delivery, "confirmed", "approved"))).exclude(pk=person.pk)
    text = f"Your sign-off of revision {delivery.revision.number} is void, since {_named(person)} {deed}."
    _about(delivery, signers, Kind.NEWS, "has lost your sign-off", text)


def approval_waiting(delivery: Delivery) -> None:
    people = _approvers(delivery).exclude(pk__in=_signers(delivery, "approved"))
    text = "The delivery is confirmed. Please approve it or send it back."
    _about(delivery, people, Kind.APPROVAL, "awaits your approval", text)


def waiver_requested(delivery: Delivery, person: Person) -> None:
    """It tells of each request that has no answer."""
    requests = "\n\n".join(f"{each['rule']}: {each['reason']}" for each in delivery.waiver_requests)
    text = f"{_named(person)} asks you to accept violations.\n\n{requests}"
    _about(delivery, _approvers(delivery).exclude(pk=person.pk), Kind.WAIVER, "awaits your waiver", text)


def waiver_decided(delivery: Delivery, approver: Person, deed: str, reason: str) -> None:
    text = f"{_named(approver)} {deed}:\n\n{reason}"
    _about(delivery, _active(Q(provider=delivery.provider)), Kind.NEWS, "has a decision on a waiver", text)


def flagged(delivery: Delivery, why: str) -> None:
    people = _active(Q(provider=delivery.provider) | Q(role__in=APPROVERS))
    advice = "It needs a correction." if delivery.status == Status.EXPORTED else "It must be checked again."
    _about(delivery, people, Kind.NEWS, "rests on a period that has changed", f"{why} {advice}")


def commented(delivery: Delivery, author: Person, text: str, *, internal: bool) -> None:
    """Tells the organisation's people who took part in the delivery and, but for a note, the provider's."""
    took_part = (
        Q(pk=delivery.created_by_id)
        | Q(email__in=delivery.entries.values("author_email"))
        | Q(pk__in=delivery.revisions.values("sign_offs__person"))
    )
    people = list(_active(took_part, Q(role__in=ORGANISATION)))
    if not people and not author.in_organisation:
        people = list(_active(Q(role__in=MANAGERS)))
    if not internal:
        people += _active(Q(provider=delivery.provider))
    readers = [person for person in people if person != author]
    kind, news = (Kind.NOTE, "has a new internal note") if internal else (Kind.NEWS, "has a new comment")
    _about(delivery, readers, kind, news, f"{_named(author)} wrote:\n\n{text}")


def remind_of_overdue() -> None:
    """Tells a provider's people, or the owners and admins if it has none. Each period is told of once."""
    if not configured():
        return
    overdue = defaultdict[Provider, list[str]](list)
    for each in late(Assignment.objects.all(), Delivery.objects.filter(status=Status.WAITING)):
        overdue[each.provider].append(_reminder_key(each))
    for provider, keys in overdue.items():
        with transaction.atomic():
            news = [key for key in keys if Reminder.objects.get_or_create(about=key)[1]]
            if news:
                people = _active(Q(provider=provider)) or _active(Q(role__in=MANAGERS))
                subject, text = f"A delivery of {provider} is overdue", "The files have not arrived for:"
                _queue(people, Kind.OVERDUE, subject, text, provider=provider, reminders=news)


def remind(provider: Provider, periods: Iterable[Expected | Delivery]) -> bool:
    """Someone's own reminder, which takes the place of any that has not gone out. Says if it had anyone to go to."""
    people, keys = _active(Q(provider=provider)), list(map(_reminder_key, periods))
    Mail.objects.filter(provider=provider, kind=Kind.OVERDUE, reminders=keys, state=Mail.State.QUEUED).delete()
    text = f"{Workspace.objects.get().name} is still waiting for:"
    _queue(people, Kind.OVERDUE, f"Reminder: a delivery of {provider} is late", text, provider=provider, reminders=keys)
    return bool(people)


def current_text(mail: Mail) -> str | None:
    """What the mail says now, or None if it is no longer true, or no longer for its person."""
    if not _may_read(mail) or (mail.kind in _REQUESTS and not _still_asked(mail)):
        return None
    if mail.link:
        return f"{mail.body}\n{password_links.url(mail.link)}\n"
    if mail.kind == Kind.OVERDUE:
        still_late = late(mail.provider.assignments.all(), mail.provider.deliveries.all())
        lines = "".join(_reminder_line(each) for each in still_late if _reminder_key(each) in mail.reminders)
        return f"{mail.body}\n{lines}\n{settings.PORTAL_URL}/\n" if lines else None
    return mail.body


def _may_read(mail: Mail) -> bool:
    person = mail.person
    if not person.is_active:
        return False
    if person.in_organisation:
        return mail.kind not in _FOR_APPROVERS or person.role in APPROVERS
    return mail.provider_id in (None, person.provider_id) and mail.kind not in (*_FOR_APPROVERS, Kind.NOTE)


def _still_asked(mail: Mail) -> bool:
    delivery = mail.revision.delivery
    if delivery.revision_id != mail.revision_id or delivery.status not in _REQUESTS[mail.kind]:
        return False
    if mail.kind == Kind.WAIVER:
        return bool(delivery.waiver_requests)
    return mail.kind != Kind.APPROVAL or mail.person_id not in _signers(delivery, "approved")


def _reminder_key(what: Expected | Delivery) -> str:
    """A reminder that files are missing is no longer true once they have come."""
    return f"{'overdue' if what.overdue else 'unfinished'}/{what.provider.pk}/{what.contract}/{what.period}"


def _reminder_line(what: Expected | Delivery) -> str:
    state = "" if what.overdue else f": {status_label(what.shown_status).lower()}"
    return f"- {what.contract} for {period_name(what.period)}, due on {what.due_on}{state}\n"


def _approvers(delivery: Delivery) -> QuerySet:
    """Without those whom the separation of duties bars."""
    return _active(Q(role__in=APPROVERS)).exclude(pk__in=barred_from_approving(delivery))


def _named(person: Person) -> str:
    """Providers read these mails, and do not get the addresses of the organisation's people."""
    return person.name if person.in_organisation else str(person)


def _active(*conditions: Q) -> QuerySet:
    return Person.objects.filter(*conditions, is_active=True)


def _signers(delivery: Delivery, *actions: str) -> list[int]:
    sign_offs = delivery.revision.sign_offs.filter(action__in=actions, void=False)
    return list(sign_offs.values_list("person", flat=True))


def _about(delivery: Delivery, people: Iterable[Person], kind: Any, news: str, text: str) -> None:
    if kind in _REQUESTS:  # The new request takes the place of those that have not gone out.
        Mail.objects.filter(kind=kind, revision=delivery.revision).delete()
    subject = f"The delivery of {delivery.provider} for {period_name(delivery.period)} {news}"
    text = f"{text}\n\n{settings.PORTAL_URL}/deliveries/{delivery.pk}/"
    _queue(people, kind, subject, text, provider=delivery.provider, revision=delivery.revision)


def _queue(people: Iterable[Person], kind: Any, subject: str, text: str, **about: object) -> None:
    if not configured():
        return
    one_line = " ".join(subject.split())
    Mail.objects.bulk_create(
        Mail(person=person, kind=kind, subject=one_line, body=f"Hello {person.name},\n\n{text}\n", **about)
        for person in people
    )
