"""Finds, before anything is sent, the records that a table would change and those that an upsert cannot place."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from etl_defs.connectors.base import Rows
from etl_defs.connectors.context import Context
from etl_defs.connectors.databases.destination import Destination, spells_time
from etl_defs.connectors.refusals import DUPLICATE_KEY
from etl_defs.contracts.messages import quoted
from etl_defs.database import Database
from etl_defs.errors import ConfigError
from etl_defs.sql import HIDDEN, ROW, Columns, aliased, case, literal, matches, nothing, quote
from etl_defs.sql.authored import Sql, explained
from etl_defs.sql.parameters import replace_parameters
from etl_defs.sql.types import BOOLEAN, NULL_TYPE, TEXT, TIMESTAMPTZ, SqlType

PROBLEM = f"{HIDDEN}problem"
DELETES = f"{HIDDEN}deletes"
"""1 for a record that meets `delete_when`, and otherwise 0."""
_IS_DUPLICATE = f"{HIDDEN}is_duplicate"


def checked_records(destination: Destination, rows: Rows, delete_when: Sql | None, db: Database) -> str:
    """A query for `ROW`, the table's columns as the session sends them, and `PROBLEM`: a reason and a message, or null.

    With `delete_when` it also has `DELETES`.
    """
    session, db_types, key, version = destination.session, destination.db_types, destination.key, destination.version
    records, inputs = str(rows.numbered), _inputs(destination, rows, db)
    problems: dict[str, str] = {}
    needed: dict[str, str] = {}  # For a column that a delete does without, the condition that it matters.
    if delete_when:
        records = f"SELECT *, TRY(CAST({delete_when.code} IS TRUE AS BIGINT)) AS {DELETES} FROM ({records})"
        problems[f"{DELETES} IS NULL"] = _problem("delete_when", literal("delete_when fails on this record"))
        identifying = (*key, version, *(destination.validity or ()))
        needed = {name: f"{DELETES} = 0" for name in inputs if name not in identifying}

    values = {name: quote(f"{HIDDEN}{position}") for position, name in enumerate(inputs)}
    converted = {name: session.convert(*given, db_types[name], values[name]) for name, given in inputs.items()}
    conversions = (
        f"{case({needed[name]: one.value}) if name in needed else one.value} AS {values[name]}"
        for name, one in converted.items()
    )
    records = f"SELECT *, {', '.join(conversions)} FROM ({records})"
    for name, (source, _) in inputs.items():
        is_lossy = converted[name].is_lossy
        if is_lossy != "false":
            start = literal(f'Column "{name}" is {db_types[name].declared}, which cannot hold ')
            message = f"{start} || coalesce({quoted(source)}, 'null') || ' as it is'"
            condition = f"{needed[name]} AND ({is_lossy})" if name in needed else is_lossy
            problems.setdefault(condition, _problem(f"{name}: does not fit", message))

    for role, name in [*(("key", name) for name in key), *([("version", version)] if version else [])]:
        problems[f"{values[name]} IS NULL"] = _problem(f"null {role}", literal(f'The {role} "{name}" is null'))
    if version and converted[version].type == TEXT:
        advice = f'The version "{version}" is a number kept as text, where "10" is less than "9". Give it a type'
        problems[matches(values[version], r"\s*[+-]?[\d.]+\s*")] = _problem("version as text", literal(advice))
    if version and destination.has_spelt_times and inputs[version][1] == TEXT:
        advice = f'The version "{version}" is no time in ISO 8601, so it cannot be compared with those of other records'
        problems[f"NOT {spells_time(inputs[version][0])}"] = _problem("version as text", literal(advice))
    if key:
        keys = ", ".join(values[name] for name in key)
        duplicates = f"SELECT {keys}, true AS {_IS_DUPLICATE} FROM ({records}) GROUP BY {keys} HAVING count(*) > 1"
        records = f"FROM ({records}) LEFT JOIN ({duplicates}) USING ({keys})"
        problems[_IS_DUPLICATE] = _problem(DUPLICATE_KEY, literal(duplicate_key_message(key)))

    sent = {name: session.encode(values[name], converted[name].type, db_types[name].declared) for name in inputs}
    if delete_when:
        sent[DELETES] = DELETES
    return f"SELECT {ROW}, {aliased(sent)}, CAST({case(problems)} AS VARCHAR[]) AS {PROBLEM} FROM ({records})"


def delete_condition(text: str, columns: Columns, ctx: Context) -> Sql:
    """`delete_when`, as it runs on records with these columns."""

    def variable(name: str) -> str:
        value = ctx.params[name]
        ctx.db.rows(f"SET VARIABLE {quote(HIDDEN + name)} = ?", [str(value) if isinstance(value, Path) else value])
        return f"getvariable({literal(HIDDEN + name)})"

    with explained(text, columns):
        condition = Sql(text, f"({replace_parameters(text, variable)})").exact(ctx.db.columns, columns)
        sample = f"SELECT {condition.code} AS value FROM ({nothing(columns)}) WHERE TRY({condition.code}) IS NULL"
        type_ = ctx.db.columns(sample)["value"]
    if type_ not in (BOOLEAN, NULL_TYPE):
        raise ConfigError(f"delete_when must be true or false, but `{text}` is {type_}.")
    return condition


def duplicate_key_message(key: Sequence[str]) -> str:
    return f"Another record of this run has the same {', '.join(key)}"


def _inputs(destination: Destination, rows: Rows, db: Database) -> dict[str, tuple[str, SqlType]]:
    """Each column that gets values, with their expression and type."""
    inputs = {name: (quote(source), rows.columns[source]) for name, source in destination.placed.items()}
    if destination.validity:
        start, version = destination.validity[0], destination.version
        if version and destination.is_dated_by_version:
            inputs[start] = inputs[version]
        else:
            inputs[start] = _now_for(destination, start, db), TIMESTAMPTZ
    return inputs


def _now_for(destination: Destination, column: str, db: Database) -> str:
    """The present, as precisely as the column holds it."""
    now = f"TIMESTAMPTZ {literal(datetime.now(UTC).isoformat())}"
    for unit in ("microsecond", "millisecond", "second", "minute", "day"):
        moment = f"date_trunc('{unit}', {now})"
        is_lossy = destination.session.convert(moment, TIMESTAMPTZ, destination.db_types[column], None).is_lossy
        if not db.value(f"SELECT {is_lossy}"):
            return moment
    raise ConfigError(f'The column "{column}" is {destination.db_types[column].declared}, which cannot hold a time.')


def _problem(reason: str, message: str) -> str:
    return f"[{literal(reason)}, {message}]"
