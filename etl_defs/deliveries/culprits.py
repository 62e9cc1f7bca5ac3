"""Finds the rows on which a contract's SQL fails, since DuckDB names none."""

from collections.abc import Callable, Mapping, Sequence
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
        """Halves a table's files, then its lines. None is left if it plays no part, or if only a total fails."""
        whole = self._tables[name]
        if self._still_fails(name, f"FROM ({whole}) LIMIT 0"):
            return None
        spans = f"SELECT _source, _file, min(_line), max(_line) FROM ({whole}) GROUP BY ALL ORDER BY ALL"
        if files := self._db.rows(spans):
            places = [f"({literal(role)}, {literal(file)})" for role, file, _, _ in files]
            role, file, first, last = files[self._halve(name, whole, "(_source, _file)", places)]
            rows = f"FROM ({whole}) WHERE _source = {literal(role)} AND _file = {literal(file)}"
            lines = range(first, last + 1)
            line = lines[self._halve(name, rows, "_line", lines)]
            if self._still_fails(name, f"{rows} AND _line = {line}"):
                return Culprit(role, file, line)
        self._tables[name] = whole
        return None

    def _halve(self, name: str, rows: str, key: str, values: Sequence[object]) -> int:
        """The position of the key's value that is left, when each half that does not fail gives way to the other."""
        first, last = 0, len(values) - 1
        while first < last:
            middle = (first + last) // 2
            if self._still_fails(name, f"FROM ({rows}) WHERE {key} BETWEEN {values[first]} AND {values[middle]}"):
                last = middle
            else:
                first = middle + 1
        return first

    def _still_fails(self, name: str, rows: str) -> bool:
        """If it does, the table stays cut down to these rows."""
        try:
            self._attempt({**self._tables, name: rows})
        except EtlError as error:
            if error.message == self._message:
                self._tables[name] = rows
                return True
        return False
