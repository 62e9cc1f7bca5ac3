"""What every template can use."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django import template
from django.conf import settings
from django.http import HttpRequest
from django.templatetags.static import static
from django.utils.html import format_html
from django.utils.text import get_text_list

from etl_defs.files import WORKBOOK_SUFFIXES
from etl_defs.portal import mail, wording
from etl_defs.portal.store.models import STAGES, Workspace

_NAMED = 5
_TONES = {
    "bad": "overdue blocked broken sent_back failed error ERROR violated",
    "warn": "warning warned waiting to_assign to_recheck flagged gap MISSING",
    "good": "ok to_export exported done passed PARSED TRANSFORMED",
    "info": "to_confirm to_approve to_waive checking exporting waived",
}
_SYMBOLS = {"good": "check", "bad": "cross", "warn": "alert", "received": "file", "waived": "check"} | dict.fromkeys(
    ("SKIPPED", "NOT_DELIVERED", "not_applicable"), "dash"
)

register = template.Library()
register.filter(wording.period_name)
register.filter(wording.humanize)
register.filter(wording.status_label)
register.filter(wording.duration)
register.filter(wording.number)
register.filter("is_workbook", lambda name: name.lower().endswith(WORKBOOK_SUFFIXES))
register.filter("shown_to", lambda email, person: person.shown_address(email))
register.simple_tag(wording.column_label)
register.filter("error_words", lambda error_class: wording.ERROR_CLASSES.get(error_class))


def workspace(request: HttpRequest) -> dict[str, Any]:
    return {
        "workspace": Workspace.objects.get(),
        "mail_configured": mail.configured(),
        "undelivered_mail": lambda: mail.undelivered(request.user).count(),
        "demo_key": request.session.get("demo_key") if settings.PORTAL_DEMO_KEY else None,
    }


@register.simple_tag
def icon(name: str) -> str:
    return format_html(
        '<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', static("portal/icons.svg"), name
    )


@register.filter(expects_localtime=True)
def when(moment: datetime) -> str:
    return f"{moment.day} {moment:%b %Y, %H:%M}"


@register.filter
def initials(name: str) -> str:
    return "".join(word[0] for word in name.split()[:2]).upper()


@register.filter
def some_of(things: Sequence[object]) -> str:
    """The first few by name, and how many more there are."""
    names = list(map(str, things[:_NAMED]))
    if len(things) > _NAMED:
        names.append(f"{len(things) - _NAMED:,} more")
    return get_text_list(names, "and")


@register.filter
def reached(stage: str) -> list[bool]:
    return [index <= STAGES.index(stage) for index in range(len(STAGES))]


@register.filter
def tone(state: str) -> str:
    """The class that colours a status, a health or a result."""
    return next((tone for tone, states in _TONES.items() if state in states.split()), "plain")


@register.filter
def symbol(state: str) -> str:
    return _SYMBOLS.get(state) or _SYMBOLS.get(tone(state), "")


@register.simple_tag
def mark(state: str) -> str:
    """A result as a coloured symbol, and in words for a screen reader."""
    shape = icon(symbol(state)) if symbol(state) else ""
    words = wording.humanize(state.lower())
    return format_html('<span class="mark {}" role="img" aria-label="{}">{}</span>', tone(state), words, shape)
