"""Which of a delivery's files plays which role."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from etl_defs.deliveries import DeliveryContract
from etl_defs.deliveries.sheets import Sheets
from etl_defs.errors import nearest
from etl_defs.files import check_upload_size
from etl_defs.portal.models import Delivery
from etl_defs.portal.refusal import Refused
from etl_defs.portal.storage import Storage, scratch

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


def files_of(delivery: Delivery) -> list[File]:
    return File.all_of([*delivery.revision.files, *delivery.unassigned])


def stored_copy(path: Path, role: str | None = None) -> File:
    """Copies a file into the storage."""
    if not path.is_file():
        raise Refused(f"There is no file {path}.")
    name, size = shown_name(path.name), path.stat().st_size
    check_upload_size(name, size)
    return File(name, Storage().put_copy(path), size, role)


def as_stored(files: Sequence[File]) -> list[dict[str, Any]]:
    return [asdict(file) for file in sorted(files, key=lambda file: (file.role or "", file.name))]


def shown_name(name: str) -> str:
    """A file's name without its folders and without characters that cannot be printed."""
    last = "".join(filter(str.isprintable, re.split(r"[/\\]", name)[-1])).strip()
    return last[-_LONGEST_NAME:] if last.strip(".") else "unnamed"


def sheets_in(contract: DeliveryContract, arrivals: Sequence[File]) -> dict[str, Sheets]:
    """Looks into the workbooks, which it tells apart by their hashes."""
    hashes = {file.sha256 for file in arrivals if file.is_workbook}
    with scratch() as folder:
        return {each: Sheets.of(contract, Storage().fetch_content(each, folder / each)) for each in hashes}


def with_arrivals(
    contract: DeliveryContract, files: Sequence[File], arrivals: Sequence[File], sheets: Mapping[str, Sheets]
) -> list[File]:
    """Gives each new file its role, where its name or its sheets leave no doubt, and drops those that it replaces."""
    multiple = {source.role: source.multiple for source in contract.sources}
    for arrival in arrivals:
        if arrival.role is not None and arrival.role not in multiple:
            raise Refused(f'The contract has no role "{arrival.role}". {nearest(arrival.role, multiple)}')
    names = Counter((file.role, file.name) for file in arrivals)
    if twice := [name for (_, name), count in names.items() if count > 1]:
        raise Refused(f'Two of the files are called "{twice[0]}". Rename one of them.')

    arrivals, result = _as_a_whole(files, arrivals), list(files)
    placed = []
    for arrival in arrivals:
        roles = _roles_by_sheet(sheets.get(arrival.sha256), files, arrivals, arrival)
        if roles:
            result = [old for old in result if old.name != arrival.name]
        placed += [replace(arrival, role=role) for role in roles or _roles_by_name(contract, files, arrival)]

    claims = Counter(arrival.role for arrival in placed)
    for arrival in placed:
        takes_one = arrival.role is not None and not multiple[arrival.role]
        if takes_one and claims[arrival.role] > 1:
            arrival, takes_one = replace(arrival, role=None), False
        result = [old for old in result if old.role != arrival.role or not (takes_one or old.name == arrival.name)]
        result.append(arrival)
    return result


def under_contract(contract: DeliveryContract, files: Sequence[File]) -> list[File]:
    """Takes the role from each file for which a changed contract has no place."""
    claims = Counter(file.role for file in files)
    places = {source.role for source in contract.sources if source.multiple or claims[source.role] == 1}
    return [file if file.role in places else replace(file, role=None) for file in files]


def missing_roles(contract: DeliveryContract, files: Sequence[File]) -> list[str]:
    delivered = {file.role for file in files}
    return [source.role for source in contract.sources if source.required and source.role not in delivered]


def _as_a_whole(files: Sequence[File], arrivals: Sequence[File]) -> Sequence[File]:
    """A workbook that has several roles is replaced in all of them, also when it is uploaded for one."""
    if len(arrivals) == 1 and arrivals[0].is_workbook:
        held = [old.role for old in files if old.role and old.name == arrivals[0].name]
        if len(held) > 1 and arrivals[0].role in held:
            return [replace(arrivals[0], role=None)]
    return arrivals


def _roles_by_sheet(sheets: Sheets | None, files: Sequence[File], new: Sequence[File], arrival: File) -> list[str]:
    """There are none if a sheet of another name may hold a role's table, or did in the workbook that this replaces."""
    if arrival.role or not sheets:
        return []
    contract, named = sheets.contract, sheets.contract.roles_of(arrival.name)
    held = {old.role for old in files if old.role and old.name == arrival.name}
    if held - sheets.filled.keys() or (held and not held.issuperset(named)):  # Someone assigned it by hand.
        return []
    single = {source.role for source in contract.sources if not source.multiple}
    replaced = {arrival.name, *(old.name for old in files if old.role in named and old.role in single)}
    others = [*(old for old in files if old.name not in replaced), *(each for each in new if each is not arrival)]
    taken = {role for file in others for role in ([file.role] if file.role else contract.roles_of(file.name))}
    if named:
        return [*named, *sheets.beside(named[0], taken)] if len(named) == 1 and named[0] in sheets.filled else []
    vacant = [s for s in contract.sources if s.role not in taken and not sheets.filled.get(s.role)]
    return [] if sheets.further and vacant else sheets.roles(taken)


def _roles_by_name(contract: DeliveryContract, files: Sequence[File], arrival: File) -> Sequence[str | None]:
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
