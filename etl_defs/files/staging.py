"""Staging a stream of rows, and uniting the tables of several files."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from etl_defs.contracts.constraints import constant
from etl_defs.contracts.model import Column
from etl_defs.contracts.writers import has_own_spelling, spelt
from etl_defs.database import Database, Staged, staged_as_it_is
from etl_defs.files.blocks import ahead
from etl_defs.files.stream import Stream, aligned
from etl_defs.spool import spooled, table_of, united_in_groups
from etl_defs.sql import FAULTS, FILE, LINE, quote, replacing
from etl_defs.sql.types import TEXT, SqlType

_SUFFIX = "_text.parquet"


class Part(NamedTuple):
    query: str
    rows: int


def stage(db: Database, batches: Iterable[pa.RecordBatch], columns: Sequence[Column]) -> Iterator[Part]:
    """A part for each run of batches with the same columns. It has `sql.FAULTS` only if one of its rows has any."""
    for schema, run in groupby(aligned(batches, columns), attrgetter("schema")):
        path = db.new_file(_SUFFIX)
        count = sound = 0
        options = {"use_dictionary": [FILE], "column_encoding": {LINE: "DELTA_BINARY_PACKED"}}
        with pq.ParquetWriter(path, schema, compression="none", write_statistics=[LINE], **options) as writer:
            for batch in ahead(run):
                writer.write(batch)
                count, sound = count + batch.num_rows, sound + batch[FAULTS].null_count
        scan = Staged(path.name, count).scan
        yield Part(f"SELECT * EXCLUDE ({FAULTS}) FROM {scan}" if sound == count else f"FROM {scan}", count)


def file_behind(db: Database, query: str) -> Path | None:
    """The file, if the query is that of one part from `stage`."""
    name = staged_as_it_is(query)
    return db.path_of(name) if name and name.endswith(_SUFFIX) else None


def stream_again(path: Path, names: Sequence[str]) -> Stream:
    """Some columns of a file that `stage` has written, as they went in."""
    schema = pa.schema(map(pq.read_schema(path).field, names))

    def batches() -> Generator[pa.RecordBatch, None, None]:
        with pq.ParquetFile(path, pre_buffer=False) as file:
            for group in range(file.num_row_groups):
                yield from file.read_row_group(group, names, use_threads=False).to_batches()

    return Stream(schema, batches())


def unite(db: Database, parts: Sequence[Part], columns: Sequence[Column]) -> Part:
    """The rows of all parts, in their order."""
    if len(parts) == 1:
        return parts[0]
    queries = _spelt_alike(db, _with_defaults(db, parts, columns), columns)
    return Part(united_in_groups(db, queries), sum(part.rows for part in parts))


def _with_defaults(db: Database, parts: Sequence[Part], columns: Sequence[Column]) -> list[str]:
    """Where only some parts lack a column, its contract would see nulls rather than a gap."""
    filled = [column for column in columns if column.fills_absent]
    present = [db.columns(part.query) if filled else {} for part in parts]
    filled = [column for column in filled if any(column.name in own for own in present)]
    queries = []
    for (query, rows), own in zip(parts, present, strict=True):
        for column in (column for column in filled if column.name not in own):
            if not column.default_factory:
                query = f"SELECT *, {constant(column.default, column.sql_type)} AS {quote(column.name)} FROM ({query})"
            elif rows:
                values = spooled(db, table_of([{column.name: column.default_factory()} for _ in range(rows)]))
                query = f"FROM ({query}) POSITIONAL JOIN ({values})"
        queries.append(query)
    return queries


def _spelt_alike(db: Database, queries: list[str], columns: Sequence[Column]) -> list[str]:
    """Typed values that join texts become text. Under decimal commas, 1.125 would then be read as a thousand."""
    columns = [column for column in columns if has_own_spelling(column)]
    tables = [db.columns(query) if columns else {} for query in queries]
    columns = [column for column in columns if any(types.get(column.name) == TEXT for types in tables)]

    def as_text(column: Column, type_: SqlType) -> str:
        return f"coalesce({spelt(column, quote(column.name), type_)}::VARCHAR, {quote(column.name)}::VARCHAR)"

    return [
        replacing(query, {c.name: as_text(c, types[c.name]) for c in columns if types.get(c.name, TEXT) != TEXT})
        for query, types in zip(queries, tables, strict=True)
    ]
