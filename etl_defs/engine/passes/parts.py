"""Parts the rows that come out of a pass: those that have passed, and those that have failed at each stage."""

from collections.abc import Mapping

import pyarrow as pa

from etl_defs.database import BATCH_ROWS, Database
from etl_defs.engine.passes.query import STOP, failing_at
from etl_defs.engine.passes.writer import Writer, carried
from etl_defs.sql import ROW, Columns
from etl_defs.sql.types import BIGINT


class Parts:
    """With `draft`, the hidden columns go into a file of their own, if all others can be delivered as they are."""

    def __init__(
        self, db: Database, columns: Columns, hidden: Columns, failing: Mapping[int, Columns], *, draft: bool
    ) -> None:
        self.is_draft = draft and bool(columns) and all(carried(type_) == type_ for type_ in columns.values())
        self._columns = dict(columns) if self.is_draft else {**columns, **hidden}
        self.passed = Writer(db.new_file(), self._columns or {ROW: BIGINT}, draft=self.is_draft)
        self._hidden_names = list(hidden)
        self._hidden = Writer(db.new_file(), hidden) if self.is_draft and hidden else None
        self._failed = {at: Writer(db.new_file(), fields, rows_per_group=BATCH_ROWS) for at, fields in failing.items()}

    def add(self, batch: pa.RecordBatch) -> None:
        for number, writer in self._failed.items():
            lists = batch[failing_at(number)]
            if lists.null_count < batch.num_rows:
                writer.add(_copied(pa.RecordBatch.from_struct_array(lists.flatten())))
        stops = batch[STOP]
        has_passed = None if stops.null_count == batch.num_rows else stops.is_null()

        def passing(rows: pa.RecordBatch) -> pa.RecordBatch:
            if has_passed is None:
                return rows
            # A column's own filter copies whole runs of values, and a batch's one value at a time.
            return pa.record_batch([column.filter(has_passed) for column in rows.columns], schema=rows.schema)

        # Parquet has no rows without a column.
        self.passed.add(passing(batch.select(list(self._columns)) if self._columns else pa.record_batch({ROW: stops})))
        if self._hidden:
            self._hidden.add(_copied(passing(batch.select(self._hidden_names))))

    def finish(self) -> tuple[str, dict[int, str]]:
        """A query for the rows that have passed, and one for each stage at which some have failed."""
        passed = f"FROM ({self.passed.finish().query})"
        if self._hidden:
            passed += f" POSITIONAL JOIN ({self._hidden.finish().query})"
        return passed, {number: writer.finish().query for number, writer in self._failed.items() if writer.count}

    def close(self) -> None:
        for writer in filter(None, (self.passed, self._hidden, *self._failed.values())):
            writer.close()


def _copied(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Any part of a batch from DuckDB keeps all of it in memory, and a writer gathers small parts for long."""
    return pa.concat_batches([rows])
