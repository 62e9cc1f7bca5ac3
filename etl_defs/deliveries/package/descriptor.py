"""What a package's descriptor says of the delivery behind it."""

import hashlib
from datetime import datetime
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Literal, cast

from etl_defs.deliveries.results.model import Model


class SignOff(Model):
    """Who confirmed or approved a delivery, and when."""

    action: Literal["confirmed", "approved"]
    by: str
    at: datetime


class PackageId(Model):
    """How one package names another.

    Attributes:
        delivery: The delivery's number. A package of format 1, or from `--package`, does not know its own.
        sha256: The hash of its `datapackage.json`.
    """

    delivery: int | None = None
    sha256: str | None = None


class InputFile(Model):
    """A delivered file, with its role and its SHA-256 hash."""

    role: str | None
    name: str
    sha256: str


class Inputs(Model):
    """The SHA-256 hashes of all that a check has read.

    Attributes:
        contract: That of the contract, with any schemas from other files written into it.
        catalogues: That of each catalogue's file, by the catalogue's name.
        files: The delivered files.
    """

    contract: str
    catalogues: dict[str, str]
    files: list[InputFile]


def sha256_of(file: Path | IO[bytes]) -> str:
    """A stream is read to its end, and closed."""
    with file.open("rb") if isinstance(file, Path) else file as stream:
        return hashlib.file_digest(cast("BufferedIOBase", stream), "sha256").hexdigest()
