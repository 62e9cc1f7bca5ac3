"""Rows as a stream of Arrow batches, which a consumer can process without staging them."""

from collections.abc import Generator
from dataclasses import dataclass, field

import pyarrow as pa


class ColumnsChanged(Exception):
    """A stream has met a column that its schema lacks. Staging the rows unites all columns."""


@dataclass(frozen=True)
class Stream:
    """Rows in their order, read as they are asked for. It can be consumed once, from any thread."""

    schema: pa.Schema
    """Columns of text, then `sql.LINE`, `sql.FAULTS` and `sql.FILE`."""
    batches: Generator[pa.RecordBatch, None, None]
    """It raises `ExtractError` for a fault that only shows late in a file, and `ColumnsChanged`."""
    fingerprints: dict[str, list[int]] = field(default_factory=dict)
    """Those of the files that have been opened so far."""
