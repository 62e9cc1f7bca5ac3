"""Naming a file in SQL, and noticing that it changes while it is read in place."""

import re
from collections.abc import Sequence
from pathlib import Path

from etl_defs import sql
from etl_defs.database import Database
from etl_defs.errors import ExtractError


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
