"""Staging rows of text in bounded memory, in the order of their lines."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, zip_longest

import pyarrow as pa
import pyarrow.compute as pc

from etl_defs import sql
from etl_defs.database import Database
from etl_defs.files.base import TAIL_LINES, RawTable, position_name
from etl_defs.files.errors import Fault
from etl_defs.files.header import Header
from etl_defs.spool import Spool

_FAULTS = pa.list_(pa.struct([(name, pa.string()) for name in Fault._fields]))
BATCH_CELLS = 200_000
_BATCH_CHARACTERS = 8_000_000
_WIDE = 100
"""A wider table gets no fewer rows in a batch, since each column of a batch has a fixed cost."""


class RowWriter:
    """An empty or absent cell becomes null. `width` may grow."""

    def __init__(self, db: Database, width: int) -> None:
        self.width = width
        self.blank_lines: deque[int] = deque(maxlen=TAIL_LINES)
        self._spool = Spool(db)
        self._rows: list[Sequence[str | None]] = []
        self._lines: list[int] = []
        self._faults: list[Sequence[Fault] | None] = []
        self._characters = 0
        self._waiting = _table([], pa.array([], pa.int64()))
        self._has_faults = False
        self.first_line: int | None = None
        self._last_line = 0

    @property
    def _batch_rows(self) -> int:
        return BATCH_CELLS // min(max(4, self.width), _WIDE)

    def batch(self, lines: Iterator[str]) -> list[str]:
        """As many lines as are worth handling at once."""
        batch, characters = [], 0
        for text in islice(lines, self._batch_rows):
            batch.append(text)
            if (characters := characters + len(text)) >= _BATCH_CHARACTERS:
                break
        return batch

    def add(self, line: int, cells: Sequence[str | None], size: int, faults: Sequence[Fault] = ()) -> None:
        """`size` is about how many characters the cells hold."""
        self._rows.append(cells)
        self._lines.append(line)
        self._faults.append(faults or None)
        self._characters += size
        if len(self._rows) >= self._batch_rows or self._characters >= _BATCH_CHARACTERS:
            self._flush(line)

    @contextmanager
    def among(self, columns: Sequence[pa.Array], lines: pa.Array) -> Iterator[None]:
        """Takes rows that were parsed in bulk. Those added meanwhile go in between them."""
        self._waiting = _table(columns, lines)
        yield
        self._flush()

    def finish(self, header: Header) -> RawTable:
        self._flush()
        count = self._spool.count
        gapless = self.first_line is not None and self._last_line - self.first_line == count - 1
        first_line = self.first_line if gapless else None
        query = self._spool.finish()
        return RawTable(header, query, count, self._has_faults, first_line, self._last_line, list(self.blank_lines))

    def _flush(self, up_to: int | None = None) -> None:
        due = pc.sum(pc.less(self._waiting[sql.LINE], up_to), min_count=0).as_py() if up_to else len(self._waiting)
        table, self._waiting = self._waiting[:due], self._waiting[due:]
        if self._rows:
            columns = [pa.array(cells, pa.string()) for cells in zip_longest(*self._rows)]
            added = _table(columns, pa.array(self._lines, pa.int64()))
            added = added.append_column(sql.FAULTS, pa.array(self._faults, _FAULTS))
            table = pa.concat_tables([table, added], promote_options="default").sort_by(sql.LINE) if due else added
            self._has_faults |= any(self._faults)
            self._rows, self._lines, self._faults, self._characters = [], [], [], 0
        if len(table):
            self.first_line = self.first_line or table[sql.LINE][0].as_py()
            self._last_line = table[sql.LINE][-1].as_py()
        present = dict(zip(table.column_names, table.columns, strict=True))
        whole = dict.fromkeys(map(position_name, range(self.width)), pa.nulls(len(table), pa.string()))
        self._spool.add(pa.table(whole | {sql.LINE: None, sql.FAULTS: pa.nulls(len(table), _FAULTS)} | present))


def _table(columns: Sequence[pa.Array], lines: pa.Array) -> pa.Table:
    empty, null = pa.scalar(""), pa.scalar(None, pa.string())
    texts = {position_name(at): pc.if_else(pc.equal(column, empty), null, column) for at, column in enumerate(columns)}
    return pa.table({**texts, sql.LINE: lines})
