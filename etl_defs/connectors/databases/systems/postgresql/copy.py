"""The data of `COPY`. Rows are read as CSV.

They are written in the binary format if it covers the table's types, since the server reads that twice as fast.
"""

import selectors
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv

from etl_defs.arrays import Mask, Positions, flags_of, texts_at, texts_of, values_of
from etl_defs.connectors.databases.column_types import DbType
from etl_defs.sql import case
from etl_defs.sql.types import BLOB, BOOLEAN, DATE, JSON, TEXT, TIME, TIMESTAMP, TIMESTAMPTZ, UUID, SqlType

_CHUNK_BYTES = 4 << 20
_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_TRAILER = b"\xff\xff"
_EPOCH = "DATE '2000-01-01'"
_NEGATIVE = 0x4000
_NOTHING = texts_of([""]).view(pa.binary())[0]
_TRUE = texts_of(["t"])[0]


def receive(psycopg: Any, connection: Any, statement: str, timeout: float) -> Iterator[bytearray]:
    """Runs `COPY ... TO STDOUT`, and gives whole rows in chunks. Calling libpq directly is several times as fast."""
    libpq = connection.pgconn
    libpq.send_query(statement.encode())
    with selectors.DefaultSelector() as selector:
        selector.register(libpq.socket, selectors.EVENT_READ)

        def wait() -> None:
            if not selector.select(timeout):
                raise psycopg.errors.ConnectionTimeout("timeout expired")
            libpq.consume_input()

        connection.wait(psycopg.generators.send(libpq))
        while True:
            while libpq.is_busy():
                wait()
            if (result := libpq.get_result()) is None:
                return
            if result.status == psycopg.pq.ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
            if result.status == psycopg.pq.ExecStatus.COPY_OUT:
                yield from _chunks(libpq.get_copy_data, wait)


def _chunks(next_row: Callable[[int], tuple[int, bytes]], wait: Callable[[], None]) -> Iterator[bytearray]:
    """Each starts with an empty line, so that a U+FEFF in its first value is not taken for a byte order mark."""
    chunk = bytearray(b"\n")
    while True:
        size, row = next_row(1)
        if size > 0:
            chunk += row
        elif size < 0:
            break
        else:
            wait()
            if len(chunk) > _CHUNK_BYTES:
                yield chunk
                chunk = bytearray(b"\n")
    if len(chunk) > 1:
        yield chunk


def parse_csv(chunk: bytearray, types: Sequence[SqlType]) -> pa.Table:
    """Gives text, except for booleans and bytes, which only PostgreSQL spells this way."""
    names = [str(position) for position in range(len(types))]
    table = csv.read_csv(
        pa.py_buffer(chunk),
        csv.ReadOptions(column_names=names, block_size=len(chunk) + 1, use_threads=False, skip_rows=1),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return pa.table(list(map(_decoded, table.columns, types)), names)


def _decoded(values: pa.ChunkedArray, type_: SqlType) -> pa.ChunkedArray | pa.Array:
    if type_ == BLOB:
        return pa.array([text and bytes.fromhex(text[2:]) for text in values.to_pylist()], pa.binary())
    return pc.equal(values, _TRUE) if type_ == BOOLEAN else values


def as_csv(rows: pa.Table) -> Iterator[memoryview]:
    for chunk in rows.to_batches():
        text = pa.BufferOutputStream()
        csv.write_csv(chunk, text, csv.WriteOptions(include_header=False))
        yield memoryview(text.getvalue())


def has_binary_form(db_type: DbType) -> bool:
    type_ = db_type.type
    if type_.is_decimal:
        return type_.precision <= 18  # Which leaves out money.
    if type_ == TEXT:
        return db_type.declared == "text" or db_type.declared.startswith("character")
    return type_.is_number or type_.is_temporal or type_ in (BOOLEAN, BLOB, JSON, UUID)


def encode(value: str, type_: SqlType, declared: str) -> str:
    """In DuckDB's SQL: a number, a decimal or bytes, for `packed`."""

    def or_infinite(finite: str, bits: int) -> str:
        ends = {f"{value} = 'infinity'": str(2 ** (bits - 1) - 1), f"{value} = '-infinity'": str(-(2 ** (bits - 1)))}
        return f"CAST({case(ends, finite)} AS INT{bits // 8})"

    if type_ == DATE:
        return or_infinite(f"{value} - {_EPOCH}", 32)
    if type_ in (TIMESTAMP, TIMESTAMPTZ):
        return or_infinite(f"epoch_us({value}) - epoch_us({_EPOCH})", 64)
    if type_ == TIME:
        return f"epoch_us({value})"
    if type_ == UUID:
        return f"unhex(replace(CAST({value} AS VARCHAR), '-', ''))"
    if type_ == JSON:
        return f"{'chr(1) || ' * (declared == 'jsonb')}CAST({value} AS VARCHAR)"  # The version of jsonb's format.
    return f"CAST({value} AS {'TINYINT' if type_ == 'BOOLEAN' else type_})"


def packed(batch: pa.Table) -> pa.Array:
    """One value a row: the number of its fields, then each field's length, which is -1 for null, and its bytes."""
    # Joining takes time for each part, so the words that every row has go in side by side.
    parts, words = [], [np.full(batch.num_rows, batch.num_columns, np.int16)]
    for column in batch.columns:
        is_valid = flags_of((values := column.combine_chunks()).is_valid())
        own = _words(values, is_valid)
        field = None if own else values.cast(pa.binary())
        size = sum(word.itemsize for word in own) or values_of(pc.binary_length(field), np.int32)
        words.append(np.where(is_valid, size, np.int32(-1)))
        if own and not values.null_count:
            words += own
        else:
            parts += [_big_endian(words), _big_endian(own, is_valid) if own else field]
            words = []
    parts += [_big_endian(words)] if words else []
    return pc.binary_join_element_wise(*parts, _NOTHING, null_handling="skip")


def as_binary(rows: pa.Array) -> Sequence[bytes | memoryview]:
    """Packed rows lie one after the other in their array's buffer."""
    _, offsets, data = rows.buffers()
    starts = memoryview(offsets).cast("i")
    return _HEADER, memoryview(data)[starts[rows.offset] : starts[rows.offset + len(rows)]], _TRAILER


def _words(values: pa.Array, is_valid: Mask) -> list[Positions]:
    """The integers that make up each value. Text and bytes have none."""
    if pa.types.is_decimal(values.type):
        unscaled = values_of(values.cast(pa.decimal64(18, values.type.scale)), np.int64) * is_valid
        return _numeric(unscaled, values.type.scale)
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return [values_of(values, np.dtype(f"i{values.type.byte_width}").type)]
    return []


def _numeric(unscaled: Positions, scale: int) -> list[Positions]:
    """The count of its digits, the weight of the first, its sign, scale and digits, in base 10,000."""
    places, spare = -(-scale // 4), -scale % 4
    rest, digits = np.abs(unscaled), list[Positions]()
    while len(digits) <= places or rest.any():
        # The last digit is filled up with zeros where the scale is no multiple of four.
        filling = 1 if digits else 10**spare
        rest, digit = np.divmod(rest, 10_000 // filling)
        digits.append(digit * filling)
    header = len(digits), len(digits) - places - 1, (unscaled < 0) * _NEGATIVE, scale
    return [word.astype(np.int16) for word in np.broadcast_arrays(*header, *reversed(digits))]


def _big_endian(words: Sequence[Positions], is_valid: Mask | None = None) -> pa.Array:
    """For each row, the bytes of its words."""
    rows = np.rec.fromarrays(words, [("", word.dtype.newbyteorder(">")) for word in words])
    return texts_at(rows.view(np.uint8, np.ndarray), rows.itemsize * np.arange(len(rows) + 1), is_valid).view(
        pa.binary()
    )
