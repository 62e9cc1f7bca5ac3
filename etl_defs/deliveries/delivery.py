"""What a provider hands in, and which role each file has."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from etl_defs.deliveries.contract.model import DeliveryContract
from etl_defs.deliveries.parsing.roles import Sheets, match_roles
from etl_defs.deliveries.results.model import Violation
from etl_defs.errors import nearest
from etl_defs.files import listed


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
        named = [(file, [file.role] if file.role else contract.roles_of(file.shown)) for file in files]
        taken = {role for _, roles in named for role in roles}
        for file, roles in named:
            # Opening a workbook is slow, so it is done only where its sheets could give it a role.
            decided = file.role or (roles and taken >= delivery.files.keys())
            sheets = Sheets() if decided else Sheets.of(contract, file.path)
            held = match_roles(contract, roles, sheets, taken)
            if not held and not roles and contract.other_files == "ignore":
                delivery.ignored.append(file.shown)
            elif not held:
                delivery.strays.append(Violation(class_="format", file=file.shown, message=_why_stray(contract, roles)))
            if not roles:
                delivery.blank |= {role for role in held if not sheets.filled[role]}
            for role in held:
                delivery.files[role].append(file)
        delivery.files = {role: _told_apart(files) for role, files in delivery.files.items()}
        return delivery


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
