"""Spells typed values as a column reads them: the way back from `readers`."""

from contextlib import suppress
from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

from etl_defs.contracts.model import Column
from etl_defs.contracts.readers import value_of
from etl_defs.sql import case, let, literal
from etl_defs.sql.types import BOOLEAN, TEXT, TIME, TIMESTAMPTZ, SqlType


def pattern_of(column: Column) -> str | None:
    """The strptime pattern that a column's dates or times must follow, if it has one."""
    return column.format if column.type.is_temporal and column.format != "any" else None


def has_own_spelling(column: Column) -> bool:
    """Whether it may misread a value that is written as DuckDB writes it."""
    return column.type == BOOLEAN or column.decimal_char != "." or bool(pattern_of(column))


def spelt_moment(column: Column, moment: datetime | time) -> str | None:
    """The moment in the column's pattern, or None if that cannot hold it."""
    pattern = pattern_of(column)
    assert pattern
    full = moment if isinstance(moment, datetime) else datetime.combine(date(1900, 1, 1), moment)
    zone = ZoneInfo(column.time_zone) if column.time_zone else UTC
    full = full.astimezone(zone) if full.tzinfo else full.replace(tzinfo=zone)
    with suppress(ValueError):
        text = full.strftime(pattern)
        if datetime.strptime(text, pattern).replace(tzinfo=zone) == full:
            return text
    return None


def spelt(column: Column, value: str, type_: SqlType) -> str:
    """SQL for the text that the column reads as this value. It is null where the column's format cannot hold it."""
    if type_.is_number and column.sql_type.is_number:
        return f"replace({value}::VARCHAR, '.', {literal(column.decimal_char)})"
    if type_ == BOOLEAN == column.type:
        return case({value: literal(column.true_values[0]), f"NOT {value}": literal(column.false_values[0])})
    pattern = pattern_of(column)
    if not pattern or not type_.is_temporal:
        return f"{value}::VARCHAR" if column.time_zone else value
    moment = f"DATE '2000-01-01' + {value}" if type_ == TIME else value
    if type_ == TIMESTAMPTZ:
        moment = f"timezone({literal(column.time_zone or 'UTC')}, {value})"
    reads_back = f"{value_of(column, '__spelt', TEXT).sql} = {value_of(column, value, type_).sql}"
    return let("__spelt", f"strftime({moment}, {literal(pattern)})", case({reads_back: "__spelt"}))
