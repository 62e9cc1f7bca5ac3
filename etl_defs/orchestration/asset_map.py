"""Which asset each source and sink of a pipeline is, and which asset check each contract is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import dagster as dg

from etl_defs.connectors.base import Connector, Source
from etl_defs.errors import ConfigError, nearest
from etl_defs.graph.pipeline import Pipeline
from etl_defs.orchestration.names import UniqueNames
from etl_defs.plan.model import Node, Plan
from etl_defs.plan.order import reachable

Key: TypeAlias = str | Sequence[str] | dg.AssetKey | dg.AssetSpec | dg.AssetsDefinition
"""An asset, or its key. In a string, slashes separate the key's parts."""


@dataclass(frozen=True)
class Endpoint:
    """A source, a sink or a dead-letter sink, as an asset."""

    id: str
    key: dg.AssetKey
    node: Node
    """For a dead-letter sink, the node that rejects into it."""
    connector: Connector | None
    purpose: str

    @property
    def is_dead_letter(self) -> bool:
        return self.id != self.node.id


@dataclass(frozen=True)
class AssetMap:
    pipeline: Pipeline
    plan: Plan
    sources: Mapping[str, Endpoint]
    sinks: Mapping[str, Endpoint]
    upstream: Mapping[str, frozenset[str]]
    """For each node, the sources whose records can reach it."""
    checks: Mapping[str, dg.AssetCheckKey]
    """By the id of the node that has the contract."""

    @property
    def own_sources(self) -> list[Endpoint]:
        """Those that are not somebody else's assets."""
        return [source for source in self.sources.values() if source.key.path == [self.plan.name, source.id]]

    def with_keys(self, new: Mapping[dg.AssetKey, dg.AssetKey]) -> "AssetMap":
        """`new` has a key for each that is to change."""

        def renamed(endpoints: Mapping[str, Endpoint]) -> dict[str, Endpoint]:
            return {id: replace(each, key=new.get(each.key, each.key)) for id, each in endpoints.items()}

        checks = {
            id: dg.AssetCheckKey(new.get(key.asset_key, key.asset_key), key.name) for id, key in self.checks.items()
        }
        return replace(self, sources=renamed(self.sources), sinks=renamed(self.sinks), checks=checks)


def map_assets(
    pipeline: Pipeline, plan: Plan, keys: Mapping[str, Key] | None = None, deps: Mapping[str, Key] | None = None
) -> AssetMap:
    """`keys` replaces the default keys of sinks, and `deps` those of sources."""
    keys, deps = keys or {}, deps or {}

    def endpoint(id: str, node: Node, connector: Connector | None, purpose: str, given: Mapping[str, Key]) -> Endpoint:
        key = _asset_key(id, given[id]) if id in given else dg.AssetKey([plan.name, id])
        return Endpoint(id, key, node, connector, purpose)

    sources: dict[str, Endpoint] = {}
    sinks: dict[str, Endpoint] = {}
    upstream: dict[str, frozenset[str]] = {}
    for id, node in plan.nodes.items():
        if node.step.kind == "source" or isinstance(node.step.connector, Source):
            sources[id] = endpoint(id, node, node.step.connector, node.purpose, deps)
        if node.step.kind == "sink":
            sinks[id] = endpoint(id, node, node.step.connector, _sink_purpose(pipeline, node), keys)
        if rejects := node.dead_letter:
            sinks[rejects.id] = endpoint(rejects.id, node, rejects.sink, rejects.purpose, keys)
        own = frozenset({id} & sources.keys())
        upstream[id] = own.union(*(upstream[outlet.node] for outlet in node.inputs))

    for option, given, kind, known in (("keys", keys, "sink", sinks), ("deps", deps, "source", sources)):
        for id in given.keys() - known.keys():
            raise ConfigError(f'{option} names "{id}", which is no {kind} of "{plan.name}". {nearest(id, known)}')
    writers: dict[dg.AssetKey, str] = {}
    for id, sink in sinks.items():
        if (other := writers.setdefault(sink.key, id)) != id:
            raise ConfigError(f'"{other}" and "{id}" cannot both be the asset {sink.key.to_user_string()}.')
    return AssetMap(pipeline, plan, sources, sinks, upstream, _checks(plan, sinks))


def _sink_purpose(pipeline: Pipeline, node: Node) -> str:
    """What every sink does would tell the reader of an asset catalogue nothing."""
    if node.purpose != node.step.purpose:
        return node.purpose
    return "Keeps the errors that a guard has caught" if node.catching else pipeline.about.purpose or node.purpose


def _checks(plan: Plan, sinks: Mapping[str, Endpoint]) -> dict[str, dg.AssetCheckKey]:
    """A check belongs to the first sink below its contract. Without one, it falls to its rejects or the main sink."""
    if not sinks:
        return {}
    first_below: dict[str, Endpoint] = {}

    def unclaimed_inputs(id: str) -> list[str]:
        return [each.node for each in plan.nodes[id].inputs if not each.catch and each.node not in first_below]

    for sink in sinks.values():
        if not sink.is_dead_letter:
            first_below |= dict.fromkeys(reachable([sink.id], unclaimed_inputs), sink)
    main_sink = min(sinks.values(), key=lambda sink: sink.is_dead_letter or bool(sink.node.catching))
    checks, names = {}, UniqueNames()
    for id, node in plan.nodes.items():
        if node.step.is_check:
            fallback = sinks[node.dead_letter.id] if node.dead_letter else main_sink
            checks[id] = dg.AssetCheckKey(first_below.get(id, fallback).key, names.new(id))
    return checks


def _asset_key(id: str, key: Key) -> dg.AssetKey:
    if isinstance(key, dg.AssetsDefinition) and len(key.keys) != 1:
        choices = ", ".join(sorted(each.to_user_string() for each in key.keys))
        raise ConfigError(f'"{id}" is one asset, but was given several. Give one of their keys: {choices}.')
    if isinstance(key, str):
        return dg.AssetKey(key.split("/"))
    if isinstance(key, dg.AssetSpec | dg.AssetsDefinition):
        return key.key
    if isinstance(key, dg.AssetKey):
        return key
    if not isinstance(key, Sequence) or not all(isinstance(part, str) for part in key):
        raise ConfigError(f'"{id}" is one asset. Give that asset, or its key, such as "shop/orders".')
    return dg.AssetKey(key)
