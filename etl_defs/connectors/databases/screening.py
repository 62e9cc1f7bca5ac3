"""Finds, before anything is sent, the records that a table would change and those that an upsert cannot place."""

from collections.abc import Mapping, Sequence

from etl_defs.connectors.databases.column_types import DbTypes
from etl_defs.connectors.databases.session import Session
from etl_defs.contracts.messages import quoted
from etl_defs.sql import HIDDEN, ROW, Columns, aliased, literal, quote
from etl_defs.sql.expressions import case, matches
from etl_defs.sql.types import TEXT

PROBLEM = f"{HIDDEN}problem"
DUPLICATE_KEY = "duplicate key"
_IS_DUPLICATE = f"{HIDDEN}is_duplicate"


def screened(
    session: Session,
    numbered: str,
    columns: Columns,
    placed: Mapping[str, str],
    db_types: DbTypes,
    key: Sequence[str],
    version: str | None,
) -> str:
    """A query for `ROW`, the table's columns as the session sends them, and `PROBLEM`: a reason and a message, or null.

    `placed` has each of the table's columns with the records' name for it. `key` and `version` are the table's names.
    """
    values = {name: quote(f"{HIDDEN}{position}") for position, name in enumerate(placed)}
    converted = {
        name: session.convert(quote(source), columns[source], db_types[name], values[name])
        for name, source in placed.items()
    }
    conversions = ", ".join(f"{converted[name].value} AS {values[name]}" for name in placed)
    rows = f"SELECT *, {conversions} FROM ({numbered})"
    problems: dict[str, str] = {}
    for name, source in placed.items():
        if converted[name].is_lossy != "false":
            start = literal(f'Column "{name}" is {db_types[name].declared}, which cannot hold ')
            message = f"{start} || coalesce({quoted(quote(source))}, 'null') || ' as it is'"
            problems[converted[name].is_lossy] = _problem(f"{name}: does not fit", message)
    for role, name in [*(("key", name) for name in key), *([("version", version)] if version else [])]:
        problems[f"{values[name]} IS NULL"] = _problem(f"null {role}", literal(f'The {role} "{name}" is null'))
    if version and converted[version].type == TEXT:
        advice = f'The version "{version}" is a number kept as text, where "10" is less than "9". Give it a type'
        problems[matches(values[version], r"\s*[+-]?[\d.]+\s*")] = _problem("version as text", literal(advice))
    if key:
        keys = ", ".join(values[name] for name in key)
        duplicates = f"SELECT {keys}, true AS {_IS_DUPLICATE} FROM ({rows}) GROUP BY {keys} HAVING count(*) > 1"
        rows = f"FROM ({rows}) LEFT JOIN ({duplicates}) USING ({keys})"
        problems[_IS_DUPLICATE] = _problem(DUPLICATE_KEY, literal(duplicate_key_message(key)))
    encoded = {name: session.encode(values[name], converted[name].type, db_types[name].declared) for name in placed}
    return f"SELECT {ROW}, {aliased(encoded)}, CAST({case(problems)} AS VARCHAR[]) AS {PROBLEM} FROM ({rows})"


def duplicate_key_message(key: Sequence[str]) -> str:
    return f"Another record of this run has the same {', '.join(key)}"


def _problem(reason: str, message: str) -> str:
    return f"[{literal(reason)}, {message}]"
