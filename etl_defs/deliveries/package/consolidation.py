"""Many packages as one table: which of a folder's are current, and the union of their rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from etl_defs.database import Database
from etl_defs.deliveries.package.read import Package, read_package
from etl_defs.deliveries.package.verify import DESCRIPTOR
from etl_defs.deliveries.period import Period
from etl_defs.errors import ExtractError, nearest
from etl_defs.spool import united_in_groups
from etl_defs.sql import aliased, literal, nothing
from etl_defs.sql.types import BIGINT, TEXT

ADDED = {"_provider": TEXT, "_period": TEXT, "_delivery": BIGINT}
"""The columns that say which package a row is from."""


def consolidated(db: Database, packages: Sequence[Package], entity: str) -> str:
    """Stages an entity's rows from each package, with the columns `ADDED`, and checks the packages' hashes.

    Columns are matched by name, so the packages may be from several versions of their contract.
    """
    known = {name for package in packages for name in _entities(package)}
    if packages and entity not in known:
        raise ExtractError(f'No package has the entity "{entity}". {nearest(entity, sorted(known))}')
    parts = []
    for package in packages:
        if rows := package.rows(db, entity):
            facts = (package.provider, package.period, package.delivery)
            added = {
                name: f"{literal(None if fact is None else str(fact))}::{type_}"
                for (name, type_), fact in zip(ADDED.items(), facts, strict=True)
            }
            if taken := [name for name in db.columns(rows) if name.lower() in ADDED]:
                raise ExtractError(f'The entity "{entity}" has a field "{taken[0]}". Give it another name.')
            parts.append(f"SELECT *, {aliased(added)} FROM ({rows})")
    return united_in_groups(db, parts) if parts else nothing(ADDED)


def packages_in(folder: Path, contract: str) -> list[Package]:
    """A contract's packages in a folder and below it."""
    if not folder.exists():
        raise ExtractError(f"There is no folder {folder}.")
    found = {package.sha256: package for package in map(read_package, _package_paths(folder))}  # Copies count once.
    return [package for package in found.values() if package.contract == contract]


def current_packages(packages: Iterable[Package], period: Period | None) -> list[Package]:
    """Those within the period, less those that another supersedes."""
    series: defaultdict[object, list[Package]] = defaultdict(list)
    for package in packages:
        if _is_within(package, period):
            series[package.provider or "", tuple(sorted(package.context.items()))].append(package)
    current = []
    for key in sorted(series, key=str):
        kept = [each for each in series[key] if not any(_supersedes(other, each) for other in series[key])]
        kept.sort(key=lambda package: (package.period is not None, package.period))
        _refuse_overlaps(kept)
        current += kept
    return current


def flagged_packages(current: Iterable[Package], known: Iterable[Package]) -> list[Package]:
    """Those that were checked against a package which one of the `known` supersedes."""
    superseded = {id.sha256 for package in known for id in package.supersedes if id.sha256}
    return [package for package in current if package.previous and package.previous.sha256 in superseded]


def _entities(package: Package) -> list[str]:
    return [*(resource.title for resource in package.resources), *package.omitted_entities]


def _package_paths(path: Path) -> Iterator[Path]:
    """Hidden names are drafts, or what a file manager left."""
    if (path / DESCRIPTOR).is_file() or (path.suffix.lower() == ".zip" and path.is_file()):
        yield path
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            if not child.name.startswith("."):
                yield from _package_paths(child)


def _is_within(package: Package, period: Period | None) -> bool:
    if period is None:
        return True
    own = package.period
    if own and (own.end < period.start or period.end < own.start):
        return False
    if own is None or own.start < period.start or period.end < own.end:
        covered = f"covers {own}" if own else "names no period"
        raise ExtractError(f"The package {package.path} {covered}, so its rows for {period} cannot be told apart.")
    return True


def _supersedes(later: Package, earlier: Package) -> bool:
    if later is earlier or later.period != earlier.period:
        return False
    return any(
        id.sha256 == earlier.sha256 or (id.delivery is not None and id.delivery == earlier.delivery)
        for id in later.supersedes
    )


def _refuse_overlaps(packages: Iterable[Package]) -> None:
    """They are one provider's, in the order of their periods."""
    for first, second in pairwise(packages):
        if not first.period or not second.period or second.period.start <= first.period.end:
            raise ExtractError(
                f"The packages {first.path} and {second.path} are from the same provider for the same days, and "
                "neither supersedes the other. Their rows would count twice. Remove the one that is out of date."
            )
