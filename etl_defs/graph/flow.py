"""A flow of records between nodes. Each method adds a node that reads the flow, and returns that node's flow."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypedDict, TypeVar, Unpack, get_args, overload

from etl_defs.connectors.base import Sink, Source
from etl_defs.contracts import ContractLike, Schema, TableSchema
from etl_defs.contracts.schemas import PanderaSchema
from etl_defs.database import BATCH_ROWS
from etl_defs.errors import ConfigError, nearest
from etl_defs.graph.fragments import expression
from etl_defs.nodes.apply import Apply
from etl_defs.nodes.apply_batch import ApplyBatch
from etl_defs.nodes.born_in import BornIn
from etl_defs.nodes.filter import Filter
from etl_defs.nodes.group_by import GroupBy
from etl_defs.nodes.guard import Guard
from etl_defs.nodes.join import Join
from etl_defs.nodes.log import Log
from etl_defs.nodes.lookup import Lookup
from etl_defs.nodes.map import Map
from etl_defs.nodes.restore import Restore
from etl_defs.nodes.sink import Write
from etl_defs.nodes.validate import Validate
from etl_defs.plan.failures import Budget, DeadLetter, DeadLetterSink, GuardMode, GuardPolicy
from etl_defs.plan.matching import contract_if_any, contract_of
from etl_defs.plan.model import Node, Outlet
from etl_defs.plan.step import Step
from etl_defs.sql import Columns, quote
from etl_defs.sql.authored import Sql

if TYPE_CHECKING:
    from etl_defs.graph.builder import Graph

T = TypeVar("T", covariant=True)
R = TypeVar("R")

Names: TypeAlias = str | Sequence[str] | Mapping[str, str]
"""One column, several, or a mapping where two sides differ."""
Classless: TypeAlias = PanderaSchema | TableSchema | Mapping[str, Any] | Schema
"""A contract that gives a flow no type for a type checker to follow."""
How: TypeAlias = Literal["left", "inner"]
Miss: TypeAlias = Literal["null", "fail"]


class Labels(TypedDict, total=False):
    purpose: str
    name: str
    write_report: Callable[..., Any]


class Options(Labels, total=False):
    dead_letter: Sink | DeadLetterSink | None


@dataclass(frozen=True, eq=False, repr=False)
class Flow(Generic[T]):
    graph: "Graph"
    outlet: Outlet
    columns: Columns | None
    guards: tuple[str, ...]
    catching: bool

    @property
    def id(self) -> str:
        return self.outlet.node

    def __repr__(self) -> str:
        return f"<Flow from {self.id}>"

    @overload
    def validate(self, id: str, contract: type[R], **options: Unpack[Options]) -> "Flow[R]": ...
    @overload
    def validate(self, id: str, contract: Classless, **options: Unpack[Options]) -> "Flow[Any]": ...
    def validate(self, id: str, contract: Any, **options: Unpack[Options]) -> "Flow[Any]":
        """Converts each record to the contract's columns, and fails those that break it."""
        return self._then(id, lambda: Validate(contract=contract_of(contract)), options)

    def map(self, id: str, columns: Mapping[str, str], *, drop: Names = (), **options: Unpack[Options]) -> "Flow[Any]":
        """Adds or replaces columns, each by a SQL expression over the incoming record."""
        return self._then(id, lambda: Map(self._sql(columns), tuple(_pairs(drop))), options)

    def filter(self, id: str, condition: str, **options: Unpack[Options]) -> "Flow[T]":
        """Keeps the records for which a SQL condition is true."""
        return self._then(id, lambda: Filter(expression(condition, self.graph.variables)), options)

    def apply(
        self, id: str, function: Callable[..., Any], returns: ContractLike | None = None, **options: Unpack[Options]
    ) -> "Flow[Any]":
        """Calls a function with each record as a dict. It returns the new record, or None to filter it out."""
        return self._then(id, lambda: Apply(function, contract=contract_if_any(returns)), options)

    def apply_batch(
        self,
        id: str,
        function: Callable[..., Any],
        returns: ContractLike | None = None,
        *,
        batch_size: int = BATCH_ROWS,
        **options: Unpack[Options],
    ) -> "Flow[Any]":
        """Calls a function with each Arrow batch. Where it raises an `EtlError`, halving finds the records to blame."""
        return self._then(id, lambda: ApplyBatch(function, batch_size, contract=contract_if_any(returns)), options)

    def lookup(
        self,
        id: str,
        using: Source | Callable[..., Mapping[Any, Any]],
        *,
        on: Names,
        returns: ContractLike,
        miss: Miss = "null",
        batch_size: int = 1000,
        timeout: float | None = 60,
        retries: int = 3,
        **options: Unpack[Options],
    ) -> "Flow[Any]":
        """Adds the columns of `returns` from a table, or from a function that maps a list of keys to their records."""

        def step() -> Lookup:
            _choose(miss, Miss)
            answerer = self.graph.connector(id, using, Source) if isinstance(using, Source) else using
            return Lookup(answerer, _keys(on), contract_of(returns), miss, batch_size, timeout, retries)

        return self._then(id, step, options)

    def join(
        self,
        id: str,
        right: "Flow[Any]",
        *,
        on: Names,
        how: How = "left",
        take: Names | None = None,
        many: bool = False,
        **labels: Unpack[Labels],
    ) -> "Flow[Any]":
        """Adds the columns of the right record with the same key: all but the key, or those of `take`."""

        def step() -> Join:
            _choose(how, How)
            return Join(_keys(on), how, None if take is None else _pairs(take), many)

        return self.graph.add(id, step, [self, right], **labels)

    @overload
    def group_by(
        self, id: str, returns: type[R], *, by: Names, aggregates: Mapping[str, str], **labels: Unpack[Labels]
    ) -> "Flow[R]": ...
    @overload
    def group_by(
        self,
        id: str,
        returns: Classless | None = None,
        *,
        by: Names,
        aggregates: Mapping[str, str],
        **labels: Unpack[Labels],
    ) -> "Flow[Any]": ...
    def group_by(
        self, id: str, returns: Any = None, *, by: Names, aggregates: Mapping[str, str], **labels: Unpack[Labels]
    ) -> "Flow[Any]":
        """One record for each group. `by` names columns, or maps new names to SQL, as `aggregates` does."""
        keys = by if isinstance(by, Mapping) else {name: quote(name) for name in _pairs(by)}
        return self.graph.add(
            id,
            lambda: GroupBy(self._sql(keys), self._sql(aggregates), contract=contract_if_any(returns)),
            [self],
            **labels,
        )

    def guard(
        self,
        id: str,
        *,
        mode: GuardMode = "per-record",
        max_count: int | None = None,
        max_share: float | None = None,
        discard: bool = False,
        include_raw_in_report: bool = False,
        guard_snapshots: bool = False,
        **labels: Unpack[Labels],
    ) -> "tuple[Flow[T], CatchFlow]":
        """Returns the same records, now protected, and the envelopes of those that fail anywhere below."""

        def step() -> Guard:
            _choose(mode, GuardMode)
            budget = Budget(0) if mode == "circuit-breaker" else Budget(max_count, max_share)
            return Guard(GuardPolicy(mode, budget, discard, include_raw_in_report, guard_snapshots))

        main = self.graph.add(id, step, [self], **labels)
        caught = CatchFlow(self.graph, Outlet(main.id, catch=True), None, main.guards, catching=True)
        return replace(main, guards=(*main.guards, main.id)), caught

    def sink(self, id: str, connector: Sink, **options: Unpack[Options]) -> Node:
        """Writes the records: all of them, less any that the sink refuses, or none."""

        def step() -> Write:
            sink = self.graph.connector(id, connector, Sink)
            return Write(sink.for_failed_records() if self.catching else sink)

        return self.graph.draft.nodes[self._then(id, step, options).id]

    def discard(self) -> None:
        """Says that nothing needs these records, as with an unused port."""
        self.graph.draft.discarded.add(self.outlet)

    def _then(self, id: str, step: Callable[[], Step], options: Options) -> "Flow[Any]":
        return self.graph.add(id, step, [self], **options)

    def _sql(self, expressions: Mapping[str, str]) -> dict[str, Sql]:
        if not isinstance(expressions, Mapping):
            raise ConfigError("It needs a dict from column names to SQL. For Python, use apply.")
        return {name: expression(text, self.graph.variables) for name, text in expressions.items()}


@dataclass(frozen=True, eq=False, repr=False)
class CatchFlow(Flow[DeadLetter]):
    """The envelopes that a guard has caught."""

    def log(self, id: str, *, cap: int = 100, **labels: Unpack[Labels]) -> "CatchFlow":
        """Logs where and why each error arose, without values: up to `cap` of them, then a count."""
        return replace(self, outlet=self.graph.add(id, lambda: Log(cap), [self], **labels).outlet)

    def born_in(self, id: str, *nodes: Node | Flow[Any] | str, **labels: Unpack[Labels]) -> "CatchFlow":
        """Keeps the errors that arose in these nodes."""
        origins = tuple(self.graph.id_of(node) if isinstance(node, str) else node.id for node in nodes)
        return replace(self, outlet=self.graph.add(id, lambda: BornIn(origins), [self], **labels).outlet)

    @overload
    def restore(self, id: str, contract: type[R], **options: Unpack[Options]) -> Flow[R]: ...
    @overload
    def restore(self, id: str, contract: Classless, **options: Unpack[Options]) -> Flow[Any]: ...
    def restore(self, id: str, contract: Any, **options: Unpack[Options]) -> Flow[Any]:
        """Turns each envelope back into the record that failed, and holds that to the contract."""
        return self._then(id, lambda: Restore(contract=contract_of(contract)), options)


def _pairs(names: Names) -> dict[str, str]:
    if isinstance(names, Mapping):
        return dict(names)
    return {name: name for name in ([names] if isinstance(names, str) else names)}


def _keys(on: Names) -> dict[str, str]:
    if not on:
        raise ConfigError("It needs a key.")
    return _pairs(on)


def _choose(value: str, choices: object) -> None:
    if value not in get_args(choices):
        raise ConfigError(f'"{value}" is not a valid choice. {nearest(value, get_args(choices))}')
