"""Compiles a column to SQL: its typed value, and the checks on it."""

from dataclasses import replace

from etl_defs.contracts.constraints import constant, constraint_checks
from etl_defs.contracts.failures import label, missing
from etl_defs.contracts.model import Check, Column, Conversion
from etl_defs.contracts.text import case, let, shown
from etl_defs.contracts.values import Value, value_of
from etl_defs.sql import NULL_TYPE, literal


def convert(column: Column, source: str, source_type: str, typed: str) -> Conversion:
    """Converts the expression `source`. The checks expect the converted value under the name `typed`.

    For a column that the input lacks, `source` is NULL and `source_type` is "NULL".
    """
    absent = source == "NULL" and source_type == NULL_TYPE
    value = value_of(column, source, source_type)
    checks = []
    if column.default is not None and (column.required or absent):
        default = constant(column.default, column.sql_type)
        value = replace(value, sql=case({f"{value.cell} IS NULL": default}, value.sql))
    if column.required and not (absent and column.may_be_absent):
        summary = missing(column.name).message
        broken = case({f"{typed} IS NULL": f"{value.cell} IS NULL"}) if value.reader else f"{typed} IS NULL"
        checks.append(Check(column.name, "required", broken, literal(summary), summary))
    if value.reader:
        checks.append(_type_check(column.name, value, typed))
    if len(checks) == 2:  # A null is either missing or unreadable.
        checks = [replace(check, symptom=f"{typed} IS NULL") for check in checks]
    return Conversion(value.sql, (*checks, *constraint_checks(column, typed)))


def _type_check(name: str, value: Value, typed: str) -> Check:
    assert value.reader
    invalid = f"is not a valid {value.reader.noun}"
    fault = case({test: literal(words) for test, words in value.reader.faults("__cell").items()}, literal(invalid))
    start = literal(f"{label(name)}: value ")
    message = let("__cell", f"CAST({value.cell} AS VARCHAR)", f"{start} || {shown('__cell')} || ' ' || {fault}")
    broken = case({f"{typed} IS NULL": f"{value.cell} IS NOT NULL"})
    return Check(name, "type", broken, message, f"{label(name)} {invalid}")
