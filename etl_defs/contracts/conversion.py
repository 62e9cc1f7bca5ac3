"""Compiles a column to SQL: its typed value, and the checks on it."""

import unicodedata
from dataclasses import replace

from etl_defs.contracts.constraints import constant, constraint_checks
from etl_defs.contracts.messages import label, missing_value, value_message
from etl_defs.contracts.model import Check, Column, Conversion
from etl_defs.contracts.readers import value_of
from etl_defs.contracts.readers.base import Fault, Value
from etl_defs.sql import case, let, literal, matches
from etl_defs.sql.types import NULL_TYPE, TEXT


def convert(column: Column, source: str, source_type: str, typed: str) -> Conversion:
    """Builds the SQL that converts and checks a column.

    Args:
        column: The column, after `infer_types`.
        source: An expression for its values, or "NULL" if the input lacks the column.
        source_type: Their DuckDB type, which is `NULL_TYPE` in that case.
        typed: The name under which the checks will find the converted value.

    Example:
        >>> value, checks = convert(Column("n", BIGINT, minimum=0), "cell", TEXT, "typed")
        >>> [check.rule for check in checks]
        ['type', 'minimum']
    """
    absent = source == "NULL" and source_type == NULL_TYPE
    value = value_of(column, source, source_type)
    value = replace(value, sql=_in_enum_spelling(column, value.sql))
    constraints = [*_offset_checks(column, value, source_type), *constraint_checks(column, typed)]
    if column.default is not None and (column.required or absent):
        default = constant(column.default, column.sql_type)
        value = replace(value, sql=case({f"{value.cell} IS NULL": default}, value.sql))
        if not column.checks_default:
            given = f"{value.cell} IS NOT NULL"
            constraints = [replace(check, broken=case({check.broken: given})) for check in constraints]
    checks = []
    if column.required and not (absent and column.may_be_absent):
        summary = missing_value(column.name).message
        broken = case({f"{typed} IS NULL": f"{value.cell} IS NULL"}) if value.reader else f"{typed} IS NULL"
        checks.append(Check(column.name, "required", broken, literal(summary), summary))
    if value.reader:
        checks.append(_type_check(column.name, value, typed))
    if len(checks) == 2:  # A null is either missing or unreadable.
        checks = [replace(check, prefilter=f"{typed} IS NULL") for check in checks]
    return Conversion(value.sql, (*checks, *constraints))


def _in_enum_spelling(column: Column, text: str) -> str:
    """An accent can be one character with its letter, or a second one. The `enum` says which is stored."""
    choices = column.enum if column.enum and column.type == TEXT else ()
    accented = [choice for choice in map(str, choices) if not choice.isascii()]
    if not accented:
        return text
    composed = ", ".join(literal(unicodedata.normalize("NFC", choice)) for choice in accented)
    position = f"list_position([{composed}], nfc_normalize({text}))"
    return f"coalesce([{', '.join(map(literal, accented))}][{position}], {text})"


def _offset_checks(column: Column, value: Value, source_type: str) -> list[Check]:
    """A table stores any time in UTC, and writes it with "+00". That no longer shows how it came, and so passes."""
    if column.offset is None or source_type == column.type:
        return []
    text = f"CAST({value.cell} AS VARCHAR)"
    has_offset = matches(text, r".{10}.*[Z+-].*")
    if column.offset == "aware":
        broken, fault = f"NOT {has_offset}", "needs an offset from UTC, such as Z or +01:00"
    else:
        broken, fault = f"{has_offset} AND NOT ends_with({text}, '+00')", "must not have an offset from UTC"
    summary = f"{label(column.name)} {fault}"
    return [
        Check(
            column.name, f"timezone_{column.offset}", broken, value_message(column.name, text, literal(fault)), summary
        )
    ]


def _type_check(name: str, value: Value, typed: str) -> Check:
    assert value.reader
    invalid = f"is not a valid {value.reader.noun}"
    faults = [Fault("__cell = ''", "empty", invalid), *value.reader.faults("__cell")]
    words = case({fault.test: literal(fault.words) for fault in faults}, literal(invalid))
    cause = case({fault.test: literal(fault.cause) for fault in faults}, "'invalid'")
    text = f"CAST({value.cell} AS VARCHAR)"
    return Check(
        name,
        "type",
        broken=case({f"{typed} IS NULL": f"{value.cell} IS NOT NULL"}),
        message=let("__cell", text, value_message(name, "__cell", words)),
        summary=f"{label(name)} {invalid}",
        cause=let("__cell", text, cause),
    )
