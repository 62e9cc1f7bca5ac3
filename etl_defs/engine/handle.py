"""What passes between nodes in place of the records."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from etl_defs.connectors.base import Extract
from etl_defs.database import Database, Staged
from etl_defs.files import ensure_unchanged
from etl_defs.sql import ROW, Columns, names, quote, replacing, visible
from etl_defs.sql.types import SqlType


class Draft(NamedTuple):
    """A staged file that a Parquet sink can deliver as it is."""

    name: str
    query: str
    """That of the handle whose records and columns the file has."""


@dataclass(frozen=True)
class Handle:
    """A query that gives the same records whenever it runs, over staged files or watched ones."""

    query: str
    """Empty within a pass, where the records go straight on to the next node."""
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
    draft: Draft | None = None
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
        return cls.of(
            db, extract.query, extract.count, fingerprints=extract.fingerprints, schemaless=extract.schemaless
        )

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

    def in_flight(self, **changes: Any) -> Self:
        """What is known of these records, or with `changes` of those made of them, before a pass has seen any."""
        unknown = replace(self, query="", count=0, as_read=False, depth=0, draft=None, fingerprints={})
        return replace(unknown, **changes)

    @property
    def is_in_flight(self) -> bool:
        return not self.query

    @property
    def draft_file(self) -> str | None:
        """The name of the staged file with exactly its records, without their hidden columns, if there is one."""
        return self.draft.name if self.draft and self.draft.query == self.query else None

    @property
    def records(self) -> str:
        """The query without its hidden columns."""
        if self.draft_file:
            return Staged(self.draft_file, self.count).query
        return f"SELECT {names(self.columns) or 'NULL AS empty'} FROM ({self.query})"

    @property
    def is_blank(self) -> bool:
        """Whether it has no records, and so may lack columns that they would have had."""
        return not self.count and (self.schemaless or not self.columns)

    def cast(self, types: Columns) -> Self:
        """Gives those of its columns that `types` has another type."""
        types = {name: type_ for name, type_ in types.items() if name in self.columns}
        casts = {name: f"{quote(name)}::{type_}" for name, type_ in types.items()}
        return replace(self, query=replacing(self.query, casts), columns=self.columns | types)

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
