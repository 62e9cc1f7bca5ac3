"""Reads the usual spellings of a column with NumPy, where its text is in Arrow anyway. SQL takes four times as long.

The SQL of `readers` defines every result. What is read here only spares it the cells that are plainly right.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.arrays import NO_TEXT, texts_of
from etl_defs.contracts.bulk import numbers, text, times
from etl_defs.contracts.model import Column
from etl_defs.sql.types import TEXT


class Shortcut(NamedTuple):
    column: Column
    read: Callable[[pa.Array], pa.Array]
    """Null for each cell that it leaves to SQL. Text is not copied: it gives true for a cell that stays as it is."""

    def holds(self, result: str, source: str) -> str:
        """Whether `value` is the cell's, where `result` is the column that `read` has made of `source`."""
        null_stays = self.column.default is None and not self.column.keeps_empty
        return f"({result} IS NOT NULL OR {source} IS NULL)" if null_stays else f"{result} IS NOT NULL"

    def value(self, result: str, source: str) -> str:
        return source if self.column.type == TEXT else f"TRY_CAST({result} AS {self.column.sql_type})"


def shortcut_for(column: Column) -> Shortcut | None:
    """None for a column that SQL reads quickly enough, or whose spelling is rare."""
    read = text.reader(column) or numbers.reader(column) or times.reader(column)
    if not read:
        return None
    markers = [marker for marker in column.missing_values if marker]
    return Shortcut(column, partial(_unless_missing, read, markers) if markers else read)


def _unless_missing(read: Callable[[pa.Array], pa.Array], markers: list[str], cells: pa.Array) -> pa.Array:
    is_missing = pc.is_in(cells, texts_of(markers))
    return read(pc.if_else(is_missing, NO_TEXT, cells) if is_missing.true_count else cells)
