"""Reads bytes. A text file holds them as DuckDB escapes them, and any other text stands for its UTF-8."""

import re

from etl_defs.contracts.readers.base import Reader
from etl_defs.sql import case


def escaped(value: bytes) -> str:
    """As DuckDB writes them."""
    return re.sub(rb"""[^ -~]|["'\\]""", lambda byte: rb"\x%02X" % ord(byte[0]), value).decode()


def unmistakable(blob: str) -> str:
    """The bytes as text in which the first is always escaped, so that printable ones do not pass for text."""
    escaped = rf"'\x' || hex({blob}[:1]) || {blob}[2:]::VARCHAR"
    return case({f"octet_length({blob}) > 0": escaped}, f"{blob}::VARCHAR")


def _read(text: str) -> str:
    unescaped = f"TRY_CAST({text} AS BLOB)"
    return case({f"{text} IN ({unescaped}::VARCHAR, {unmistakable(unescaped)})": unescaped}, f"encode({text})")


READER = Reader("binary value", _read)
