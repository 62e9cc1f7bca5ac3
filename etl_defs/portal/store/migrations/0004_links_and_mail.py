"""Makes password links rows, lets sessions be ended for good, and says what each queued mail is about."""

from typing import Any

from django.db import migrations, models
from django.utils import timezone

_KINDS = [
    ("news", "News"),
    ("note", "Note"),
    ("password", "Password"),
    ("blocked", "Blocked"),
    ("sent_back", "Sent Back"),
    ("approval", "Approval"),
    ("overdue", "Overdue"),
    ("waiver", "Waiver"),
]
_STATES = [("queued", "Will be tried again"), ("unconfirmed", "Not confirmed"), ("failed", "Failed")]


def _reference(model: str, *, null: bool = True, related_name: str = "+") -> models.ForeignKey:
    return models.ForeignKey(f"portal.{model}", models.CASCADE, null=null, related_name=related_name)


def address_queued_mail(apps: Any, editor: Any) -> None:
    """Until now an address could not change, so each mail has its person."""
    person = apps.get_model("portal", "Person").objects.filter(email=models.OuterRef("to"))
    apps.get_model("portal", "Mail").objects.update(person=models.Subquery(person.order_by().values("pk")))


class Migration(migrations.Migration):
    dependencies = (("portal", "0003_page_state"),)
    operations = (
        migrations.AddField("person", "session_generation", models.IntegerField(default=0)),
        migrations.CreateModel(
            "PasswordLink",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("person", _reference("person", null=False, related_name="password_links")),
                ("maker", _reference("person")),
            ],
        ),
        migrations.AddField("mail", "kind", models.CharField(choices=_KINDS, default="news", max_length=20)),
        migrations.AddField("mail", "state", models.CharField(choices=_STATES, default="queued", max_length=20)),
        migrations.AddField("mail", "error", models.TextField(default="")),
        migrations.AddField("mail", "created_at", models.DateTimeField(default=timezone.now)),
        migrations.AddField("mail", "reminders", models.JSONField(default=list)),
        migrations.AddField("mail", "provider", _reference("provider")),
        migrations.AddField("mail", "revision", _reference("revision")),
        migrations.AddField("mail", "link", _reference("passwordlink")),
        migrations.AddField("mail", "person", _reference("person")),
        migrations.RunPython(address_queued_mail),
        migrations.AlterField("mail", "person", _reference("person", null=False)),
        migrations.RemoveField("mail", "to"),
    )
