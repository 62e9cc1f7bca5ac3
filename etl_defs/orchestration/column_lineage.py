"""Follows each column of a sink back to the columns of the sources. What a node cannot tell is left out."""

from collections.abc import Mapping

import dagster as dg

from etl_defs.orchestration.asset_map import AssetMap
from etl_defs.sql import Columns


def column_lineage(assets: AssetMap, columns: Mapping[str, Columns]) -> dict[str, dg.TableColumnLineage]:
    """By the sink's id. `columns` has what each node has passed on in a run."""
    origins: dict[str, dict[str, set[tuple[str, str]]]] = {}
    for id, node in assets.plan.nodes.items():
        output = columns.get(id, {})
        origins[id] = {name: set() for name in output}
        inputs = [{} if outlet.catch else origins[outlet.node] for outlet in node.inputs]
        input_columns = [{} if outlet.catch else columns.get(outlet.node, {}) for outlet in node.inputs]
        used = node.step.column_sources(input_columns, output) if output else {}
        for name, found in origins[id].items():
            for position, column in used.get(name, ()):
                found |= inputs[position].get(column, set())
            if id in assets.sources and name not in used:
                found.add((id, name))

    lineage = {}
    for id in assets.sinks.keys() & origins.keys():
        deps = {
            name: [dg.TableColumnDep(assets.sources[source].key, column) for source, column in sorted(found)]
            for name, found in origins[id].items()
            if found
        }
        if deps:
            lineage[id] = dg.TableColumnLineage(deps)
    return lineage
