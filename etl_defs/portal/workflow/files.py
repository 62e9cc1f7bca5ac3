"""A delivery's stored files: which uploads are taken, and which earlier files they replace."""

import re
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from etl_defs.deliveries import DeliveredFile, DeliveryContract
from etl_defs.deliveries.parsing.roles import Sheets, match_roles
from etl_defs.errors import nearest
from etl_defs.files import WORKBOOK_SUFFIXES, FileRefused, check_upload_size, probe
from etl_defs.portal.errors import Refused
from etl_defs.portal.store.models import Delivery
from etl_defs.portal.store.storage import Storage
from etl_defs.portal.wording import humanize

_LONGEST_NAME = 200


@dataclass(frozen=True)
class File:
    """A stored file in one role. A workbook with several roles is one `File` for each."""

    name: str
    """Only ever shown. The content is stored under its hash."""
    sha256: str
    size: int
    role: str | None = None
    zipped: bool = field(default=False, compare=False)
    """Whether it came in a zip archive."""

    @property
    def is_workbook(self) -> bool:
        return self.name.lower().endswith(WORKBOOK_SUFFIXES)

    @property
    def identity(self) -> tuple[str, str]:
        """What a workbook's entries for its several roles have in common."""
        return self.name, self.sha256


def files_of(delivery: Delivery) -> list[File]:
    """The files of the current revision, and then those without a role."""
    return [File(**file) for file in [*delivery.revision.files, *delivery.unassigned]]


def as_stored(files: Sequence[File]) -> list[dict[str, Any]]:
    """A file that came alone has no key `zipped`."""
    stored = (asdict(file) for file in sorted(files, key=lambda file: (file.role or "", file.name)))
    return [{key: value for key, value in file.items() if value is not False} for file in stored]


def shown_name(name: str) -> str:
    """A file's name without its folders and without characters that cannot be printed."""
    last = "".join(filter(str.isprintable, re.split(r"[/\\]", name)[-1])).strip()
    return last[-_LONGEST_NAME:] if last.strip(".") else "unnamed"


def missing_roles(contract: DeliveryContract, files: Sequence[File]) -> list[str]:
    """Each in words, such as "journal", or "calendar or calendar_dates"."""
    return [" or ".join(roles) for roles in contract.missing_roles({file.role for file in files if file.role})]


def is_ignored(contract: DeliveryContract, files: Sequence[File], upload: DeliveredFile) -> bool:
    """Whether the contract says to leave an upload out, since neither its name nor its sheets give it a role."""
    name = shown_name(upload.file_name)
    if contract.other_files != "ignore" or upload.role or contract.roles_of(name):
        return False
    return all(file.name != name for file in files) and not Sheets.of(contract, upload.content).filled


def store_uploads(
    contract: DeliveryContract, uploads: Sequence[DeliveredFile], *, move: bool
) -> tuple[list[File], dict[str, Sheets]]:
    """Puts local files into the storage, and returns them with the sheets of each workbook, by its hash.

    The files in a zip archive, as `with_members` gives them, are stored one by one, so that each can be replaced alone.

    Raises:
        Refused: One of the files is unreadable. None is stored.
    """
    with TemporaryDirectory() as folder:
        extracted = [_extracted(file, Path(folder, str(number))) for number, file in enumerate(uploads)]
        files, sheets = _store(contract, extracted, move=move)
    return [replace(file, zipped=bool(upload.member)) for file, upload in zip(files, uploads, strict=True)], sheets


def _extracted(file: DeliveredFile, path: Path) -> DeliveredFile:
    if not file.member:
        return file
    try:
        check_upload_size(file.shown, file.size)
        with file.member.open() as source, path.open("wb") as target:
            shutil.copyfileobj(source, target)
    except FileRefused as refusal:
        raise Refused(
            f"{shown_name(file.shown)} cannot be read. {refusal.problem} The delivery is unchanged."
        ) from None
    return DeliveredFile(file.role, path, file.file_name)


def _store(
    contract: DeliveryContract, uploads: Sequence[DeliveredFile], *, move: bool
) -> tuple[list[File], dict[str, Sheets]]:
    if problems := [problem for upload in uploads if (problem := _why_unreadable(contract, upload))]:
        raise Refused(" ".join([*problems, "The delivery is unchanged."]))
    put = Storage().put_content if move else Storage().put_copy
    files, sheets = [], {}
    for upload in uploads:
        name, size = shown_name(upload.shown), upload.path.stat().st_size
        found = Sheets.of(contract, upload.content) if name.lower().endswith(WORKBOOK_SUFFIXES) else Sheets()
        files.append(File(name, put(upload.path), size, upload.role))
        sheets[files[-1].sha256] = found
    return files, sheets


def _why_unreadable(contract: DeliveryContract, upload: DeliveredFile) -> str | None:
    """A file is readable if it is so in the encoding of any role that it may get."""
    if not upload.path.is_file():
        return f"There is no file {upload.path}."
    name = shown_name(upload.shown)
    roles = [upload.role] if upload.role else contract.roles_of(name)
    sources = [source for source in contract.sources if source.role in roles] or contract.sources
    problems = []
    for encoding in dict.fromkeys(source.encoding for source in sources):
        try:
            check_upload_size(name, upload.path.stat().st_size)
            probe(upload.path, name, encoding)
            return None
        except FileRefused as refusal:
            problems.append(refusal.problem)
    return f"{name} cannot be read. {problems[0]}"


def merge_uploads(
    contract: DeliveryContract, files: Sequence[File], uploads: Sequence[File], sheets: Mapping[str, Sheets]
) -> list[File]:
    """The delivery's files once the uploads have joined them.

    An upload gets its roles where nothing leaves a doubt, and the files that it replaces are dropped.
    """
    takes_one = {source.role: not source.multiple for source in contract.sources}
    for upload in uploads:
        if upload.role is not None and upload.role not in takes_one:
            raise Refused(f'The contract has no role "{upload.role}". {nearest(upload.role, takes_one)}')
    names = Counter((file.role, file.name) for file in uploads)
    if twice := [name for (_, name), count in names.items() if count > 1]:
        raise Refused(f'Two of the files are called "{twice[0]}". Rename one of them.')
    if len(uploads) == 1 and sheets and _is_for_all_roles(files, uploads[0], sheets[uploads[0].sha256]):
        uploads = [replace(uploads[0], role=None)]

    merged, placed = list(files), []
    for upload in uploads:
        matched = _matched_roles(contract, files, uploads, upload, sheets.get(upload.sha256, Sheets()))
        if matched:
            merged = [old for old in merged if old.name != upload.name]
        placed += [replace(upload, role=role) for role in matched or _inherited_roles(contract, files, upload)]

    # Where two uploads want a role that takes one file, neither gets any role.
    claims = Counter(file.role for file in placed)
    contested = {file.identity for file in placed if file.role and takes_one[file.role] and claims[file.role] > 1}
    placed = [replace(file, role=None) if file.identity in contested else file for file in placed]
    for new in placed:
        is_alone = new.role and takes_one[new.role]
        merged = [old for old in merged if old.role != new.role or not (is_alone or old.name == new.name)] + [new]

    earlier = [old for old in files if old.identity not in {new.identity for new in uploads}]
    for upload in uploads:
        if _roles_held(placed, upload):
            by_sheet = Sheets() if upload.role else sheets.get(upload.sha256, Sheets())
            merged = _without_predecessors(contract, earlier, merged, upload, by_sheet)
    zipped = [file for file in placed if file.zipped and file.role]
    if zipped and not missing_roles(contract, zipped):  # A whole delivery in an archive replaces an earlier one whole.
        merged = [file for file in merged if not file.zipped or file in placed]
    return merged


def side_effects(before: Sequence[File], after: Sequence[File], sheets: Mapping[str, Sheets]) -> str:
    """Says what uploads have done to the other files, beyond replacing them."""
    if doubtful := [file.name for file in after if not file.role and _roles_held(before, file) and file not in before]:
        return f"Say whether {', '.join(doubtful)} still holds a part of this delivery, or remove it."
    delivered = {file.role for file in after}
    blank = {role for book in sheets.values() for role, filled in book.filled.items() if not filled}
    notices = [
        f"{humanize(file.role)} came from {file.name}, which is replaced, and is no longer delivered."
        for file in before
        if file.role and file.role not in delivered
    ]
    notices += [
        f"{humanize(file.role)} still comes from {file.name}, since an empty sheet replaces no file."
        for file in before
        if file.role and file.role in blank and file in after and file.sha256 not in sheets
    ]
    return " ".join(notices)


def under_contract(contract: DeliveryContract, files: Sequence[File]) -> list[File]:
    """Takes the role from each file for which a changed contract has no place."""
    claims = Counter(file.role for file in files)
    places = {source.role for source in contract.sources if source.multiple or claims[source.role] == 1}
    return [file if file.role in places else replace(file, role=None) for file in files]


def _roles_held(files: Sequence[File], file: File) -> set[str]:
    return {each.role for each in files if each.role and each.identity == file.identity}


def _is_for_all_roles(files: Sequence[File], upload: File, sheets: Sheets) -> bool:
    """A workbook that has several roles is replaced in all of them, also when its successor is uploaded for one."""
    holders = [old for old in files if old.role == upload.role and len(_roles_held(files, old)) > 1]
    has_the_sheet = sheets.filled.get(upload.role or "")
    return upload.is_workbook and any(has_the_sheet or old.name == upload.name for old in holders)


def _matched_roles(
    contract: DeliveryContract, files: Sequence[File], uploads: Sequence[File], upload: File, sheets: Sheets
) -> list[str]:
    """The roles by name and sheets, unless a person has chosen them, for this file or for the last of its name."""
    named = contract.roles_of(upload.name)
    held = {old.role for old in files if old.role and old.name == upload.name}
    if upload.role or held - sheets.filled.keys() or (held and not held.issuperset(named)):
        return []
    single = {source.role for source in contract.sources if not source.multiple}
    replaced = {upload.name, *(old.name for old in files if old.role in named and old.role in single)}
    others = [old for old in files if old.name not in replaced] + [new for new in uploads if new is not upload]
    taken = {role for file in others for role in ([file.role] if file.role else contract.roles_of(file.name))}
    if sheets.unknown and set(named) <= sheets.filled.keys():
        # A sheet of another name may hold the table of a role that will have none, which only a person can say.
        filled = {role for role, is_filled in sheets.filled.items() if is_filled}
        leaving = {role for old in files if old.role in filled for role in _roles_held(files, old)}
        if {source.role for source in contract.sources} - filled - (taken - leaving):
            return []
    return match_roles(contract, named, sheets, taken)


def _inherited_roles(contract: DeliveryContract, files: Sequence[File], upload: File) -> Sequence[str | None]:
    """The role that an upload was given, or else those of the earlier files of its name."""
    namesakes = [old for old in files if old.role and old.name == upload.name]
    roles = [old.role for old in namesakes]
    if upload.role or not namesakes:
        return [upload.role]
    if not upload.is_workbook:
        return roles if len(roles) == 1 else [None]
    # A sheet that was empty may have been filled in, so while a role is vacant people say again what a workbook holds.
    vacant = {source.role for source in contract.sources} - {old.role for old in files}
    in_doubt = vacant and roles != contract.roles_of(upload.name)
    return [None] if in_doubt or len({old.sha256 for old in namesakes}) > 1 else roles


def _without_predecessors(
    contract: DeliveryContract, earlier: Sequence[File], files: list[File], upload: File, sheets: Sheets
) -> list[File]:
    """Leaves no sheet of an earlier workbook in force beside the files that have taken over from it.

    The earlier one goes if the upload is a workbook with all its required tables. Where the upload may be a partial
    successor, the earlier one loses its roles, so that a person says what it still holds.
    """
    roles = _roles_held(files, upload)
    required = {source.role for source in contract.sources if source.required}
    blank = {role for role, filled in sheets.filled.items() if not filled}
    rightly_blank = blank & {source.role for source in contract.sources if not source.rows_needed}
    for old in dict.fromkeys(replace(file, role=None) for file in earlier if file.is_workbook):
        kept = _roles_held(files, old)
        taken_over = (_roles_held(earlier, old) - kept) & roles
        emptied = (kept & rightly_blank) - set(contract.roles_of(old.name))
        # A text file, or a workbook with only an optional table, corrects a part of a workbook that stays in force.
        corrects_a_part = kept & required and not (upload.is_workbook and taken_over & required)
        if not kept or not (emptied or (taken_over and not corrects_a_part)):
            continue
        files = [file for file in files if file.identity != old.identity]
        lacking = (kept & required) - roles
        if upload.is_workbook and taken_over and (lacking <= rightly_blank or old.name == upload.name):
            files += [replace(upload, role=role) for role in sorted(lacking & rightly_blank)]
        else:
            files.append(old)
    return files
