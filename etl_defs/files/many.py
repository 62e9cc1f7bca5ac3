"""Several files as one table, in which each row names its file in `sql.FILE`."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import TypeVar

import duckdb
import numpy as np
import pyarrow as pa

from etl_defs.arrays import array_of, texts_of
from etl_defs.contracts.model import Column
from etl_defs.database import Database
from etl_defs.files.blocks import in_parallel
from etl_defs.files.reader import OpenFile
from etl_defs.files.staging import Part, stage, unite
from etl_defs.files.stream import ColumnsChanged
from etl_defs.sql import FILE, literal

T = TypeVar("T")

_FILES_PER_THREAD = 6
"""Several make one batch, and the threads should not stand still while that is in use."""


def reading_ahead(files: Iterable[tuple[T, OpenFile]]) -> Iterator[tuple[T, OpenFile]]:
    """The same files, of which the next few are read side by side. They must all stay on the disk meanwhile."""

    def begun(file: tuple[T, OpenFile]) -> tuple[T, OpenFile]:
        file[1].read_ahead()
        return file

    for gains, group in groupby(files, key=lambda file: file[1].gains_by_reading_ahead):
        if gains:
            yield from in_parallel(begun, group, _FILES_PER_THREAD)
        else:
            yield from group


def batches_of(files: Iterable[tuple[str, OpenFile]]) -> Iterator[pa.RecordBatch]:
    """`files` are by their names. Raises `ColumnsChanged` at one with types of its own."""
    for name, file in files:
        if file.is_typed:
            raise ColumnsChanged
        for batch in file.batches():
            yield with_file(batch, name)


def with_file(batch: pa.RecordBatch, name: str) -> pa.RecordBatch:
    codes = array_of(np.zeros(batch.num_rows, np.int32))
    return batch.append_column(FILE, pa.DictionaryArray.from_arrays(codes, texts_of([name]), safe=False))


def read_files(
    db: Database, files: Iterable[tuple[str, OpenFile]], columns: Sequence[Column], *, in_place: bool = True
) -> Part:
    """Files of text are staged together. Without `in_place`, a file may go as soon as the next is asked for.

    With it, damage inside a typed file shows only when a query fails. `ensure_sound` then names the file.
    """
    parts: list[Part] = []
    unverified: list[OpenFile] = []
    for is_typed, group in groupby(files, key=lambda each: each[1].is_typed):
        if not is_typed:
            parts += stage(db, batches_of(group), columns)
            continue
        for name, file in group:
            query, count = file.query(db, verify=not in_place)
            query = f"SELECT *, {literal(name)} AS {FILE} FROM ({query})"
            parts.append(Part(query if in_place else db.stage(query).query, count))
            if in_place:
                unverified.append(file)
    try:
        return unite(db, parts, columns)
    except duckdb.Error:
        for file in unverified:
            file.query(db)
        raise
