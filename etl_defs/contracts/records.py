"""Keeps what a contract needs to know of Python's records, and a table would forget."""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal

from pydantic import BaseModel

from etl_defs.contracts.model import Column, name_key
from etl_defs.contracts.writers import pattern_of, spelt_moment
from etl_defs.spool.arrays import json_text
from etl_defs.sql import Record
from etl_defs.sql.types import JSON


def preserved(records: Sequence[Record], columns: Iterable[Column]) -> Sequence[Record]:
    """The records as they go into a table that only a contract of these columns reads.

    In a table, a key that is absent is null, also within a dict, and every time is in UTC. So an absent key gets its
    default here, a dict for a JSON column becomes text, and so does a time whose offset matters.
    """
    columns = [column for column in columns if _fills_absent(column) or may_travel_as_text(column)]
    if not columns:
        return records
    records = [dict(record) for record in records]
    keys = {name_key(key): key for key in {key for record in records for key in record} if isinstance(key, str)}
    for column in columns:
        for key in keys.keys() & map(name_key, (column.name, *column.aliases)):
            for record in records:
                value = record.get(keys[key], column.default if _fills_absent(column) else None)
                record[keys[key]] = for_table(column, value) if may_travel_as_text(column) else value
    return records


def absent_value(columns: Iterable[Column], key: str) -> object:
    """What `preserved` gives a record that lacks this key, for the batches in which all of them do."""
    for column in filter(_fills_absent, columns):
        if name_key(key) in map(name_key, (column.name, *column.aliases)):
            return for_table(column, column.default) if may_travel_as_text(column) else column.default
    return None


def _fills_absent(column: Column) -> bool:
    return column.default is not None and not column.required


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
