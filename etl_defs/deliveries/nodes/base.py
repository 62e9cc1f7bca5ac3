"""What the nodes of a contract share: how they find their inputs, and how they tell what they found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel

from etl_defs.database import Database
from etl_defs.deliveries.compiler.failing_rows import BadValue, Tables
from etl_defs.deliveries.compiler.mapping import Mapping, mappings_of
from etl_defs.deliveries.compiler.sandbox import Sandbox
from etl_defs.deliveries.compiler.statements import Values
from etl_defs.deliveries.contract.model import Catalogue, DeliveryContract, Entity, Source
from etl_defs.deliveries.delivery import DeliveredFile, Delivery
from etl_defs.deliveries.package.read import Package
from etl_defs.deliveries.period import Period
from etl_defs.deliveries.results.model import CheckResult, ErrorClass, FileResult, Severity, Violation, Waiver
from etl_defs.deliveries.results.violations import COLUMNS
from etl_defs.engine.context import StepContext
from etl_defs.engine.handle import Handle
from etl_defs.errors import EtlError
from etl_defs.files import listed
from etl_defs.plan.step import Step
from etl_defs.sql import Columns

VIOLATIONS, CELLS = "violations", "cells"
"""The outputs that a node may have beside its rows. The second has its files' cells as they were delivered."""


def node_of(table: Source | Catalogue | Entity) -> str:
    kind = "catalogue" if isinstance(table, Catalogue) else "file" if isinstance(table, Source) else "entity"
    return f"{kind}.{table.name}"


@dataclass(frozen=True)
class Setup:
    """A contract, and what a caller in the same process adds to a run's parameters."""

    contract: DeliveryContract
    catalogues: dict[str, Path]
    shown_names: Sequence[str | None] = ()
    """One for each of the parameter `files`."""
    keep_delivered: bool = False
    on_result: Callable[[CheckResult], None] | None = None
    waivers: Sequence[Waiver] = ()
    matched: dict[str, Delivery] = field(default_factory=dict, init=False, compare=False, repr=False)
    """The last run's files with their roles, by its id. Each node needs them, and matching opens every file."""
    previous: Package | None = None
    """The package at the parameter `previous`, where the caller knows more of it than it says itself."""


class Findings(BaseModel):
    """What a node found, beside its outputs."""

    absent: bool = False
    """Whether it had nothing to do, because an optional source was not delivered."""
    not_applicable: bool = False
    """Whether a check could not be made, for that reason."""
    files: list[FileResult] = []
    violations: int = 0
    waived: int = 0
    error_class: ErrorClass = "content"
    severity: Severity = "error"
    failure: Violation | None = None

    @property
    def blocks(self) -> bool:
        return self.violations > self.waived and self.severity == "error"


@dataclass(kw_only=True)
class DeliveryContext(StepContext):
    """Adds what the nodes of a contract need: the delivery, their inputs by id, and their findings."""

    setup: Setup
    inputs: dict[str, Handle]
    findings: Findings = field(default_factory=Findings)

    @cached_property
    def laid_out(self) -> DeliveryContract:
        """The contract in the delivery's layout, for matching and reading files."""
        return self.setup.contract.in_layout(self.user_context.params.get("layout"))

    @cached_property
    def delivery(self) -> Delivery:
        run_id = self.user_context.run_id
        delivery = self.setup.matched.get(run_id) or self._match_files()
        self.setup.matched.clear()
        self.setup.matched[run_id] = delivery
        return delivery

    def _match_files(self) -> Delivery:
        given = map(DeliveredFile.parse, self.user_context.params["files"])
        names = dict(enumerate(self.setup.shown_names))
        files = [DeliveredFile(file.role, file.path, names.get(position)) for position, file in enumerate(given)]
        return Delivery.of(self.laid_out, files)

    @cached_property
    def values(self) -> Values:
        params = self.user_context.params
        values = dict(params["context"])
        if params["provider"]:
            values["provider"] = params["provider"]
        if params["period"]:
            period = Period.parse(params["period"])
            values |= {"period_start": period.start, "period_end": period.end}
        return values

    def found_by(self, node_id: str) -> Findings:
        outcome = self.run.staging.outcome(node_id)
        return Findings.model_validate(outcome.findings if outcome else {})

    def rows_of(self, table: Source | Catalogue | Entity) -> Handle:
        return self.inputs[node_of(table)]

    def is_absent(self, table: Source | Catalogue | Entity) -> bool:
        return self.found_by(node_of(table)).absent

    def unmet_choices(self) -> list[Violation]:
        """A format error for each group of `atLeastOne` whose roles were all not delivered."""
        sources = {source.role: source for source in self.laid_out.sources}
        return [
            Violation(
                class_="format",
                rule="missing_file",
                role=roles[0],
                message=f"At least one of {listed(roles)} is required. Its name should be like "
                + " or ".join(sources[role].glob for role in roles),
            )
            for roles in self.laid_out.at_least_one
            if all(self.is_absent(sources[role]) for role in roles)
        ]

    def sandbox(self, tables: Tables) -> Sandbox:
        return Sandbox(self.run.staging.folder, tables, sum(handle.count for handle in self.inputs.values()))

    def violations(self, query: str, count: int, **facts: Any) -> Handle:
        """Hands on the node's violations, as the output of that name."""
        self.findings.violations = count
        violations = Handle.of(self.db, query, count, **facts)
        if count:
            self.emit(VIOLATIONS, violations)
        return violations


@dataclass(frozen=True)
class ContractStep(Step):
    per_record: ClassVar[bool] = False
    keeps_lineage: ClassVar[bool] = False
    needs_records = False
    isolates = False
    is_check = True

    setup: Setup

    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns | None:
        return None

    @property
    def names(self) -> dict[str, Any]:
        """The keys of a violation that say which part of the contract this is."""
        return {}

    def perform(self, context: DeliveryContext) -> Handle | None:
        """Raises an `EtlError` for a system error, and returns None to stop the later stages."""
        raise NotImplementedError

    def execute(self, step_context: StepContext, *inputs: Handle | None) -> Handle | None:
        given = {outlet.node: handle for outlet, handle in zip(step_context.node.inputs, inputs, strict=True) if handle}
        context = DeliveryContext(**vars(step_context), setup=self.setup, inputs=given)
        try:
            return self.perform(context)
        except EtlError as error:
            place = error.failing_row._asdict() if isinstance(error, BadValue) and error.failing_row else {}
            context.findings.failure = Violation(
                class_="system", message=error.message, detail=error.detail, **self.names | place
            )
            if self.setup.on_result:  # The result has the detail, so the log need not say how to get at it.
                error.detail = None
            raise
        finally:
            if context.findings.violations:
                context.user_context.count("violations", context.findings.violations)
                by_rule = {self.names.get("rule", "violations"): context.findings.violations}
                context.outcome.failed_reasons = context.outcome.rejected_reasons or by_rule
                context.outcome.blocks = context.findings.blocks
            context.outcome.findings = context.findings.model_dump(mode="json")


@dataclass(frozen=True)
class CheckStep(ContractStep):
    """A node whose rows are violations."""

    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns:
        # Recorded plans list these columns, so one more would make every contract look changed.
        return {name: type_ for name, type_ in COLUMNS.items() if name not in ("cause", "subject", "fingerprint")}

    def mappings(self, context: DeliveryContext, entity: Entity) -> list[Mapping]:
        """Those that made the entity's rows."""
        mappings = mappings_of(self.setup.contract, entity.name)
        return [each for each in mappings if not context.found_by(f"transformer.{each.transformer.name}").absent]
