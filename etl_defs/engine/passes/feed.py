"""Lets a pass read a stream of Arrow batches as a table: a source's, or that of a staged file."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from threading import Lock
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.arrays import array_of, no_rows
from etl_defs.database import Database
from etl_defs.engine.handle import Handle
from etl_defs.engine.passes.stage import Added
from etl_defs.files import Stream
from etl_defs.files.blocks import in_parallel
from etl_defs.sql import FILE, POSITION, literal


class Feed:
    """A stream that can be read once, either by `batches` or as a `table`."""

    def __init__(self, db: Database, stream: Stream) -> None:
        self.count = 0
        self.error: BaseException | None = None
        """What the source has raised. DuckDB would pass on no more than its text."""
        self._db, self._stream = db, stream
        self._pulling = Lock()
        self._files: dict[str, int] = {}
        self._name = f"stream_{uuid4().hex}"
        self._first = list(islice(stream.batches, 1))
        self._ahead: Generator[pa.RecordBatch, None, None] | None = None

        first = pa.Table.from_batches([self._numbering_files(self._first_or_empty())])
        self.bytes_per_row = first.nbytes // max(1, first.num_rows)
        db.connection.register(f"{self._name}_sample", first)
        self.sample = f"FROM {self._name}_sample"
        self.records = Handle.of(db, self.sample, 0).in_flight(as_read=True)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """At least one."""
        for batch in chain([self._first_or_empty()], self._stream.batches):
            self.count += batch.num_rows
            yield batch

    def table(self, added: Added) -> str:
        """A query with the `added` columns. `FILE` is a number, which is cheaper than a path."""

        def placed(batch: pa.RecordBatch) -> pa.RecordBatch:
            positions = np.arange(self.count - batch.num_rows, self.count)
            return self._numbering_files(batch).append_column(POSITION, array_of(positions))

        def extended(batch: pa.RecordBatch) -> pa.RecordBatch:
            columns = [function(batch[source]) for source, function in added.values()]
            return pa.record_batch([*batch.columns, *columns], [*batch.schema.names, *added])

        batches = (placed(batch) for batch in self.batches())
        self._ahead = in_parallel(extended, batches) if added else batches
        first = next(self._ahead)
        reader = pa.RecordBatchReader.from_batches(first.schema, chain([first], self._pulled()))
        self._db.connection.register(self._name, reader)
        return f"FROM {self._name}"

    def with_paths(self, query: str) -> str:
        """Turns the numbers in `FILE` back into paths, once the stream has been read."""
        paths = f"[{', '.join(map(literal, self._files))}]::VARCHAR[]"
        return f"SELECT * REPLACE (({paths})[{FILE}] AS {FILE}) FROM ({query})"

    def close(self) -> None:
        with self._pulling:
            if self._ahead:
                self._ahead.close()
            self._stream.batches.close()
        self._db.connection.unregister(self._name)
        self._db.connection.unregister(f"{self._name}_sample")

    def _first_or_empty(self) -> pa.RecordBatch:
        return self._first[0] if self._first else no_rows(self._stream.schema)

    def _pulled(self) -> Iterator[pa.RecordBatch]:
        while (batch := self._next()) is not None:
            yield batch

    def _next(self) -> pa.RecordBatch | None:
        assert self._ahead
        try:
            with self._pulling:
                return next(self._ahead, None)
        except BaseException as error:
            self.error = error
            raise

    def _numbering_files(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if (place := batch.schema.get_field_index(FILE)) < 0:
            return batch
        encoded = pc.dictionary_encode(batch[place])
        numbers = [self._files.setdefault(path, len(self._files) + 1) for path in encoded.dictionary.to_pylist()]
        return batch.set_column(place, FILE, array_of(np.array(numbers, np.int32)).take(encoded.indices))


@contextmanager
def feeding(db: Database, stream: Stream) -> Iterator[Feed]:
    """An error of the source comes out as it was raised."""
    feed = Feed(db, stream)
    try:
        yield feed
    except Exception:
        if feed.error:
            raise feed.error from feed.error.__cause__
        raise
    finally:
        feed.close()
