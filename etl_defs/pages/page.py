"""What the template of a subject's page shows."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from etl_defs.contracts import Schema
from etl_defs.deliveries import DeliveryContract, load_contract
from etl_defs.pages.wording import Fate, fate_of
from etl_defs.plan.document import Json
from etl_defs.report.model import GraphRunReport
from etl_defs.versions.difference import Difference, difference
from etl_defs.versions.history import Version
from etl_defs.versions.subject import Subject

_MOST_WITH_PURPOSES = 40
"""A graph with more nodes gets small cards."""


class Use(NamedTuple):
    schema: Schema
    nodes: list[str]


@dataclass(frozen=True)
class Page:
    subject: Subject

    @property
    def file(self) -> str:
        return "index-page.html" if self.subject.name == "index" else f"{self.subject.name}.html"

    @cached_property
    def nodes(self) -> dict[str, Json]:
        return {node["id"]: node for node in self.subject.document["nodes"]}

    @cached_property
    def instances(self) -> dict[str, Json]:
        return {instance["id"]: instance for instance in self.subject.document["instances"]}

    @cached_property
    def inputs(self) -> dict[str, list[str]]:
        inputs: dict[str, list[str]] = {id: [] for id in self.nodes}
        for edge in self.subject.document["edges"]:
            inputs[edge["to"]].append(edge["from"])
        return inputs

    @property
    def starts(self) -> list[str]:
        """Where a record can set out. In a sub-pipeline, that is its input boundary."""
        sources = [
            id for id, node in self.nodes.items() if node["stepType"] == "source" and node["operation"] != "catalogue"
        ]
        return sources or [self.subject.name]

    @cached_property
    def fates(self) -> dict[str, Fate]:
        """For each node in which a record can fail. A contract's steps collect violations instead."""
        return {
            id: fate_of(node, self.subject.kind == "sub-pipeline")
            for id, node in self.subject.plan.nodes.items()
            if id in self.nodes and node.step.kind != "try-catch" and self.subject.kind != "contract"
        }

    @property
    def routes(self) -> dict[Fate, list[str]]:
        routes = defaultdict(list)
        for id, fate in self.fates.items():
            routes[fate].append(id)
        return dict(sorted(routes.items(), key=lambda route: ("dead-letter", "catch", "fatal").index(route[0].kind)))

    @cached_property
    def contracts(self) -> list[Use]:
        uses: dict[str, Use] = {}
        for id, node in self.subject.plan.nodes.items():
            if schema := node.step.contract:
                uses.setdefault(repr((schema.name, schema.columns)), Use(schema, [])).nodes.append(id)
        return list(uses.values())

    @property
    def environment(self) -> dict[str, list[str]]:
        """Each variable, with the nodes that read it."""
        readers = defaultdict(list)
        for id, connector in self.subject.plan.connectors():
            for name in dict.fromkeys(connector.environment()):
                readers[name].append(id)
        return dict(sorted(readers.items()))

    @cached_property
    def versions(self) -> list[tuple[Version, Difference | None]]:
        """Newest first, each with its difference from the one before."""
        history = self.subject.history
        versions = history.versions()
        plans = [history.plan(entry.version) for entry in versions]
        return list(zip(versions, [*(difference(old, new) for new, old in pairwise(plans)), None], strict=False))

    @property
    def code(self) -> str | None:
        if not (code := self.subject.pipeline.about.code):
            return None
        path, root = Path(code), self.subject.root
        return path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name

    def edited_since(self, report: GraphRunReport) -> str | None:
        """The file that declares the pipeline, if it was saved after the run had started."""
        code = self.subject.pipeline.about.code
        return self.code if code and Path(code).stat().st_mtime > report.started_at.timestamp() else None

    @cached_property
    def delivery(self) -> DeliveryContract | None:
        code = self.subject.pipeline.about.code
        return load_contract(Path(code)) if code and self.subject.kind == "contract" else None

    @property
    def graph(self) -> Json:
        """For the page's script."""
        document, plan = self.subject.document, self.subject.plan
        newest = self.versions[0][0] if self.versions else None
        nodes = [
            {
                "id": id,
                "purpose": node.get("purpose", ""),
                "instance": node.get("instance"),
                "fate": self.fates[id]._asdict() if id in self.fates else None,
                "rejectsOf": self.inputs[id][0] if node["stepType"] == "dead-letter" else None,
                "onlyChecks": node["operation"] in ("gate", "constraints", "rule"),
                "keeps": node["settings"]["nodes"] if node["operation"] == "born_in" else None,
            }
            for id, node in self.nodes.items()
        ]
        return {
            "pipeline": self.subject.name,
            "nodes": nodes,
            "edges": _without_shortcuts(document["edges"]) if self.delivery else document["edges"],
            "instances": document["instances"],
            "reported": {
                "nodes": list(plan.nodes),
                "edges": [{"from": outlet.node, "to": node.id} for outlet, node in plan.edges()],
            },
            "newest": newest and {"version": newest.version, "date": str(newest.date)},
            "compact": len(nodes) > _MOST_WITH_PURPOSES or bool(self.delivery),
            "opened": [self.subject.name] if self.subject.kind == "sub-pipeline" else [],
        }


def _without_shortcuts(edges: list[Json]) -> list[Json]:
    """Leaves out each edge that a longer path implies. Drawn in full, a contract's would hide its stages."""
    ancestors: defaultdict[str, set[str]] = defaultdict(set)
    implied: defaultdict[str, set[str]] = defaultdict(set)
    for edge in edges:
        implied[edge["to"]] |= ancestors[edge["from"]]
        ancestors[edge["to"]] |= {edge["from"], *ancestors[edge["from"]]}
    return [edge for edge in edges if edge["from"] not in implied[edge["to"]]]
