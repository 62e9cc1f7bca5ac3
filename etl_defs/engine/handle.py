"""What passes between nodes in place of the records."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from etl_defs.connectors.base import Extract
from etl_defs.database import Database
from etl_defs.files import ensure_unchanged
from etl_defs.sql import ROW, Columns, aliased, names, quote, visible
from etl_defs.sql.types import SqlType


@dataclass(frozen=True)
class Handle:
    """A query that gives the same records whenever it runs, over staged files or watched ones."""

    query: str
    count: int
    columns: dict[str, SqlType]
    hidden: tuple[str, ...] = ()
    """The query's other columns: each record's line and lineage."""
    schemaless: bool = False
    """Whether its columns are just the keys that its records happened to have."""
    as_read: bool = False
    """Whether the records are still as their source gave them."""
    all_failed: bool = False
    """Whether it is empty because records failed."""
    shuffled: bool = False
    """Whether its records may come in another order each time, as from a join."""
    depth: int = 0
    """How many nodes' SQL it would run again."""
    first_line: int | None = None
    """Set while row n, from 0, is still on line `first_line + n` of one file."""
    fingerprints: dict[str, Any] = field(default_factory=dict)
    proven: dict[str, list[str]] = field(default_factory=dict)
    """For each column, the checks that all its values have passed."""
    unconverted: tuple[str, ...] = ()
    """The columns that are still text from a file, which no contract has converted."""

    @classmethod
    def of(cls, db: Database, query: str, count: int, **facts: Any) -> Self:
        columns = db.columns(query)
        shown = visible(columns)
        return cls(query, count, shown, tuple(name for name in columns if name not in shown), **facts)

    @classmethod
    def extracted(cls, db: Database, extract: Extract) -> Self:
        """Each field of an extract is a fact of the same name here."""
        return cls.of(db, **vars(extract))

    @classmethod
    def staged(cls, db: Database, query: str, **facts: Any) -> Self:
        staged = db.stage(query)
        return cls.of(db, staged.query, staged.count, **facts)

    @classmethod
    def view(cls, db: Database, query: str, count: int, *over: "Handle", **facts: Any) -> Self:
        """A query over other handles, which copies nothing."""
        watched = {path: fingerprint for handle in over for path, fingerprint in handle.fingerprints.items()}
        depth = 1 + max(handle.depth for handle in over)
        facts.setdefault("shuffled", any(handle.shuffled for handle in over))
        return cls.of(db, query, count, depth=depth, fingerprints=watched, **facts)

    @property
    def records(self) -> str:
        """The query without its hidden columns."""
        return f"SELECT {names(self.columns) or 'NULL AS empty'} FROM ({self.query})"

    @property
    def is_blank(self) -> bool:
        """Whether it has no records, and so may lack columns that they would have had."""
        return not self.count and (self.schemaless or not self.columns)

    def cast(self, types: Columns) -> Self:
        """Gives those of its columns that `types` has another type."""
        types = {name: type_ for name, type_ in types.items() if name in self.columns}
        if not types:
            return self
        casts = aliased({name: f"{quote(name)}::{type_}" for name, type_ in types.items()})
        return replace(self, query=f"SELECT * REPLACE ({casts}) FROM ({self.query})", columns=self.columns | types)

    def without(self, *hidden: str) -> Self:
        kept = tuple(name for name in self.hidden if name not in hidden)
        if kept == self.hidden:
            return self
        query = f"SELECT {names([*self.columns, *kept]) or f'NULL AS {ROW}'} FROM ({self.query})"
        return replace(self, query=query, hidden=kept)


def check_files(handles: Iterable[Handle | None]) -> None:
    """A handle may read a user's file in place, so the file must stay as it was."""
    for handle in filter(None, handles):
        for path, fingerprint in handle.fingerprints.items():
            ensure_unchanged(Path(path), fingerprint)
