"""`Graph.query`: one `SELECT` over whole flows. It stands or falls as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import duckdb

from etl_defs.database import Database, storable
from etl_defs.engine.context import StepContext
from etl_defs.engine.evaluation.sql import VALUE_ERRORS
from etl_defs.engine.evaluation.unconverted import refuse_ordered_text
from etl_defs.engine.handle import Handle
from etl_defs.engine.routing.route import validated_whole
from etl_defs.errors import ConfigError, TransformError, Unisolated, redacted
from etl_defs.plan.step import ColumnSources, Step
from etl_defs.sql import Columns, nothing, quote, visible
from etl_defs.sql.authored import Sql, exact_query, explained, unknown_column
from etl_defs.sql.types import NULL_TYPE


@dataclass(frozen=True)
class Query(Step):
    operation = "query"
    purpose = "Runs a query"
    stateful = True
    per_record = False
    needs_records = False  # It may make rows of none.
    keeps_lineage = False

    sql: Sql
    tables: tuple[str, ...]

    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns:
        with explained(self.sql.text, {name: type_ for columns in inputs for name, type_ in columns.items()}):
            return storable(db.columns(self.query(self.code(db, inputs), [nothing(columns) for columns in inputs])))

    def code(self, db: Database, inputs: Sequence[Columns]) -> str:
        """The SQL with exact arithmetic, for inputs with these columns."""
        tables = [nothing(columns) for columns in inputs]
        return f"({exact_query(self.sql.code, lambda sql: db.columns(self.query(f'({sql})', tables)))})"

    def query(self, code: str, inputs: Sequence[str]) -> str:
        tables = ", ".join(f"{quote(name)} AS ({query})" for name, query in zip(self.tables, inputs, strict=True))
        return f"WITH {tables} FROM {code}"

    def column_sources(self, inputs: Sequence[Columns], output: Columns) -> ColumnSources:
        from etl_defs.sql.lineage import origins  # SQLGlot is slow to import, and few runs need it.

        found = origins(self.sql.code[1:-1], dict(zip(self.tables, inputs, strict=True)), output)
        return {name: {(self.tables.index(table), column) for table, column in found[name]} for name in output}

    def behaviour(self) -> dict[str, Any]:
        return {"sql": self.sql.text, "tables": list(self.tables)}

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.tables

    def execute(self, context: StepContext, *inputs: Handle) -> Handle:
        sql = self._bound(context.db, inputs) or nothing(context.node.columns or {})
        refuse_ordered_text(context.db, self.sql, inputs, self.query)
        try:
            result = Handle.staged(context.db, sql, schemaless=any(records.is_blank for records in inputs))
        except VALUE_ERRORS as error:
            raise Unisolated(redacted(error, TransformError, "The query failed")) from error
        return validated_whole(context, result)

    def _bound(self, db: Database, inputs: Sequence[Handle]) -> str | None:
        """The whole query, or None if it can have no result.

        Python that gave no records showed no columns, so such an input gets those that the SQL asks of it.
        """
        tables: list[Columns] = [records.columns for records in inputs]
        blank = [position for position, records in enumerate(inputs) if records.is_blank]
        if not blank:
            self.shape(db, tables)
        while blank:
            name = None
            try:
                if visible(db.columns(self.query(self.sql.code, [nothing(columns) for columns in tables]))):
                    break
            except duckdb.Error as error:
                name = unknown_column(error)
            # Without a name to go by, as in a UNION by position, they are taken to be like the others.
            names = [name] if name else [each for records in inputs for each in records.columns]
            lacking = next((position for position in blank if set(names) - tables[position].keys()), None)
            if lacking is not None:
                tables[lacking] = {**dict.fromkeys(names, NULL_TYPE), **tables[lacking]}
            elif not any(records.count for records in inputs) and self.sql.needs_rows:
                return None
            else:
                self._check_binding(db, tables, self.tables[blank[0]])
                break
        queries = [nothing(tables[at]) if at in blank else each.records for at, each in enumerate(inputs)]
        return self.query(self.code(db, tables), queries)

    def _check_binding(self, db: Database, tables: Sequence[Columns], blank: str) -> None:
        try:
            self.shape(db, tables)
        except ConfigError as error:
            advice = f'"{blank}" has no records, so its columns have no types. Give it a contract above this node.'
            raise ConfigError(f"{advice} {error.message}") from None
