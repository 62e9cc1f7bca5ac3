"""A sub-pipeline on its own, between memory connectors: for its tests and its page."""

from collections.abc import Iterable, Mapping
from typing import Any

from etl_defs.connectors.custom import Item
from etl_defs.connectors.memory import MemorySink, MemorySource
from etl_defs.graph.builder import Graph
from etl_defs.graph.pipeline import Pipeline
from etl_defs.graph.sub_pipeline import SubPipeline, port_name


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
