"""Which of a delivery's files plays which role."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from etl_defs.deliveries import DeliveryContract
from etl_defs.errors import nearest
from etl_defs.files import check_upload_size
from etl_defs.portal.refusal import Refused
from etl_defs.portal.storage import Storage

_LONGEST_NAME = 200


@dataclass(frozen=True)
class File:
    name: str
    """Only ever shown. The content is stored under its hash."""
    sha256: str
    size: int
    role: str | None = None

    @property
    def is_workbook(self) -> bool:
        return self.name.lower().endswith(".xlsx")

    @classmethod
    def all_of(cls, stored: Sequence[dict[str, Any]]) -> list[Self]:
        return [cls(**file) for file in stored]


def stored_copy(path: Path, role: str | None = None) -> File:
    """Copies a file into the storage."""
    name, size = shown_name(path.name), path.stat().st_size
    check_upload_size(name, size)
    return File(name, Storage().put_copy(path), size, role)


def as_stored(files: Sequence[File]) -> list[dict[str, Any]]:
    return [asdict(file) for file in sorted(files, key=lambda file: (file.role or "", file.name))]


def shown_name(name: str) -> str:
    """A file's name without its folders and without characters that cannot be printed."""
    last = "".join(filter(str.isprintable, re.split(r"[/\\]", name)[-1])).strip()
    return last[-_LONGEST_NAME:] if last.strip(".") else "unnamed"


def with_arrivals(contract: DeliveryContract, files: Sequence[File], arrivals: Sequence[File]) -> list[File]:
    """Gives each new file its role, where its name leaves no doubt, and drops the files that it replaces."""
    multiple = {source.role: source.multiple for source in contract.sources}
    for arrival in arrivals:
        if arrival.role is not None and arrival.role not in multiple:
            raise Refused(f'The contract has no role "{arrival.role}". {nearest(arrival.role, multiple)}')
    names = Counter((file.role, file.name) for file in arrivals)
    if twice := [name for (_, name), count in names.items() if count > 1]:
        raise Refused(f'Two of the files are called "{twice[0]}". Rename one of them.')

    placed = [replace(arrival, role=role) for arrival in arrivals for role in _roles(contract, files, arrival)]
    claims = Counter(arrival.role for arrival in placed)
    result = list(files)
    for arrival in placed:
        takes_one = arrival.role is not None and not multiple[arrival.role]
        if takes_one and claims[arrival.role] > 1:
            arrival, takes_one = replace(arrival, role=None), False
        result = [old for old in result if old.role != arrival.role or not (takes_one or old.name == arrival.name)]
        result.append(arrival)
    return result


def _roles(contract: DeliveryContract, files: Sequence[File], arrival: File) -> Sequence[str | None]:
    """A file takes over from those of its name. There are several where one workbook has a sheet for each role."""
    if arrival.role:
        return [arrival.role]
    fitting = contract.roles_of(arrival.name)
    namesakes = [old for old in files if old.role and old.name == arrival.name]
    roles = [old.role for old in namesakes] or fitting
    if not namesakes or not arrival.is_workbook:
        return roles if len(roles) == 1 else [None]
    # A sheet that was empty may have been filled in, so while a role is vacant people say again what a workbook holds.
    vacant = {source.role for source in contract.sources} - {old.role for old in files}
    return [None] if (vacant and roles != fitting) or len({old.sha256 for old in namesakes}) > 1 else roles


def as_a_whole(files: Sequence[File], arrivals: Sequence[File]) -> Sequence[File]:
    """A workbook that has several roles is replaced in all of them, also when it is uploaded for one."""
    if len(arrivals) == 1 and arrivals[0].is_workbook:
        held = [old.role for old in files if old.role and old.name == arrivals[0].name]
        if len(held) > 1 and arrivals[0].role in held:
            return [replace(arrivals[0], role=None)]
    return arrivals


def under_contract(contract: DeliveryContract, files: Sequence[File]) -> list[File]:
    """Takes the role from each file for which a changed contract has no place."""
    claims = Counter(file.role for file in files)
    places = {source.role for source in contract.sources if source.multiple or claims[source.role] == 1}
    return [file if file.role in places else replace(file, role=None) for file in files]


def missing_roles(contract: DeliveryContract, files: Sequence[File]) -> list[str]:
    delivered = {file.role for file in files}
    return [source.role for source in contract.sources if source.required and source.role not in delivered]
