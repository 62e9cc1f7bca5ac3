"""Holds a pipeline's records to a whole contract: its validators in Python, its `checks` in SQL, and its `keys`."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import starmap

import pyarrow as pa

from etl_defs.contracts import Column, Schema
from etl_defs.contracts.inference import is_open
from etl_defs.database import BATCH_ROWS, Database
from etl_defs.engine.evaluation.python import through_python
from etl_defs.engine.failures.queries import ERROR, Split, error_array, error_sql, failures_of
from etl_defs.engine.failures.raw import with_raw
from etl_defs.engine.handle import Handle
from etl_defs.engine.passes.scan import split
from etl_defs.engine.passes.stage import CannotShare, Stage
from etl_defs.engine.validation.checks import compile_checks
from etl_defs.engine.validation.faults import fault_stages
from etl_defs.engine.validation.keys import with_unique_keys
from etl_defs.errors import ValidationError
from etl_defs.plan.matching import sources_of
from etl_defs.spool import Spool
from etl_defs.sql import literal, names
from etl_defs.sql.types import OPEN_DECIMAL


def split_valid(db: Database, records: Handle, contract: Schema) -> Split:
    """The records that meet the contract, in its types, and the others. Of several with one key, the first passes."""
    if not contract.runs_python:
        return _split_checked(db, records, contract)
    summary = f"A validator of {contract.name} refused the record"
    records, failures = split(db, records, _fault_stages(db, records, contract))
    if contract.before_validator:
        records, refused = through_python(db, records, contract.before_validator, ValidationError, summary)
        failures += refused
    results = contract.results
    if contract.after_validator or contract.table_validator:
        given = replace(_without_defaults(contract, records), unique_keys=(), dropped=())
        records, broken = _split_checked(db, with_raw(db, records), given)
        results = results or tuple(starmap(Column.verbatim, records.columns.items()))
        if contract.after_validator:
            records, refused = through_python(db, records, contract.after_validator, ValidationError, summary)
        else:
            records, refused = _through_table_validator(db, records, contract, summary)
        failures += broken + refused
    if results:
        contract = Schema(contract.name, results, contract.unique_keys, dropped=contract.dropped)
    records, broken = _split_checked(db, records, contract)
    return Split(records, failures + broken)


def contract_stages(db: Database, records: Handle, contract: Schema, sample: str | None = None) -> list[Stage]:
    """All of a contract but its validators in Python. `sample` is a query for the first of the records in flight."""
    stages = _fault_stages(db, records, contract)
    if not contract.columns:
        return stages
    left_open = [column for column in contract.columns if is_open(column)]
    # A scale can be taken from the first records, since each number that needs another one then fails.
    is_guess = records.is_in_flight and bool(left_open)
    can_guess = sample and all(column.type == OPEN_DECIMAL for column in left_open)
    if records.is_in_flight and (contract.unique_keys or (is_guess and not can_guess)):
        raise CannotShare
    is_sound = f"({stages[0].fails}) IS NOT TRUE" if stages else "true"
    sound = stages[0].output if stages else records
    seen = f"FROM ({records.query or sample}) WHERE {is_sound}"
    checked = compile_checks(db, sound, contract, seen)
    checked = with_unique_keys(db, checked, contract.unique_keys, records.query, is_sound)

    def explain(failing: str) -> list[str]:
        if is_guess:
            both = " UNION ALL ".join(f"SELECT {names(records.columns)} FROM ({rows})" for rows in (seen, failing))
            if compile_checks(db, sound, contract, both).columns != checked.columns:
                raise CannotShare
        broken = checked.broken_among(db, failing)
        error = error_sql(
            ValidationError,
            reason=broken.choose([literal(check.reason) for check in broken.checks]),
            message=broken.choose([check.message for check in broken.checks]),
            summary=broken.choose([literal(check.summary) for check in broken.checks]),
        )
        return [db.stage(failures_of(sound, error, broken.first_in_each_row()), BATCH_ROWS).query]

    return [*stages, replace(checked.stage(contract.dropped), explain=explain)]


def in_fixed_order(db: Database, records: Handle, contract: Schema) -> Handle:
    """The records that repeat a key are known by their position."""
    if contract.unique_keys and records.shuffled:
        return Handle.staged(db, records.query, schemaless=records.schemaless, proven=records.proven)
    return records


def _split_checked(db: Database, records: Handle, contract: Schema) -> Split:
    records = in_fixed_order(db, records, contract)
    return split(db, records, contract_stages(db, records, contract))


def _fault_stages(db: Database, records: Handle, contract: Schema) -> list[Stage]:
    # SQL on the way here has skipped each row with a fault, so then a fault in any cell counts.
    read = sources_of(contract, records.columns, schemaless=records.schemaless).values() if records.as_read else None
    return fault_stages(db, records, read)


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
