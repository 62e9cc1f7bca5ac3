"""Reads a package: what it says of itself, and the typed rows of its entities."""
# ruff: noqa: RUF012 - pydantic copies each default

import hashlib
import shutil
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasPath, ConfigDict, Field, PlainValidator, ValidationError

from etl_defs.contracts import Schema, TableField
from etl_defs.database import Database, Staged
from etl_defs.deliveries.package.descriptor import PackageId, sha256_of
from etl_defs.deliveries.package.verify import DESCRIPTOR, FORMAT, UNREADABLE, descriptor_bytes, opened, verify_package
from etl_defs.deliveries.parsing.conversion import convert_rows
from etl_defs.deliveries.period import Period
from etl_defs.deliveries.results.model import Model
from etl_defs.errors import ConfigError, ExtractError
from etl_defs.files import Dialect, read_file

_FORMATS = ("parquet", "csv", "xlsx")
"""The first that an entity has is read."""


class Resource(Model):
    title: str
    path: str
    format: str
    hash: str
    dialect: dict[str, Any] = {}
    columns: list[dict[str, Any]] = Field(validation_alias=AliasPath("schema", "fields"))


def _period(label: object) -> Period | None:
    return Period.parse(str(label)) if label else None


class Package(Model):
    """A package, as `read_package` finds it.

    Attributes:
        path: Its folder or archive.
        contract: The contract's name.
        provider: Who delivered.
        period: The days that it covers.
        context: The delivery's context values.
        approved: Whether someone has approved it.
        delivery: The delivery's number, if the package knows it.
        sha256: The hash of its descriptor.
        supersedes: The packages that it corrects.
        previous: The package of the period before, if its rules have read that.
    """

    model_config = ConfigDict(frozen=True)

    path: Path = Path()
    sha256: str = ""
    format: int = Field(validation_alias="etl:format")
    contract: str = Field(validation_alias=AliasPath("contract", "name"))
    provider: str | None = None
    period: Annotated[Period | None, PlainValidator(_period)] = Field(
        None, validation_alias=AliasPath("period", "label")
    )
    context: dict[str, str] = {}
    approved: bool
    delivery: int | None = None
    supersedes: list[PackageId] = []
    previous: PackageId | None = None
    omitted_entities: list[str] = []
    resources: list[Resource]

    @property
    def id(self) -> PackageId:
        return PackageId(delivery=self.delivery, sha256=self.sha256)

    def rows(self, db: Database, entity: str) -> str | None:
        """Checks all of the package's hashes, and stages an entity's typed rows. It is None if the package has none."""
        if problems := verify_package(self.path):
            raise ExtractError(f"The package {self.path.name} is not intact. {' '.join(problems)}")
        files = {resource.format: resource for resource in self.resources if resource.title == entity}
        resource = next((files[format_] for format_ in _FORMATS if format_ in files), None)
        if resource is None:
            return None
        copy = db.new_file(f".{resource.format}")
        with opened(self.path, resource.path) as packed, copy.open("wb") as file:
            shutil.copyfileobj(packed, file)
        if f"sha256:{sha256_of(copy)}" != resource.hash:
            raise ExtractError(f"The package {self.path.name} has changed while it was read.")
        return Staged(copy.name, 0).query if resource.format == "parquet" else self._typed(db, resource, copy)

    def _typed(self, db: Database, resource: Resource, file: Path) -> str:
        """The rows were checked before they were exported, so only their types count, and their text is exact."""
        types = (
            {key: field[key] for key in ("name", "type", "etl:scale") if key in field} for field in resource.columns
        )
        columns = tuple(TableField.model_validate({**field, "etl:trim": False}).column() for field in types)
        dialect = Dialect.model_validate({**resource.dialect, "headerRows": [1], "etl:totalsAreData": True})
        table = read_file(db, file, columns, dialect=dialect, name=resource.path)
        converted = convert_rows(db, table.query, Schema(resource.title, columns), stored=[], added={})
        if converted.failed:
            raise ExtractError(f"In the package {self.path.name}, {resource.path} does not fit its schema.")
        return db.stage(converted.rows.records).query


def read_package(path: Path) -> Package:
    """Read what a package says of itself. `verify_package` checks its files.

    Args:
        path: The package's folder, its `datapackage.json` or its archive.

    Raises:
        ExtractError: It is no package of a delivery, or is from a later release.

    Example:
        >>> package = read_package(Path("march.zip"))
        >>> package.provider, package.period.label, package.approved
        ('Alpha', '2026-03', True)
    """
    try:
        content = descriptor_bytes(path)
        said = Package.model_validate_json(content)
    except UNREADABLE as error:
        raise ExtractError(
            f"{path} cannot be read as a package: {getattr(error, 'strerror', None) or error}."
        ) from None
    except (ValidationError, ConfigError):
        raise ExtractError(
            f"{path} is not the package of a delivery: its {DESCRIPTOR} does not describe one."
        ) from None
    if said.format > FORMAT:
        raise ExtractError(f"{path} is a package of format {said.format}. Upgrade etl-defs to read it.")
    return said.model_copy(update={"path": path, "sha256": hashlib.sha256(content).hexdigest()})
