"""Plain words for the product's terms, shared by the pages, the mail and the commands."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from etl_defs.deliveries import Period
from etl_defs.portal.store.models import Revision, Shown, Status
from etl_defs.portal.store.snapshots import contract_of


class ErrorWords(NamedTuple):
    label: str
    who: str
    headline: str
    advice: str


ERROR_CLASSES = {
    "system": ErrorWords(
        "System",
        "The organisation must act",
        "The check could not run",
        "The fault is in the organisation's set-up, and delivering again will not help.",
    ),
    "format": ErrorWords(
        "Format",
        "The provider must act",
        "A file is not in the agreed format",
        "Correct the file and upload it again. The figures are checked once every file can be read.",
    ),
    "content": ErrorWords(
        "Content",
        "Whoever owns the figures must act",
        "Some figures break the rules",
        "Correct the figures and upload the file again. If they are right, say so in a comment.",
    ),
    "not_applicable": ErrorWords(
        "Not applicable",
        "Nobody needs to act",
        "A rule needs an optional file",
        "Nobody needs to act on that.",
    ),
}

_GAP = ErrorWords(
    "System",
    "The previous period must be exported first",
    "The previous period is not exported yet",
    "Some rules compare with it. This delivery is checked again by itself once that is exported.",
)
_STATUS_LABELS = dict([*Status.choices, *Shown.choices])

_BUILT_IN_RULES = {
    "type": "Unreadable value",
    "minRows": "Too few rows",
    "required": "Missing value",
    "enum": "Value not allowed",
    "pattern": "Value in the wrong form",
    "minLength": "Value too short",
    "maxLength": "Value too long",
    "minimum": "Value too low",
    "exclusiveMinimum": "Value too low",
    "maximum": "Value too high",
    "exclusiveMaximum": "Value too high",
    "primaryKey": "Duplicate",
    "unique": "Duplicate",
    "foreignKey": "Unknown reference",
    "delimiter": "Wrong separator",
    "encoding": "Wrong character encoding",
    "quote": "Misplaced quotation mark",
}
_CAUSES: dict[str | None, str] = {
    "decimal_comma": "Decimal comma",
    "decimal_point": "Decimal point",
    "thousands_separator": "Thousands separator",
    "too_precise": "Too many decimal places",
    "too_large": "Number too large",
    "lost_digits": "Digits lost",
    "sign": "Sign in the wrong form",
    "unit": "Number with a unit",
    "impossible": "Impossible date or time",
    "other_format": "Date or time in another format",
    "time_of_day": "Date with a time of day",
    "plain_number": "Number in place of a date or time",
    "ambiguous": "Ambiguous value",
}


def status_label(status: str) -> str:
    return _STATUS_LABELS[status]


def error_words(revision: Revision) -> ErrorWords | None:
    """What to say of a checked revision's error class."""
    error_class = revision.result and revision.result["errorClass"]
    if error_class == "system" and revision.gap:
        return _GAP
    if error_class == "not_applicable" and is_first_period(revision):
        return ERROR_CLASSES[error_class]._replace(headline="Some rules start with the next period")
    return ERROR_CLASSES.get(error_class)


def is_first_period(revision: Revision) -> bool:
    """Whether it was checked without the previous period that its contract reads, since there is none."""
    return (
        revision.complete and contract_of(revision.snapshot).reads_previous and not (revision.basis_id or revision.gap)
    )


def number(value: Decimal | None, sign: str = "") -> str:
    """With all of its digits. `sign` is "+" for a change."""
    return "" if value is None else format(value, f"{sign if value else ''},f")


def period_name(period: Period) -> str:
    """As people say it: March 2026, Q1 2026, 2026, or the two days."""
    if period == Period.around(period.start, "month"):
        return f"{period.start:%B %Y}"
    if ".." in period.label:
        return " to ".join(f"{day.day} {day:%b %Y}" for day in (period.start, period.end))
    return " ".join(reversed(period.label.split("-")))


def humanize(name: str) -> str:
    """A role's, rule's or transformer's name as a heading: `rent_roll` is "Rent roll"."""
    words = name.replace("_", " ").replace("-", " ")
    return words[:1].upper() + words[1:]


def duration(milliseconds: float) -> str:
    if milliseconds < 1000:
        return f"{milliseconds:.0f} ms"
    minutes, seconds = divmod(milliseconds / 1000, 60)
    return f"{minutes:.0f} min {int(seconds)} s" if minutes else f"{seconds:.1f} s"


def column_label(result: Mapping[str, Any], role: str | None, column: str | None) -> str | None:
    """A field as the provider's files call it."""
    labels = [file.get("labels", {}).get(column, column) for file in result["files"] if file["role"] == role]
    return " or ".join(dict.fromkeys(filter(None, labels))) or column


def group_title(group: Mapping[str, Any]) -> str:
    """The heading of the violations that share a class, a rule, a role, a column and a cause."""
    if not group["rule"]:
        return f"{ERROR_CLASSES[group['class']].label} error"
    if group["rule"] == "missing_previous":
        return "Previous period missing"
    if group["class"] == "system":
        return f"{humanize(group['rule'])}: could not run"
    return _CAUSES.get(group.get("cause")) or _BUILT_IN_RULES.get(group["rule"]) or humanize(group["rule"])
