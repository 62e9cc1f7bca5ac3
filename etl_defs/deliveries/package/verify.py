"""Checks a package against the hashes in its descriptor, offline."""

import json
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import FileIO
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import BadZipFile, ZipFile

from pydantic import BaseModel, Field, ValidationError

from etl_defs.deliveries.package.descriptor import sha256_of

DESCRIPTOR = "datapackage.json"
FORMAT = 2
"""The version of what this library adds to the standard."""

_DESCRIPTOR_BYTES = 64 * 1024**2
UNREADABLE = (OSError, BadZipFile, EOFError, RuntimeError, zlib.error)


class _Resource(BaseModel):
    path: str
    hash: str = Field(pattern=r"^sha256:[0-9a-f]{64}$")


class _Descriptor(BaseModel):
    resources: list[_Resource] = Field(min_length=1)


class _Member(NamedTuple):
    path: str
    open: Callable[[], IO[bytes]]


def verify_package(package: Path) -> list[str]:
    """Compare a package's files with the hashes in its descriptor.

    Args:
        package: The package's folder, its `datapackage.json` or its archive.

    Returns:
        A sentence for each file that has changed, is missing or was added. An intact package has none.

    Example:
        >>> verify_package(Path("march.zip"))
        ['data/costs.csv has changed.']
    """
    try:
        resources = _Descriptor.model_validate(read_descriptor(package)).resources
        with _members(package) as members:
            return list(_problems(resources, members))
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        return [f"{DESCRIPTOR} does not give each file's path and SHA-256 hash: see {place or 'its start'}."]
    except ValueError:
        return [f"{DESCRIPTOR} is not valid JSON."]
    except UNREADABLE as error:
        return [f"{package} cannot be read as a package: {getattr(error, 'strerror', None) or error}."]


def read_descriptor(package: Path) -> Any:
    return json.loads(descriptor_bytes(package))


def descriptor_bytes(package: Path) -> bytes:
    with opened(package, DESCRIPTOR) as file:
        return file.read(_DESCRIPTOR_BYTES)


@contextmanager
def opened(package: Path, path: str) -> Iterator[IO[bytes]]:
    """One of the package's files."""
    with _members(package) as members:
        member = next((member for member in members if member.path == path), None)
        if member is None:
            raise FileNotFoundError(f"it has no {path}")
        with member.open() as file:
            yield file


def _problems(resources: list[_Resource], members: list[_Member]) -> Iterator[str]:
    """Only files that were found in the package are opened, whatever paths the descriptor names."""
    found = {member.path: member for member in members}
    for resource in resources:
        if not (member := found.get(resource.path)):
            yield f"{resource.path} is missing."
        elif f"sha256:{sha256_of(member.open())}" != resource.hash:
            yield f"{resource.path} has changed."
    listed = {DESCRIPTOR, *(resource.path for resource in resources)}
    for path, count in Counter(member.path for member in members).items():
        if path not in listed:
            yield f"{path} does not belong to the package."
        elif count > 1:
            yield f"{path} is in the archive twice."


@contextmanager
def _members(package: Path) -> Iterator[list[_Member]]:
    folder = package.parent if package.name == DESCRIPTOR else package
    if folder.is_dir():
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        yield [_Member(path.relative_to(folder).as_posix(), partial(FileIO, path)) for path in files]
        return
    with ZipFile(package) as archive:
        entries = (entry for entry in archive.infolist() if not entry.is_dir())
        yield [_Member(entry.filename, partial(archive.open, entry)) for entry in entries]
