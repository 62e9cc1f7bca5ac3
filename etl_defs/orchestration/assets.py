"""A pipeline as Dagster assets, for other people's asset jobs."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePosixPath

import dagster as dg

from etl_defs.errors import ConfigError, check_known
from etl_defs.graph.pipeline import Pipeline
from etl_defs.orchestration.asset_events import describe
from etl_defs.orchestration.asset_map import AssetMap, Endpoint, Key, map_assets
from etl_defs.orchestration.graph.build import build_graph
from etl_defs.orchestration.graph.layout import OPENING_OP, layout_of
from etl_defs.orchestration.graph.nesting import room_to_recurse
from etl_defs.orchestration.graph.ops import AssetOps
from etl_defs.orchestration.names import dagster_name
from etl_defs.orchestration.params import config_field, config_schema, partitions_of
from etl_defs.orchestration.runtime.resources import ASSET_RESOURCES
from etl_defs.orchestration.watermarks import watermark_params
from etl_defs.plan.failures import ENVELOPE_COLUMNS
from etl_defs.plan.model import Plan
from etl_defs.plan.params import checked_value
from etl_defs.sql import Columns

_EMAIL = re.compile(r"[\w.+-]+@[A-Za-z0-9.-]+\.[A-Za-z]{2,7}", re.ASCII)


def assets(
    pipeline: Pipeline,
    *,
    keys: Mapping[str, Key] | None = None,
    deps: Mapping[str, Key] | None = None,
    params: Mapping[str, object] | None = None,
    group_name: str = "default",
) -> dg.AssetsDefinition:
    """Makes a graph-backed multi-asset of a pipeline, to stand among your own assets.

    Each sink and dead-letter sink is an asset, each source their upstream, and each contract an asset check.
    Materializing any of the assets runs the whole pipeline.

    Args:
        pipeline: What `@pipeline` has declared.
        keys: Asset keys by sink id. The default is `[pipeline name, sink id]`.
        deps: The upstream asset, or its key, by source id. The default is `[pipeline name, source id]`.
        params: Values for the pipeline's parameters. A run's config can override them.
        group_name: The assets' group, as for `dagster.asset`.

    Raises:
        ConfigError: If the pipeline does not build or has no sink, or an id or a parameter is unknown.

    Example:
        >>> clean = etl.assets(orders, keys={"valid": "shop/orders"}, deps={"export": raw_orders})
        >>> defs = dg.Definitions(assets=[raw_orders, clean])
    """
    asset_map = map_assets(pipeline, pipeline.plan(), keys, deps)
    if not asset_map.sinks:
        raise ConfigError(f'"{pipeline.name}" has no sink, and so no asset.')
    return build_assets(asset_map, params or {}, group_name)


def build_assets(
    asset_map: AssetMap, params: Mapping[str, object], group_name: str | None = None
) -> dg.AssetsDefinition:
    """Without `group_name`, the pipeline has a group of its own."""
    pipeline, plan = asset_map.pipeline, asset_map.plan
    schema = _config_schema(pipeline, plan, params)
    ops = AssetOps(layout_of(plan), asset_map, schema)
    graph = build_graph(ops, dg.ConfigMapping(lambda config: {OPENING_OP: {"config": config}}, schema))
    check_specs = {
        ops.check_outputs[key]: dg.AssetCheckSpec(key.name, asset=key.asset_key, description=plan.nodes[id].purpose)
        for id, key in asset_map.checks.items()
    }
    # `from_graph` would name each check's output after its asset, whose key may not fit in a name.
    with room_to_recurse(len(plan.nodes)):
        return dg.AssetsDefinition(
            node_def=graph,
            specs=[_sink_spec(asset_map, sink, group_name) for sink in asset_map.sinks.values()],
            keys_by_input_name={name: key for key, name in ops.inputs.items()},
            keys_by_output_name={name: key for key, name in ops.sink_outputs.items()},
            check_specs_by_output_name=check_specs,
            resource_defs=ASSET_RESOURCES,
            can_subset=True,
        )


def source_specs(asset_map: AssetMap) -> list[dg.AssetSpec]:
    """The sources that are nobody else's assets, as external assets."""
    return [_spec(asset_map, source, source.node.columns) for source in asset_map.own_sources]


def _sink_spec(asset_map: AssetMap, sink: Endpoint, group_name: str | None) -> dg.AssetSpec:
    upstream = {asset_map.sources[id].key for id in asset_map.upstream[sink.node.id]}
    spec = _spec(asset_map, sink, ENVELOPE_COLUMNS if sink.is_dead_letter else sink.node.columns, group_name)
    return spec.replace_attributes(deps=sorted(upstream), partitions_def=partitions_of(asset_map.pipeline))


def _spec(
    asset_map: AssetMap, endpoint: Endpoint, columns: Columns | None, group_name: str | None = None
) -> dg.AssetSpec:
    about, metadata = asset_map.pipeline.about, describe(endpoint, columns)
    settings = endpoint.connector.describe() if endpoint.connector else {}
    kind = PurePosixPath(str(settings.get("path", ""))).suffix[1:].lower() or settings.get("system", "")
    return dg.AssetSpec(
        endpoint.key,
        description=endpoint.purpose,
        group_name=group_name or dagster_name(asset_map.plan.name),
        owners=[_owner(about.owner)] if about.owner else [],
        kinds={kind} if re.fullmatch(r"[a-z0-9]{1,20}", kind) else None,
        metadata=metadata | ({"runbook": about.runbook} if about.runbook else {}),
    )


def _owner(owner: str) -> str:
    """Dagster knows only addresses and teams."""
    address = _EMAIL.search(owner)
    return address[0] if address else f"team:{dagster_name(owner.removeprefix('team:'))}"


def _config_schema(pipeline: Pipeline, plan: Plan, params: Mapping[str, object]) -> dict[str, dg.Field]:
    """A watermark has no default here, so that a run can tell whether it was given."""
    schema = config_schema(pipeline, plan)
    for name in watermark_params(plan):
        schema[name] = config_field(plan.params[name], without_default=True)
    for name, value in params.items():
        check_known("parameter", [name], plan.params)
        param = plan.params[name]
        schema[name] = config_field(replace(param, required=False, default=checked_value(param, value)))
    return schema
