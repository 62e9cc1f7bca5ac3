"""Finds the rows on which a contract's SQL fails, since DuckDB names none."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias, TypeVar

from etl_defs.database import Database
from etl_defs.engine.handle import Handle
from etl_defs.errors import EtlError, TransformError
from etl_defs.sql import literal

T = TypeVar("T")
Tables: TypeAlias = Mapping[str, str]
"""Each table's query, with `_source`, `_file` and `_line`."""


class Culprit(NamedTuple):
    role: str
    file: str
    line: int


class BadValue(TransformError):
    """SQL fails because of what a table holds."""

    culprit: Culprit | None = None


def locating(db: Database, tables: Mapping[str, Handle], attempt: Callable[[Tables], T]) -> T:
    """Runs `attempt`. If it fails on a value, the error names a row of each table with which alone it fails too."""
    queries = {name: rows.query for name, rows in tables.items()}
    try:
        return attempt(queries)
    except BadValue as error:
        search = _Search(db, queries, attempt, error.message)
        # The largest goes first, since each table that is cut down makes the search in the others quicker.
        found = {name: search.cut_down(name) for name in sorted(tables, key=lambda name: -tables[name].count)}
        if not (culprits := [culprit for name in tables if (culprit := found[name])]):
            raise
        places = " and ".join(f"line {culprit.line} of {culprit.file}" for culprit in culprits)
        located = BadValue(f"{error.message.removesuffix('.')}, in {places}.", detail=error.detail)
        located.culprit = culprits[0]
        raise located from None


class _Search:
    def __init__(self, db: Database, tables: Tables, attempt: Callable[[Tables], object], message: str) -> None:
        self._db, self._tables, self._attempt, self._message = db, dict(tables), attempt, message

    def cut_down(self, name: str) -> Culprit | None:
        """Halves a table's lines until one is left. There is none if it plays no part, or if only a total fails."""
        whole = self._tables[name]
        if self._still_fails(name, f"FROM ({whole}) LIMIT 0"):
            return None
        files = f"SELECT _source, _file, min(_line), max(_line) FROM ({whole}) GROUP BY ALL ORDER BY ALL"
        for role, file, first, last in self._db.rows(files):
            rows = f"FROM ({whole}) WHERE _source = {literal(role)} AND _file = {literal(file)}"
            if not self._still_fails(name, rows):
                continue
            while first < last:
                middle = (first + last) // 2
                if self._still_fails(name, f"{rows} AND _line BETWEEN {first} AND {middle}"):
                    last = middle
                else:
                    first = middle + 1
            if self._still_fails(name, f"{rows} AND _line = {first}"):
                return Culprit(role, file, first)
            break
        self._tables[name] = whole
        return None

    def _still_fails(self, name: str, rows: str) -> bool:
        """If it does, the table stays cut down to these rows."""
        try:
            self._attempt({**self._tables, name: rows})
        except EtlError as error:
            if error.message == self._message:
                self._tables[name] = rows
                return True
        return False
