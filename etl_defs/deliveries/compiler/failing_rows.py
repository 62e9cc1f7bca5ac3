"""Finds the rows on which a contract's SQL fails, since DuckDB names none."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from etl_defs.connectors.bisection import bisect_failures
from etl_defs.database import Database
from etl_defs.engine.handle import Handle
from etl_defs.errors import EtlError, TransformError
from etl_defs.sql import literal

T = TypeVar("T")
Tables: TypeAlias = Mapping[str, str]
"""Each table's query, with `_source`, `_file` and `_line`."""


class FailingRow(NamedTuple):
    role: str
    file: str
    line: int


class BadValue(TransformError):
    """SQL fails because of what a table holds."""

    failing_row: FailingRow | None = None


def locating(db: Database, tables: Mapping[str, Handle], attempt: Callable[[Tables], T]) -> T:
    """Runs `attempt`. If it fails on a value, the error names a row of each table with which alone it fails too."""
    queries = {name: rows.query for name, rows in tables.items()}
    try:
        return attempt(queries)
    except BadValue as error:
        search = _Search(db, queries, attempt, error.message)
        # The largest goes first, since each table that is cut down makes the search in the others quicker.
        found = {name: search.cut_down(name) for name in sorted(tables, key=lambda name: -tables[name].count)}
        if not (failing_rows := [failing_row for name in tables if (failing_row := found[name])]):
            raise
        places = " and ".join(f"line {failing_row.line} of {failing_row.file}" for failing_row in failing_rows)
        located = BadValue(f"{error.message.removesuffix('.')}, in {places}.", detail=error.detail)
        located.failing_row = failing_rows[0]
        raise located from None


class _Search:
    def __init__(self, db: Database, tables: Tables, attempt: Callable[[Tables], object], message: str) -> None:
        self._db, self._tables, self._attempt, self._message = db, dict(tables), attempt, message

    def cut_down(self, name: str) -> FailingRow | None:
        """Bisects a table's files, then its lines. None is left if it plays no part, or if only a total fails."""
        whole = self._tables[name]
        if self._first_failing(name, whole, "false", ["true"]) == 0:  # It fails even without rows.
            return None
        files = self._db.rows(f"SELECT _source, _file, min(_line), max(_line) FROM ({whole}) GROUP BY ALL ORDER BY ALL")
        places = [f"({literal(role)}, {literal(file)})" for role, file, _, _ in files]
        if (position := self._first_failing(name, whole, "(_source, _file)", places)) is not None:
            role, file, first, last = files[position]
            if (position := self._first_failing(name, self._tables[name], "_line", range(first, last + 1))) is not None:
                return FailingRow(role, file, first + position)
        self._tables[name] = whole
        return None

    def _first_failing(self, name: str, rows: str, key: str, values: Sequence[object]) -> int | None:
        """The position of the first of the key's values whose rows fail alone. The table is cut down to those."""

        def attempt(part: range) -> None:
            query = f"FROM ({rows}) WHERE {key} BETWEEN {values[part[0]]} AND {values[part[-1]]}"
            try:
                self._attempt({**self._tables, name: query})
            except EtlError as error:
                if error.message == self._message:
                    self._tables[name] = query
                    raise

        return next((position for position, _ in bisect_failures(range(len(values)), attempt, EtlError)), None)
