"""`Flow.join`: adds the columns of the right record that has the same key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from etl_defs.database import Database
from etl_defs.engine.context import StepContext
from etl_defs.engine.handle import Handle
from etl_defs.engine.routing.route import halt
from etl_defs.engine.validation.checks import REQUIRED
from etl_defs.engine.validation.keys import repeated_values, split_duplicates
from etl_defs.errors import ConfigError, TransformError
from etl_defs.nodes.options import extended
from etl_defs.plan.matching import require
from etl_defs.plan.step import ColumnSources, Step, T, passed_through
from etl_defs.sql import Columns, aliased, names, nothing, quote
from etl_defs.sql.types import NULL_TYPE


@dataclass(frozen=True)
class Join(Step):
    operation = "join"
    isolates = False
    input_names = ("left", "right")
    kind = "join"
    per_record = False  # It accounts for its left input itself.

    on: Mapping[str, str]
    """Each left key with its right key."""
    how: Literal["left", "inner"]
    take: Mapping[str, str] | None
    many: bool

    @property
    def purpose(self) -> str:
        return f"Adds what matches on {', '.join(self.on)}"

    @property
    def filters(self) -> bool:
        return self.how == "inner"

    def taken(self, right: Columns) -> Mapping[str, str]:
        """Each added column with its name on the right."""
        return {name: name for name in right if name not in self.on.values()} if self.take is None else self.take

    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns:
        left, right = inputs
        require(self.on, left, " on the left")
        require([*self.on.values(), *self.taken(right).values()], right, " on the right")
        for ours, theirs in self.on.items():
            if left[ours] != right[theirs] and NULL_TYPE not in (left[ours], right[theirs]):
                raise ConfigError(
                    f'The key "{ours}" is {left[ours]} on the left, but "{theirs}" is {right[theirs]} on the right.'
                )
        added = {name: right[source] for name, source in self.taken(right).items()}
        return extended(left, added, 'Choose or rename the right side\'s columns with take={"new": "old"}.')

    def column_sources(self, inputs: Sequence[Columns], output: Columns) -> ColumnSources:
        return passed_through(inputs[:1]) | {new: {(1, old)} for new, old in self.taken(inputs[1]).items()}

    def behaviour(self) -> dict[str, Any]:
        return {"on": dict(self.on), "how": self.how, "take": self.take and dict(self.take), "many": self.many}

    def followed(self, inputs: Sequence[T]) -> Sequence[T]:
        return inputs[:1]

    def converted(self, inputs: Sequence[Columns]) -> Sequence[str]:
        return [new for new, old in self.taken(inputs[1]).items() if old in inputs[1]]

    def for_replay(self, *, through_followed: bool) -> Self:
        """New records on the right concern only the left records that match them."""
        return self if through_followed else replace(self, how="inner")

    @property
    def repeats_followed(self) -> bool:
        return self.how == "left" or self.many

    def execute(self, context: StepContext, left: Handle, right: Handle) -> Handle:
        db, key = context.db, list(self.on.values())
        if right.is_blank:
            columns = dict.fromkeys([*self.taken({}).values(), *key], NULL_TYPE) | right.columns
            right = replace(right, query=nothing(columns), columns=columns)
        require(key, right.columns, " on the right")
        if not self.many and (repeated := repeated_values(db, right.query, [tuple(key)])):
            repeats = split_duplicates(db, right, repeated, TransformError).failures
            advice = "Make the right input's key unique, or declare the join with many=True."
            halt(context, repeats, advice, consuming=True)
        self.shape(db, [left.columns, right.columns])

        condition = " AND ".join(f"l.{quote(ours)} = r.{quote(theirs)}" for ours, theirs in self.on.items())
        matches, unmatched = db.row(
            f"SELECT count(r.{quote(key[0])}), count(*) - count(r.{quote(key[0])}) "
            f"FROM ({left.query}) l LEFT JOIN ({right.query}) r ON {condition}"
        )
        context.outcome.unmatched = unmatched
        context.outcome.filtered = unmatched if self.how == "inner" else 0

        count = matches if self.how == "inner" else matches + unmatched
        if not self.many:
            context.check_counts(left.count, count)

        taken, build_side = self.taken(right.columns), self._build_side(left, right)
        outputs = {
            **{name: f"l.{quote(name)}" for name in left.columns},
            **{name: f"r.{quote(old)}" for name, old in taken.items()},
            **{name: f"l.{quote(name)}" for name in left.hidden},
        }
        query = f"SELECT {aliased(outputs)} FROM ({left.query}) l {self.how} JOIN ({build_side}) r ON {condition}"
        proven = {
            name: [f for f in right.proven.get(old, []) if not f.startswith(REQUIRED)] for name, old in taken.items()
        }
        schemaless = left.schemaless or right.schemaless
        return Handle.view(
            db, query, count, left, right, proven=left.proven | proven, schemaless=schemaless, shuffled=True
        )

    def _build_side(self, left: Handle, right: Handle) -> str:
        """Seeing that the keys are unique, DuckDB skips the join in each query that needs no column of it."""
        if self.many or right.count * 10 >= left.count:
            return right.query
        key = dict.fromkeys(self.on.values())
        others = {name: f"any_value({quote(name)})" for name in self.taken(right.columns).values() if name not in key}
        return f"SELECT {names(key)}, {aliased(others)} FROM ({right.query}) GROUP BY {names(key)}"
