"""Transforms that look at one record at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from etl_defs.connectors.custom import function_name
from etl_defs.database import Database
from etl_defs.errors import ConfigError
from etl_defs.graph.fit import require
from etl_defs.graph.fragments import type_of
from etl_defs.graph.functions import check_returns
from etl_defs.graph.steps.base import Step, check_at_least, check_new_columns
from etl_defs.sql import NULL_TYPE, Columns, distinct_names
from etl_defs.sql.authored import Sql


@dataclass(frozen=True)
class Validate(Step):
    operation = "validate"

    boundary: Literal["input", "port"] | None = None
    """Set where it stands at the edge of a sub-pipeline's instance."""

    @property
    def purpose(self) -> str:
        assert self.contract
        return f"Holds each record to the contract {self.contract.name}"


@dataclass(frozen=True)
class Map(Step):
    operation = "map"
    passes_faults = True

    expressions: Mapping[str, Sql]
    drop: tuple[str, ...]

    def __post_init__(self) -> None:
        check_new_columns(*self.expressions)

    @property
    def purpose(self) -> str:
        return f"Computes {', '.join(self.expressions)}" if self.expressions else f"Drops {', '.join(self.drop)}"

    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns:
        require(self.drop, inputs[0])
        kept = {name: type_ for name, type_ in inputs[0].items() if name not in self.drop}
        if self.drop and not kept and not self.expressions:
            raise ConfigError("It would drop every column.")
        return distinct_names(kept | {name: type_of(db, sql, inputs[0]) for name, sql in self.expressions.items()})

    def behaviour(self) -> dict[str, Any]:
        return {"sql": {name: sql.text for name, sql in self.expressions.items()}, "drop": list(self.drop)}


@dataclass(frozen=True)
class Filter(Step):
    operation = "filter"
    passes_faults = True

    predicate: Sql

    @property
    def purpose(self) -> str:
        return "Keeps the records that meet a condition"

    @property
    def filters(self) -> bool:
        return True

    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns:
        if (type_ := type_of(db, self.predicate, inputs[0])) not in ("BOOLEAN", NULL_TYPE):
            raise ConfigError(f"A filter must be true or false, but `{self.predicate.text}` is {type_}.")
        return inputs[0]

    def behaviour(self) -> dict[str, Any]:
        return {"sql": self.predicate.text}


@dataclass(frozen=True)
class Apply(Step):
    operation = "apply"
    result: ClassVar[str] = "the new record, or None for one that it filters out"

    function: Callable[..., Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ConfigError("It needs a Python function. For SQL, use map or filter.")
        check_returns(self.function, self.result)

    @property
    def purpose(self) -> str:
        return (self.function.__doc__ or f"Runs {function_name(self.function)}").strip().splitlines()[0]

    @property
    def filters(self) -> bool:
        return True

    def shape(self, db: Database, inputs: Sequence[Columns]) -> None:
        return None

    def behaviour(self) -> dict[str, Any]:
        return {"function": function_name(self.function)}


@dataclass(frozen=True)
class ApplyBatch(Apply):
    operation = "apply_batch"
    result = "an Arrow batch or table"
    per_record = False
    keeps_lineage = False

    batch_size: int

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, batch_size=self.batch_size)
