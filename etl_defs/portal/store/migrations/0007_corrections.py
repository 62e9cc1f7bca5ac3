"""Marks the exports that a later one has corrected, and notes who has changed each delivery's files."""

from collections import defaultdict
from itertools import pairwise
from typing import Any

from django.db import migrations

_CHANGES_OF_FILES = r"^(Uploaded|Assigned|Removed) "


def sort_contexts(apps: Any, _editor: Any) -> None:
    """SQLite compares JSON as text, so the same values in another order counted as another context."""
    for delivery in apps.get_model("portal", "Delivery").objects.exclude(context={}):
        delivery.context = dict(sorted(delivery.context.items()))
        delivery.save(update_fields=["context"])


def supersede(apps: Any, _editor: Any) -> None:
    versions = defaultdict(list)
    for export in apps.get_model("portal", "Delivery").objects.filter(status="exported").order_by("id"):
        context = tuple(sorted(export.context.items()))
        versions[export.provider_id, export.contract, export.period_start, export.period_end, context].append(export)
    for earlier, later in (pair for exports in versions.values() for pair in pairwise(exports)):
        earlier.status, earlier.superseded_by = "superseded", later
        earlier.save(update_fields=["status", "superseded_by"])
        _record(earlier, f"Superseded by delivery {later.pk}.")
        _record(later, f"Supersedes delivery {earlier.pk}.")


def _record(export: Any, text: str) -> None:
    author = {"author": "Automatic", "author_email": ""}
    export.entries.create(revision=export.revision.number, type="STATUS_CHANGE", stage="EXPORTED", text=text, **author)


def note_uploaders(apps: Any, _editor: Any) -> None:
    people = dict(apps.get_model("portal", "Person").objects.values_list("email", "pk"))
    entries = apps.get_model("portal", "Entry").objects.filter(type="STATUS_CHANGE", text__regex=_CHANGES_OF_FILES)
    pairs = set(entries.filter(author_email__in=people).values_list("delivery", "author_email"))
    uploader = apps.get_model("portal", "Delivery").uploaders.through
    uploader.objects.bulk_create(uploader(delivery_id=number, person_id=people[email]) for number, email in pairs)


class Migration(migrations.Migration):
    dependencies = (("portal", "0006_closing"),)
    operations = tuple(map(migrations.RunPython, (sort_contexts, supersede, note_uploaders)))
