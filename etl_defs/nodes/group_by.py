"""`Flow.group_by`: one record for each group. It stands or falls as a whole."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from etl_defs.database import Database, storable
from etl_defs.engine.context import StepContext
from etl_defs.engine.evaluation.sql import VALUE_ERRORS, first_failure, type_of
from etl_defs.engine.evaluation.unconverted import refuse_ordered_text
from etl_defs.engine.failures.lineage import merged
from etl_defs.engine.handle import Handle
from etl_defs.engine.routing.route import halt, validated_whole
from etl_defs.errors import ConfigError, TransformError, Unisolated, redacted
from etl_defs.nodes.options import check_new_columns
from etl_defs.plan.step import ColumnSources, Step
from etl_defs.sql import Columns, aliased, nothing
from etl_defs.sql.authored import Sql, explained


@dataclass(frozen=True)
class GroupBy(Step):
    operation = "group_by"
    stateful = True
    per_record = False

    by: Mapping[str, Sql]
    aggregates: Mapping[str, Sql]

    def __post_init__(self) -> None:
        if not self.by and not self.aggregates:
            raise ConfigError("It needs a key or an aggregate.")
        for name in self.by.keys() & self.aggregates.keys():
            raise ConfigError(f'"{name}" is both a key and an aggregate.')
        check_new_columns(*self.by, *self.aggregates)

    @property
    def purpose(self) -> str:
        return f"Sums up by {', '.join(self.by)}" if self.by else "Sums up all records"

    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns:
        for key in self.by.values():
            type_of(db, key, inputs[0])
        with explained(", ".join(sql.text for sql in self.aggregates.values()), inputs[0]):
            return storable(db.columns(self.query(db, inputs[0], nothing(inputs[0]), {})))

    def query(self, db: Database, columns: Columns, records: str, lineage: Mapping[str, str]) -> str:
        """Groups come in the order of their keys. No records make no group, even without keys."""
        outputs = {name: sql.exact(db.columns, columns).code for name, sql in {**self.by, **self.aggregates}.items()}
        keys = ", ".join(str(position + 1) for position in range(len(self.by)))
        grouping = f"GROUP BY {keys} ORDER BY {keys}" if keys else "HAVING count(*) > 0"
        return f"SELECT {aliased({**outputs, **lineage})} FROM ({records}) {grouping}"

    def column_sources(self, inputs: Sequence[Columns], output: Columns) -> ColumnSources:
        outputs = {**self.by, **self.aggregates}
        return {name: {(0, read) for read in sql.used(inputs[0])} for name, sql in outputs.items()}

    def behaviour(self) -> dict[str, Any]:
        return {
            "by": {name: sql.text for name, sql in self.by.items()},
            "sql": {name: sql.text for name, sql in self.aggregates.items()},
        }

    def execute(self, context: StepContext, records: Handle) -> Handle:
        self.shape(context.db, [records.columns])
        for sql in (*self.by.values(), *self.aggregates.values()):
            refuse_ordered_text(context.db, sql, [records])
        lineage = merged(records)
        query = self.query(context.db, records.columns, records.query if lineage else records.records, lineage)
        try:
            groups = Handle.staged(context.db, query)
        except VALUE_ERRORS as error:
            if failures := self._first_to_blame(context, records):
                advice = "A group_by cannot leave a record out: filter or validate above it."
                halt(context, failures, advice, consuming=True)
            raise Unisolated(redacted(error, TransformError, "An aggregate failed")) from error
        return validated_whole(context, groups)

    def _first_to_blame(self, context: StepContext, records: Handle) -> list[str]:
        """The first record whose key, or argument to an aggregate, fails."""
        expressions = dict(self.by)
        for name, aggregate in self.aggregates.items():
            for argument in aggregate.aggregated():
                expressions[name if name not in expressions else f"{name} ({argument.text})"] = argument
        exact = {label: sql.exact(context.db.columns, records.columns) for label, sql in expressions.items()}
        return first_failure(context.db, records, exact)
