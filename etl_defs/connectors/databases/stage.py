"""Where records wait, in the table's own types, until SQL moves them into the table."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from etl_defs.connectors.databases.column_types import DbTypes
from etl_defs.connectors.databases.session import Session
from etl_defs.spool import Spool, spooled
from etl_defs.sql import ROW, Columns, names, nothing


class StagedRows(NamedTuple):
    """Some rows of a stage, as in `FROM <relation> AS s WHERE <condition>`."""

    relation: str
    condition: str = "1 = 1"

    def between(self, first: int, last: int) -> "StagedRows":
        return StagedRows(self.relation, f"{self.condition} AND s.{ROW} BETWEEN {first} AND {last}")

    def among(self, positions: Sequence[int]) -> "StagedRows":
        return StagedRows(self.relation, f"{self.condition} AND s.{ROW} IN ({', '.join(map(str, positions))})")


class Stage(ABC):
    """Its rows have `ROW` and the `columns`. Those that the table lacks are the sink's own, and hold integers."""

    rows_per_statement = 1_000_000
    """Keeps each statement well within a timeout."""

    def __init__(self, session: Session, table: Sequence[str], columns: DbTypes) -> None:
        self.session, self.table, self.columns = session, table, columns

    @abstractmethod
    def pack(self, batch: pa.Table) -> Any:
        """Rows for `add`, in a form that can be sliced."""

    @abstractmethod
    def add(self, rows: Any) -> int: ...

    @abstractmethod
    def finish(self, key: Columns) -> None:
        """Call it once all rows are added. The `key` compares as its DuckDB types do."""

    @abstractmethod
    def remove(self, positions: Sequence[int]) -> None: ...

    @abstractmethod
    def select(self, part: range, columns: Sequence[str] = ()) -> StagedRows:
        """The rows at these positions. If `columns` are named, the rows may lack the others."""

    def parts(self, positions: range) -> list[range]:
        size = self.rows_per_statement
        return [positions[start : start + size] for start in range(0, len(positions), size)]


class TemporaryStage(Stage):
    """A temporary table."""

    def pack(self, batch: pa.Table) -> Any:
        return self.session.pack(batch)

    def add(self, rows: Any) -> int:
        return self.session.insert(self.session.stage, [ROW, *self.columns], rows)

    def finish(self, key: Columns) -> None:
        self.session.finish_stage(self.session.table(self.table), key)

    def remove(self, positions: Sequence[int]) -> None:
        for start in range(0, len(positions), 1000):
            listed = ", ".join(map(str, positions[start : start + 1000]))
            self.session.execute(f"DELETE FROM {self.session.stage} WHERE {ROW} IN ({listed})")

    def select(self, part: range, columns: Sequence[str] = ()) -> StagedRows:
        return StagedRows(self.session.stage).between(part.start, part.stop - 1)


class LocalStage(Stage):
    """A file of the run, whose rows each statement brings along. It needs no privilege."""

    def __init__(self, session: Session, table: Sequence[str], columns: DbTypes) -> None:
        super().__init__(session, table, columns)
        self.rows_per_statement = session.rows_per_inline_relation
        self._spool = Spool(session.local)
        self._query = nothing({})

    def pack(self, batch: pa.Table) -> Any:
        return batch

    def add(self, rows: Any) -> int:
        self._spool.add(rows)
        return len(rows)

    def finish(self, key: Columns) -> None:
        self._query = self._spool.finish({ROW: "BIGINT", **dict.fromkeys(self.columns, "VARCHAR")})

    def remove(self, positions: Sequence[int]) -> None:
        if positions:
            gone = spooled(self.session.local, pa.table({ROW: positions}))
            self._query = f"FROM ({self._query}) ANTI JOIN ({gone}) USING ({ROW})"

    def select(self, part: range, columns: Sequence[str] = ()) -> StagedRows:
        db_types = {name: self.columns[name] for name in columns or self.columns}
        chosen = f"{ROW} BETWEEN {part.start} AND {part.stop - 1}"
        query = f"SELECT {names([ROW, *db_types])} FROM ({self._query}) WHERE {chosen}"
        return StagedRows(self.session.inline_relation(query, self.table, db_types))


def open_stage(session: Session, table: Sequence[str], columns: DbTypes, key: Sequence[str]) -> Stage:
    kind = TemporaryStage if session.create_stage(table, columns, key) else LocalStage
    return kind(session, table, columns)
