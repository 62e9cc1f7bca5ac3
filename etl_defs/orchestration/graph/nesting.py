"""Wires ops into nested Dagster graphs, passing outputs up and inputs down through each boundary."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import dagster as dg

from etl_defs.orchestration.names import UniqueNames

Path: TypeAlias = tuple[str, ...]
"""The names of the graphs around an op, and then its own."""


@dataclass
class _Level:
    ops: dict[str, dg.OpDefinition] = field(default_factory=dict)
    children: dict[str, None] = field(default_factory=dict)
    dependencies: dict[str, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))
    inputs: list[dg.InputMapping] = field(default_factory=list)
    outputs: dict[tuple[str, str], dg.OutputMapping] = field(default_factory=dict)
    port_names: UniqueNames = field(default_factory=UniqueNames)


class Nesting:
    def __init__(self) -> None:
        self._levels: dict[Path, _Level] = defaultdict(_Level)

    def add(self, path: Path, op: dg.OpDefinition) -> None:
        self._levels[path[:-1]].ops[path[-1]] = op
        for depth in range(len(path) - 1):
            self._levels[path[:depth]].children[path[depth]] = None

    def connect(self, source: Path, output: str, target: Path, input: str) -> None:
        depth = _shared_depth(source, target)
        for level in range(len(target) - 1, depth, -1):
            graph = self._levels[target[:level]]
            name = graph.port_names.new(input)
            graph.inputs.append(
                dg.InputMapping(graph_input_name=name, mapped_node_name=target[level], mapped_node_input_name=input)
            )
            input = name
        self._levels[target[:depth]].dependencies[target[depth]][input] = self._lifted(source, output, depth)

    def fan_in(self, sources: Sequence[tuple[Path, str]], target: Path, input: str) -> None:
        """The sources lie in the target's graph, or below it."""
        dependencies = [self._lifted(source, output, len(target) - 1) for source, output in sources]
        self._levels[target[:-1]].dependencies[target[-1]][input] = dg.MultiDependencyDefinition(dependencies)

    def expose_input(self, op: str, name: str) -> None:
        """Makes an input of an op in the outermost graph an input of that graph."""
        mapping = dg.InputMapping(graph_input_name=name, mapped_node_name=op, mapped_node_input_name=name)
        self._levels[()].inputs.append(mapping)

    def expose_output(self, op: str, name: str) -> None:
        mapping = dg.OutputMapping(graph_output_name=name, mapped_node_name=op, mapped_node_output_name=name)
        self._levels[()].outputs[op, name] = mapping

    def graph(
        self, describe: Callable[[Path], tuple[str, str]], path: Path = (), config: dg.ConfigMapping | None = None
    ) -> dg.GraphDefinition:
        """`describe` gives the name and the description of the graph at a path."""
        level, (name, description) = self._levels[path], describe(path)
        members = {**level.ops, **{child: self.graph(describe, (*path, child)) for child in level.children}}
        dependencies = {dg.NodeInvocation(m.name, alias): level.dependencies[alias] for alias, m in members.items()}
        with room_to_recurse(len(members)):
            return dg.GraphDefinition(
                name,
                description=description,
                node_defs=list(members.values()),
                dependencies=dependencies,
                input_mappings=level.inputs,
                output_mappings=list(level.outputs.values()),
                config=config,
            )

    def _lifted(self, source: Path, output: str, depth: int) -> dg.DependencyDefinition:
        for level in range(len(source) - 1, depth, -1):
            graph, key = self._levels[source[:level]], (source[level], output)
            if key not in graph.outputs:
                name = graph.port_names.new(f"{source[level]}_{output}".removesuffix("_records"))
                graph.outputs[key] = dg.OutputMapping(
                    graph_output_name=name, mapped_node_name=source[level], mapped_node_output_name=output
                )
            output = graph.outputs[key].graph_output_name
        return dg.DependencyDefinition(source[depth], output)


@contextmanager
def room_to_recurse(nodes: int) -> Iterator[None]:
    """Dagster walks up a graph recursively, from any node."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 2 * nodes)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def _shared_depth(source: Path, target: Path) -> int:
    return next(depth for depth, (ours, theirs) in enumerate(zip(source, target, strict=False)) if ours != theirs)
