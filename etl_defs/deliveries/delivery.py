"""What a provider hands in, and which role each file has."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Self

from etl_defs.contracts import name_key
from etl_defs.deliveries.contract import DeliveryContract
from etl_defs.deliveries.result import Violation
from etl_defs.errors import ExtractError, nearest
from etl_defs.files import Dialect
from etl_defs.files.header import Layout
from etl_defs.files.refusal import listed
from etl_defs.files.workbook import open_workbook, sheets_of


@dataclass(frozen=True)
class DeliveredFile:
    role: str | None
    """Without one, the file's name decides."""
    path: Path
    name: str | None = None
    """What messages call it, if that is not the path's last part."""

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

    @classmethod
    def of(cls, contract: DeliveryContract, files: Sequence[DeliveredFile]) -> Self:
        delivery = cls({source.role: [] for source in contract.sources})
        for file in files:
            roles = [file.role] if file.role else contract.roles_of(file.shown)
            if len(roles) == 1 and roles[0] in delivery.files:
                delivery.files[roles[0]].append(file)
            elif not roles and (by_sheet := roles_by_sheet(contract, file.path)):
                for role in by_sheet:
                    delivery.files[role].append(file)
            else:
                delivery.strays.append(Violation(class_="format", file=file.shown, message=_why_stray(contract, roles)))
        delivery.files = {role: _told_apart(files) for role, files in delivery.files.items()}
        return delivery


def roles_by_sheet(contract: DeliveryContract, path: Path) -> list[str]:
    """The roles that have a sheet in a workbook, such as the template. An optional one counts once it is filled in."""
    try:
        with open_workbook(path) as workbook:
            filled = {
                name_key(sheet.name): len(list(islice((line for line, cells in sheet.rows() if cells), 2)))
                for sheet in sheets_of(workbook, Layout())
            }
    except (ExtractError, OSError):
        return []
    sources = {name_key(source.sheet): source for source in contract.sources}
    # A further sheet may be a copy that was filled in instead, which only the reader can tell.
    further = any(rows > 1 and name not in sources for name, rows in filled.items())
    return [
        source.role
        for name, source in sources.items()
        if name in filled and (source.required or further or filled[name] > (source.dialect or Dialect()).header)
    ]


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
