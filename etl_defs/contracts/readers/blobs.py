"""Reads bytes. A text file holds them as DuckDB escapes them, and any other text stands for its UTF-8."""

from etl_defs.contracts.readers.base import Reader
from etl_defs.sql.expressions import case


def _read(text: str) -> str:
    unescaped = f"TRY_CAST({text} AS BLOB)"
    return case({f"{unescaped}::VARCHAR = {text}": unescaped}, f"encode({text})")


READER = Reader("binary value", _read)
