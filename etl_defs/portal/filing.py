"""Which of a delivery's files plays which role."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from etl_defs.deliveries import DeliveredFile, DeliveryContract
from etl_defs.deliveries.sheets import Sheets
from etl_defs.errors import nearest
from etl_defs.files import FileRefused, check_upload_size, probe
from etl_defs.portal.models import Delivery
from etl_defs.portal.refusal import Refused
from etl_defs.portal.storage import Storage, scratch
from etl_defs.portal.wording import spoken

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

    @property
    def identity(self) -> tuple[str, str]:
        """What a workbook's entries for its several roles have in common."""
        return self.name, self.sha256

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


def require_readable(contract: DeliveryContract, uploads: Sequence[DeliveredFile]) -> None:
    """Refuses all the files if one of them is a PDF, empty, damaged or otherwise unreadable in any role it may get."""
    problems = []
    for upload in uploads:
        if not upload.path.is_file():
            raise Refused(f"There is no file {upload.path}.")
        name = shown_name(upload.shown)
        check_upload_size(name, upload.path.stat().st_size)
        roles = [upload.role] if upload.role else contract.roles_of(name)
        sources = [source for source in contract.sources if source.role in roles] or contract.sources
        if problem := _why_unreadable(upload.path, name, [source.encoding for source in sources]):
            problems.append(f"{name} cannot be read. {problem}")
    if problems:
        raise Refused(" ".join([*problems, "The delivery is unchanged."]))


def _why_unreadable(path: Path, name: str, encodings: Sequence[str | None]) -> str | None:
    problems = []
    for encoding in dict.fromkeys(encodings):
        try:
            probe(path, name, encoding)
        except FileRefused as refusal:
            problems.append(refusal.problem)
        else:
            return None
    return problems[0]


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

    arrivals, result = _as_a_whole(files, arrivals, sheets), list(files)
    placed = []
    for arrival in arrivals:
        roles = _roles_by_sheet(sheets.get(arrival.sha256), files, arrivals, arrival)
        if roles:
            result = [old for old in result if old.name != arrival.name]
        placed += [replace(arrival, role=role) for role in roles or _roles_by_name(contract, files, arrival)]

    claims = Counter(arrival.role for arrival in placed)
    contested = {file.identity for file in placed if file.role and not multiple[file.role] and claims[file.role] > 1}
    placed = [replace(file, role=None) if file.identity in contested else file for file in placed]
    for arrival in placed:
        takes_one = arrival.role is not None and not multiple[arrival.role]
        result = [old for old in result if old.role != arrival.role or not (takes_one or old.name == arrival.name)]
        result.append(arrival)

    for arrival in arrivals:
        if arrival.is_workbook and (roles := _held(placed, arrival)):
            by_sheet = None if arrival.role else sheets.get(arrival.sha256)
            earlier = [old for old in files if old.identity not in {new.identity for new in arrivals}]
            result = _without_predecessors(contract, earlier, result, arrival, set(roles), by_sheet)
    return result


def consequences(before: Sequence[File], after: Sequence[File]) -> str:
    """What new files have done to the others, beyond replacing them."""
    lost = {file.role for file in before if file.role} - {file.role for file in after}
    doubtful = [file.name for file in after if not file.role and _held(before, file) and file not in before]
    if doubtful:
        return f"Say whether {', '.join(doubtful)} still holds a part of this delivery, or remove it."
    return " ".join(
        f"{spoken(file.role)} came from {file.name}, which is replaced, and is no longer delivered."
        for file in before
        if file.role and file.role in lost
    )


def under_contract(contract: DeliveryContract, files: Sequence[File]) -> list[File]:
    """Takes the role from each file for which a changed contract has no place."""
    claims = Counter(file.role for file in files)
    places = {source.role for source in contract.sources if source.multiple or claims[source.role] == 1}
    return [file if file.role in places else replace(file, role=None) for file in files]


def missing_roles(contract: DeliveryContract, files: Sequence[File]) -> list[str]:
    delivered = {file.role for file in files}
    return [source.role for source in contract.sources if source.required and source.role not in delivered]


def _held(files: Sequence[File], file: File) -> list[str]:
    return [each.role for each in files if each.role and each.identity == file.identity]


def _as_a_whole(files: Sequence[File], arrivals: Sequence[File], sheets: Mapping[str, Sheets]) -> Sequence[File]:
    """A workbook that has several roles is replaced in all of them, also when its successor is uploaded for one."""
    if len(arrivals) != 1 or not arrivals[0].is_workbook or arrivals[0].sha256 not in sheets:
        return arrivals
    [arrival] = arrivals
    has_the_sheet = sheets[arrival.sha256].filled.get(arrival.role or "")
    for old in files:
        if old.role == arrival.role and len(_held(files, old)) > 1 and (has_the_sheet or old.name == arrival.name):
            return [replace(arrival, role=None)]
    return arrivals


def _without_predecessors(
    contract: DeliveryContract,
    earlier: Sequence[File],
    files: list[File],
    arrival: File,
    roles: set[str],
    sheets: Sheets | None,
) -> list[File]:
    """Leaves no sheet of an earlier workbook in force beside the one that has taken over from it.

    The earlier one goes if the `arrival` has all its required tables. Otherwise it loses its roles, so that people say
    what it still holds.
    """
    required = {source.role for source in contract.sources if source.required}
    blank = {role for role, filled in sheets.filled.items() if not filled} if sheets else set()
    rightly_blank = blank & {source.role for source in contract.sources if not source.rows_needed}
    for old in dict.fromkeys(replace(file, role=None) for file in earlier if file.is_workbook):
        kept = set(_held(files, old))
        taken_over = (set(_held(earlier, old)) - kept) & roles
        emptied = (kept & blank) - set(contract.roles_of(old.name))
        if not kept or not (taken_over or emptied):
            continue
        files = [file for file in files if file.identity != old.identity]
        lacking = (kept & required) - roles
        if taken_over and (lacking <= rightly_blank or old.name == arrival.name):
            files += [replace(arrival, role=role) for role in sorted(lacking & rightly_blank)]
        else:
            files.append(old)
    return files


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
