"""What a node does to each record, as SQL that can be chained with that of the nodes around it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pyarrow as pa

from etl_defs.engine.handle import Handle
from etl_defs.sql import quote

Added = Mapping[str, tuple[str, Callable[[pa.Array], pa.Array]]]
"""What Python adds to each batch: for each new column, the one that it is made of, or `POSITION`, and how."""


class CannotShare(Exception):
    """A node cannot be part of the pass above it, as when it must look at its records before it knows its stages."""


class InBulk(NamedTuple):
    """A quicker way to a stage's working columns, for records that come as Arrow batches. See `Feed`."""

    columns: Added
    groundwork: Mapping[str, str]
    values: Mapping[str, str]
    """These two may read the new columns, and replace the stage's own."""


@dataclass(frozen=True)
class Stage:
    """Every record goes through every stage of a pass, with a note of the first one that has stopped it."""

    records: Handle
    """What comes in."""
    output: Handle
    """What is known of the records that go on. See `Handle.in_flight`."""
    groundwork: Mapping[str, str] = field(default_factory=dict)
    """Working columns that several `values` read."""
    values: Mapping[str, str] = field(default_factory=dict)
    """Working columns, computed from those that come in. All SQL below may read them."""
    joined: str = ""
    """A `LEFT JOIN` clause, whose columns are working columns too."""
    computed: Mapping[str, str] = field(default_factory=dict)
    """The columns of the output that are not passed on as they came."""
    fails: str | None = None
    filters: str | None = None
    unmatched: str | None = None
    """Three predicates. Null counts as false."""
    evidence: Mapping[str, str] = field(default_factory=dict)
    """Integers that a failing record keeps beside the columns with which it came."""
    explain: Callable[[str], list[str]] = lambda failing: []
    """Makes the failures of a query for the failing records. Messages are costly SQL, so the pass has none."""
    consults: tuple[Handle, ...] = ()
    """What `joined` reads."""
    is_cheap: bool = True
    """Whether running it again takes less time than staging its result, and gives the same."""
    may_raise: bool = False
    """Whether its `values` must be kept from the records that an earlier stage has stopped."""
    shuffles: bool = False
    """Whether DuckDB may run its `values` as a join, so that the pass must put the records back in order."""
    in_bulk: InBulk | None = None

    @property
    def outputs(self) -> dict[str, str]:
        return {name: self.computed.get(name, quote(name)) for name in (*self.output.columns, *self.output.hidden)}

    @property
    def counts(self) -> bool:
        return bool(self.fails or self.filters or self.unmatched)

    @property
    def changes_columns(self) -> bool:
        return bool(self.computed) or list(self.outputs) != [*self.records.columns, *self.records.hidden]


def in_bulk(stages: Sequence[Stage]) -> tuple[Sequence[Stage], Added]:
    """The stages as they run on a stream, and what it must add. Only one that sees its columns as read is changed."""
    for number, stage in enumerate(stages):
        if stage.in_bulk:
            added, groundwork, values = stage.in_bulk
            return [
                *stages[:number],
                replace(stage, groundwork=groundwork, values=values),
                *stages[number + 1 :],
            ], added
        if stage.computed or stage.joined:
            break
    return stages, {}
