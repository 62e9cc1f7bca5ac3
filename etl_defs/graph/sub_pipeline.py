"""A reusable piece of graph, with a contract at its input and at each of its ports."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Concatenate,
    Generic,
    NoReturn,
    ParamSpec,
    Self,
    TypeVar,
    Union,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
)

from etl_defs.connectors.custom import Item
from etl_defs.connectors.memory import MemorySink, MemorySource
from etl_defs.connectors.settings import Param
from etl_defs.contracts import Schema
from etl_defs.errors import ConfigError, nearest
from etl_defs.graph.builder import Flow, Graph, Options
from etl_defs.graph.pipeline import About, AboutOptions, Pipeline, check_name
from etl_defs.nodes.validate import Validate
from etl_defs.plan.matching import contract_of
from etl_defs.plan.model import Instance
from etl_defs.plan.params import PARAM_TYPES, checked_value

In = TypeVar("In")
Ports = TypeVar("Ports")
P = ParamSpec("P")


@dataclass(frozen=True)
class Signature:
    """What a sub-pipeline's annotations declare."""

    input: Schema
    params: Mapping[str, Param[Any]]
    ports: Mapping[str, Schema]
    ports_type: type


@dataclass(frozen=True)
class SubPipeline(Generic[In, P, Ports]):
    """A reusable piece of graph, as `@sub_pipeline` makes it.

    Call it with a flow and its parameters to add an instance, and get the instance's ports. The instance's
    id is the sub-pipeline's name, unless `instance` gives another.

    Example:
        >>> low, too_high = split(readings, limit=5)
    """

    name: str
    declare: Callable[Concatenate[Flow[In], P], Ports]
    about: About
    id: str | None = None
    options: Options | None = None

    def instance(self, id: str, **options: Unpack[Options]) -> Self:
        """The sub-pipeline under another id, for using it twice in one graph.

        Args:
            id: The instance's id, and that of the node which validates its input.
            **options: `dead_letter`, `purpose`, `name` and `write_report` of that node.

        Example:
            >>> split.instance("night")(readings, limit=3)
        """
        return replace(self, id=id, options=options)

    @cached_property
    def signature(self) -> Signature:
        hints = get_type_hints(self.declare, include_extras=True)
        first, *others = inspect.signature(self.declare).parameters.values()
        ports = get_type_hints(hints["return"], include_extras=True) if isinstance(hints.get("return"), type) else {}
        if not ports:
            raise ConfigError(f'The sub-pipeline "{self.name}" must return a NamedTuple of flows, its ports.')
        return Signature(
            input=self._contract(first.name, hints.get(first.name)),
            params={other.name: self._param(other, hints.get(other.name)) for other in others},
            ports={name: self._contract(name, hint) for name, hint in ports.items()},
            ports_type=hints["return"],
        )

    def __call__(self, flow: Flow[In], /, *args: P.args, **kwargs: P.kwargs) -> Ports:
        outer, signature = flow.graph, self.signature
        self._refuse_recursion(outer)
        options: Options = {"purpose": self.about.purpose, **(self.options or {})}
        entry = outer.add(
            self.id or self.name, lambda: Validate(boundary="input", contract=signature.input), [flow], **options
        )
        draft, inner = outer.draft, Graph(outer.draft, entry.id)
        draft.nodes[entry.id] = replace(draft.nodes[entry.id], instance=entry.id)

        values = self._values(entry.id, args, kwargs)
        for name, value in values.items():
            inner.declare(name, signature.params[name].type, value)
        ports = {port_name(name): inner.id_of(port_name(name)) for name in signature.ports}
        purpose = draft.nodes[entry.id].purpose
        draft.instances[entry.id] = Instance(entry.id, self.name, purpose, values, ports, outer.instance)

        returned = self.declare(replace(entry, graph=inner), **values)  # type: ignore[call-arg]
        if not isinstance(returned, signature.ports_type):
            raise ConfigError(f'The sub-pipeline "{self.name}" must return {signature.ports_type.__name__}.')
        flows = {
            name: _port(inner, name, contract, getattr(returned, name)) for name, contract in signature.ports.items()
        }
        ported: Ports = _explaining(signature.ports_type, entry.id, list(flows))(
            **{name: replace(port, graph=outer) for name, port in flows.items()}
        )
        return ported

    def _values(self, id: str, args: tuple[object, ...], kwargs: Mapping[str, object]) -> dict[str, Any]:
        params = self.signature.params
        if len(args) > len(params):
            raise ConfigError(f'Node "{id}": {self.name} has only {len(params)} parameters.')
        given = {**dict(zip(params, args, strict=False)), **kwargs}
        for name in given.keys() - params.keys():
            raise ConfigError(f'Node "{id}": there is no parameter "{name}". {nearest(name, params)}')
        values = {}
        for name, param in params.items():
            if param.required and name not in given:
                raise ConfigError(f'Node "{id}": the parameter "{name}" is required.')
            value = given.get(name, param.default)
            if isinstance(value, Param) and value.type is not param.type:
                raise ConfigError(f'Node "{id}": "{name}" is a {param.type.__name__}, but "{value.name}" is not.')
            values[name] = value if isinstance(value, Param) else checked_value(param, value)
        return values

    def _refuse_recursion(self, outer: Graph) -> None:
        id = outer.instance
        while id:
            if outer.draft.instances[id].sub_pipeline == self.name:
                raise ConfigError(f'Node "{outer.instance}": the sub-pipeline "{self.name}" contains itself.')
            id = outer.draft.instances[id].parent

    def _contract(self, name: str, hint: object) -> Schema:
        arguments = get_args(hint)
        if get_origin(hint) not in (Flow, Annotated) or arguments[-1] is Any:
            raise ConfigError(f'In the sub-pipeline "{self.name}", annotate "{name}" as Flow[SomeContract].')
        return contract_of(arguments[-1])

    def _param(self, parameter: inspect.Parameter, hint: object) -> Param[Any]:
        choices = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        types = {get_args(c)[0] if get_origin(c) is Param else c for c in choices} - {NoneType}
        if len(types) != 1 or not types <= PARAM_TYPES.keys():
            kinds = ", ".join(kind.__name__ for kind in PARAM_TYPES)
            raise ConfigError(f'In the sub-pipeline "{self.name}", annotate "{parameter.name}" as one of {kinds}.')
        required = parameter.default is parameter.empty
        return Param(parameter.name, types.pop(), required, None if required else parameter.default)


def sub_pipeline(
    name: str, **about: Unpack[AboutOptions]
) -> Callable[[Callable[Concatenate[Flow[In], P], Ports]], SubPipeline[In, P, Ports]]:
    """Declares a sub-pipeline: a function from a flow and parameters to a `NamedTuple` of flows, its ports.

    The annotations give the contract of the input and of each port, and the type of each parameter.

    Args:
        name: Its name, and the default id of an instance.
        **about: `owner`, `cadence`, `runbook` and `tests`, for its page.

    Example:
        >>> class Ports(NamedTuple):
        ...     low: Flow[Reading]
        >>> @sub_pipeline("split")
        ... def split(readings: Flow[Reading], limit: int = 10) -> Ports:
        ...     return Ports(readings.filter("below", "value <= $limit"))
    """
    check_name(name)
    return lambda declare: SubPipeline(name, declare, About.of(declare, about))


def port_name(field: str) -> str:
    return field.replace("_", "-")


def _port(inner: Graph, field: str, contract: Schema, flow: Flow[Any]) -> Flow[Any]:
    if isinstance(flow, Flow):
        # A guard inside a sub-pipeline ends before its ports.
        flow = replace(flow, guards=tuple(guard for guard in flow.guards if not guard.startswith(inner.id_of(""))))
    return inner.add(port_name(field), lambda: Validate(boundary="port", contract=contract), [flow])


def _explaining(ports_type: type, id: str, ports: list[str]) -> type:
    """The same type, for those who have no type checker to tell them of a misspelt port."""

    def no_such_port(self: object, name: str) -> NoReturn:
        raise AttributeError(f'Node "{id}": there is no port "{name}". {nearest(name, ports)}')

    return type(ports_type.__name__, (ports_type,), {"__getattr__": no_such_port})


def alone(
    sub: SubPipeline[Any, ..., Any], records: Iterable[Item] = (), sinks: Mapping[str, MemorySink] | None = None
) -> Pipeline:
    """A pipeline with the sub-pipeline's parameters, and a sink for each port's field."""

    def declare(g: Graph) -> None:
        params = {
            name: g.param(name, param.type) if param.required else g.param(name, param.type, param.default)
            for name, param in sub.signature.params.items()
        }
        ports = sub(g.source("input", MemorySource(records)), **params)
        for field in sub.signature.ports:
            getattr(ports, field).sink(f"port-{port_name(field)}", sinks[field] if sinks else MemorySink())

    return Pipeline(sub.name, declare, sub.about)
