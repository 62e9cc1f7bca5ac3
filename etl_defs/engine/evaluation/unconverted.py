"""Text that no contract has converted: where it goes, and the SQL that may not take it for something else."""

from collections.abc import Callable, Sequence

import duckdb

from etl_defs.database import Database
from etl_defs.engine.handle import Handle
from etl_defs.engine.passes.stage import CannotShare
from etl_defs.errors import ConfigError
from etl_defs.plan.step import Step
from etl_defs.sql import FILE
from etl_defs.sql.authored import Sql
from etl_defs.sql.ordering import Misuse, Use, uses_of_text
from etl_defs.sql.types import TEXT

_HARMS: dict[Misuse, str] = {
    "ordered": 'its numbers or dates would be ordered as text, with "9" after "10"',
    "rounded": "its numbers would be rounded to be compared",
    "taken apart": "its lists or objects would be taken for characters",
}


def unconverted_in(output: Handle, step: Step, inputs: Sequence[Handle]) -> tuple[str, ...]:
    """Only a contract or a database says that text is meant as text. What SQL or Python makes is unconverted."""
    if step.contract or not (inputs or output.schemaless or FILE in output.hidden):
        return ()
    typed = [{name: type_ for name, type_ in each.columns.items() if name not in each.unconverted} for each in inputs]
    converted = {name for columns in typed for name in columns if columns[name].contains(TEXT)}.union(
        step.converted(typed)
    )
    converted.difference_update(*(each.unconverted for each in inputs))
    return tuple(name for name, type_ in output.columns.items() if type_.contains(TEXT) and name not in converted)


def _over_one_table(code: str, tables: Sequence[str]) -> str:
    return f"SELECT {code} FROM ({tables[0]})"


def refuse_ordered_text(
    db: Database, sql: Sql, inputs: Sequence[Handle], query: Callable[[str, Sequence[str]], str] = _over_one_table
) -> None:
    """Refuses SQL that would take numbers, dates or lists for text. `query` makes a whole query of it."""
    tables = [sql.used(each.columns) if query is _over_one_table else each.columns for each in inputs]
    for use in uses_of_text(sql, tables, [each.unconverted for each in inputs], query, db.value):
        if _goes_wrong(db, use, inputs):
            label = use.texts[0].label
            cast = f", as in {label}::JSON" if use.misuse == "taken apart" else ""
            raise ConfigError(
                f"Cannot use the SQL `{' '.join(sql.text.split())}`. {label} is still text, so {_HARMS[use.misuse]}. "
                f"Validate it against a contract above this node, or cast it{cast}. "
                f"If you do mean text, write {label}::VARCHAR."
            )


def _goes_wrong(db: Database, use: Use, inputs: Sequence[Handle]) -> bool:
    """True also where the values cannot be had without running the SQL."""
    if any(each.is_in_flight for each in inputs):
        raise CannotShare
    values = [
        f"(WITH records AS ({inputs[text.table].query}) {text.values})" for text in use.texts if text.table is not None
    ]
    try:
        return len(values) < len(use.texts) or bool(db.value(use.misreads(" UNION ALL ".join(values))))
    except duckdb.BinderException:
        return True
