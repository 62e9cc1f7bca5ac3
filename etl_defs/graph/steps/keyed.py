"""Steps that add columns to a record by its key."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from etl_defs.connectors.base import Source
from etl_defs.connectors.custom import function_name
from etl_defs.contracts import Schema
from etl_defs.database import Database
from etl_defs.errors import ConfigError
from etl_defs.graph.fit import require
from etl_defs.graph.functions import check_returns
from etl_defs.graph.steps.base import Step, check_at_least
from etl_defs.sql import NULL_TYPE, Columns, distinct_names


@dataclass(frozen=True)
class Join(Step):
    operation = "join"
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
    def isolates(self) -> bool:
        return False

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
        return _extended(left, added, 'Choose or rename the right side\'s columns with take={"new": "old"}.')

    def behaviour(self) -> dict[str, Any]:
        return {"on": dict(self.on), "how": self.how, "take": self.take and dict(self.take), "many": self.many}


@dataclass(frozen=True)
class Lookup(Step):
    operation = "lookup"
    kind = "lookup"

    using: Source | Callable[..., Mapping[Any, Any]]
    on: Mapping[str, str]
    returns: Schema
    miss: Literal["null", "fail"]
    batch_size: int
    timeout: float | None
    retries: int

    def __post_init__(self) -> None:
        if not isinstance(self.using, Source) and not callable(self.using):
            raise ConfigError(f"It needs a source or a function, not a {type(self.using).__name__}.")
        check_at_least(1, batch_size=self.batch_size)
        if not isinstance(self.using, Source):
            check_returns(self.using, "a dict of records by key")

    @property
    def purpose(self) -> str:
        return f"Looks up {', '.join(self.returns.types)} by {', '.join(self.on)}"

    @property
    def connector(self) -> Source | None:
        return self.using if isinstance(self.using, Source) else None

    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns:
        require(self.on, inputs[0])
        return _extended(inputs[0], self.returns.types, "Rename it, or drop it before the lookup.")

    def behaviour(self) -> dict[str, Any]:
        function = {} if isinstance(self.using, Source) else {"function": function_name(self.using)}
        return {**function, "on": dict(self.on), "returns": self.returns.types, "miss": self.miss}


def _extended(columns: Columns, added: Columns, advice: str) -> Columns:
    for name in added:
        if name in columns:
            raise ConfigError(f'The records already have a column "{name}". {advice}')
    return distinct_names({**columns, **added})
