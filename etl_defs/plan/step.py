"""What the builder, the engine and a replay may ask of a node. Each kind of node is a subclass, in `nodes`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias, TypeVar

from etl_defs.connectors.base import Connector
from etl_defs.contracts import Column, Schema
from etl_defs.database import Database
from etl_defs.plan.failures import GuardPolicy
from etl_defs.report.model import Kind
from etl_defs.sql import Columns

T = TypeVar("T")
ColumnSources: TypeAlias = dict[str, set[tuple[int, str]]]
"""For each column of a node's output, those that it is made of: the input's position, and the column's name."""


class Newest(NamedTuple):
    """Of the records that share the `key`, the one with the greatest values in `by`."""

    key: tuple[str, ...]
    by: tuple[str, ...]


def passed_through(inputs: Sequence[Columns]) -> ColumnSources:
    sources: ColumnSources = {}
    for position, columns in enumerate(inputs):
        for name in columns:
            sources.setdefault(name, set()).add((position, name))
    return sources


@dataclass(frozen=True)
class Step:
    """What a node does: its options as fields, its columns in `shape`, and its work in `execute`.

    The defaults are those of a transform that reads one input, record by record.
    """

    operation: ClassVar[str]
    """Its name in plans."""
    kind: ClassVar[Kind] = "transform"
    per_record: ClassVar[bool] = True
    """Whether each record that comes in is written, filtered or failed, so that the counts must add up."""
    stateful: ClassVar[bool] = False
    """Whether its result depends on all records at once, so that no single one can be replayed through it."""
    merges: ClassVar[bool] = False
    """Whether it takes any number of like inputs, and can do without some of them."""
    final: ClassVar[bool] = False
    """Whether it runs even after a fatal error, with None for each input that never came."""
    needs_records: ClassVar[bool] = True
    """Whether it has nothing to do without records, so that an empty input may lack the columns that it names."""
    keeps_lineage: ClassVar[bool] = True
    keeps_columns: ClassVar[bool] = False
    """Whether each column comes out as it went in."""
    validates: ClassVar[bool] = False
    """Whether all it does is to convert its input to its contract."""
    passes_faults: ClassVar[bool] = False
    """Whether a file's malformed row can go through it untouched, on its way to a contract."""
    skips_faults: ClassVar[bool] = False
    """Whether such a row then misses work that the other rows get."""
    raw_is_input: ClassVar[bool] = True
    """Whether the envelope of a record that fails here always holds that record as it came in."""
    reads_envelopes: ClassVar[bool] = False

    contract: Schema | None = field(default=None, kw_only=True)
    """What the node's output is held to."""
    boundary: Literal["input", "port"] | None = field(default=None, kw_only=True)
    """Set where it stands at the edge of a sub-pipeline's instance."""

    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns | None:
        """The columns that it makes of these inputs, before its contract. None if only the data can tell.

        Raises:
            ConfigError: The inputs do not fit.
        """
        return inputs[0]

    def execute(self, *arguments: Any, **options: Any) -> Any:
        """Takes a `StepContext` and a `Handle` for each input. Returns its output's, or None to skip all below."""
        raise NotImplementedError

    def followed(self, inputs: Sequence[T]) -> Sequence[T]:
        """The inputs whose records it passes on, and whose guards it is under. It only consults the others."""
        return inputs

    def column_sources(self, inputs: Sequence[Columns], output: Columns) -> ColumnSources:
        """For column lineage, given the columns of a run. What it cannot tell, it leaves out."""
        is_plain = self.keeps_columns or self.validates or self.merges or self.kind == "sink"
        return passed_through(inputs) if is_plain else {}

    def behaviour(self) -> dict[str, Any]:
        """What decides its result, besides its contract and connector, as JSON for plans and their differences."""
        return {}

    @property
    def purpose(self) -> str:
        """Stands in where the author gives none."""
        return self.operation.capitalize()

    @property
    def input_names(self) -> tuple[str, ...]:
        """What it calls its inputs, if it tells them apart."""
        return ()

    @property
    def isolates(self) -> bool:
        """Whether it can fail one record and go on with the others."""
        return not self.stateful

    @property
    def filters(self) -> bool:
        """Whether a record can come in and leave no trace."""
        return self.stateful

    @property
    def is_check(self) -> bool:
        """Whether it holds records to a contract or a rule, and so is an asset check in Dagster."""
        return self.contract is not None

    @property
    def connector(self) -> Connector | None:
        return None

    @property
    def guard_policy(self) -> GuardPolicy | None:
        """Set if it catches what fails below it."""
        return None

    @property
    def origins(self) -> tuple[str, ...]:
        """The nodes whose errors it picks out. Each must be under a guard."""
        return ()

    @property
    def defers_faults(self) -> bool:
        """Whether it hands on the malformed rows that it reads, for a contract to fail."""
        return False

    def converted(self, inputs: Sequence[Columns]) -> Sequence[str]:
        """The columns that it adds and that are no unconverted text, given those of each input that are none."""
        return ()

    def feeding(self, wanted: Sequence[Column], *, only_contracts: bool) -> Self:
        """The step, now that it is known which columns the contracts below it want, and whether all paths meet one."""
        return self

    @property
    def keeps_newest(self) -> Newest | None:
        """Set if that is all it needs its state for. An upsert with a version can then stand in for it in a replay."""
        return None

    def for_replay(self, *, through_followed: bool) -> Self:
        """The step for a replay, whose records come in through an input that it follows, or else through another."""
        return self

    @property
    def repeats_followed(self) -> bool:
        """Whether a new record in an input that it consults can bring out a record that has come out before."""
        return False
