"""Holds records to a whole contract: its Python validators, its checks in SQL, and its keys."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import starmap

import pyarrow as pa

from etl_defs.contracts import Column, Schema
from etl_defs.database import Database
from etl_defs.engine.checks import split_checked
from etl_defs.engine.evaluation.python import through_python
from etl_defs.engine.failures.queries import ERROR, Split, error_array, error_sql, failures_of, split_faults
from etl_defs.engine.failures.raw import RAW, as_json, with_raw
from etl_defs.engine.handle import Handle
from etl_defs.errors import EtlError, ValidationError
from etl_defs.plan.matching import sources_of
from etl_defs.spool import Spool
from etl_defs.sql import HIDDEN, aliased, any_of, literal, names, quote

_POSITION = f"{HIDDEN}position"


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
        passed, repeats = _split_duplicates(db, passed, repeated, ValidationError)
        failures += repeats
    return Split(_without(passed, contract.dropped), faults + failures)


def has_repeats(db: Database, records: Handle, key: Sequence[str]) -> bool:
    groups = f"SELECT 1 FROM ({records.query}) WHERE {complete(key)} GROUP BY {names(key)} HAVING count(*) > 1"
    return bool(db.rows(f"{groups} LIMIT 1"))


def split_repeats(db: Database, records: Handle, key: Sequence[str], kind: type[EtlError]) -> Split:
    return _split_duplicates(db, records, [key], kind)


def _split_duplicates(db: Database, records: Handle, keys: Sequence[Sequence[str]], kind: type[EtlError]) -> Split:
    """A record fails if an earlier one that passed has the same value in any of the keys."""
    numbered = db.stage(f"SELECT *, row_number() OVER () AS {_POSITION} FROM ({records.query})").query
    duplicates = db.stage(_duplicates(db, numbered, keys, records.count))
    failures = []
    for number, key in enumerate(keys):
        summary = f"An earlier record has the same {' and '.join(map(quote, key))}"
        message = f"{literal(summary + ': ')} || {as_json({name: records.columns[name] for name in key})}"
        error = error_sql(kind, literal(f"{'+'.join(key)}:unique"), message, literal(summary))
        own = f"SELECT {_POSITION} FROM ({duplicates.query}) WHERE key = {number}"
        failing = db.stage(f"FROM ({numbered}) SEMI JOIN ({own}) USING ({_POSITION}) ORDER BY {_POSITION}")
        failures.append(failures_of(records, error, f"({failing.query})"))
    firsts = f"({numbered}) ANTI JOIN ({duplicates.query}) USING ({_POSITION}) ORDER BY {_POSITION}"
    return Split(Handle.staged(db, f"SELECT * EXCLUDE ({_POSITION}) FROM {firsts}", proven=records.proven), failures)


def _duplicates(db: Database, numbered: str, keys: Sequence[Sequence[str]], count: int) -> str:
    """The position of each record that fails, with the number of the `key` that it repeats."""
    # The first position with a key's value stands for that value.
    firsts = {
        f"first{number}": f"CASE WHEN {complete(key)} THEN min({_POSITION}) OVER (PARTITION BY {names(key)}) END"
        for number, key in enumerate(keys)
    }
    values = f"SELECT {_POSITION}, {aliased(firsts)} FROM ({numbered})"
    if len(keys) == 1:
        return f"SELECT {_POSITION}, 0 AS key FROM ({values}) WHERE first0 < {_POSITION}"
    # Whether a record passes depends on which earlier ones did, and so they are taken one by one.
    shared = any_of(f"{first} IS NOT NULL AND count(*) OVER (PARTITION BY {first}) > 1" for first in firsts)
    taken, spool = [bytearray(count + 1) for _ in keys], Spool(db)
    for batch in db.batches(f"FROM ({values}) QUALIFY {shared} ORDER BY {_POSITION}"):
        failed = {}
        for position, *own in zip(*batch.to_pydict().values(), strict=True):
            claims = [(number, value) for number, value in enumerate(own) if value]
            if repeated := [number for number, value in claims if taken[number][value]]:
                failed[position] = repeated[0]
            else:
                for number, value in claims:
                    taken[number][value] = True
        if failed:
            spool.add(pa.table({_POSITION: list(failed), "key": list(failed.values())}))
    return spool.finish()


def complete(key: Sequence[str]) -> str:
    """A key with a null in it matches nothing."""
    return " AND ".join(f"{quote(name)} IS NOT NULL" for name in key)


def _split_rows(db: Database, records: Handle, contract: Schema) -> Split:
    summary = f"A validator of {contract.name} refused the record"
    failures: list[str] = []
    if contract.before_validator:
        records, failures = through_python(db, records, contract.before_validator, ValidationError, summary)
    if contract.after_validator:
        records, broken = _split_typed(db, with_raw(db, records), contract)
        types = tuple(starmap(Column.verbatim, records.columns.items()))
        records, refused = through_python(db, records, contract.after_validator, ValidationError, summary)
        contract = Schema(contract.name, contract.results or types)
        failures += broken + refused
    elif contract.table_validator:
        records, broken = split_checked(db, with_raw(db, records), contract)
        types = tuple(starmap(Column.verbatim, records.columns.items()))
        records, refused = _split_judged(db, records, contract, summary)
        contract = Schema(contract.name, types)
        failures += broken + refused
    elif contract.results:
        contract = Schema(contract.name, contract.results)
    records, broken = split_checked(db, records, contract)
    return Split(records, failures + broken)


def _split_typed(db: Database, records: Handle, contract: Schema) -> Split:
    """Converts and checks ahead of the after-validators. A model fills in its own defaults, which they must not see."""
    if not contract.results:
        return split_checked(db, records, contract)
    present = sources_of(contract, records.columns, loose=records.loose)
    columns = tuple(
        replace(column, default=None, required=False) if column.may_be_absent else column
        for column in contract.columns
        if column.name in present or not column.may_be_absent
    )
    return split_checked(db, records, replace(contract, columns=columns)) if columns else Split(records, [])


def _split_judged(db: Database, records: Handle, contract: Schema, summary: str) -> Split:
    assert contract.table_validator
    if not records.count:
        return Split(records, [])
    batches = db.batches(records.query)
    groups = ([batch] for batch in batches) if contract.element_wise else [list(batches)]
    passed, failed = Spool(db), Spool(db)
    for table in map(pa.Table.from_batches, groups):
        judged, errors = contract.table_validator(table.select(list(records.columns)))
        hidden, positions = table.select(list(records.hidden)), sorted(errors)
        if errors:
            column = error_array([errors[position] for position in positions], ValidationError, summary)
            failed.add(hidden.take(positions).append_column(ERROR, column))
        whole = pa.table([*judged.columns, *hidden.columns], [*judged.column_names, *hidden.column_names])
        passed.add(whole.filter([position not in errors for position in range(table.num_rows)]))
    return Split(Handle.of(db, passed.finish(), passed.count), [failed.finish()] if failed.count else [])


def _without(records: Handle, dropped: Collection[str]) -> Handle:
    if not dropped:
        return records
    columns = {name: type_ for name, type_ in records.columns.items() if name not in dropped}
    return replace(records, query=f"SELECT * EXCLUDE ({names(dropped)}) FROM ({records.query})", columns=columns)
