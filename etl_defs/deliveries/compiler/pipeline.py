"""Compiles a contract to an ordinary pipeline, with a node for each file, transformer and check."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from etl_defs.deliveries.compiler.binding import check_sql
from etl_defs.deliveries.contract.loader import load_contract
from etl_defs.deliveries.contract.model import ApprovedCatalogue, Catalogue, DeliveryContract, Entity, Source
from etl_defs.deliveries.nodes.base import ContractStep, Setup, node_of
from etl_defs.deliveries.nodes.catalogue import LoadCatalogue
from etl_defs.deliveries.nodes.constraints import CheckConstraints
from etl_defs.deliveries.nodes.entity import Unite
from etl_defs.deliveries.nodes.gate import Gate
from etl_defs.deliveries.nodes.parse import ParseFiles
from etl_defs.deliveries.nodes.previous import LoadPrevious
from etl_defs.deliveries.nodes.result import PARSED, RESULT, TRANSFORMED, Conclude
from etl_defs.deliveries.nodes.rule import CheckRule
from etl_defs.deliveries.nodes.transform import Transform
from etl_defs.errors import ConfigError
from etl_defs.graph.builder import Flow, Graph
from etl_defs.graph.pipeline import About, Pipeline


def contract_pipeline(path: Path) -> Pipeline:
    """Compile a contract to a pipeline, with a node for each file, transformer and check.

    Its parameters are `files`, `period`, `provider`, `context` and `out`, and where the contract has use for them
    `layout`, `previous` and `first_period`. It refuses to build if its SQL names an unknown table or column.

    Args:
        path: The contract's YAML file.

    Raises:
        ConfigError: The file is no valid contract.

    Example:
        >>> run(contract_pipeline(Path("contract.yaml")), {"files": ["journal.csv"], "period": "2026-03"})
    """
    contract = load_contract(path)
    pipeline = pipeline_of(Setup(contract, catalogue_paths(contract, path)), path)

    def declare(graph: Graph) -> None:
        check_sql(contract)
        pipeline.declare(graph)

    return replace(pipeline, declare=declare)


def catalogue_paths(contract: DeliveryContract, path: Path) -> dict[str, Path]:
    return {catalogue.name: path.absolute().parent / catalogue.path for catalogue in contract.file_catalogues}


def pipeline_of(setup: Setup, path: Path) -> Pipeline:
    contract = setup.contract
    cadence = f"Every {due.every}, due {due.after_days} days after its end" if (due := contract.due) else None
    about = About(
        contract.title or "Checks a delivery against its contract", code=str(path.absolute()), cadence=cadence
    )
    return Pipeline(contract.name, lambda graph: _Nodes(graph, setup).declare(), about)


class _Nodes:
    def __init__(self, graph: Graph, setup: Setup) -> None:
        self._graph, self._setup, self._contract = graph, setup, setup.contract
        self._flows: dict[str, Flow[Any]] = {}

    def declare(self) -> None:
        param = self._graph.param
        param("files", list[str], help="The delivered files, each as FILE or ROLE=FILE")
        param("period", str, None, help="2026, 2026-Q1, 2026-03 or FROM..TO")
        param("provider", str, None, help="Who delivers")
        param("context", dict[str, str], {}, help="Further values for the contract's SQL")
        param("out", Path, None, help="The folder for the tables and the violations")
        if self._contract.layouts:
            param("layout", str, None, help="The layout in which the files come")
        if self._contract.reads_previous:
            param("previous", Path, None, help="The provider's package for the period before")
            param("first_period", bool, False, help="Whether this is the provider's first period")
        self._parse()
        self._transform()
        self._validate()
        self._add(RESULT, Conclude(self._setup), list(self._flows), "Sums up the violations, and writes the results")

    def _parse(self) -> None:
        for catalogue in self._contract.file_catalogues:
            step = LoadCatalogue(self._setup, catalogue, contract=catalogue.compiled)
            self._add(node_of(catalogue), step, [], f"Loads the reference table in {catalogue.path}")
        for catalogue in self._contract.file_catalogues:
            self._constraints(catalogue, [])
        loaded = list(self._flows)
        for each in self._contract.catalogues:
            if isinstance(each, ApprovedCatalogue):
                purpose = f"Loads {each.approved.entity} from the approved delivery of the period before"
                self._add(node_of(each), LoadPrevious(self._setup, each, contract=each.compiled), [], purpose)
        for source in self._contract.sources:
            purpose = f"Reads {source.glob}{'' if source.required else ', if delivered,'} and checks its format"
            self._add(node_of(source), ParseFiles(self._setup, source, contract=source.compiled), loaded, purpose)
        self._add(
            PARSED, Gate(self._setup), map(node_of, self._contract.sources), "Goes on if every file is well-formed"
        )

    def _transform(self) -> None:
        contract, made = self._contract, {}
        for transformer in contract.transformers:
            id, schema = f"transformer.{transformer.name}", contract.tables[transformer.entity].compiled
            step = Transform(self._setup, transformer, contract=schema)
            self._add(id, step, [*_read_by(step.tables), PARSED], f"Maps {transformer.table} to {transformer.entity}")
            made[id] = transformer.entity
        self._add(TRANSFORMED, Gate(self._setup), made or [PARSED], "Goes on if every value fits its field")
        for entity in contract.entities:
            parts = [*(id for id, name in made.items() if name == entity.name), TRANSFORMED]
            unite = Unite(self._setup, entity, contract=entity.compiled)
            self._add(node_of(entity), unite, parts, f"Gathers the rows of {entity.name}")

    def _validate(self) -> None:
        tables: list[Source | Entity] = [*self._contract.sources, *self._contract.entities]
        for table in tables:
            self._constraints(table, [TRANSFORMED])
        row_rules = [CheckRule(self._setup, rule, table) for table, rule in self._contract.row_rules]
        for step in [*row_rules, *(CheckRule(self._setup, rule) for rule in self._contract.rules)]:
            purpose = f"Finds each {step.rule.severity}: {' '.join(step.rule.message.split())}"
            inputs = [*_read_by(step.tables), *map(node_of, step.fingerprinted_sources), TRANSFORMED]
            self._add(f"rule.{step.rule.id}", step, inputs, purpose)

    def _constraints(self, table: Source | Catalogue | Entity, gates: list[str]) -> None:
        if (step := CheckConstraints(self._setup, table)).has_work:
            others = (self._contract.referenced(table, key.resource) for key in table.compiled.foreign_keys)
            inputs = [node_of(table), *(node_of(other) for other in others if other), *gates]
            self._add(f"{node_of(table)}.check", step, inputs, f"Checks the constraints and keys of {table.name}")

    def _add(self, id: str, step: ContractStep, inputs: Iterable[str], purpose: str) -> None:
        flows = [self._flows[each] for each in dict.fromkeys(inputs)]
        self._flows[id] = self._graph.add(id, lambda: step, flows, purpose=purpose)


def _read_by(tables: Callable[[], Iterable[Source | Catalogue | Entity]]) -> list[str]:
    """Broken SQL reads nothing. Its node fails when its turn comes, so that the result says which part is broken."""
    with suppress(ConfigError):
        return list(map(node_of, tables()))
    return []
