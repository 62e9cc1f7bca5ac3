"""What the nodes of a contract share: how they find their inputs, and how they tell what they found."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel

from etl_defs.database import Database
from etl_defs.deliveries.contract import Catalogue, DeliveryContract, Entity, Source
from etl_defs.deliveries.culprits import BadValue
from etl_defs.deliveries.delivery import DeliveredFile, Delivery
from etl_defs.deliveries.period import Period
from etl_defs.deliveries.result import CheckResult, ErrorClass, FileResult, Severity, Violation
from etl_defs.deliveries.sandbox import Sandbox
from etl_defs.deliveries.statements import Values
from etl_defs.engine.context import StepContext
from etl_defs.engine.handle import Handle
from etl_defs.errors import EtlError
from etl_defs.plan.step import Step
from etl_defs.sql import Columns

_KINDS = {Catalogue: "catalogue", Source: "file", Entity: "entity"}


def node_of(table: Source | Catalogue | Entity) -> str:
    return f"{_KINDS[type(table)]}.{table.name}"


@dataclass(frozen=True)
class Setup:
    """A contract, and what a caller in the same process adds to a run's parameters."""

    contract: DeliveryContract
    catalogues: Mapping[str, Path]
    shown_names: Sequence[str | None] = ()
    """One for each of the parameter `files`."""
    keep_delivered: bool = False
    on_result: Callable[[CheckResult], None] | None = None


class Findings(BaseModel):
    """What a node found, beside its rows and the query for its violations."""

    absent: bool = False
    """Whether it had nothing to do, because an optional source was not delivered."""
    files: list[FileResult] = []
    violations: int = 0
    error_class: ErrorClass = "content"
    severity: Severity = "error"
    failure: Violation | None = None

    @property
    def blocks(self) -> bool:
        return self.violations > 0 and self.severity == "error"


@dataclass
class Visit:
    """One node at work."""

    work: StepContext
    setup: Setup
    inputs: Mapping[str, Handle]
    findings: Findings = field(default_factory=Findings)

    @property
    def db(self) -> Database:
        return self.work.db

    @cached_property
    def delivery(self) -> Delivery:
        given = map(DeliveredFile.parse, self.work.user_context.params["files"])
        names = dict(enumerate(self.setup.shown_names))
        files = [DeliveredFile(file.role, file.path, names.get(position)) for position, file in enumerate(given)]
        return Delivery.of(self.setup.contract, files)

    @cached_property
    def values(self) -> Values:
        params = self.work.user_context.params
        values = dict(params["context"])
        if params["provider"]:
            values["provider"] = params["provider"]
        if params["period"]:
            period = Period.parse(params["period"])
            values |= {"period_start": period.start, "period_end": period.end}
        return values

    def found_by(self, node_id: str) -> Findings:
        return Findings.model_validate_json(self.work.run.staging.read(f"findings of {node_id}") or "{}")

    def rows_of(self, table: Source | Catalogue | Entity) -> Handle:
        return self.inputs[node_of(table)]

    def is_absent(self, table: Source | Catalogue | Entity) -> bool:
        return self.found_by(node_of(table)).absent

    def sandbox(self, tables: Mapping[str, str]) -> Sandbox:
        return Sandbox(self.work.run.staging.folder, tables, sum(handle.count for handle in self.inputs.values()))

    def violations(self, query: str, count: int) -> Handle:
        """The output of a node whose rows are its violations."""
        self.findings.violations = count
        return Handle.of(self.db, query, count, attached={"violations": query} if count else {})


@dataclass(frozen=True)
class ContractStep(Step):
    per_record: ClassVar[bool] = False
    keeps_lineage: ClassVar[bool] = False
    needs_records = False

    setup: Setup

    @property
    def isolates(self) -> bool:
        return False

    @property
    def is_check(self) -> bool:
        return True

    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns | None:
        return None

    @property
    def names(self) -> dict[str, Any]:
        """The keys of a violation that say which part of the contract this is."""
        return {}

    def perform(self, visit: Visit) -> Handle | None:
        """Raises an `EtlError` for a system error, and returns None to stop the later stages."""
        raise NotImplementedError

    def execute(self, work: StepContext, *inputs: Handle | None) -> Handle | None:
        given = {outlet.node: handle for outlet, handle in zip(work.node.inputs, inputs, strict=True) if handle}
        visit = Visit(work, self.setup, given)
        try:
            return self.perform(visit)
        except EtlError as error:
            place = error.culprit._asdict() if isinstance(error, BadValue) and error.culprit else {}
            visit.findings.failure = Violation(
                class_="system", message=error.message, detail=error.detail, **self.names | place
            )
            if self.setup.on_result:  # The result has the detail, so the log need not say how to get at it.
                error.detail = None
            raise
        finally:
            if visit.findings.violations:
                work.user_context.count("violations", visit.findings.violations)
                by_rule = {self.names.get("rule", "violations"): visit.findings.violations}
                work.outcome.failed_reasons = work.outcome.rejected_reasons or by_rule
                work.outcome.blocks = visit.findings.blocks
            work.run.staging.write(f"findings of {work.node.id}", visit.findings.model_dump_json())


@dataclass(frozen=True)
class Gate(ContractStep):
    """The end of a stage. Nothing below it runs if the stage found an error."""

    operation = "gate"

    @property
    def is_check(self) -> bool:
        return False

    def perform(self, visit: Visit) -> Handle | None:
        if visit.delivery.strays or any(visit.found_by(id).blocks for id in visit.inputs):
            return None
        return Handle("SELECT NULL WHERE false", 0, {})
