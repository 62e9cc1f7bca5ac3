"""Holds records to a whole contract: its Python validators, its checks in SQL, and its keys."""

from collections.abc import Sequence
from dataclasses import replace

from etl_defs.contracts import Column, Schema
from etl_defs.database import Database
from etl_defs.engine.checks import split_checked
from etl_defs.engine.failures import Split, error_sql, failures_of, split_faults
from etl_defs.engine.functions import through_python
from etl_defs.engine.handle import Handle
from etl_defs.engine.raw import RAW, as_json, with_raw
from etl_defs.errors import EtlError, ValidationError
from etl_defs.graph.fit import sources_of
from etl_defs.sql import HIDDEN, literal, names, quote

OCCURRENCE = f"{HIDDEN}occurrence"


def split_valid(db: Database, records: Handle, contract: Schema) -> Split:
    """Of several valid records with one key, the first passes."""
    # SQL on the way here has skipped each row with a fault, so then a fault in any cell counts.
    read = sources_of(contract, records.columns, loose=records.loose).values() if records.as_read else None
    records, faults = split_faults(db, records, read)
    passed, failures = _split_rows(db, records, contract)
    if repeated := [key for key in contract.unique_keys if has_repeats(db, passed, key)]:
        if RAW not in passed.hidden:
            # Only now is it worth the cost of remembering what each record was.
            passed, failures = _split_rows(db, with_raw(db, records), contract)
        for key in repeated:
            passed, repeats = split_repeats(db, passed, key, ValidationError)
            failures += repeats
    return Split(passed, faults + failures)


def has_repeats(db: Database, records: Handle, key: Sequence[str]) -> bool:
    groups = f"SELECT 1 FROM ({records.query}) WHERE {complete(key)} GROUP BY {names(key)} HAVING count(*) > 1"
    return bool(db.rows(f"{groups} LIMIT 1"))


def split_repeats(db: Database, records: Handle, key: Sequence[str], kind: type[EtlError]) -> Split:
    counted = with_occurrences(db, records, key)
    summary = f"An earlier record has the same {' and '.join(map(quote, key))}"
    message = f"{literal(summary + ': ')} || {as_json({name: records.columns[name] for name in key})}"
    error = error_sql(kind, literal(f"{'+'.join(key)}:unique"), message, literal(summary))
    firsts = f"SELECT * EXCLUDE ({OCCURRENCE}) FROM ({counted}) WHERE {OCCURRENCE} = 1"
    passed = replace(Handle.of(db, firsts, db.count(firsts)), proven=records.proven)
    return Split(passed, [failures_of(records, error, f"({counted}) WHERE {OCCURRENCE} > 1")])


def with_occurrences(db: Database, records: Handle, key: Sequence[str]) -> str:
    """The records in their order, with `OCCURRENCE` counting those that share a key, from 1."""
    numbered = f"SELECT *, row_number() OVER () AS {HIDDEN}position FROM ({records.query})"
    occurrence = f"row_number() OVER (PARTITION BY {names(key)} ORDER BY {HIDDEN}position)"
    return db.stage(
        f"SELECT * EXCLUDE ({HIDDEN}position), CASE WHEN {complete(key)} THEN {occurrence} ELSE 1 END AS {OCCURRENCE} "
        f"FROM ({numbered}) ORDER BY {HIDDEN}position"
    ).query


def complete(key: Sequence[str]) -> str:
    """A key with a null in it matches nothing."""
    return " AND ".join(f"{quote(name)} IS NOT NULL" for name in key)


def _split_rows(db: Database, records: Handle, contract: Schema) -> Split:
    summary = f"A validator of {contract.name} refused the record"
    failures: list[str] = []
    if contract.prepare:
        records, failures = through_python(db, records, contract.prepare, ValidationError, summary)
    records, broken = split_checked(db, with_raw(db, records) if contract.refine else records, contract)
    if not contract.refine:
        return Split(records, failures + broken)
    types = tuple(Column(name, type_, trim=False, missing_values=()) for name, type_ in records.columns.items())
    records, refused = through_python(db, records, contract.refine, ValidationError, summary)
    records, mistyped = split_checked(db, records, Schema(contract.name, types))
    return Split(records, failures + broken + refused + mistyped)
