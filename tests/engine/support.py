"""Rows in, rows out: small pipelines between memory connectors."""

import json
from collections import defaultdict
from dataclasses import dataclass

from etl_defs import Contract, EtlError, GraphRunReport, MemorySink, MemorySource, pipeline
from tests.engine.running import run_plan


class Number(Contract):
    n: int


class Sinks(defaultdict):
    """Makes a memory sink for each name that it is asked for."""

    def __init__(self):
        super().__init__(MemorySink)


@dataclass
class Result:
    report: GraphRunReport
    sinks: Sinks

    def __getitem__(self, sink):
        return self.sinks[sink].records

    def column(self, sink, name="n"):
        return [record[name] for record in self[sink]]

    def raws(self, sink):
        return [envelope["raw"] and json.loads(envelope["raw"]) for envelope in self[sink]]

    def errors(self, sink, field):
        return [envelope["error"][field] for envelope in self[sink]]

    def counts(self, node):
        """In, out, rejected, caught and filtered."""
        counts, metrics = self.report.node(node), self.report.metrics
        own = (metrics.get(f"{node}:{name}", 0) for name in ("caught", "filtered"))
        return (counts.extracted, counts.written, counts.rejected, *own)

    @property
    def error(self):
        return self.report.error and (self.report.error.type, self.report.error.node_id)


def numbers(*values):
    return [{"n": value} for value in values]


def run_graph(declare, **options):
    """`declare` takes the graph, and the sinks by name."""
    sinks = Sinks()
    return Result(run_plan(pipeline("test", **options)(lambda g: declare(g, sinks)).plan()), sinks)


def through(records, nodes, **options):
    """Sends records through `nodes(flow, sinks)` to the sink "out"."""

    def declare(g, sinks):
        source = MemorySource(records) if not hasattr(records, "read") else records
        nodes(g.source("in", source), sinks).sink("out", sinks["out"])

    return run_graph(declare, **options)


def guarded(records, nodes, *, record_ids=False, **guard):
    """As `through`, under a guard whose catch branch leads to the sink "caught"."""

    def under_a_guard(flow, sinks):
        return nodes(catching(flow, "guard", sinks["caught"], **guard), sinks)

    return through(records, under_a_guard, record_ids=record_ids)


def catching(flow, id, sink, **options):
    flow, caught = flow.guard(id, **options)
    caught.sink(f"{id}-errors", sink)
    return flow


def refusing(*values, error=EtlError):
    """A function that passes a record on, unless its `n` is one of these."""

    def refuse(record):
        if record["n"] in values:
            raise error(f"not {record['n']}")
        return record

    return refuse
