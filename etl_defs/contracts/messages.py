"""The words for a record that breaks a contract, shared by the checks in SQL and those in Python."""

from etl_defs.errors import ValidationError
from etl_defs.sql import case, literal

_QUOTED_LENGTH = 80


def label(column: str) -> str:
    return f'Column "{column}"'


def quoted(value: str) -> str:
    """SQL for a value in quotation marks, cut if it is long."""
    text = f"CAST({value} AS VARCHAR)"
    cut = case({f"length({text}) > {_QUOTED_LENGTH}": f"left({text}, {_QUOTED_LENGTH - 3}) || '...'"}, text)
    return f"""'"' || {cut} || '"'"""


def value_message(column: str, value: str, fault: str) -> str:
    """SQL for the message about a column's value. `value` and `fault` are SQL too."""
    start = literal(f"{label(column)}: value ")
    return f"{start} || {quoted(value)} || ' ' || {fault}"


def missing_value(column: str) -> ValidationError:
    return ValidationError(f"{label(column)} is empty, but a value is required", reason=f"{column}:required")


def invalid_value(column: str | None, rule: str, value: object, why: str) -> ValidationError:
    """Without a column, the record as a whole is to blame."""
    if column is None:
        return ValidationError(f"The record is not valid: {why}", reason=f"record:{rule}")
    text = "" if value is None else str(value)
    cut = text if len(text) <= _QUOTED_LENGTH else f"{text[: _QUOTED_LENGTH - 3]}..."
    return ValidationError(f'{label(column)}: value "{cut}" is not valid: {why}', reason=f"{column}:{rule}")
