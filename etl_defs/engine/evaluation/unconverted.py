"""Text from a file that no contract has converted: where it goes, and the SQL that may not order it."""

from collections.abc import Callable, Sequence

from etl_defs.database import Database
from etl_defs.engine.handle import Handle
from etl_defs.errors import ConfigError
from etl_defs.plan.step import Step
from etl_defs.sql import FILE, quote
from etl_defs.sql.authored import Sql
from etl_defs.sql.ordering import uses_of_text
from etl_defs.sql.types import TEXT


def unconverted_in(output: Handle, step: Step, inputs: Sequence[Handle]) -> tuple[str, ...]:
    """Text that a node makes of unconverted text is unconverted too."""
    if step.contract or not (any(each.unconverted for each in inputs) if inputs else FILE in output.hidden):
        return ()
    typed = [{name: type_ for name, type_ in each.columns.items() if name not in each.unconverted} for each in inputs]
    converted = {name for columns in typed for name in columns if columns[name] == TEXT}.union(step.converted(typed))
    converted.difference_update(*(each.unconverted for each in inputs))
    return tuple(name for name, type_ in output.columns.items() if type_ == TEXT and name not in converted)


def _over_one_table(code: str, tables: Sequence[str]) -> str:
    return f"SELECT {code} FROM ({tables[0]})"


def refuse_ordered_text(
    db: Database, sql: Sql, inputs: Sequence[Handle], query: Callable[[str, Sequence[str]], str] = _over_one_table
) -> None:
    """Refuses SQL that would sort or compare a file's numbers or dates as text. `query` makes a whole query of it."""
    text = [(at, name) for at, each in enumerate(inputs) for name in sql.used(each.columns) if name in each.unconverted]
    if not text:
        return
    tables = [sql.used(each.columns) if query is _over_one_table else each.columns for each in inputs]
    for use in uses_of_text(sql, tables, text, query, db.value):
        values = " UNION ALL ".join(f"SELECT {quote(name)} FROM ({inputs[at].query})" for at, name in use.columns)
        if db.value(use.misreads(values)):
            name = quote(use.columns[0][1])
            harm = "would be rounded to be compared" if use.rounds else 'would be ordered as text, with "9" after "10"'
            raise ConfigError(
                f"Cannot use the SQL `{' '.join(sql.text.split())}`. {name} is still text, as read from its file, "
                f"so its numbers or dates {harm}. Validate it against a contract above this node, or cast it. "
                f"If you do mean text, write {name}::VARCHAR."
            )
