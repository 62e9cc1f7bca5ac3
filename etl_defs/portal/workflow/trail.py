"""A delivery's audit trail."""

from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from etl_defs.portal.errors import Refused
from etl_defs.portal.store.models import Delivery, Entry, Person

LONGEST_TEXT = 10_000
AUTOMATIC = Person(name="Automatic")
"""The author of what follows by itself."""


def record(delivery: Delivery, person: Person, text: str, type_: Any = Entry.Type.STATUS_CHANGE) -> None:
    """Saves the delivery with its entry. Call it inside the transaction that made the change."""
    if type_ != Entry.Type.INTERNAL_NOTE:  # A provider must not learn of a note from the time of the last change.
        delivery.changed_at = timezone.now()
        delivery.save()
    delivery.entries.create(
        revision=delivery.revision.number,
        type=type_,
        stage=delivery.stage,
        author=person.name,
        author_email=person.email,
        text=text,
    )


def visible_to(person: Person, delivery: Delivery) -> QuerySet:
    entries = delivery.entries.all()
    return entries if person.in_organisation else entries.exclude(type=Entry.Type.INTERNAL_NOTE)


def clean_text(text: str, if_empty: str) -> str:
    """A comment or reason as it is stored. `if_empty` is the refusal for a blank one."""
    text = text.replace("\0", "").replace("\r\n", "\n").strip()
    if not text or len(text) > LONGEST_TEXT:
        raise Refused(f"The text is longer than {LONGEST_TEXT:,} characters." if text else if_empty)
    return text
