"""The Plan: the one description of a pipeline. Jobs, reports, pages and diffs all derive from it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from etl_defs.connectors.base import Connector, Mode, Sink
from etl_defs.connectors.settings import Param
from etl_defs.contracts import Column, Schema
from etl_defs.plan.failures import DeadLetterSink
from etl_defs.plan.step import Step
from etl_defs.sql import Columns


class Outlet(NamedTuple):
    """A node's output or, with `catch`, the envelopes that a guard has caught."""

    node: str
    catch: bool = False


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    purpose: str
    step: Step
    inputs: tuple[Outlet, ...]
    columns: Columns | None
    """What it passes on or writes, where that is known without data."""
    guards: tuple[str, ...]
    """The guards whose scope it is in, outermost first."""
    catching: bool
    """Whether it is on a catch branch, which goes on after a fatal error."""
    instance: str | None
    """The innermost instance of a sub-pipeline that it belongs to, as the instance's boundaries do."""
    dead_letter: DeadLetterSink | None
    write_report: Callable[..., Any] | None
    read_again: bool = False
    """In a replay: an earlier run has kept the records that it rejects, so now they count as filtered."""

    @property
    def guard(self) -> str | None:
        return self.guards[-1] if self.guards else None

    @property
    def final(self) -> bool:
        """Whether it runs without the inputs that a fatal error kept from coming, as a union of catch branches must."""
        return self.step.final or (self.catching and self.step.merges)

    @property
    def sink_mode(self) -> Mode | None:
        """How it writes, if it writes through a connector."""
        return self.step.connector.mode if isinstance(self.step.connector, Sink) else None

    @property
    def consulted(self) -> tuple[Outlet, ...]:
        """The inputs that it reads without passing their records on, as a join does its right one."""
        return self.inputs[len(self.step.followed(self.inputs)) :]

    @property
    def is_ordinary_sink(self) -> bool:
        return self.step.kind == "sink" and not self.catching


@dataclass(frozen=True)
class Instance:
    """Its id is also that of its input boundary."""

    id: str
    sub_pipeline: str
    purpose: str
    params: Mapping[str, object]
    """Each a value, or a `Param` of the run."""
    ports: Mapping[str, str]
    """Each port's name with the id of its boundary."""
    parent: str | None


class Variable(NamedTuple):
    """What a `$parameter` stands for in SQL: a value, or a `Param` of the run."""

    type: type
    value: object


@dataclass(frozen=True)
class Plan:
    name: str
    nodes: Mapping[str, Node]
    """Flattened, each after its inputs."""
    instances: Mapping[str, Instance]
    params: Mapping[str, Param[Any]]
    variables: Mapping[str, Variable]
    record_ids: bool

    @cached_property
    def consumers(self) -> Mapping[Outlet, list[Node]]:
        consumers = defaultdict(list)
        for node in self.nodes.values():
            for outlet in dict.fromkeys(node.inputs):
                consumers[outlet].append(node)
        return dict(consumers)

    @cached_property
    def scopes(self) -> Mapping[str, list[Node]]:
        """For each guard, the nodes to which it is the nearest."""
        scopes: dict[str, list[Node]] = {id: [] for id, node in self.nodes.items() if node.step.guard_policy}
        for node in self.nodes.values():
            if node.guard:
                scopes[node.guard].append(node)
        return scopes

    def edges(self) -> Iterator[tuple[Outlet, Node]]:
        return ((outlet, node) for node in self.nodes.values() for outlet in dict.fromkeys(node.inputs))

    def next_columns(self, node: Node) -> tuple[Column, ...]:
        """The columns of the contract that a node's records meet before anything else reads them, if there is one.

        Otherwise, those with a time zone further down, for which a local time must not become UTC on the way.
        """
        if node.step.contract:
            return _as_wanted(node.step.contract)
        match [consumer.step for consumer in self.consumers.get(Outlet(node.id), [])]:
            case [step] if step.validates and step.contract:
                return _as_wanted(step.contract)
        below = {node.id}
        local: dict[str, Column] = {}
        for other in self.nodes.values():  # Each comes after its inputs.
            if any(outlet.node in below for outlet in other.inputs):
                below.add(other.id)
                columns = other.step.contract.columns if other.step.contract else ()
                local |= {
                    column.name: replace(column, default=None, default_factory=None)
                    for column in columns
                    if column.time_zone
                }
        return tuple(local.values())

    def connectors(self) -> Iterator[tuple[str, Connector]]:
        """Every connector, with the id of its node or dead-letter sink."""
        for node in self.nodes.values():
            if node.step.connector:
                yield node.id, node.step.connector
            if node.dead_letter:
                yield node.dead_letter.id, node.dead_letter.sink


def _as_wanted(contract: Schema) -> tuple[Column, ...]:
    if not contract.before_validator:
        return contract.columns
    return tuple(replace(column, is_seen_unconverted=True) for column in contract.columns)
