"""The roles that a workbook has by the names of its sheets, as the template does."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Self

from etl_defs.contracts import name_key
from etl_defs.deliveries.contract import DeliveryContract
from etl_defs.errors import ExtractError
from etl_defs.files import Dialect
from etl_defs.files.header import Layout
from etl_defs.files.table import fingerprint_of
from etl_defs.files.workbook import open_workbook, sheets_of


@dataclass(frozen=True)
class Sheets:
    contract: DeliveryContract
    filled: dict[str, bool]
    """For each role with a sheet, whether that has more than a header."""
    further: bool
    """Whether a sheet of another name is filled in. It may be a role's copy, which only the reader can tell."""

    @classmethod
    def of(cls, contract: DeliveryContract, path: Path) -> Self:
        """A file that is no readable workbook has none."""
        try:
            rows = _rows_by_sheet(path, tuple(fingerprint_of(path)))
        except (ExtractError, OSError):
            rows = {}
        sources = {name_key(source.sheet): source for source in contract.sources}
        filled = {s.role: rows[name] > (s.dialect or Dialect()).header for name, s in sources.items() if name in rows}
        return cls(contract, filled, any(count > 1 and name not in sources for name, count in rows.items()))

    def roles(self, taken: Collection[str]) -> list[str]:
        """An empty sheet gives way where another file has `taken` its role. An optional one's is read for a copy."""
        needed = {source.role for source in self.contract.sources if source.required or self.further}
        return [role for role, filled in self.filled.items() if filled or (role in needed and role not in taken)]

    def beside(self, role: str, taken: Collection[str]) -> list[str]:
        """A workbook that is named after one role also has those that it fills in and no other file has `taken`."""
        others = [other for other, filled in self.filled.items() if filled and other not in (role, *taken)]
        return others if role in self.filled else []


@lru_cache(maxsize=16)
def _rows_by_sheet(path: Path, _fingerprint: tuple[int, ...]) -> dict[str, int]:
    """Counts up to two. Each node of a run asks, and opening a large workbook takes seconds."""
    with open_workbook(path) as workbook:
        return {
            name_key(sheet.name): len(list(islice((row for row in sheet.rows() if row.cells), 2)))
            for sheet in sheets_of(workbook, Layout())
        }
