"""Makes the audit trail append-only, and adds the one workspace.

SQLite drops a table's triggers when a migration rebuilds it, so a migration that alters `Entry` must repeat these.
"""

from typing import Any

from django.db import migrations

_REFUSE = "BEGIN SELECT RAISE(ABORT, 'The audit trail is append-only'); END"
_TRIGGERS = {
    "sqlite": [
        f"CREATE TRIGGER entry_never_changes BEFORE UPDATE ON portal_entry {_REFUSE}",
        f"CREATE TRIGGER entry_stays BEFORE DELETE ON portal_entry {_REFUSE}",
        # INSERT OR REPLACE deletes a row without firing the trigger above.
        "CREATE TRIGGER entry_is_never_replaced BEFORE INSERT ON portal_entry "
        f"WHEN EXISTS (SELECT 1 FROM portal_entry WHERE id = NEW.id) {_REFUSE}",
    ],
    "postgresql": [
        "CREATE FUNCTION portal_refuse() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE integrity_constraint_violation USING MESSAGE = 'The audit trail is append-only'; END $$",
        "CREATE TRIGGER entry_never_changes BEFORE UPDATE OR DELETE OR TRUNCATE ON portal_entry "
        "FOR EACH STATEMENT EXECUTE FUNCTION portal_refuse()",
    ],
}


def forwards(apps: Any, editor: Any) -> None:
    for statement in _TRIGGERS[editor.connection.vendor]:
        editor.execute(statement)
    apps.get_model("portal", "Workspace").objects.create()


class Migration(migrations.Migration):
    dependencies = (("portal", "0001_tables"),)
    operations = (migrations.RunPython(forwards),)
