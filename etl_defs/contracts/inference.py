"""Infers what a contract leaves to the data: a number's scale, and the order of day and month."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

from etl_defs.contracts.model import Column, Schema
from etl_defs.contracts.readers import as_text, numbers, times
from etl_defs.contracts.readers.base import Reader, read
from etl_defs.database import Database
from etl_defs.sql import case, escape, extract, let, literal, matches, names, quote
from etl_defs.sql.types import (
    MAX_DIGITS,
    OPEN_DECIMAL,
    TIME,
    SqlType,
)


def infer_types(schema: Schema, db: Database, query: str) -> Schema:
    """Fills in what the schema leaves to the data. It reads the data once, and only if something is open.

    Args:
        schema: A compiled contract.
        db: The database in which `query` runs.
        query: The rows. It has the schema's columns under their declared names, in any types.

    Example:
        >>> infer_types(Schema("rates", (Column("rate", OPEN_DECIMAL),)), db, "SELECT '0.125' AS rate").types
        {'rate': 'DECIMAL(38,3)'}
    """
    if not (open_columns := [column for column in schema.columns if is_open(column)]):
        return schema
    found = _histograms(db, open_columns, query)
    columns = (_inferred(each, found[each.name]) if each.name in found else each for each in schema.columns)
    return replace(schema, columns=tuple(columns))


def _histograms(db: Database, columns: Sequence[Column], query: str) -> dict[str, dict[int, int]]:
    """Counts each column's evidence. Columns that are read alike are stacked, and so share one expression.

    DuckDB's time to plan many such expressions grows faster than their number.
    """
    types = db.columns(query)
    alike: defaultdict[tuple[str, SqlType | None], list[Column]] = defaultdict(list)
    for column in columns:
        type_ = types.get(column.name)
        alike[_evidence(replace(column, name="stack"), type_), type_].append(column)
    stacks = [f"unnest(range({max(map(len, alike.values()))})) AS position"]
    counts = []
    for number, ((_, type_), own) in enumerate(alike.items()):
        stack = replace(own[0], name=f"stack_{number}")
        stacks.append(f"unnest([{names(column.name for column in own) if type_ else ''}]) AS {stack.name}")
        counts.append(f"histogram(CAST({_evidence(stack, type_)} AS SMALLINT))")
    stacked = f"SELECT {', '.join(stacks)} FROM ({query})"
    found: dict[str, dict[int, int]] = {column.name: {} for column in columns}
    for position, *histograms in db.rows(f"SELECT position, {', '.join(counts)} FROM ({stacked}) GROUP BY position"):
        for own, histogram in zip(alike.values(), histograms, strict=True):
            if position < len(own):
                found[own[position].name] = histogram or {}
    return found


def is_open(column: Column) -> bool:
    return column.type == OPEN_DECIMAL or (column.format == "any" and column.orders is None and column.type != TIME)


def _evidence(column: Column, source_type: SqlType | None) -> str:
    """A small number for each value, so that a column has few distinct ones."""
    if source_type is None:
        return "NULL"
    if column.type == OPEN_DECIMAL and source_type.is_decimal:
        return str(source_type.scale)
    spelling, text = as_text(column, quote(column.name), source_type)
    return read(spelling, _size(spelling) if column.type == OPEN_DECIMAL else _ORDERS, text)


def _size(column: Column) -> Reader:
    """Reads the digits before the point times 100, plus the digits after it."""

    def size_of(digits: str) -> str:
        point = f"instr({digits}, {literal(column.decimal_char)})"
        return case({f"{point} > 0": f"({point} - 1) * 100 + length({digits}) - {point}"}, f"strlen({digits}) * 100")

    def fast_paths(text: str) -> dict[str, str]:
        paths = {matches(text, rf"-?\d{{1,18}}(?:{escape(column.decimal_char)}\d{{1,18}})?"): size_of(text)}
        if column.group_char:
            is_grouped = f"strlen({text}) < {MAX_DIGITS} AND {matches(text, f'-?{numbers.usual_figure(column)}')}"
            paths[is_grouped] = size_of(f"replace({text}, {literal(column.group_char)}, '')")
        return paths

    def general(text: str) -> str:
        whole = f"strlen({extract('__plain', '^[+-]?0*([0-9]*)', 1)})"
        places = f"strlen({extract('__plain', '[.]([0-9]*[1-9])', 1)})"
        size = case({f"{whole} + {places} <= {MAX_DIGITS}": f"{whole} * 100 + {places}"})
        return let("__plain", numbers.plain_number(column, text), size)

    return replace(numbers.reader(column), read=general, fast_paths=fast_paths)


def _orders(text: str) -> str:
    """Reads one bit for each order of day and month in which the text is a date."""
    bits = (f"({times.parsed('__day', order)} IS NOT NULL)::INTEGER * {2**n}" for n, order in enumerate(times.ORDERS))
    return case({matches(text, r"\d\d?[./-].*"): let("__day", times.day_part(text), " + ".join(bits))})


_ORDERS = Reader("date", _orders)


def _inferred(column: Column, counts: Mapping[int, int]) -> Column:
    if column.type != OPEN_DECIMAL:
        proven = (order for n, order in enumerate(times.ORDERS) if 2**n in counts and 2 ** (n ^ 1) not in counts)
        return replace(column, orders=tuple(proven))
    sizes = {divmod(size, 100): count for size, count in counts.items()}

    def holds(scale: int) -> int:
        return sum(count for (whole, places), count in sizes.items() if places <= scale <= MAX_DIGITS - whole)

    # That is the widest scale, unless no one type holds every number. Then the fewest are refused.
    least = len(f"{Decimal(str(column.default or 0)):f}".partition(".")[2])
    scale = max(range(least, MAX_DIGITS + 1), key=holds)
    return replace(column, type=SqlType.decimal(MAX_DIGITS, scale))
