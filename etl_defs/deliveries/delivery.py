"""What a provider hands in, and which role each file has."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from etl_defs.deliveries.contract.model import DeliveryContract
from etl_defs.deliveries.package.descriptor import sha256_of
from etl_defs.deliveries.parsing.roles import Sheets, match_roles
from etl_defs.deliveries.results.model import Violation
from etl_defs.errors import nearest
from etl_defs.files import FileRefused, InputFile, Member, listed, members_of


@dataclass(frozen=True)
class DeliveredFile:
    """One file of a delivery.

    Args:
        role: The contract's source that it is. With None, the file's name decides.
        path: Where it is.
        name: What messages call it, if that is not the path's last part.

    Example:
        >>> DeliveredFile("journal", Path("uploads/8f3a"), name="Journal March.xlsx")
    """

    role: str | None
    path: Path
    name: str | None = None
    member: Member | None = field(default=None, repr=False, kw_only=True)
    """Set by `with_members`, where `path` is a zip archive."""

    @classmethod
    def parse(cls, argument: str) -> Self:
        """Reads `[ROLE=]FILE`."""
        match = re.fullmatch(r"([\w-]+)=(.+)", argument, re.DOTALL)
        return cls(match[1], Path(match[2])) if match and not Path(argument).exists() else cls(None, Path(argument))

    @property
    def argument(self) -> str:
        return f"{self.role}={self.path.absolute()}" if self.role else str(self.path.absolute())

    @property
    def shown(self) -> str:
        """A name that the file system could not decode is no valid text."""
        return (self.name or self.path.name).encode(errors="replace").decode()

    @property
    def file_name(self) -> str:
        """What the globs of the roles are matched with."""
        return self.member.file_name if self.member else self.shown

    @property
    def content(self) -> InputFile:
        return InputFile(self.path, self.shown, "utf-8", self.member)

    @property
    def size(self) -> int:
        return self.member.info.file_size if self.member else self.path.stat().st_size

    def sha256(self) -> str:
        return sha256_of(self.member.open() if self.member else self.path)


def with_members(contract: DeliveryContract, files: Sequence[DeliveredFile]) -> Iterator[DeliveredFile]:
    """Puts its files in the place of each zip archive. One whose own name fits no role has the archive's."""
    for file in files:
        try:
            members = members_of(file.path, file.shown)
        except FileRefused:
            members = None  # The reader refuses it again, as a file of its role.
        if not members:
            yield file
            continue
        roles = [file.role] if file.role else contract.roles_of(file.shown)
        is_mixed = members[1:] and any(set(contract.roles_of(each.file_name)) - set(roles) for each in members)
        for member in members:
            is_named = contract.roles_of(member.file_name) and not file.role
            role = roles[0] if len(roles) == 1 and not (is_named or is_mixed) else None
            yield DeliveredFile(role, file.path, f"{file.shown}/{member.name}", member=member)


@dataclass
class Delivery:
    files: dict[str, list[DeliveredFile]]
    """Each role's files, with names that differ."""
    strays: list[Violation] = field(default_factory=list)
    """A format error for each file without a role. Leaving one out could pass for not delivering it."""
    ignored: list[str] = field(default_factory=list)
    """The names of such files, where the contract ignores them."""
    blank: set[str] = field(default_factory=set)
    """The roles that a workbook has only by an empty sheet."""

    @classmethod
    def of(cls, contract: DeliveryContract, files: Sequence[DeliveredFile]) -> Self:
        delivery = cls({source.role: [] for source in contract.sources})
        files = list(with_members(contract, files))
        named = [(file, [file.role] if file.role else contract.roles_of(file.file_name)) for file in files]
        taken = {role for _, roles in named for role in roles}
        unread: dict[str, tuple[str, ...]] = {}
        for file, roles in named:
            # Opening a workbook is slow, so it is done only where its sheets could give it a role.
            decided = file.role or (roles and taken >= delivery.files.keys())
            sheets = Sheets() if decided else Sheets.of(contract, file.content)
            held = match_roles(contract, roles, sheets, taken)
            refusal = None if held else _why_unopened(file)
            if not (held or roles or refusal) and contract.other_files == "ignore":
                delivery.ignored.append(file.shown)
            elif not held:
                why = refusal or _why_stray(contract, roles)
                delivery.strays.append(Violation(class_="format", file=file.shown, message=why))
            if not roles:
                delivery.blank |= {role for role in held if not sheets.filled[role]}
            for role in held:
                delivery.files[role].append(file)
            if held and sheets.other_tables and set(held) <= sheets.filled.keys():
                unread[file.shown] = sheets.other_tables
        if contract.other_files == "refuse":
            delivery._refuse_unread_sheets(contract, unread)
        delivery.files = {role: _told_apart(files) for role, files in delivery.files.items()}
        return delivery

    def _refuse_unread_sheets(self, contract: DeliveryContract, unread: Mapping[str, Sequence[str]]) -> None:
        """A table on a sheet of another name may be an optional role's, which would pass for not delivered."""
        delivered = {role for role, files in self.files.items() if files} - self.blank
        vacant = [source.sheet for source in contract.sources if not source.required and source.role not in delivered]
        for name, sheets in unread.items() if vacant else ():
            message = (
                f'The sheet "{sheets[0]}" has no role, and nothing was delivered for {listed(vacant)}. '
                "If it is meant for that, give it that name. Otherwise hide or remove it"
            )
            self.strays.append(Violation(class_="format", rule="sheet", file=name, message=message))


def _why_unopened(file: DeliveredFile) -> str | None:
    """A zip archive that is refused may hold the files of any role."""
    try:
        if not file.member:
            members_of(file.path, file.shown)
    except FileRefused as refusal:
        return refusal.problem.removesuffix(".")
    return None


def _why_stray(contract: DeliveryContract, roles: Sequence[str]) -> str:
    if len(roles) > 1:
        return f"The file's name fits the roles {listed(roles)}. Say which is meant, as ROLE=FILE"
    if roles:
        return f'The contract has no role "{roles[0]}". {nearest(roles[0], (s.role for s in contract.sources))}'
    globs = ", ".join(source.glob for source in contract.sources)
    return f"The file's name fits none of {globs}. Rename it, or give its role as ROLE=FILE"


def _told_apart(files: Sequence[DeliveredFile]) -> list[DeliveredFile]:
    seen: Counter[str] = Counter()
    named = []
    for file in files:
        seen[file.shown] += 1
        named.append(file if seen[file.shown] == 1 else replace(file, name=f"({seen[file.shown]}) {file.shown}"))
    return named
