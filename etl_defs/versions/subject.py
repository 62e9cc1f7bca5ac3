"""Whatever in the catalogue has a plan, versions and a page: a pipeline, a sub-pipeline or a contract."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from etl_defs.catalogue import Catalogue
from etl_defs.errors import ConfigError, check_known
from etl_defs.graph.pipeline import Pipeline
from etl_defs.graph.sub_pipeline import alone
from etl_defs.plan.document import Json, document_of
from etl_defs.plan.fingerprint import is_installed
from etl_defs.plan.model import Plan
from etl_defs.versions.difference import Difference, difference
from etl_defs.versions.history import History


@dataclass(frozen=True)
class Subject:
    kind: Literal["pipeline", "sub-pipeline", "contract"]
    pipeline: Pipeline
    root: Path
    """The project's folder."""

    @property
    def name(self) -> str:
        return self.pipeline.name

    @cached_property
    def plan(self) -> Plan:
        return self.pipeline.plan()

    @cached_property
    def document(self) -> Json:
        document = document_of(self.plan, self.root)
        return _without_scaffolding(document) if self.kind == "sub-pipeline" else document

    @property
    def history(self) -> History:
        """Beside the code, so that the two move together."""
        code = self.pipeline.about.code
        return History((Path(code).parent if code and not is_installed(code) else self.root) / "versions" / self.name)

    @cached_property
    def unrecorded(self) -> Difference | None:
        """What has changed since the newest version, or None if there is no version."""
        document, versions = self.document, self.history.versions()
        return difference(self.history.plan(versions[0].version), document) if versions else None


def subjects(names: Sequence[str] = ()) -> list[Subject]:
    """From the catalogue of the current project: those with these names, or else all."""
    catalogue = Catalogue.find()
    contracts = {path.resolve() for path in catalogue.contracts}

    def of(pipeline: Pipeline) -> Subject:
        is_contract = Path(pipeline.about.code or "").resolve() in contracts
        return Subject("contract" if is_contract else "pipeline", pipeline, catalogue.root)

    if names:
        # This works even while another entry of the catalogue is broken.
        with suppress(ConfigError):
            return [of(catalogue.pipeline(name)) for name in dict.fromkeys(names)]
    found = {name: of(pipeline) for name, pipeline in catalogue.pipelines.items()}
    for name, sub_pipeline in catalogue.sub_pipelines.items():
        if name in found:
            raise ConfigError(f'A pipeline and a sub-pipeline are both called "{name}". Rename one.')
        found[name] = Subject("sub-pipeline", alone(sub_pipeline), catalogue.root)
    check_known("pipeline", names, found)
    return [found[name] for name in dict.fromkeys(names or found)]


def _without_scaffolding(document: Json) -> Json:
    """Leaves out the source and the sinks between which a sub-pipeline was built."""
    nodes = {node["id"]: node for node in document["nodes"] if "instance" in node}
    edges = [edge for edge in document["edges"] if edge["from"] in nodes and edge["to"] in nodes]
    return {**document, "nodes": list(nodes.values()), "edges": edges}
