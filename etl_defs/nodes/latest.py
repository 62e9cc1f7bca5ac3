"""`Flow.latest`: keeps each key's newest record."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from etl_defs.database import Database
from etl_defs.engine.context import StepContext
from etl_defs.engine.evaluation.unconverted import refuse_ordered_text
from etl_defs.engine.handle import Handle
from etl_defs.errors import ConfigError
from etl_defs.plan.matching import require
from etl_defs.plan.step import Newest, Step
from etl_defs.sql import POSITION, Columns, any_of, names, quote
from etl_defs.sql.authored import Sql


@dataclass(frozen=True)
class Latest(Step):
    operation = "latest"
    stateful = True
    keeps_columns = True

    key: tuple[str, ...]
    by: tuple[str, ...]

    def __post_init__(self) -> None:
        if not self.key or not self.by:
            raise ConfigError("It needs a key, and a column that tells which record is newer.")
        for name in set(self.key).intersection(self.by):
            raise ConfigError(f'"{name}" is part of the key, so it cannot tell which of a key\'s records is newer.')

    @property
    def purpose(self) -> str:
        return f"Keeps the newest record of each {', '.join(self.key)}"

    @property
    def keeps_newest(self) -> Newest:
        return Newest(self.key, self.by)

    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns:
        require([*self.key, *self.by], inputs[0])
        return inputs[0]

    def behaviour(self) -> dict[str, Any]:
        return {"key": list(self.key), "newest": list(self.by)}

    def execute(self, context: StepContext, records: Handle) -> Handle:
        self.shape(context.db, [records.columns])
        for name in self.by:
            try:
                refuse_ordered_text(context.db, Sql(f"max({name})", f"(max({quote(name)}))"), [records])
            except ConfigError:
                raise ConfigError(
                    f'"{name}" is still text, so it cannot tell which record is newer: "9" would come after "10". '
                    "Above this node, validate it against a contract, or cast it in a map."
                ) from None
        return keep_newest(context, records, self.key, list(map(quote, self.by)))


def keep_newest(context: StepContext, records: Handle, key: Sequence[str], by: Sequence[str]) -> Handle:
    """`by` has expressions."""
    lacks_key = any_of(f"{quote(name)} IS NULL" for name in key)
    newest_first = ", ".join(f"{value} DESC NULLS LAST" for value in (*by, POSITION))
    query = f"""
        SELECT * EXCLUDE ({POSITION})
        FROM (SELECT *, row_number() OVER () AS {POSITION} FROM ({records.query}))
        QUALIFY {lacks_key} OR row_number() OVER (PARTITION BY {names(key)} ORDER BY {newest_first}) = 1
        ORDER BY {POSITION}
    """
    newest = Handle.staged(context.db, query, schemaless=records.schemaless, proven=records.proven)
    context.outcome.filtered = records.count - newest.count
    return newest
