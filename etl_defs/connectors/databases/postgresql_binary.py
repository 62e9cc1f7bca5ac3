"""Rows in the binary format of `COPY`, which the server reads twice as fast as text. It covers the common types."""

import struct
from array import array
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.connectors.databases.db_types import NAIVE, DbType
from etl_defs.contracts.model import TEXT, TIMESTAMP
from etl_defs.sql import decimal_size

HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
TRAILER = b"\xff\xff"

_AS_THEY_ARE = ("BOOLEAN", "SMALLINT", "INTEGER", "BIGINT", "FLOAT", "DOUBLE", "BLOB", "JSON")
_EPOCH = "DATE '2000-01-01'"
_NEGATIVE = 0x4000


def covers(db_type: DbType) -> bool:
    if size := decimal_size(db_type.type):
        return size[0] <= 18 and db_type.declared != "money"
    if db_type.type == TEXT:
        return db_type.declared == "text" or db_type.declared.startswith("character")
    return db_type.type in (*_AS_THEY_ARE, "UUID", "DATE", "TIME", NAIVE, TIMESTAMP)


def encode(value: str, type_: str, declared: str) -> str:
    """In DuckDB's SQL: a number, a decimal or bytes, for `packed`."""

    def or_infinite(finite: str, bits: int) -> str:
        ends = (
            f"WHEN {value} = 'infinity' THEN {2 ** (bits - 1) - 1} WHEN {value} = '-infinity' THEN {-(2 ** (bits - 1))}"
        )
        return f"CAST(CASE {ends} ELSE {finite} END AS INT{bits // 8})"

    if type_ == "DATE":
        return or_infinite(f"{value} - {_EPOCH}", 32)
    if type_ in (NAIVE, TIMESTAMP):
        return or_infinite(f"epoch_us({value}) - epoch_us({_EPOCH})", 64)
    if type_ == "TIME":
        return f"epoch_us({value})"
    if type_ == "UUID":
        return f"unhex(replace(CAST({value} AS VARCHAR), '-', ''))"
    if type_ == "JSON":
        return f"{'chr(1) || ' * (declared == 'jsonb')}CAST({value} AS VARCHAR)"  # The version of jsonb's format.
    return f"CAST({value} AS {'TINYINT' if type_ == 'BOOLEAN' else type_})"


def packed(batch: pa.Table) -> pa.Array:
    """One value a row: the number of its fields, then each field's length, which is -1 for null, and its bytes."""
    parts = [struct.pack("!h", batch.num_columns)]
    for column in batch.columns:
        field = _field(column.combine_chunks())
        parts += [_big_endian(pc.binary_length(field).fill_null(-1)), field]
    return pc.binary_join_element_wise(*parts, b"", null_handling="skip")


def bytes_of(rows: pa.Array) -> memoryview:
    """Packed rows lie one after the other in their array's buffer."""
    _, offsets, data = rows.buffers()
    starts = memoryview(offsets).cast("i")
    return memoryview(data)[starts[rows.offset] : starts[rows.offset + len(rows)]]


def _field(values: pa.Array) -> pa.Array:
    if pa.types.is_decimal(values.type):
        return pc.binary_join_element_wise(*_numeric(values), b"")
    is_number = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    return _big_endian(values) if is_number else values.cast(pa.binary())


def _numeric(values: pa.Array) -> Iterator[pa.Array | bytes]:
    """The count of its digits, the weight of the first, its sign, its scale, and its digits, in base 10,000."""
    scale = values.type.scale
    unscaled = values.cast(pa.decimal64(18, scale)).view(pa.int64())
    places, spare = -(-scale // 4), -scale % 4
    rest, digits = pc.abs(unscaled), list[pa.Array]()
    while len(digits) <= places or pc.max(rest).as_py():
        # The last digit is filled up with zeros where the scale is no multiple of four.
        filling = 1 if digits else 10**spare
        higher = pc.divide(rest, 10_000 // filling)
        digits.append(pc.multiply(pc.subtract(rest, pc.multiply(higher, 10_000 // filling)), filling))
        rest = higher
    yield struct.pack("!hh", len(digits), len(digits) - places - 1)
    yield _big_endian(pc.if_else(pc.less(unscaled, 0), _NEGATIVE, 0).cast(pa.int16()))
    yield struct.pack("!h", scale)
    yield from (_big_endian(digit.cast(pa.int16())) for digit in reversed(digits))


def _big_endian(values: pa.Array) -> pa.Array:
    width, (validity, data) = values.type.byte_width, values.buffers()
    words = array({1: "b", 2: "h", 4: "i", 8: "q"}[width])
    words.frombytes(data[: (values.offset + len(values)) * width])
    words.byteswap()
    swapped = pa.Array.from_buffers(
        pa.binary(width), len(values), [validity, pa.py_buffer(words)], offset=values.offset
    )
    return swapped.cast(pa.binary())
