"""Matches in Python the patterns that DuckDB's engine cannot, such as look-around.

Such a pattern can take exponential time, so each batch of values has a time limit.
"""

import re
import time
from typing import TYPE_CHECKING

import duckdb
import pyarrow as pa
from duckdb.func import PythonUDFType

from etl_defs.sql import HIDDEN, literal

if TYPE_CHECKING:
    import regex

_FUNCTION = f"{HIDDEN}matches"
_SECONDS = 2.0
"""Of processor time, for a batch of up to 2,048 values."""
_BYTES_PER_FURTHER_SECOND = 1_000_000
_TOO_SLOW = "takes too long on a value. Simplify it, for example by removing a repeat within a repeat."


def compiled(pattern: str) -> "regex.Pattern[str]":
    """Raises a `ValueError` if it is not valid."""
    import regex  # Few contracts need it.

    try:
        return regex.compile(pattern)
    except regex.error as error:
        raise ValueError(str(error)) from None


def matches_slowly(text: str, pattern: str) -> str:
    """SQL for whether the whole text matches."""
    return f"{_FUNCTION}({text}, {literal(pattern)})"


def register(connection: duckdb.DuckDBPyConnection) -> None:
    connection.create_function(_FUNCTION, _match_all, ["VARCHAR", "VARCHAR"], "BOOLEAN", type=PythonUDFType.ARROW)


def timeout_in(error: BaseException) -> str | None:
    """The message of a pattern that ran out of time. DuckDB passes on only its text."""
    found = re.search(rf"UDF: TimeoutError: (The pattern .* {re.escape(_TOO_SLOW)})", str(error), re.DOTALL)
    return found and found[1]


def _match_all(texts: pa.ChunkedArray, patterns: pa.ChunkedArray) -> pa.Array:
    values = texts.to_pylist()
    found = dict.fromkeys(values, False)
    pattern = compiled(patterns[0].as_py() if values else "")
    deadline = time.process_time() + _SECONDS + texts.nbytes / _BYTES_PER_FURTHER_SECOND
    try:
        for value in found:
            left = max(deadline - time.process_time(), 0)
            found[value] = pattern.fullmatch(value, timeout=left) is not None
    except TimeoutError:
        raise TimeoutError(f"The pattern {pattern.pattern} {_TOO_SLOW}") from None
    return pa.array([found[value] for value in values], pa.bool_())
