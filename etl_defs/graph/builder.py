"""The `Graph` that a pipeline's function fills with nodes, and the `Flow` of records between them.

Each kind of node is registered here, as the method that adds it.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Literal, TypeAlias, TypedDict, TypeVar, Unpack, get_args, overload

from etl_defs.connectors.base import Connector, Sink, Source
from etl_defs.connectors.secrets import is_secret
from etl_defs.connectors.settings import Param, params_in, variables_in
from etl_defs.contracts import ContractLike, Schema, TableSchema
from etl_defs.contracts.frontends import PanderaSchema
from etl_defs.database import BATCH_ROWS, Database
from etl_defs.errors import ConfigError, blaming, check_known, nearest
from etl_defs.graph.rules import finished
from etl_defs.nodes.apply import Apply
from etl_defs.nodes.apply_batch import ApplyBatch
from etl_defs.nodes.born_in import BornIn
from etl_defs.nodes.explode import Explode
from etl_defs.nodes.filter import Filter
from etl_defs.nodes.group_by import GroupBy
from etl_defs.nodes.guard import Guard
from etl_defs.nodes.join import Join
from etl_defs.nodes.latest import Latest
from etl_defs.nodes.log import Log
from etl_defs.nodes.lookup import Lookup
from etl_defs.nodes.map import Map
from etl_defs.nodes.query import Query
from etl_defs.nodes.restore import Restore
from etl_defs.nodes.sink import Write
from etl_defs.nodes.source import Read
from etl_defs.nodes.union import Union
from etl_defs.nodes.validate import Validate
from etl_defs.plan.failures import Budget, DeadLetter, DeadLetterSink, GuardMode, GuardPolicy
from etl_defs.plan.matching import check_fit, contract_if_any, contract_of
from etl_defs.plan.model import Instance, Node, Outlet, Plan, Variable
from etl_defs.plan.params import PARAM_TYPES, checked_value, set_variable
from etl_defs.plan.step import Step
from etl_defs.sql import Columns, literal, quote
from etl_defs.sql.authored import Sql, explained
from etl_defs.sql.parameters import replace_parameters
from etl_defs.sql.tree import parse_expression, parse_query

T = TypeVar("T", covariant=True)
R = TypeVar("R")
C = TypeVar("C", bound=Connector)

PLAIN_NAME = re.compile(r"\w[\w.-]*")
_REQUIRED: Any = object()

Names: TypeAlias = str | Sequence[str] | Mapping[str, str]
"""One column, several, or a mapping where two sides differ."""
Classless: TypeAlias = PanderaSchema | TableSchema | Mapping[str, Any] | Schema
"""A contract that gives a flow no type for a type checker to follow."""
How: TypeAlias = Literal["left", "inner"]
Miss: TypeAlias = Literal["null", "fail"]


class Labels(TypedDict, total=False):
    """The options that every node takes.

    Attributes:
        purpose: One line for the node's page and its op in Dagster.
        name: What reports call it. By default, its connector's table or else its id.
        write_report: A function `(ctx, stats)` that returns the node's entry in the report's `nodeReports`.
    """

    purpose: str
    name: str
    write_report: Callable[..., Any]


class Options(Labels, total=False):
    """The options of a node that can fail a single record.

    Attributes:
        dead_letter: Takes the envelopes of the records that fail here. A `DeadLetterSink` adds a budget.
    """

    dead_letter: Sink | DeadLetterSink | None


@dataclass
class Draft:
    """What a graph and the sub-pipelines inside it have declared so far."""

    db: Database
    replacements: dict[str, Connector]
    nodes: dict[str, Node] = field(default_factory=dict)
    ids: set[str] = field(default_factory=set)
    instances: dict[str, Instance] = field(default_factory=dict)
    params: dict[str, Param[Any]] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    discarded: set[Outlet] = field(default_factory=set)

    def plan(self, name: str, record_ids: bool) -> Plan:
        plan = Plan(name, self.nodes, self.instances, self.params, self.variables, record_ids)
        for id in self.replacements:
            raise ConfigError(f'No node "{id}" has a connector to replace. {nearest(id, dict(plan.connectors()))}')
        return finished(plan, self.discarded)


class Graph:
    """What a pipeline's function adds its nodes to.

    It declares parameters and sources, and brings flows together. All other nodes are methods of `Flow`. Bad
    wiring raises a `ConfigError` that names the node.

    Example:
        >>> @pipeline("copy")
        ... def copy(g: Graph) -> None:
        ...     g.source("read", FileSource("in.csv")).sink("write", FileSink("out.parquet"))
    """

    def __init__(self, draft: Draft, instance: str | None = None) -> None:
        self.draft = draft
        self.instance = instance
        self.variables: dict[str, str] = {}
        """Each parameter that SQL may name here, with its key among the plan's variables."""

    def param(self, name: str, type: type[R], default: R | None = _REQUIRED, *, help: str = "") -> Param[R]:
        """Declares a parameter of the run.

        It has no value while the graph is built. SQL reads it as `$name`, Python from `ctx.params`, and a
        connector's setting may hold the returned `Param`.

        Args:
            name: An identifier that does not sound like a secret, since parameters are stored with the run.
            type: `str`, `int`, `float`, `bool`, `Decimal`, `date`, `datetime`, `Path`, `list[str]` or
                `dict[str, str]`.
            default: Without one, the parameter is required.
            help: One line for its page and the Launchpad.

        Raises:
            ConfigError: The name is taken, or the default is not of the type.

        Example:
            >>> day = g.param("day", date)
            >>> g.source("read", FileSource(f"in/{day}.csv"))
        """
        if self.instance:
            raise ConfigError("A sub-pipeline's parameters are those of its function.")
        if not name.isidentifier() or name.lower() in map(str.lower, self.draft.params):
            raise ConfigError(f'The parameter name "{name}" is taken, or is not a plain name.')
        if is_secret(name):
            raise ConfigError(
                f'Parameters are stored with the run, so "{name}" cannot be one. Use Env("{name.upper()}").'
            )
        param = Param(name, type, default is _REQUIRED, None, help)
        self.declare(name, type, param)
        if not param.required:
            param = replace(param, default=checked_value(param, default))
        self.draft.params[name] = param
        return param

    def source(self, id: str, connector: Source, **options: Unpack[Options]) -> "Flow[Any]":
        """Reads records.

        A contract straight below it tells a file's reader which header to look for.

        Args:
            id: The node's id, which is unique in its graph.
            connector: Where the records come from.
            **options: `dead_letter`, `purpose`, `name` and `write_report`. See `Options`.

        Example:
            >>> orders = g.source("orders", FileSource("orders/*.csv"))
        """
        return self.add(id, lambda: Read(self.connector(id, connector, Source)), [], **options)

    def union(self, id: str, *flows: "Flow[R]", **labels: Unpack[Labels]) -> "Flow[R]":
        """Passes on all records of all flows.

        Columns are matched by name, and are null where a flow lacks them.

        Args:
            id: The node's id, which is unique in its graph.
            *flows: Two flows or more.
            **labels: `purpose`, `name` and `write_report`. See `Labels`.

        Raises:
            ConfigError: A column has different types in two flows. Integers and decimals do go together.

        Example:
            >>> g.union("all", web_orders, shop_orders)
        """
        if len(flows) < 2:
            raise ConfigError(f'Node "{self.id_of(id)}": a union needs two flows or more, each as an argument.')
        return self.add(id, Union, flows, **labels)

    @overload
    def query(
        self, id: str, sql: str, tables: "Mapping[str, Flow[Any]]", returns: type[R], **labels: Unpack[Labels]
    ) -> "Flow[R]": ...
    @overload
    def query(
        self,
        id: str,
        sql: str,
        tables: "Mapping[str, Flow[Any]]",
        returns: ContractLike | None = None,
        **labels: Unpack[Labels],
    ) -> "Flow[Any]": ...
    def query(
        self, id: str, sql: str, tables: "Mapping[str, Flow[Any]]", returns: Any = None, **labels: Unpack[Labels]
    ) -> "Flow[Any]":
        """Runs one `SELECT` over whole flows.

        It cannot set one record aside: if it fails, the run fails.

        Args:
            id: The node's id, which is unique in its graph.
            sql: The query, in DuckDB's SQL.
            tables: The flows that it reads, by the names that it calls them.
            returns: A contract that its whole result must meet.
            **labels: `purpose`, `name` and `write_report`. See `Labels`.

        Example:
            >>> g.query("top", "FROM o ORDER BY amount DESC LIMIT 10", {"o": orders})
        """

        def step() -> Query:
            if not tables:
                raise ConfigError("A query needs a flow to read.")
            return Query(_statement(sql, self.variables), tuple(tables), contract=contract_if_any(returns))

        return self.add(id, step, list(tables.values()), **labels)

    def add(
        self, id: str, make: Callable[[], Step], inputs: "Sequence[Flow[Any]]", **options: Unpack[Options]
    ) -> "Flow[Any]":
        """Adds a node. Whatever is wrong with it, also while `make` builds its step, is told with its id."""
        with self._blaming(id):
            check_known("option", options, Options.__annotations__)
            self._claim(id)
            for flow in inputs:
                if not isinstance(flow, Flow):
                    raise ConfigError(f"Its input must be a flow, not a {type(flow).__name__}.")
                if flow.graph is not self:
                    raise ConfigError(
                        f'"{flow.id}" is in another graph. Only its input and ports cross a sub-pipeline.'
                    )
            step = make()
            followed = step.followed(inputs)
            node = Node(
                id=self.id_of(id),
                name=options.get("name") or (step.connector and step.connector.default_name) or self.id_of(id),
                purpose=options.get("purpose") or step.purpose,
                step=step,
                inputs=tuple(flow.outlet for flow in inputs),
                columns=self._columns(step, [flow.columns for flow in inputs]),
                guards=_common_guards(followed),
                catching=step.final or (bool(followed) and all(flow.catching for flow in followed)),
                instance=self.instance,
                dead_letter=self._dead_letter(id, step, options.get("dead_letter")),
                write_report=options.get("write_report"),
            )
        self.draft.nodes[node.id] = node
        return Flow(self, Outlet(node.id), node.columns, node.guards, node.catching)

    def id_of(self, id: str) -> str:
        return f"{self.instance}/{id}" if self.instance else id

    def declare(self, name: str, type_: type, value: object) -> None:
        """Lets SQL name a value, or a parameter of the run, as `$name`."""
        if type_ not in PARAM_TYPES:
            kinds = ", ".join(kind.__name__ for kind in PARAM_TYPES)
            raise ConfigError(f'The type of the parameter "{name}" must be one of {kinds}.')
        key = self.variables[name] = f"param {len(self.draft.variables)}"
        self.draft.variables[key] = Variable(type_, value)
        set_variable(self.draft.db, key, type_, PARAM_TYPES[type_].sample if isinstance(value, Param) else value)

    def connector(self, id: str, declared: Connector, kind: type[C]) -> C:
        """The connector of a node, which a test may have replaced."""
        connector = self.draft.replacements.pop(self.id_of(id), declared)
        if not isinstance(connector, kind):
            given = (
                f"the class {connector.__name__}" if isinstance(connector, type) else f"a {type(connector).__name__}"
            )
            raise ConfigError(f"It needs a {kind.__name__.lower()}, not {given}.")
        return connector

    def _claim(self, id: str) -> None:
        if not PLAIN_NAME.fullmatch(id):
            raise ConfigError("An id has letters, digits, dots, hyphens and underscores only.")
        if self.id_of(id) in self.draft.ids:
            raise ConfigError(f'The id "{self.id_of(id)}" is used twice.')
        self.draft.ids.add(self.id_of(id))

    def _columns(self, step: Step, inputs: Sequence[Columns | None]) -> Columns | None:
        known = [columns for columns in inputs if columns is not None]
        shape = step.shape(self.draft.db, known) if len(known) == len(inputs) else None
        if step.contract and shape is not None:
            check_fit(step.contract, shape)
        return step.contract.types if step.contract else shape

    def _dead_letter(self, id: str, step: Step, given: Sink | DeadLetterSink | None) -> DeadLetterSink | None:
        if given is None:
            return None
        if not step.isolates:
            raise ConfigError("It cannot fail a single record, so it takes no dead-letter sink. Put a guard above it.")
        declared = given if isinstance(given, DeadLetterSink) else DeadLetterSink(f"{id}-dead-letter", given)
        self._claim(declared.id)
        sink = self.connector(declared.id, declared.sink, Sink)
        return replace(declared, id=self.id_of(declared.id), sink=sink.for_failed_records())

    def _blaming(self, id: str) -> AbstractContextManager[None]:
        return blaming(f'Node "{self.id_of(id)}"')


@dataclass(frozen=True, eq=False, repr=False)
class Flow(Generic[T]):
    """The records that come out of a node.

    Each method adds a node that reads the flow, and returns that node's flow. A flow may feed several nodes,
    and must feed at least one unless you `discard` it. `Flow[Order]` holds records that meet the contract
    `Order`.

    Example:
        >>> valid = g.source("read", FileSource("orders.csv")).validate("valid", Order)
        >>> valid.filter("large", "amount > 100").sink("save", FileSink("large.parquet"))
    """

    graph: Graph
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
        """Converts each record to a contract's types, and fails those that break its rules.

        Only the contract's columns are passed on. Of records that share a unique key, the first passes.

        Args:
            id: The node's id, which is unique in its graph.
            contract: A pydantic model, a pandera model or a Table Schema.
            **options: `dead_letter`, `purpose`, `name` and `write_report`. See `Options`.

        Example:
            >>> rows.validate("valid", Order, dead_letter=FileSink("rejected.parquet"))
        """
        return self._then(id, lambda: Validate(contract=contract_of(contract)), options)

    def map(self, id: str, columns: Mapping[str, str], *, drop: Names = (), **options: Unpack[Options]) -> "Flow[Any]":
        """Adds or replaces columns. A record fails if an expression fails on it.

        Args:
            id: The node's id, which is unique in its graph.
            columns: A SQL expression for each column. Each sees the record as it came in.
            drop: The columns to remove.
            **options: `dead_letter`, `purpose`, `name` and `write_report`. See `Options`.

        Example:
            >>> orders.map("price", {"each": "round(amount / quantity, 2)"}, drop="note")
        """
        return self._then(id, lambda: Map(self._sql(columns), tuple(_pairs(drop))), options)

    def filter(self, id: str, condition: str, **options: Unpack[Options]) -> "Flow[T]":
        """Keeps the records for which a condition is true, and counts the others as filtered.

        Args:
            id: The node's id, which is unique in its graph.
            condition: A SQL expression that gives true, false or null.
            **options: `dead_letter`, `purpose`, `name` and `write_report`. See `Options`.

        Example:
            >>> orders.filter("recent", "created_at >= $since")
        """
        return self._then(id, lambda: Filter(_expression(condition, self.graph.variables)), options)

    def latest(
        self, id: str, *, key: str | Sequence[str], by: str | Sequence[str], **labels: Unpack[Labels]
    ) -> "Flow[T]":
        """Keeps each key's newest record, and counts the others as filtered.

        A record with a null in its key is always kept. Of records that tie, the last is.

        Args:
            id: The node's id, which is unique in its graph.
            key: The column or columns that identify a thing.
            by: The column or columns whose values are greatest in the newest record. A null is the oldest.
            **labels: `purpose`, `name` and `write_report`. See `Labels`.

        Example:
            >>> changes.latest("newest", key="order_id", by="updated_at")
        """
        return self.graph.add(id, lambda: Latest(tuple(_pairs(key)), tuple(_pairs(by))), [self], **labels)

    def explode(self, id: str, column: str, *, position: str | None = None, **options: Unpack[Options]) -> "Flow[Any]":
        """Makes a record of each item of a list. Each keeps the other columns, the line and the lineage.

        A record whose list is empty or null counts as filtered. One whose text is no JSON array fails.

        Args:
            id: The node's id, which is unique in its graph.
            column: A list, or a JSON array. In the new records it holds the item.
            position: The name of a new column, for the item's place in its list, from 1.
            **options: `dead_letter`, `purpose`, `name` and `write_report`. See `Options`.

        Example:
            >>> orders.explode("lines", "items", position="line").map("flat", {"sku": "items.sku"}, drop="items")
        """
        return self._then(id, lambda: Explode(column, position), options)

    def apply(
        self, id: str, function: Callable[..., Any], returns: ContractLike | None = None, **options: Unpack[Options]
    ) -> "Flow[Any]":
        """Calls a Python function with each record.

        Args:
            id: The node's id, which is unique in its graph.
            function: Takes the record as a dict, and a `Context` if it has a parameter `ctx`. It returns a dict
                or a pydantic model, or None to filter the record out. Raising an `EtlError` fails the record,
                and any other exception fails the run.
            returns: A contract for the results. Without one, the columns below are unknown until the run.
            **options: `dead_letter`, `purpose`, `name` and `write_report`. See `Options`.

        Raises:
            ConfigError: The function has no `return`.

        Example:
            >>> orders.apply("tag", lambda order: {**order, "rush": is_rush(order)})
        """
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
        """Calls a Python function with each Arrow batch. Line numbers and lineage end here.

        Args:
            id: The node's id, which is unique in its graph.
            function: Takes a `pyarrow.RecordBatch`, and a `Context` if it has a parameter `ctx`. It returns a
                batch or a table. If it raises an `EtlError`, it is called again with halves of the batch until
                the records to blame are found.
            returns: A contract for the results.
            batch_size: The most records in one batch.
            **options: `dead_letter`, `purpose`, `name` and `write_report`. See `Options`.

        Raises:
            ConfigError: The function has no `return`.

        Example:
            >>> orders.apply_batch("score", lambda batch: batch.append_column("score", predict(batch)))
        """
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
        """Adds columns by key, from a table or a function. Each distinct key is asked for once.

        Args:
            id: The node's id, which is unique in its graph.
            using: A source, or a function from a list of keys to a dict of records by key. A key of several
                columns is a tuple. To fail one key, map it to an `EtlError`.
            on: The key's columns, or a mapping from ours to the table's.
            returns: A contract with the columns to add.
            miss: For a key without an answer, "null" adds nulls and "fail" fails the record.
            batch_size: The most keys in one call of the function.
            timeout: The seconds that one call may take, or None for no limit.
            retries: How often a call is repeated after a timeout or a connection error.
            **options: `dead_letter`, `purpose`, `name` and `write_report`. See `Options`.

        Example:
            >>> payments.lookup("rate", fetch_rates, on="currency", returns=Rate, miss="fail")
        """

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
        """Adds the columns of the right record that has the same key.

        A null key matches nothing, and the order of the records is not kept.

        Args:
            id: The node's id, which is unique in its graph.
            right: The other flow. It is held in memory, so make it the smaller one.
            on: The key's columns, or a mapping from the left names to the right ones.
            how: For a record without a match, "left" adds nulls and "inner" filters it out.
            take: The right columns to add, or a mapping from new names to theirs. By default, all but the key.
            many: Allows several matches for one record. Otherwise a repeated key on the right fails the run.
            **labels: `purpose`, `name` and `write_report`. See `Labels`.

        Raises:
            ConfigError: The keys differ in type, or both sides have a column of the same name.

        Example:
            >>> orders.join("enrich", customers, on="customer_id", take={"customer": "name"})
        """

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
        """Makes one record for each group, in the order of the keys.

        It cannot set one record aside: if it fails, the run fails.

        Args:
            id: The node's id, which is unique in its graph.
            returns: A contract that all groups must meet.
            by: The key's columns, or a SQL expression for each of them. Empty for one group of all records.
            aggregates: A SQL aggregate for each further column.
            **labels: `purpose`, `name` and `write_report`. See `Labels`.

        Example:
            >>> orders.group_by("totals", by="tier", aggregates={"total": "sum(amount)"})
        """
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
        """Catches the records that fail anywhere below, unless their node has a dead-letter sink.

        Args:
            id: The node's id, which is unique in its graph.
            mode: "circuit-breaker" hands on the first envelope only, and fails the run.
            max_count: If more records are caught, their envelopes are written and the run fails.
            max_share: The same for a share of the records that enter the guard, from 0 to 1.
            discard: Allows a catch branch that may lose envelopes.
            include_raw_in_report: Puts the first 100 caught records into the report.
            guard_snapshots: Adds to each envelope the records that led to it, as they entered the guard.
            **labels: `purpose`, `name` and `write_report`. See `Labels`.

        Returns:
            The same records, now guarded, and the envelopes of those that fail.

        Example:
            >>> guarded, caught = orders.guard("guard", max_share=0.01)
            >>> caught.sink("errors", FileSink("caught.parquet"))
        """

        def step() -> Guard:
            _choose(mode, GuardMode)
            budget = Budget(0) if mode == "circuit-breaker" else Budget(max_count, max_share)
            return Guard(GuardPolicy(mode, budget, discard, include_raw_in_report, guard_snapshots))

        main = self.graph.add(id, step, [self], **labels)
        caught = CatchFlow(self.graph, Outlet(main.id, catch=True), None, main.guards, catching=True)
        return replace(main, guards=(*main.guards, main.id)), caught

    def sink(self, id: str, connector: Sink, **options: Unpack[Options]) -> Node:
        """Writes the records: all of them, less any that the sink refuses, or none.

        It commits only when the graph's other nodes have finished, so a run that fails there changes no output.

        Args:
            id: The node's id, which is unique in its graph.
            connector: Where the records go.
            **options: `dead_letter`, `purpose`, `name` and `write_report`. See `Options`.

        Returns:
            The node, which `CatchFlow.born_in` can name.

        Example:
            >>> orders.sink("save", DatabaseSink(Env("DW_URL"), "orders", mode="upsert", key="order_id"))
        """

        def step() -> Write:
            sink = self.graph.connector(id, connector, Sink)
            return Write(sink.for_failed_records() if self.catching else sink)

        return self.graph.draft.nodes[self._then(id, step, options).id]

    def discard(self) -> None:
        """Says that nothing needs these records, as with an unused port.

        Example:
            >>> split(readings).too_high.discard()
        """
        self.graph.draft.discarded.add(self.outlet)

    def _then(self, id: str, step: Callable[[], Step], options: Options) -> "Flow[Any]":
        return self.graph.add(id, step, [self], **options)

    def _sql(self, expressions: Mapping[str, str]) -> dict[str, Sql]:
        if not isinstance(expressions, Mapping):
            raise ConfigError("It needs a dict from column names to SQL. For Python, use apply.")
        return {name: _expression(text, self.graph.variables) for name, text in expressions.items()}


@dataclass(frozen=True, eq=False, repr=False)
class CatchFlow(Flow[DeadLetter]):
    """The envelopes that a guard has caught. Each is a `DeadLetter`.

    Example:
        >>> guarded, caught = orders.guard("guard")
        >>> caught.log("log").sink("errors", FileSink("caught.parquet"))
    """

    def log(self, id: str, *, cap: int = 100, **labels: Unpack[Labels]) -> "CatchFlow":
        """Logs where and why each error arose, without values, and passes the envelopes on.

        Args:
            id: The node's id, which is unique in its graph.
            cap: How many errors get a line. The others are counted.
            **labels: `purpose`, `name` and `write_report`. See `Labels`.

        Example:
            >>> caught.log("log", cap=10)
        """
        return replace(self, outlet=self.graph.add(id, lambda: Log(cap), [self], **labels).outlet)

    def born_in(self, id: str, *nodes: Node | Flow[Any] | str, **labels: Unpack[Labels]) -> "CatchFlow":
        """Keeps the envelopes of the errors that arose in certain nodes.

        Args:
            id: The node's id, which is unique in its graph.
            *nodes: Each as its id, its flow, or what `sink` returned.
            **labels: `purpose`, `name` and `write_report`. See `Labels`.

        Example:
            >>> caught.born_in("refused", "save")
        """
        origins = tuple(self.graph.id_of(node) if isinstance(node, str) else node.id for node in nodes)
        return replace(self, outlet=self.graph.add(id, lambda: BornIn(origins), [self], **labels).outlet)

    @overload
    def restore(self, id: str, contract: type[R], **options: Unpack[Options]) -> Flow[R]: ...
    @overload
    def restore(self, id: str, contract: Classless, **options: Unpack[Options]) -> Flow[Any]: ...
    def restore(self, id: str, contract: Any, **options: Unpack[Options]) -> Flow[Any]:
        """Turns each envelope back into the record that failed. One without a record is filtered out.

        Args:
            id: The node's id, which is unique in its graph.
            contract: What the restored records are held to.
            **options: `dead_letter`, `purpose`, `name` and `write_report`. See `Options`.

        Example:
            >>> caught.restore("again", Order).sink("fallback", FileSink("fallback.parquet"))
        """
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


def _common_guards(flows: Sequence[Flow[Any]]) -> tuple[str, ...]:
    common = []
    for guards in zip(*(flow.guards for flow in flows), strict=False):
        if len(set(guards)) > 1:
            break
        common.append(guards[0])
    if not common and any(flow.guards for flow in flows):
        guarded = next(flow for flow in flows if flow.guards)
        raise ConfigError(
            f'"{guarded.id}" is under the guard "{guarded.guards[0]}", but not all other inputs are, '
            "so its errors would have no one place to go. Put one guard above them all, or below this node."
        )
    return tuple(common)


def _expression(text: str, variables: Mapping[str, str]) -> Sql:
    code = _with_variables(text, variables)
    with explained(text, {}):
        parse_expression(code)
    return Sql(text, f"({code})")


def _statement(text: str, variables: Mapping[str, str]) -> Sql:
    code = _with_variables(text, variables)
    with explained(text, {}):
        if not parse_query(code):
            raise ConfigError("A query must be exactly one SELECT.")
    return Sql(text, f"({code})")


def _with_variables(text: str, variables: Mapping[str, str]) -> str:
    if not isinstance(text, str):
        raise ConfigError(f"It needs SQL as text, not a {type(text).__name__}. For Python, use apply.")

    def variable(name: str) -> str:
        check_known("parameter", [name], variables)
        return f"getvariable({literal(variables[name])})"

    if references := params_in(text) + variables_in(text):
        raise ConfigError(
            f"An f-string cannot put {references[0]} into SQL. Write a parameter as $name, without quotes."
        )
    return replace_parameters(text, variable)
