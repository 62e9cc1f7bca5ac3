"""The result of reading a file, and the parts from which each format builds it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from etl_defs import sql
from etl_defs.database import Database
from etl_defs.errors import ExtractError
from etl_defs.files.header import Header
from etl_defs.files.refusal import Fault
from etl_defs.spool import Spool

_FAULTS = pa.list_(pa.struct([(name, pa.string()) for name in Fault._fields]))
_BATCH_CELLS = 400_000
_BATCH_CHARACTERS = 8_000_000


class PreambleCell(NamedTuple):
    line: int
    column: int
    value: str | None


@dataclass(frozen=True)
class FileTable:
    query: str
    """The rows in the file's order: its columns, the preamble's, `sql.LINE`, and `sql.FAULTS` if a row has one."""
    count: int
    fingerprint: list[int]
    header_line: int | None = None
    first_line: int | None = None
    """Set if row n, counted from 0, is on line `first_line + n`. The query is faster without `sql.LINE`."""
    surplus: tuple[str, ...] = ()
    preamble: Mapping[str, PreambleCell] = field(default_factory=dict)


class Body(NamedTuple):
    """What a format's reader finds. The query names the columns by `position_name`."""

    header: Header
    query: str
    rows: int
    faulty: bool = False
    first_line: int | None = None


def position_name(position: int) -> str:
    return f"c{position}"


def fingerprint_of(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ino]


def ensure_unchanged(path: Path, fingerprint: Sequence[int], name: str | None = None) -> None:
    if not path.exists() or fingerprint_of(path) != list(fingerprint):
        raise ExtractError(
            f"{name or path.name} changed while it was being read. Run again once it is complete.", reason="changed"
        )


def path_in_sql(db: Database, path: Path) -> str:
    """An expression for exactly this file. DuckDB would take some paths for patterns: they get a link."""
    link = db.new_file(".link")
    path = path.absolute()
    if path.parent == link.parent and re.fullmatch(r"\w+\.\w+", path.name):
        link = path
    elif re.search(r"[*?\[\\\ud800-\udfff]", str(path)):
        link.symlink_to(path)
    else:
        return sql.literal(str(path))
    return f"getvariable('etl_scratch') || '/{link.name}'"


class RowWriter:
    """Stages rows of text in bounded memory. An empty or absent cell becomes null."""

    def __init__(self, db: Database, width: int) -> None:
        self.width = width
        self._spool = Spool(db)
        self._rows: list[Sequence[str | None]] = []
        self._lines: list[int] = []
        self._faults: dict[int, Sequence[Fault]] = {}
        self._characters = 0
        self._faulty = False
        self._first_line: int | None = None
        self._last_line = 0

    def add(self, line: int, cells: Sequence[str | None], size: int, faults: Sequence[Fault] = ()) -> None:
        """`size` is about how many characters the cells hold."""
        if faults:
            self._faults[len(self._rows)] = faults
        self._rows.append(cells)
        self._lines.append(line)
        self._characters += size
        if len(self._rows) * self.width >= _BATCH_CELLS or self._characters >= _BATCH_CHARACTERS:
            self._flush()

    def add_columns(self, columns: Sequence[pa.Array], lines: pa.Array) -> None:
        self._flush()
        self._write(columns, lines, pa.nulls(len(lines), _FAULTS))

    def finish(self, header: Header) -> Body:
        self._flush()
        self._write([], pa.array([], pa.int64()), pa.nulls(0, _FAULTS))  # Even no rows have all the columns.
        count = self._spool.count
        gapless = self._first_line is not None and self._last_line - self._first_line == count - 1
        return Body(header, self._spool.finish(), count, self._faulty, self._first_line if gapless else None)

    def _flush(self) -> None:
        if not self._rows:
            return
        columns = [pa.array(cells, pa.string()) for cells in zip_longest(*self._rows)]
        faults = [self._faults.get(index) for index in range(len(self._rows))]
        self._write(
            [pc.if_else(pc.equal(column, ""), None, column) for column in columns],
            pa.array(self._lines, pa.int64()),
            pa.array(faults, _FAULTS),
        )
        self._faulty |= bool(self._faults)
        self._rows, self._lines, self._faults, self._characters = [], [], {}, 0

    def _write(self, columns: Sequence[pa.Array], lines: pa.Array, faults: pa.Array) -> None:
        if len(lines):
            self._first_line = self._first_line or lines[0].as_py()
            self._last_line = lines[-1].as_py()
        absent = [pa.nulls(len(lines), pa.string())] * (self.width - len(columns))
        names = [*map(position_name, range(self.width)), sql.LINE, sql.FAULTS]
        self._spool.add(pa.table([*columns, *absent, lines, faults], names=names))
