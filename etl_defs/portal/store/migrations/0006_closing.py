"""Adds what closing a period needs: layouts, waivers, the previous period, corrections and a contract's own trail."""

from typing import Any

from django.db import migrations, models
from django.utils import timezone

_STATUSES = [
    ("broken", "Needs repair"),
    ("blocked", "Needs correction"),
    ("sent_back", "Sent back"),
    ("to_approve", "Awaiting approval"),
    ("to_export", "Ready to export"),
    ("to_confirm", "Ready to confirm"),
    ("waiting", "Waiting for files"),
    ("checking", "Checking"),
    ("exporting", "Exporting"),
    ("exported", "Exported"),
    ("superseded", "Superseded"),
    ("withdrawn", "Withdrawn"),
]
_REFUSE = "BEGIN SELECT RAISE(ABORT, 'The audit trail is append-only'); END"
_TRIGGERS = {
    "sqlite": [
        f"CREATE TRIGGER contract_entry_never_changes BEFORE UPDATE ON portal_contractentry {_REFUSE}",
        f"CREATE TRIGGER contract_entry_stays BEFORE DELETE ON portal_contractentry {_REFUSE}",
        "CREATE TRIGGER contract_entry_is_never_replaced BEFORE INSERT ON portal_contractentry "
        f"WHEN EXISTS (SELECT 1 FROM portal_contractentry WHERE id = NEW.id) {_REFUSE}",
    ],
    "postgresql": [
        "CREATE TRIGGER contract_entry_never_changes BEFORE UPDATE OR DELETE OR TRUNCATE ON portal_contractentry "
        "FOR EACH STATEMENT EXECUTE FUNCTION portal_refuse()",
    ],
}


def _id() -> tuple[str, models.BigAutoField]:
    return "id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")


def _reference(model: str, *, null: bool = False, related_name: str = "+") -> models.ForeignKey:
    return models.ForeignKey(f"portal.{model}", models.PROTECT, null=null, related_name=related_name)


def make_append_only(_apps: Any, editor: Any) -> None:
    for statement in _TRIGGERS[editor.connection.vendor]:
        editor.execute(statement)


class Migration(migrations.Migration):
    dependencies = (("portal", "0005_sent_back"),)
    operations = (
        migrations.AddField("assignment", "layout", models.CharField(default="", max_length=100)),
        migrations.AddField("revision", "layout", models.CharField(default="", max_length=100)),
        migrations.AddField("revision", "basis", _reference("delivery", null=True)),
        migrations.AddField("revision", "gap", models.BooleanField(default=False)),
        migrations.AddField("revision", "totals", models.JSONField(null=True)),
        migrations.AddField("delivery", "superseded_by", _reference("delivery", null=True)),
        migrations.AddField("delivery", "waiver_requests", models.JSONField(default=list)),
        migrations.AddField("delivery", "uploaders", models.ManyToManyField("portal.person", related_name="+")),
        migrations.AlterField(
            "delivery", "status", models.CharField(choices=_STATUSES, db_index=True, default="waiting", max_length=20)
        ),
        migrations.CreateModel(
            "Waiver",
            [
                _id(),
                ("delivery", _reference("delivery", related_name="waivers")),
                ("rule", models.CharField(max_length=100)),
                ("fingerprints", models.JSONField()),
                ("reason", models.TextField()),
                ("person", _reference("person")),
                ("at", models.DateTimeField(default=timezone.now)),
                ("revoked", models.BooleanField(default=False)),
            ],
            options={"ordering": ("id",)},
        ),
        migrations.CreateModel(
            "ContractEntry",
            [
                _id(),
                ("contract", models.CharField(db_index=True, max_length=100)),
                ("kind", models.CharField(max_length=20)),
                ("author", models.TextField()),
                ("author_email", models.TextField()),
                ("at", models.DateTimeField(default=timezone.now)),
                ("text", models.TextField()),
            ],
            options={"ordering": ("id",)},
        ),
        migrations.RunPython(make_append_only),
    )
