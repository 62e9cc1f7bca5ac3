"""Reads JSON, and keeps it as it is written."""

from etl_defs.contracts.readers.base import Reader
from etl_defs.sql import case, literal, rewrite


def is_json(text: str) -> str:
    """DuckDB's parser also takes a trailing comma, NaN and Infinity."""
    outside_strings = rewrite(text, r'"(?:[^"\\]|\\.)*"', '""', "g")
    lax = literal(r"(?i),\s*[\]}]|nan|inf")
    return f"json_valid({text}) AND NOT regexp_matches({outside_strings}, {lax})"


READER = Reader("JSON value", lambda text: case({is_json(text): f"TRY_CAST({text} AS JSON)"}))
