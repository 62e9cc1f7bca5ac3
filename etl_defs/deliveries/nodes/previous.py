"""Loads an approved catalogue from the package of the period before."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from etl_defs.deliveries.contract.model import ApprovedCatalogue
from etl_defs.deliveries.contract.references import PROVENANCE
from etl_defs.deliveries.nodes.base import ContractStep, DeliveryContext
from etl_defs.deliveries.package.read import Package, read_package
from etl_defs.deliveries.period import Period
from etl_defs.deliveries.results.model import Violation
from etl_defs.deliveries.results.violations import texts
from etl_defs.engine.handle import Handle
from etl_defs.errors import ConfigError, ExtractError
from etl_defs.sql import aliased, nothing, quote

MISSING_PREVIOUS = "missing_previous"


@dataclass(frozen=True)
class LoadPrevious(ContractStep):
    operation = "catalogue"
    kind = "source"

    catalogue: ApprovedCatalogue

    def behaviour(self) -> dict[str, Any]:
        return self.catalogue.model_dump(include={"approved"})

    def perform(self, context: DeliveryContext) -> Handle | None:
        """A gap stops only what reads the catalogue, so that the provider learns of all other faults meanwhile."""
        params = context.user_context.params
        period = Period.parse(params["period"]) if params["period"] else None
        context.outcome.extracted = 0
        if params["first_period"] and params["previous"]:
            raise ConfigError("A delivery with a previous package is not the first period. Give only one of the two.")
        if params["first_period"]:
            return self._absent(context)
        if not params["previous"]:
            wanted = period.previous if period else "the previous period"
            message = f"The contract needs the approved delivery for {wanted}, and there is none"
            context.findings.failure = Violation(class_="system", rule=MISSING_PREVIOUS, message=message)
            context.outcome.blocks = True
            return None
        package = self.setup.previous or read_package(Path(params["previous"]))
        self._ensure_precedes(package, params["provider"], period)
        rows = package.rows(context.db, self.catalogue.approved.entity)
        return self._staged(context, package, rows) if rows else self._absent(context)

    def _ensure_precedes(self, package: Package, provider: str | None, period: Period | None) -> None:
        if period is None:
            raise ConfigError("A check with a previous package needs its own period.")
        if package.contract != self.setup.contract.name:
            raise ExtractError(f'The previous package is for the contract "{package.contract}", not for this one.')
        if provider and package.provider != provider:
            found = f'It is from "{package.provider}".' if package.provider else "It names no provider."
            raise ExtractError(f'The previous package is not from "{provider}".', detail=found)
        if package.period is None or package.period.end + timedelta(days=1) != period.start:
            found = f"is for {package.period}" if package.period else "names no period"
            raise ExtractError(f"The previous package {found}, but {period} follows {period.previous}.")

    def _absent(self, context: DeliveryContext) -> Handle:
        context.findings.absent = True
        return Handle.of(context.db, nothing(self.catalogue.compiled.types | PROVENANCE), 0)

    def _staged(self, context: DeliveryContext, package: Package, rows: str) -> Handle:
        """A field that the contract has gained since is left out: as nulls, it would let its rules pass."""
        stored = context.db.columns(rows)
        fields = {name: quote(name) for name in self.catalogue.compiled.types if name in stored}
        place = texts(_source=self.catalogue.name, _file=f"{self.catalogue.approved.entity} for {package.period}")
        columns = aliased({**fields, **place, "_line": "row_number() OVER ()"})
        staged = Handle.staged(context.db, f"SELECT {columns} FROM ({rows})")
        context.outcome.extracted = staged.count
        return staged
