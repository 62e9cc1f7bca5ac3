"""Holds a pipeline's records to a whole contract: its validators in Python, its `checks` in SQL, and its `keys`."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import starmap

import pyarrow as pa

from etl_defs.contracts import Column, Schema
from etl_defs.database import BATCH_ROWS, Database
from etl_defs.engine.evaluation.python import through_python
from etl_defs.engine.failures.queries import ERROR, Split, error_array, error_sql, failures_of, split_faults
from etl_defs.engine.failures.raw import RAW, with_raw
from etl_defs.engine.handle import Handle
from etl_defs.engine.validation.checks import check_records
from etl_defs.engine.validation.keys import repeated_values, split_duplicates
from etl_defs.errors import ValidationError
from etl_defs.plan.matching import sources_of
from etl_defs.spool import Spool
from etl_defs.sql import literal, names


def split_valid(db: Database, records: Handle, contract: Schema) -> Split:
    """The records that meet the contract, in its types, and the others. Of several with one key, the first passes."""
    # SQL on the way here has skipped each row with a fault, so then a fault in any cell counts.
    read = sources_of(contract, records.columns, schemaless=records.schemaless).values() if records.as_read else None
    records, faults = split_faults(db, records, read)
    passed, failures = _split_rows(db, records, contract)
    if repeated := repeated_values(db, passed.query, contract.unique_keys):
        if RAW not in passed.hidden:
            # Only now is it worth the cost of remembering what each record was.
            passed, failures = _split_rows(db, with_raw(db, records), contract)
        passed, duplicates = split_duplicates(db, passed, repeated, ValidationError)
        failures += duplicates
    return Split(_without(passed, contract.dropped), faults + failures)


def _split_rows(db: Database, records: Handle, contract: Schema) -> Split:
    summary = f"A validator of {contract.name} refused the record"
    failures: list[str] = []
    if contract.before_validator:
        records, failures = through_python(db, records, contract.before_validator, ValidationError, summary)
    results = contract.results
    if contract.after_validator or contract.table_validator:
        records, broken = _split_checked(db, with_raw(db, records), _without_defaults(contract, records))
        results = results or tuple(starmap(Column.verbatim, records.columns.items()))
        if contract.after_validator:
            records, refused = through_python(db, records, contract.after_validator, ValidationError, summary)
        else:
            records, refused = _through_table_validator(db, records, contract, summary)
        failures += broken + refused
    records, broken = _split_checked(db, records, Schema(contract.name, results) if results else contract)
    return Split(records, failures + broken)


def _split_checked(db: Database, records: Handle, contract: Schema) -> Split:
    if not contract.columns:
        return Split(records, [])
    passed, failed, broken = check_records(db, records, contract)
    if not failed:
        return Split(passed, [])
    error = error_sql(
        ValidationError,
        reason=broken.choose([literal(check.reason) for check in broken.checks]),
        message=broken.choose([check.message for check in broken.checks]),
        summary=broken.choose([literal(check.summary) for check in broken.checks]),
    )
    return Split(passed, [db.stage(failures_of(records, error, broken.first_in_each_row()), BATCH_ROWS).query])


def _without_defaults(contract: Schema, records: Handle) -> Schema:
    """A pydantic model fills in its own defaults, which its after-validators must not see."""
    if not contract.results:
        return contract
    present = sources_of(contract, records.columns, schemaless=records.schemaless)
    columns = tuple(
        replace(column, default=None, required=False) if column.may_be_absent else column
        for column in contract.columns
        if column.name in present or not column.may_be_absent
    )
    return replace(contract, columns=columns)


def _through_table_validator(db: Database, records: Handle, contract: Schema, summary: str) -> Split:
    assert contract.table_validator
    if not records.count:
        return Split(records, [])
    batches = db.batches(records.query)
    groups: Iterable[list[pa.RecordBatch]] = (
        ([batch] for batch in batches) if contract.element_wise else [list(batches)]
    )
    passed, failed = Spool(db), Spool(db)
    for table in map(pa.Table.from_batches, groups):
        result, errors = contract.table_validator(table.select(list(records.columns)))
        hidden, positions = table.select(list(records.hidden)), sorted(errors)
        if errors:
            column = error_array([errors[position] for position in positions], ValidationError, summary)
            failed.add(hidden.take(positions).append_column(ERROR, column))
        whole = pa.table([*result.columns, *hidden.columns], [*result.column_names, *hidden.column_names])
        passed.add(whole.filter([position not in errors for position in range(table.num_rows)]))
    return Split(Handle.of(db, passed.finish(), passed.count), [failed.finish()] if failed.count else [])


def _without(records: Handle, dropped: Collection[str]) -> Handle:
    if not dropped:
        return records
    columns = {name: type_ for name, type_ in records.columns.items() if name not in dropped}
    return replace(records, query=f"SELECT * EXCLUDE ({names(dropped)}) FROM ({records.query})", columns=columns)
