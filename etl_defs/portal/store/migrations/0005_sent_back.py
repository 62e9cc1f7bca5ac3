"""Keeps with a revision who sent it back and why, which until now only the audit trail's wording told."""

from typing import Any

from django.db import migrations, models

_PREFIX = "Sent back: "


def copy_from_trail(apps: Any, _editor: Any) -> None:
    entries = apps.get_model("portal", "Entry").objects.filter(type="STATUS_CHANGE", text__startswith=_PREFIX)
    for entry in entries.order_by("id"):
        sent_back = {"author": entry.author, "email": entry.author_email, "reason": entry.text.removeprefix(_PREFIX)}
        entry.delivery.revisions.filter(number=entry.revision).update(sent_back=sent_back)


class Migration(migrations.Migration):
    dependencies = (("portal", "0004_links_and_mail"),)
    operations = (
        migrations.AddField("revision", "sent_back", models.JSONField(null=True)),
        migrations.RunPython(copy_from_trail),
    )
