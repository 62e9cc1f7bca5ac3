"""Lets a pass read a source's stream of Arrow batches as a table."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from threading import Lock
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.database import Database
from etl_defs.engine.handle import Handle
from etl_defs.files import Stream
from etl_defs.sql import FILE, literal


class Feed:
    """A stream as a table that can be read once. In it, `FILE` is a number, which is cheaper to carry than a path."""

    def __init__(self, db: Database, stream: Stream) -> None:
        self.count = 0
        self.error: BaseException | None = None
        """What the source has raised. DuckDB would pass on no more than its text."""
        self._stream = stream
        self._pulling = Lock()
        self._files: dict[str, int] = {}
        self._name = f"stream_{uuid4().hex}"
        self.query = f"FROM {self._name}"
        self._file_at = stream.schema.get_field_index(FILE)
        schema = stream.schema if self._file_at < 0 else stream.schema.set(self._file_at, pa.field(FILE, pa.int32()))

        batches = self._batches()
        first = pa.Table.from_batches(list(islice(batches, 1)), schema)
        self.bytes_per_row = first.nbytes // max(1, first.num_rows)
        db.connection.register(
            self._name, pa.RecordBatchReader.from_batches(schema, chain(first.to_batches(), batches))
        )
        db.connection.register(f"{self._name}_sample", first)
        self.records = Handle.of(db, self.query, 0).in_flight(as_read=True)
        self.sample = f"FROM {self._name}_sample"

    def with_paths(self, query: str) -> str:
        """Turns the numbers in `FILE` back into paths, once the stream has been read."""
        paths = f"[{', '.join(map(literal, self._files))}]::VARCHAR[]"
        return f"SELECT * REPLACE (({paths})[{FILE}] AS {FILE}) FROM ({query})"

    def close(self, db: Database) -> None:
        with self._pulling:
            self._stream.batches.close()
        db.connection.unregister(self._name)
        db.connection.unregister(f"{self._name}_sample")

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            while (batch := self._next()) is not None:
                self.count += batch.num_rows
                yield batch if self._file_at < 0 else batch.set_column(self._file_at, FILE, self._numbers(batch[FILE]))
        except GeneratorExit:
            raise
        except BaseException as error:
            self.error = error
            raise

    def _next(self) -> pa.RecordBatch | None:
        with self._pulling:
            return next(self._stream.batches, None)

    def _numbers(self, files: pa.Array) -> pa.Array:
        encoded = pc.dictionary_encode(files)
        numbers = [self._files.setdefault(path, len(self._files) + 1) for path in encoded.dictionary.to_pylist()]
        return pa.array(numbers, pa.int32()).take(encoded.indices)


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
        feed.close(db)
