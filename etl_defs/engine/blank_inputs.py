"""A query over flows from Python that gave no records, and so showed no columns."""

from collections.abc import Sequence

import duckdb

from etl_defs.database import Database
from etl_defs.engine.handle import Handle
from etl_defs.errors import ConfigError
from etl_defs.graph.steps import Query
from etl_defs.sql import NULL_TYPE, Columns, nothing, visible
from etl_defs.sql.authored import unknown_column


def bound_query(db: Database, step: Query, inputs: Sequence[Handle]) -> str | None:
    """The SQL over these inputs, in which each blank one has the columns asked of it. None if there is no result."""
    blank = [position for position, records in enumerate(inputs) if records.is_blank]
    if not blank:
        step.shape(db, [records.columns for records in inputs])
        return step.query(
            step.code(db, [records.columns for records in inputs]), [records.records for records in inputs]
        )
    tables: list[Columns] = [records.columns for records in inputs]
    while True:
        name = None
        try:
            if visible(db.columns(step.query(step.sql.code, [nothing(columns) for columns in tables]))):
                break
        except duckdb.Error as error:
            name = unknown_column(error)
        # Without a name to go by, as in a UNION by position, they are taken to be like the others.
        wanted = dict.fromkeys([name] if name else (each for records in inputs for each in records.columns), NULL_TYPE)
        lacking = next((position for position in blank if wanted.keys() - tables[position].keys()), None)
        if lacking is not None:
            tables[lacking] = {**wanted, **tables[lacking]}
        elif not any(records.count for records in inputs) and step.sql.needs_rows:
            return None
        else:
            _check_binding(db, step, tables, step.tables[blank[0]])
            break
    return step.query(
        step.code(db, tables), [nothing(tables[at]) if at in blank else each.records for at, each in enumerate(inputs)]
    )


def _check_binding(db: Database, step: Query, tables: Sequence[Columns], blank: str) -> None:
    try:
        step.shape(db, tables)
    except ConfigError as error:
        advice = f'"{blank}" has no records, so its columns have no types. Give it a contract above this node.'
        raise ConfigError(f"{advice} {error.message}") from None
