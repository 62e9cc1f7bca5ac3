"""Sessions, queued mail and corrections of the schema at migration 0002, on both databases."""

from django.contrib.auth.base_user import AbstractBaseUser
from django.contrib.sessions.backends.db import SessionStore
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.test import Client

from etl_defs.portal.store import exports
from etl_defs.portal.store.models import Delivery, Person
from tests.portal.mail_server import mail_server
from tests.portal.team import on_every_backend


def schema_at(migration):
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        else:
            connection.close()
            connection.settings_dict["NAME"].unlink()
    executor = MigrationExecutor(connection)
    return executor.migrate([("sessions", "0001_initial"), ("portal", migration)]).apps


@on_every_backend
def test_people_stay_signed_in_and_queued_mail_goes_out(store, monkeypatch):
    old = schema_at("0002_audit_trail")
    for name, active in [("owner", True), ("gone", False)]:
        account = {"email": f"{name}@example.org", "name": name, "role": "owner", "is_active": active}
        old.get_model("portal", "Person").objects.create(**account, password="a hash")
        old.get_model("portal", "Mail").objects.create(to=account["email"], subject="Queued", body="Hello\n")
    call_command("migrate", verbosity=0, skip_checks=True)

    owner, session, client = Person.objects.get(name="owner"), SessionStore(), Client()
    session["_auth_user_id"] = str(owner.pk)
    session["_auth_user_backend"] = "django.contrib.auth.backends.ModelBackend"
    session["_auth_user_hash"] = AbstractBaseUser.get_session_auth_hash(owner)
    session.save()
    client.cookies["etl_session"] = session.session_key
    assert client.get("/").status_code == 200
    with mail_server(monkeypatch) as post:
        assert post.collect() == {"owner": "Queued\nHello\r\n"}


@on_every_backend
def test_an_export_that_a_later_one_corrected_is_superseded(store):
    old = schema_at("0002_audit_trail")
    rows = {name: old.get_model("portal", name).objects for name in ("Person", "Provider", "Snapshot", "Delivery")}
    clerk = rows["Person"].create(email="clerk@example.org", name="Clerk", role="member")
    north, south = (rows["Provider"].create(name=name, slug=name) for name in ("north", "south"))
    snapshot = rows["Snapshot"].create(digest="d", catalogues={})
    march = {"contract": "c", "period_start": "2026-03-01", "period_end": "2026-03-31", "status": "exported"}
    for differences in [
        {},
        {"context": {"site": "1", "fund": "A"}},
        {},
        {"status": "to_export"},
        {"context": {"fund": "B", "site": "1"}},
        {"provider": south},
        {"contract": "other"},
        {"period_end": "2026-03-30"},
    ]:
        delivery = rows["Delivery"].create(
            **{"provider": north, "context": {"fund": "A", "site": "1"}} | march | differences
        )
        delivery.revision = delivery.revisions.create(number=1, snapshot=snapshot)
        delivery.save()
    delivery.entries.create(revision=1, type="STATUS_CHANGE", author_email=clerk.email, text="Uploaded a.csv.")
    call_command("migrate", verbosity=0, skip_checks=True)

    assert list(Delivery.objects.filter(status="superseded").order_by("id").values_list("pk", "superseded_by")) == [
        (1, 2),
        (2, 3),
    ]
    second = Delivery.objects.get(pk=2)
    assert [entry.text for entry in second.entries.all()] == ["Supersedes delivery 1.", "Superseded by delivery 3."]
    assert [each.pk for each in exports.versions(second)] == [1, 2, 3, 4]
    assert list(Delivery.objects.filter(uploaders=clerk.pk).values_list("pk", flat=True)) == [8]
