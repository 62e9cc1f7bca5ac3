"""The result of reading a file, and the parts from which each format builds it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from etl_defs import sql
from etl_defs.database import Database
from etl_defs.errors import ExtractError
from etl_defs.files.header import Header

TAIL_LINES = 100
"""How far from the end of a table footnotes are looked for."""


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
    sheet: str | None = None
    spaceless: tuple[str, ...] = ()
    """Text columns in which no value is empty or holds a space, so that they need no trimming."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """How the file spells each of its columns."""


class Body(NamedTuple):
    """What a format's reader finds. The query names the columns by `position_name`."""

    header: Header
    query: str
    rows: int
    faulty: bool = False
    first_line: int | None = None
    last_line: int | None = None
    """Set for rows of text among which there may be a total or a footnote."""
    blank_lines: Sequence[int] = ()
    """Those among the last `TAIL_LINES` lines."""
    spaceless: bool = False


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
