"""The words for a record that breaks a contract, shared by the checks in SQL and those in Python."""

from etl_defs.errors import ValidationError

QUOTED_LENGTH = 80


def label(column: str) -> str:
    return f'Column "{column}"'


def missing(column: str) -> ValidationError:
    return ValidationError(f"{label(column)} is empty, but a value is required", reason=f"{column}:required")


def refused(column: str | None, rule: str, value: object, why: str) -> ValidationError:
    """Without a column, the record as a whole is to blame."""
    if column is None:
        return ValidationError(f"The record is not valid: {why}", reason=f"record:{rule}")
    text = "" if value is None else str(value)
    quoted = text if len(text) <= QUOTED_LENGTH else f"{text[: QUOTED_LENGTH - 3]}..."
    return ValidationError(f'{label(column)}: value "{quoted}" is not valid: {why}', reason=f"{column}:{rule}")
