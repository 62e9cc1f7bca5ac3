"""Sessions and queued mail of the schema at migration 0002, on both databases."""

from django.contrib.auth.base_user import AbstractBaseUser
from django.contrib.sessions.backends.db import SessionStore
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.test import Client

from etl_defs.portal.store.models import Person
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
