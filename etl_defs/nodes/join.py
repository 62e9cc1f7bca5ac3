"""`Flow.join`: adds the columns of the right record that has the same key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from etl_defs.database import Database
from etl_defs.engine.context import StepContext
from etl_defs.engine.handle import Handle
from etl_defs.engine.passes.sharing import RowStep
from etl_defs.engine.passes.stage import CannotShare, Stage
from etl_defs.engine.routing.route import halt
from etl_defs.engine.validation.checks import REQUIRED
from etl_defs.engine.validation.keys import duplicate_failures, repeated_values
from etl_defs.errors import ConfigError, TransformError
from etl_defs.nodes.options import extended
from etl_defs.plan.matching import require
from etl_defs.plan.step import ColumnSources, T, passed_through
from etl_defs.sql import HIDDEN, Columns, aliased, nothing, quote
from etl_defs.sql.types import NULL_TYPE


@dataclass(frozen=True)
class Join(RowStep):
    operation = "join"
    isolates = False
    input_names = ("left", "right")
    kind = "join"

    on: Mapping[str, str]
    """Each left key with its right key."""
    how: Literal["left", "inner"]
    take: Mapping[str, str] | None
    many: bool

    @property
    def purpose(self) -> str:
        return f"Adds what matches on {', '.join(self.on)}"

    @property
    def per_record(self) -> bool:  # type: ignore[override]
        return not self.many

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
            types = {left[ours], right[theirs]} - {NULL_TYPE}
            if len(types) > 1 and not all(type_.is_integer for type_ in types):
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

    def stages(self, context: StepContext, left: Handle, right: Handle) -> list[Stage]:
        db, key = context.db, list(self.on.values())
        if self.many and left.is_in_flight:
            raise CannotShare  # The nodes above it would count a record once for each match.
        if right.is_blank:
            columns = dict.fromkeys([*self.taken({}).values(), *key], NULL_TYPE) | right.columns
            right = replace(right, query=nothing(columns), columns=columns)
        require(key, right.columns, " on the right")
        if not self.many and (repeated := repeated_values(db, right.query, [tuple(key)])):
            if left.is_in_flight:
                raise CannotShare
            advice = "Make the right input's key unique, or declare the join with many=True."
            halt(context, duplicate_failures(db, right, repeated, TransformError), advice, consuming=True)
        columns = dict(self.shape(db, [left.columns, right.columns]))

        taken = self.taken(right.columns)
        slots = {name: f"{HIDDEN}right_{n}" for n, name in enumerate(dict.fromkeys([*key, *taken.values()]))}
        build_side = f"SELECT {aliased({slot: quote(name) for name, slot in slots.items()})} FROM ({right.records})"
        condition = " AND ".join(f"{quote(ours)} = {slots[theirs]}" for ours, theirs in self.on.items())
        proven = {
            name: [f for f in right.proven.get(old, []) if not f.startswith(REQUIRED)] for name, old in taken.items()
        }
        schemaless = left.schemaless or right.schemaless
        unmatched = f"{slots[key[0]]} IS NULL"
        return [
            Stage(
                left,
                left.in_flight(columns=columns, proven=left.proven | proven, schemaless=schemaless),
                joined=f"LEFT JOIN ({build_side}) ON {condition}",
                computed={name: slots[old] for name, old in taken.items()},
                filters=unmatched if self.how == "inner" else None,
                unmatched=unmatched,
                consults=(right,),
            )
        ]
