"""What an account can learn about a table of MariaDB or MySQL. The catalog shows only what it has privileges on."""

import re
from collections.abc import Sequence
from typing import Any

from etl_defs.connectors.databases.session import Session
from etl_defs.connectors.databases.statement import BIND

Place = tuple[str, str]
"""A table's schema and name."""

_GRANT = re.compile(r"GRANT (?P<privileges>.*?) ON (?:\*|`(?P<schema>[^`]*)`)\.(?:\*|`(?P<table>[^`]*)`) TO ")
_OF_THE_TABLE = f"table_schema = {BIND} AND table_name = {BIND}"


def base_tables(session: Session, place: Place) -> dict[Place, str | None]:
    """The table, or those behind a view, each with its engine. That is None where this account cannot see it."""
    views = session.rows(f"SELECT view_definition FROM information_schema.views WHERE {_OF_THE_TABLE}", *place)
    if not views:
        engines = session.rows(f"SELECT engine FROM information_schema.tables WHERE {_OF_THE_TABLE}", *place)
        return {place: engines[0][0] if engines else None}
    import sqlglot  # It takes long to import, and few runs write a view.

    try:
        tables = sqlglot.parse_one(views[0][0], dialect="mysql").find_all(sqlglot.exp.Table)
    except sqlglot.errors.SqlglotError:
        return {place: None}
    return dict(base for table in tables if table.db for base in base_tables(session, (table.db, table.name)).items())


def references(session: Session, place: Place) -> list[tuple[Any, ...]]:
    """The foreign keys to a table: each one's schema, table and name, and whether it cascades."""
    query = f"""
        SELECT constraint_schema, table_name, constraint_name, delete_rule
        FROM information_schema.referential_constraints
        WHERE unique_constraint_schema = {BIND} AND referenced_table_name = {BIND}"""
    return [(*key, rule not in ("RESTRICT", "NO ACTION")) for *key, rule in session.rows(query, *place)]


def indexes_on(session: Session, place: Place, key: Sequence[str]) -> list[str]:
    """The usable ones that start with one of these columns."""
    indexes = session.execute(f"SHOW INDEX FROM {session.table(place)}")
    fields = [column[0] for column in indexes.description]
    parts = [dict(zip(fields, row, strict=True)) for row in indexes.fetchall()]
    return [
        part["Key_name"]
        for part in parts
        if (part["Seq_in_index"], part["Index_type"]) == ("1", "BTREE") and part["Column_name"] in key
        if part.get("Visible") != "NO" and part.get("Ignored") != "YES"
    ]


def is_in_use(session: Session, schema: str, table: str, foreign_key: str) -> bool:
    query = f"""
        SELECT column_name FROM information_schema.key_column_usage
        WHERE {_OF_THE_TABLE} AND constraint_name = {BIND}"""
    columns = [name for (name,) in session.rows(query, schema, table, foreign_key)]
    refers = " AND ".join(f"{session.quote(name)} IS NOT NULL" for name in columns)
    return _has_rows(session, (schema, table), refers)


def triggers(session: Session, place: Place, event: str) -> dict[str, str | None] | None:
    """The code of those for `INSERT`, `UPDATE`, `DELETE` or, with "", any event. None if they cannot be seen."""
    if not is_granted(session, "TRIGGER", place):
        return None
    query = f"""
        SELECT trigger_name, action_statement FROM information_schema.triggers
        WHERE event_object_schema = {BIND} AND event_object_table = {BIND} AND event_manipulation LIKE {BIND}"""
    return dict(session.rows(query, *place, f"%{event}%"))


def is_granted(session: Session, privilege: str, place: Place | None = None) -> bool:
    """On a table, or else on everything. Only `SHOW GRANTS` includes what comes from roles."""
    grants = [grant for (grant,) in session.rows("SHOW GRANTS")]
    if any(re.match(rf"REVOKE .*\b({privilege}|ALL)\b", grant) for grant in grants):
        return False
    for found in filter(None, map(_GRANT.match, grants)):
        if {privilege, "ALL PRIVILEGES"}.isdisjoint(found["privileges"].split(", ")):
            continue
        if found["schema"] is None:
            return True
        if place and found["table"] in (None, place[1]):
            matches_schema = f"SELECT CAST({BIND} AS BINARY) LIKE CAST({BIND} AS BINARY)"
            if session.rows(matches_schema, place[0], found["schema"]) == [("1",)]:
                return True
    return False


def cannot_cascade(session: Session, place: Place) -> bool:
    """Whether it can be shown, without seeing every foreign key, that deleting the table's rows changes no other."""
    if not is_granted(session, "SELECT", place):  # Then it would not see the indexes either.
        return False
    indexes = session.rows(f"SELECT 1 FROM information_schema.statistics WHERE {_OF_THE_TABLE}", *place)
    if not indexes or not _has_rows(session, place, "true"):  # A foreign key can only lead to an index.
        return True
    may_replace = all(is_granted(session, privilege, place) for privilege in ("INSERT", "DELETE"))
    return may_replace and triggers(session, place, "") == {} and _replaces_in_place(session, place)


def _replaces_in_place(session: Session, place: Place) -> bool:
    """The server runs a `REPLACE` as an update only if no foreign key leads to the table, whoever can see that key.

    So this replaces one row by itself, with cascades switched off, and undoes it. The row must clash on the table's
    last unique key and no other, so the second try leaves out a generated id.
    """
    table = session.table(place)
    columns = {name: extra for name, *_, extra in session.rows(f"SHOW COLUMNS FROM {table}")}
    stored = [name for name, extra in columns.items() if not re.search("(VIRTUAL|STORED) GENERATED", extra)]
    given = [name for name in stored if "auto_increment" not in columns[name]]

    def updates() -> int:
        return int(session.rows("SHOW SESSION STATUS LIKE 'Handler_update'")[0][1])

    for names in dict.fromkeys(filter(None, (session.names(stored), session.names(given)))):
        before = updates()
        session.execute("SET foreign_key_checks = 0")
        session.savepoint("SAVEPOINT")
        session.execute(f"REPLACE INTO {table} ({names}) SELECT {names} FROM {table} LIMIT 1")
        session.savepoint("ROLLBACK TO SAVEPOINT")
        session.execute("SET foreign_key_checks = 1")
        if updates() > before:
            return True
    return False


def _has_rows(session: Session, place: Place, condition: str) -> bool:
    return bool(session.rows(f"SELECT 1 FROM {session.table(place)} WHERE {condition} LIMIT 1 LOCK IN SHARE MODE"))
