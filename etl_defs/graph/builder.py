"""The graph that a pipeline's function fills with nodes."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, Unpack, overload

from etl_defs.connectors.base import Connector, Sink, Source
from etl_defs.connectors.secrets import is_secret
from etl_defs.connectors.settings import Param
from etl_defs.contracts import ContractLike
from etl_defs.database import Database
from etl_defs.errors import ConfigError, nearest
from etl_defs.graph import fragments
from etl_defs.graph.flow import Flow, Labels, Options
from etl_defs.graph.rules import finished
from etl_defs.nodes.query import Query
from etl_defs.nodes.source import Read
from etl_defs.nodes.union import Union
from etl_defs.plan.failures import DeadLetterSink
from etl_defs.plan.matching import check_fit, contract_if_any
from etl_defs.plan.model import Instance, Node, Outlet, Plan, Variable
from etl_defs.plan.params import PARAM_TYPES, checked_value, set_variable
from etl_defs.plan.step import Step
from etl_defs.sql import Columns

T = TypeVar("T")
C = TypeVar("C", bound=Connector)

PLAIN_NAME = re.compile(r"\w[\w.-]*")
_REQUIRED: Any = object()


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
    def __init__(self, draft: Draft, instance: str | None = None) -> None:
        self.draft = draft
        self.instance = instance
        self.variables: dict[str, str] = {}
        """Each parameter that SQL may name here, with its key among the plan's variables."""

    def param(self, name: str, type: type[T], default: T | None = _REQUIRED, *, help: str = "") -> Param[T]:
        """Declares a parameter of the run, which is required unless it has a default. SQL reads it as `$name`."""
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

    def source(self, id: str, connector: Source, **options: Unpack[Options]) -> Flow[Any]:
        """Reads records. A contract straight below it tells a file's reader which header to look for."""
        return self.add(id, lambda: Read(self.connector(id, connector, Source)), [], **options)

    def union(self, id: str, *flows: Flow[T], **labels: Unpack[Labels]) -> Flow[T]:
        """All records of all flows. Columns are matched by name, and are null where a flow lacks them."""
        if len(flows) < 2:
            raise ConfigError(f'Node "{self.id_of(id)}": a union needs two flows or more, each as an argument.')
        return self.add(id, Union, flows, **labels)

    @overload
    def query(
        self, id: str, sql: str, tables: Mapping[str, Flow[Any]], returns: type[T], **labels: Unpack[Labels]
    ) -> Flow[T]: ...
    @overload
    def query(
        self,
        id: str,
        sql: str,
        tables: Mapping[str, Flow[Any]],
        returns: ContractLike | None = None,
        **labels: Unpack[Labels],
    ) -> Flow[Any]: ...
    def query(
        self, id: str, sql: str, tables: Mapping[str, Flow[Any]], returns: Any = None, **labels: Unpack[Labels]
    ) -> Flow[Any]:
        """One `SELECT` over whole flows, which it knows by their names in `tables`."""

        def step() -> Query:
            if not tables:
                raise ConfigError("A query needs a flow to read.")
            statement = fragments.statement(sql, self.variables)
            return Query(statement, tuple(tables), contract=contract_if_any(returns))

        return self.add(id, step, list(tables.values()), **labels)

    def add(
        self, id: str, make: Callable[[], Step], inputs: Sequence[Flow[Any]], **options: Unpack[Options]
    ) -> Flow[Any]:
        """Adds a node. Whatever is wrong with it, also while `make` builds its step, is told with its id."""
        with self._blaming(id):
            for option in options.keys() - Options.__annotations__.keys():
                raise ConfigError(f'There is no option "{option}". {nearest(option, Options.__annotations__)}')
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
                name=options.get("name") or (step.connector and step.connector.table) or self.id_of(id),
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

    @contextmanager
    def _blaming(self, id: str) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            raise ConfigError(f'Node "{self.id_of(id)}": {error.message}') from None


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
