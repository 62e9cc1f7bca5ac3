"""The part of a contract that runs in SQL: converting each column, and finding each record's first broken rule."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from etl_defs.contracts import Check, Column, Schema, convert, infer_types
from etl_defs.database import BATCH_ROWS, Database
from etl_defs.engine.failures.queries import Split, error_sql, failures_of
from etl_defs.engine.handle import Handle
from etl_defs.engine.sifting import sift
from etl_defs.errors import ValidationError
from etl_defs.plan.matching import sources_of
from etl_defs.sql import FILE, HIDDEN, LINE, aliased, any_of, literal, names, quote
from etl_defs.sql.types import NULL_TYPE

_FIRST = f"{HIDDEN}first_broken"
REQUIRED = "required"
"""How a proven check starts that a left join undoes."""


def split_checked(db: Database, records: Handle, contract: Schema) -> Split:
    """Records that need converting are staged, once. Those that don't are only counted, and stay a view."""
    found = sources_of(contract, records.columns, loose=records.loose)
    sources = {
        column.name: quote(found[column.name]) if column.name in found else "NULL" for column in contract.columns
    }
    contract = infer_types(contract, db, f"SELECT {aliased(sources)} FROM ({records.query})")

    outputs, conversions, checks = {}, {}, _surplus_checks(records, contract, found)
    for position, column in enumerate(contract.columns):
        source, typed = sources[column.name], f"{HIDDEN}typed_{position}"
        source_type = records.columns.get(found.get(column.name, ""), NULL_TYPE)
        proven = records.proven.get(found.get(column.name, ""), []) if source_type == column.sql_type else []
        value_fact, *check_facts = _facts(column)
        value, column_checks = convert(column, source, source_type, typed)
        if value == source or value_fact in proven:
            outputs[column.name] = source
            column_checks = convert(column, source, source_type, source).checks
            checks += [check for check, fact in zip(column_checks, check_facts, strict=True) if fact not in proven]
        else:
            outputs[column.name], conversions[typed] = typed, value
            checks += column_checks

    passed, failures = (
        _split_staged(db, records, outputs, conversions, checks)
        if conversions
        else _split_view(db, records, outputs, checks)
    )
    proven_now = {column.name: _facts(column) for column in contract.columns if column.default is None}
    return Split(replace(passed, loose=False, proven=proven_now), failures)


def _split_view(db: Database, records: Handle, outputs: Mapping[str, str], checks: Sequence[Check]) -> Split:
    broken = any_of(check.broken for check in checks)
    passing = f"({records.query}) WHERE ({broken}) IS NOT TRUE" if checks else f"({records.query})"
    count = db.count(f"FROM {passing}") if checks else records.count
    failures = []
    if count < records.count:
        failures.append(_failures(db, records, checks, f"FROM ({records.query}) WHERE {broken}"))
    elif list(outputs.items()) == [(name, quote(name)) for name in records.columns]:
        return Split(records, [])
    query = f"SELECT {aliased(outputs)}, {names(records.hidden)} FROM {passing if failures else f'({records.query})'}"
    return Split(Handle.view(db, query, count, records), failures)


def _split_staged(
    db: Database, records: Handle, outputs: Mapping[str, str], conversions: Mapping[str, str], checks: Sequence[Check]
) -> Split:
    by_position = {}
    if records.first_line is not None and records.count:
        # Numbering rows while reading would keep the scan to one thread.
        file = db.value(f"SELECT {FILE} FROM ({records.query}) LIMIT 1")
        by_position = {LINE: f"{records.first_line} + file_row_number", FILE: literal(file)}
    unnumbered = records.without(*by_position)
    passed, failed, failing = sift(
        db,
        unnumbered.query,
        conversions=conversions,
        broken=any_of(check.prefilter or check.broken for check in checks),
        outputs=outputs,
        cells=records.columns,
        carried=unnumbered.hidden,
        added=by_position,
    )
    return Split(passed, [_failures(db, records, checks, failing)] if failed else [])


def _failures(db: Database, records: Handle, checks: Sequence[Check], failing: str) -> str:
    reasons = ", ".join(literal(f"{check.column}:{check.rule}") for check in checks)
    summaries = ", ".join(literal(check.summary) for check in checks)
    messages = " ".join(f"WHEN {position} THEN {check.message}" for position, check in enumerate(checks, 1))
    error = error_sql(
        ValidationError, f"[{reasons}][{_FIRST}]", f"CASE {_FIRST} {messages} END", f"[{summaries}][{_FIRST}]"
    )
    judged = f"(SELECT *, {_first_broken(checks)} AS {_FIRST} FROM ({failing}))"
    return db.stage(failures_of(records, error, judged), BATCH_ROWS).query


def _facts(column: Column) -> list[str]:
    """What holds of a column that has passed: its conversion changes nothing more, and no check is broken."""
    value, checks = convert(replace(column, name="_"), "_", column.sql_type, "_")
    return [value, *(f"{check.rule} {check.broken}" for check in checks)]


def _surplus_checks(records: Handle, contract: Schema, found: Mapping[str, str]) -> list[Check]:
    surplus = [name for name in records.columns if contract.closed and name not in found.values()]
    summary = "The record has a key that its contract does not allow"
    return [
        Check("row", "surplus", f"{quote(name)} IS NOT NULL", literal(f'{summary}: "{name}"'), summary)
        for name in surplus
    ]


def _first_broken(checks: Sequence[Check]) -> str:
    whens = " ".join(f"WHEN {check.broken} THEN {position}" for position, check in enumerate(checks, 1))
    return f"CASE {whens} END" if checks else "NULL::INTEGER"
