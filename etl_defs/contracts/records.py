"""Keeps what a contract needs to know of Python's records, and a table would forget."""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial

import pyarrow as pa
from pydantic import BaseModel

from etl_defs.contracts.model import Column, name_key
from etl_defs.contracts.readers import blobs
from etl_defs.contracts.writers import pattern_of, spelt_moment
from etl_defs.spool.arrays import Wish, Wishes, json_text, own_texts
from etl_defs.sql import Record
from etl_defs.sql.types import BLOB, BOOLEAN, JSON, TEXT


def preserved(records: Sequence[Record], columns: Iterable[Column]) -> Sequence[Record]:
    """The records as they go into a table that only a contract of these columns reads.

    In a table, a key that is absent is null, also within a dict, and every time is in UTC. So an absent key gets its
    default here, a dict for a JSON column becomes text, and so does a time whose offset matters.
    """
    columns = [column for column in columns if column.fills_absent or may_travel_as_text(column)]
    if not columns:
        return records
    records = [dict(record) for record in records]
    keys = {name_key(key): key for key in {key for record in records for key in record} if isinstance(key, str)}
    for column in columns:
        fills, as_text = column.fills_absent, may_travel_as_text(column)
        for key in keys.keys() & map(name_key, (column.name, *column.aliases)):
            name = keys[key]
            for record in records:
                if fills and name not in record:
                    record[name] = _stored_default(column)
                elif as_text and name in record:
                    record[name] = for_table(column, record[name])
    return records


def wishes_of(columns: Iterable[Column]) -> Wishes:
    """What `preserved` cannot see to, since it depends on the other records, also on those of other batches."""
    wishes = {
        name_key(name): Wish(
            partial(_stored_default, column) if column.fills_absent else None,
            partial(_respelt, column) if _minds_spelling(column) else None,
        )
        for column in columns
        for name in (*column.aliases, column.name)
    }
    return lambda name: wishes.get(name_key(name), Wish())


def default_texts(column: Column, count: int) -> pa.Array:
    """For so many records that lack the column: its default, as a file would spell it."""
    values = [_stored_default(column) for _ in range(count if column.default_factory else 1)]
    texts = own_texts(values, partial(_respelt, column))
    return texts if column.default_factory else pa.repeat(texts[0], count)


def _stored_default(column: Column) -> object:
    value = column.default_factory() if column.default_factory else column.default
    return for_table(column, value) if may_travel_as_text(column) else value


def _minds_spelling(column: Column) -> bool:
    """Whether it matters that 1 beside 0.5 would become 1.0, or that a date beside a word would become ISO text."""
    return not column.is_seen_unconverted and (column.type in (TEXT, BOOLEAN) or bool(pattern_of(column)))


def _respelt(column: Column, value: object) -> object:
    if isinstance(value, bool) and column.type == BOOLEAN:
        return (column.true_values if value else column.false_values)[0]
    if isinstance(value, date | time) and pattern_of(column):
        moment = value if isinstance(value, datetime | time) else datetime.combine(value, time())
        return spelt_moment(column, moment) or value
    if isinstance(value, bytes) and column.type == BLOB:
        return blobs.escaped(value)
    return value


def may_travel_as_text(column: Column) -> bool:
    return column.preserve or bool(column.time_zone) or column.decimal_char != "."


def for_table(column: Column, value: object) -> object:
    """The value, or its text where a table would forget something that matters to this column."""
    if isinstance(value, datetime) and (column.offset or column.time_zone):
        return (pattern_of(column) and spelt_moment(column, value)) or value.isoformat()
    if isinstance(value, Decimal | float) and column.decimal_char != "." and math.isfinite(value):
        return str(value).replace(".", column.decimal_char)  # Among texts, its point could pass for a group's.
    if (column.preserve or column.type == JSON) and isinstance(value, Mapping | list | tuple | BaseModel):
        return json_text(value)
    return value
