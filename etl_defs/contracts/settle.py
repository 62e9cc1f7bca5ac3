"""Closes what a contract leaves to the data: a number's scale, and the order of day and month."""

from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal

from etl_defs.contracts import numbers, times
from etl_defs.contracts.model import OPEN_DECIMAL, Column, Schema
from etl_defs.contracts.text import Reader, case, escape, extract, let, matches, read
from etl_defs.contracts.values import as_text
from etl_defs.database import Database
from etl_defs.sql import decimal_size, literal, quote


def settle(schema: Schema, db: Database, query: str) -> Schema:
    """Reads `query` once, and only if something is open. It has the schema's columns, of any types."""
    if not (open_columns := [column for column in schema.columns if _is_open(column)]):
        return schema
    types = db.columns(query)
    evidence = {column.name: _evidence(column, types.get(column.name)) for column in open_columns}
    histograms = ", ".join(f"histogram(CAST({expression} AS SMALLINT))" for expression in evidence.values())
    found = dict(zip(evidence, db.row(f"SELECT {histograms} FROM ({query})"), strict=True))
    columns = (_closed(each, found[each.name] or {}) if each.name in found else each for each in schema.columns)
    return replace(schema, columns=tuple(columns))


def _is_open(column: Column) -> bool:
    return column.type == OPEN_DECIMAL or (column.format == "any" and column.orders is None and column.type != "TIME")


def _evidence(column: Column, source_type: str | None) -> str:
    """A small number for each value, so that a column has few distinct ones."""
    if source_type is None:
        return "NULL"
    if column.type == OPEN_DECIMAL and (size := decimal_size(source_type)):
        return str(size[1])
    spelling, text = as_text(column, quote(column.name), source_type)
    return read(spelling, _size(spelling) if column.type == OPEN_DECIMAL else _ORDERS, text)


def _size(column: Column) -> Reader:
    """Reads the digits before the point times 100, plus the digits after it."""

    def usual(text: str) -> dict[str, str]:
        point = f"instr({text}, {literal(column.decimal_char)})"
        size = case({f"{point} > 0": f"({point} - 1) * 100 + length({text}) - {point}"}, f"strlen({text}) * 100")
        return {matches(text, rf"-?\d{{1,18}}(?:{escape(column.decimal_char)}\d{{1,18}})?"): size}

    def general(text: str) -> str:
        whole = f"strlen({extract('__plain', '^[+-]?0*([0-9]*)', 1)})"
        places = f"strlen({extract('__plain', '[.]([0-9]*[1-9])', 1)})"
        size = case({f"{whole} + {places} <= {numbers.MAX_DIGITS}": f"{whole} * 100 + {places}"})
        return let("__plain", numbers.plain(column, text), size)

    return replace(numbers.reader(column), read=general, usual=usual)


def _orders(text: str) -> str:
    """Reads one bit for each order of day and month in which the text is a date."""
    bits = (f"({times.parsed('__day', order)} IS NOT NULL)::INTEGER * {2**n}" for n, order in enumerate(times.ORDERS))
    return case({matches(text, r"\d\d?[./-].*"): let("__day", times.day_part(text), " + ".join(bits))})


_ORDERS = Reader("date", _orders)


def _closed(column: Column, counts: Mapping[int, int]) -> Column:
    if column.type != OPEN_DECIMAL:
        proven = (order for n, order in enumerate(times.ORDERS) if 2**n in counts and 2 ** (n ^ 1) not in counts)
        return replace(column, orders=tuple(proven))
    sizes = {divmod(size, 100): count for size, count in counts.items()}

    def holds(scale: int) -> int:
        return sum(count for (whole, places), count in sizes.items() if places <= scale <= numbers.MAX_DIGITS - whole)

    # That is the widest scale, unless no one type holds every number. Then the fewest are refused.
    least = len(f"{Decimal(str(column.default or 0)):f}".partition(".")[2])
    scale = max(range(least, numbers.MAX_DIGITS + 1), key=holds)
    return replace(column, type=f"DECIMAL({numbers.MAX_DIGITS},{scale})")
