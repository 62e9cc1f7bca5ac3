"""Gives the columns that a database sent their types. A column with a value that its type cannot hold stays text."""

from collections.abc import Callable, Iterable
from contextlib import suppress

import pyarrow as pa

from etl_defs.connectors.base import Extract
from etl_defs.connectors.databases.column_types import ANY, DbType, DbTypes, is_infinity
from etl_defs.contracts import Column
from etl_defs.contracts.readers import numbers, value_of
from etl_defs.database import Database
from etl_defs.spool import Spool
from etl_defs.sql import aliased, case, extract, quote, rewrite, union_by_name
from etl_defs.sql.types import (
    BIGINT,
    BOOLEAN,
    DATE,
    DOUBLE,
    FLOAT,
    MAX_DIGITS,
    OPEN_DECIMAL,
    TEXT,
    TIMESTAMP,
    TIMESTAMPTZ,
    UUID,
    SqlType,
)

FIRST_PART_ROWS = 100_000
_GROWTH_OF_PARTS = 0.15
"""Of the rows so far. A query over all parts needs them to be few, and a load waits for the last one."""
_FRACTION = r"\.(\d*)"
_PADDED_SCALE = 19
_ARROW_TYPES: dict[str, pa.DataType] = {
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    BIGINT: pa.int64(),
    "UTINYINT": pa.uint8(),
    "USMALLINT": pa.uint16(),
    "UINTEGER": pa.uint32(),
    "UBIGINT": pa.uint64(),
    BOOLEAN: pa.bool_(),
    FLOAT: pa.float32(),
    DOUBLE: pa.float64(),
    DATE: pa.date32(),
    TIMESTAMP: pa.timestamp("us"),
    TIMESTAMPTZ: pa.timestamp("us", "UTC"),
}


def stage_batches(
    db: Database, db_types: DbTypes, batches: Iterable[pa.Table], on_part: Callable[[Extract], None] | None = None
) -> Extract:
    """Arrow reads the common types as they stream by, and DuckDB afterwards whatever is still text.

    If the rows are many, `on_part` gets all of them in parts, each as soon as it is staged.
    """
    spool, parts, handed = Spool(db), list[str](), 0

    def hand_over() -> int:
        assert on_part
        parts.append(_typed(db, db_types, spool.cut()))
        on_part(Extract(parts[-1], spool.count - handed))
        return spool.count

    for batch in filter(len, batches):
        if on_part and spool.count - handed >= max(FIRST_PART_ROWS, _GROWTH_OF_PARTS * handed):
            handed = hand_over()
        columns = zip(db_types.items(), batch.columns, strict=True)
        spool.add(pa.table({name: _parsed(values, db_type) for (name, db_type), values in columns}))
    if parts:
        hand_over()
        if len({tuple(db.columns(part).values()) for part in parts}) == 1:
            return Extract(f"FROM ({union_by_name(parts)})", spool.count)
    return Extract(_typed(db, db_types, spool.finish(dict.fromkeys(db_types, TEXT))), spool.count)


def _typed(db: Database, db_types: DbTypes, rows: str) -> str:
    stored = db.columns(rows)
    values = {
        name: _exact(db, rows, quote(name), stored[name], db_type.type)
        for name, db_type in db_types.items()
        if db_type.type not in (stored[name], ANY)
    }
    if not values:
        return rows
    lossless = ", ".join(f"count({quote(name)}) = count({value})" for name, value in values.items())
    verdicts = zip(values.items(), db.row(f"SELECT {lossless} FROM ({rows})"), strict=True)
    typed = {name: value for (name, value), is_lossless in verdicts if is_lossless}
    select = aliased({name: typed.get(name, quote(name)) for name in db_types})
    return db.stage(f"SELECT {select} FROM ({rows})").query if typed else rows


def _parsed(values: pa.ChunkedArray, db_type: DbType) -> pa.ChunkedArray:
    """Arrow's casts from text are strict, where those between numbers would round."""
    type_ = db_type.type
    wanted = pa.decimal128(type_.precision, type_.scale) if type_.is_decimal else _ARROW_TYPES.get(type_)
    if values.type == wanted or (wanted is None and type_ != OPEN_DECIMAL):
        return values
    with suppress(pa.ArrowInvalid):
        values = values.cast(pa.string())
        # A later value may yet leave the whole column as text.
        return values.cast(wanted) if wanted and db_type.has_one_spelling else values
    return values


def _exact(db: Database, rows: str, column: str, stored: SqlType, type_: SqlType) -> str:
    """The value in this type, or null."""
    if stored == TEXT and type_ == UUID:
        return f"TRY_CAST({column} AS UUID)"
    if stored == TEXT and type_.is_list and (array := _deep_array(db, rows, column, type_)):
        return array
    value = value_of(Column("", _decimal_for(db, rows, column) if type_ == OPEN_DECIMAL else type_), column, stored).sql
    if stored == TEXT and type_ in (DATE, TIMESTAMP, TIMESTAMPTZ):
        return case({is_infinity(column): f"TRY_CAST({column} AS {type_})"}, value)
    return value


def _decimal_for(db: Database, rows: str, column: str) -> SqlType:
    """A decimal with as many places as the longest fraction has.

    A column that pads each value with many zeros would leave no digits for sums, so then the zeros do not count.
    """
    number = numbers.plain_number(Column("", OPEN_DECIMAL), f"CAST({column} AS VARCHAR)")
    fractions = f"SELECT {extract(number, _FRACTION, 1)} AS fraction FROM ({rows})"
    padded, needed = db.row(f"SELECT max(strlen(fraction)), max(strlen(rtrim(fraction, '0'))) FROM ({fractions})")
    scale = needed if padded and padded >= _PADDED_SCALE else padded
    return SqlType.decimal(MAX_DIGITS, min(scale or 0, MAX_DIGITS))


def _deep_array(db: Database, rows: str, column: str, type_: SqlType) -> str | None:
    """The value of an array in JSON that has several dimensions. If the rows differ in how many, they stay text."""
    depth = f"strlen({column}) - strlen(ltrim({column}, '['))"
    least, most = db.row(f"SELECT min({depth}), max({depth}) FROM ({rows}) WHERE {column} <> '[]'")
    if most in (None, 1):
        return None
    if least < most:
        return column
    # With its numbers in quotation marks, the JSON parser keeps every digit.
    quoted = rewrite(column, r'"((?:[^"\\]|\\.)*)"|(-?\d[\d.eE+-]*)', r'"\1\2"', "g")
    texts = f"CAST(CAST({quoted} AS JSON) AS VARCHAR{'[]' * most})"
    return f"TRY(CAST({texts} AS {type_}{'[]' * (most - 1)}))"
