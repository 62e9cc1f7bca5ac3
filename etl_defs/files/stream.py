"""Rows as a stream of Arrow batches, which a consumer can process without staging them."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import pyarrow as pa

from etl_defs.contracts.model import Column
from etl_defs.contracts.records import default_texts
from etl_defs.files import blocks
from etl_defs.sql import HIDDEN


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


def stream_of(
    batches: Iterable[pa.RecordBatch], columns: Sequence[Column], fingerprints: dict[str, list[int]]
) -> Stream:
    """Reads the first batch, for its schema."""
    rest = aligned(batches, columns)
    first = next(rest)

    def unchanged() -> Generator[pa.RecordBatch, None, None]:
        try:
            for batch in chain([first], rest):
                if batch.num_columns != first.num_columns:
                    raise ColumnsChanged
                if batch.num_rows:
                    yield batch
        finally:
            rest.close()

    return Stream(first.schema, unchanged(), fingerprints)


def aligned(batches: Iterable[pa.RecordBatch], columns: Sequence[Column]) -> Generator[pa.RecordBatch, None, None]:
    """Each batch gets all the columns that have occurred so far, in that order. Small ones are joined."""
    gathered: list[pa.RecordBatch] = []
    size = 0
    for batch in _widened(batches, columns):
        if gathered and batch.num_columns != gathered[0].num_columns:
            yield _joined(gathered)
            gathered, size = [], 0
        gathered.append(batch)
        size += batch.get_total_buffer_size()
        # Each batch has a fixed cost further on. For one that is large already, copying it would cost more.
        if size >= (2 * blocks.BLOCK_BYTES if gathered[1:] else blocks.BLOCK_BYTES):
            yield _joined(gathered)
            gathered, size = [], 0
    if gathered:
        yield _joined(gathered)


def _joined(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    return pa.concat_batches(batches) if batches[1:] else batches[0]


def _widened(batches: Iterable[pa.RecordBatch], columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
    """Where only some files lack a column, its contract would see nulls rather than a gap: so they get its default."""
    defaults = {column.name: column for column in columns if column.fills_absent}
    spellings: dict[str, str] = {}
    names: list[str] = []
    for batch in batches:
        own = batch.schema.names
        if own != names:
            for name in own:
                spellings.setdefault(name.lower(), name)
            names = sorted(spellings.values(), key=lambda name: name.startswith(HIDDEN))
        if own == names:
            yield batch
            continue
        given = {name.lower(): cells for name, cells in zip(own, batch.columns, strict=True)}
        for name in names:
            if name.lower() not in given:
                column, rows = defaults.get(name), batch.num_rows
                given[name.lower()] = default_texts(column, rows) if column else pa.nulls(rows, pa.string())
        yield pa.record_batch([given[name.lower()] for name in names], names)
