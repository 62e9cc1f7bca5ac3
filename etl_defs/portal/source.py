"""Approved deliveries as the source of a pipeline."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from etl_defs.connectors.base import Extract, Source
from etl_defs.connectors.context import Context
from etl_defs.connectors.settings import Setting
from etl_defs.contracts import Column
from etl_defs.deliveries.package.consolidation import consolidated, current_packages, flagged_packages, packages_in
from etl_defs.deliveries.package.read import Package
from etl_defs.deliveries.period import Period
from etl_defs.errors import ExtractError
from etl_defs.files import listed
from etl_defs.portal.store import visiting_store


class DeliverySource(Source):
    """One entity of all providers' current deliveries, with the columns `_provider`, `_period` and `_delivery`.

    It checks each package's hashes, and leaves out the packages that a correction has superseded.

    Args:
        contract: The contract's name.
        entity: The entity, or the role if the contract has no entities.
        period: Reads only the deliveries within it. By default it reads all.
        packages: A folder of packages to read. By default it reads the portal's store.
        providers: Those that must each have a package. The store also knows which are due.
        allow_missing: Goes on without the providers that are missing, and counts them.
        allow_unapproved: Also reads the packages that `etl delivery check --package` writes.

    Example:
        >>> period = g.param("period", str)
        >>> g.source("bookings", DeliverySource("monthly-ledger", "bookings", period=period))
    """

    def __init__(
        self,
        contract: str,
        entity: str,
        *,
        period: Setting | Period | None = None,
        packages: Setting | None = None,
        providers: Sequence[str] = (),
        allow_missing: bool = False,
        allow_unapproved: bool = False,
    ) -> None:
        self.contract, self.entity = contract, entity
        self.period = None if period is None else str(period)
        self.packages = None if packages is None else str(packages)
        self.providers = list(providers)
        self.allow_missing, self.allow_unapproved = allow_missing, allow_unapproved

    @property
    def default_name(self) -> str:
        return self.entity

    def settings(self) -> dict[str, Any]:
        return {"system": "deliveries", **{name: value or None for name, value in vars(self).items()}}

    def read(self, ctx: Context, wanted: Sequence[Column]) -> Extract:
        period = Period.parse(ctx.resolve(self.period)) if self.period else None
        with TemporaryDirectory() as downloads:
            if self.packages is None:
                packages, due = self._in_store(ctx, period, Path(downloads))
            else:
                packages, due = self._in_folder(ctx, Path(ctx.resolve(self.packages)), period), []
            delivered = {package.provider for package in packages}
            missing = [*due, *(each for each in self.providers if each not in delivered and each not in due)]
            return self._extract(ctx, period, packages, missing)

    def _extract(self, ctx: Context, period: Period | None, packages: list[Package], missing: list[str]) -> Extract:
        subject = f'"{self.contract}" for {period}' if period else f'"{self.contract}"'
        if missing and not self.allow_missing:
            raise ExtractError(
                f"The approved delivery of {subject} is missing from {listed(missing)}. "
                "To go on without, say allow_missing=True."
            )
        if not packages:
            raise ExtractError(f"There is no approved delivery of {subject}.")
        if missing:
            ctx.log.warning("Going on without %s.", listed(missing))
            ctx.count("missing", len(missing))
        ctx.count("deliveries", len(packages))
        query = consolidated(ctx.db, packages, self.entity)
        # Where every delivery omits the entity, nothing says which columns it has.
        count = ctx.db.count(query)
        return Extract(query, count, schemaless=not count)

    def _in_store(self, ctx: Context, period: Period | None, downloads: Path) -> tuple[list[Package], list[str]]:
        """The current exports, and the providers that are due and have none."""
        with visiting_store():
            from etl_defs.portal.store import exports

            closing = exports.closings(self.contract, [period])[0] if period else exports.closing_so_far(self.contract)
            _report_flagged(ctx, exports.flagged_among(closing.exports))
            return exports.packages_of(closing.exports, downloads), [each.name for each in closing.missing]

    def _in_folder(self, ctx: Context, folder: Path, period: Period | None) -> list[Package]:
        found = packages_in(folder, self.contract)
        packages = current_packages(found, period)
        for package in packages:
            if not package.approved and not self.allow_unapproved:
                raise ExtractError(f"Nobody has approved {package.path}. Remove it, or say allow_unapproved=True.")
        _report_flagged(ctx, [package.delivery or package.path.name for package in flagged_packages(packages, found)])
        return packages


def _report_flagged(ctx: Context, deliveries: Sequence[int | str]) -> None:
    if deliveries:
        ctx.log.warning("These deliveries rest on a period that has changed since: %s.", deliveries)
        ctx.count("flagged", len(deliveries))
