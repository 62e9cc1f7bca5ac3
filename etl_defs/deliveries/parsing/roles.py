"""Matches a file to its roles, by its name and its sheets. `etl delivery check` and the portal both do it here."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

from etl_defs.contracts import name_key
from etl_defs.deliveries.contract.model import DeliveryContract, Source
from etl_defs.deliveries.parsing.control_totals import is_bare_label
from etl_defs.errors import ExtractError
from etl_defs.files import Dialect, InputFile, fingerprint_of, rows_by_sheet


@dataclass(frozen=True)
class Sheets:
    """What a workbook's sheets say of its roles. Any other file has `Sheets()`."""

    filled: dict[str, bool] = field(default_factory=dict)
    """For each role with a sheet, whether that has more than a header and the label of a total row."""
    unknown: bool = False
    """Whether a sheet of another name is filled in. It may be a role's copy, which only the reader can tell."""
    other_tables: tuple[str, ...] = ()
    """Those sheets of another name that have several columns, and so are more than notes."""

    @classmethod
    def of(cls, contract: DeliveryContract, file: InputFile) -> Self:
        """A file that is no readable workbook has none."""
        try:
            rows = _rows_by_sheet(file, tuple(fingerprint_of(file.path)))
        except (ExtractError, OSError):
            rows = {}
        sources = {name_key(source.sheet): source for source in contract.sources}
        by_key = {name_key(name): found for name, found in rows.items()}
        others = {name: list(map(len, found)) for name, found in rows.items() if name_key(name) not in sources}
        return cls(
            {source.role: _is_filled(source, by_key[key]) for key, source in sources.items() if key in by_key},
            any(len(widths) > 1 for widths in others.values()),
            tuple(name for name, widths in others.items() if sum(width > 1 for width in widths) > 1),
        )


def match_roles(contract: DeliveryContract, named: Sequence[str], sheets: Sheets, taken: Collection[str]) -> list[str]:
    """Finds the roles of one file.

    Args:
        contract: The delivery's contract.
        named: The role that the file was given, or else those that its name fits.
        sheets: The file's sheets.
        taken: The roles that other files have.

    Returns:
        The roles, or none if no role fits or the name fits several.
    """
    sources = {source.role: source for source in contract.sources}
    if not named:
        # An empty sheet gives way to another file. An optional one is read only to look for a copy of it.
        needed = {role for role, source in sources.items() if source.required or sheets.unknown} - set(taken)
        return [role for role, filled in sheets.filled.items() if filled or role in needed]
    if len(named) > 1 or named[0] not in sources:
        return []
    # A workbook that is named after one of its sheets also has the other roles that it fills in.
    others = [role for role, filled in sheets.filled.items() if filled and role not in (*named, *taken)]
    return [*named, *others] if named[0] in sheets.filled else [*named]


def _is_filled(source: Source, rows: list[list[object]]) -> bool:
    entered = [cells for cells in rows if not (source.totals and is_bare_label(source.totals, cells))]
    return len(entered) > (source.dialect or Dialect()).header


@lru_cache(maxsize=16)
def _rows_by_sheet(file: InputFile, _fingerprint: tuple[int, ...]) -> dict[str, list[list[object]]]:
    """Opening a large workbook takes seconds."""
    return rows_by_sheet(file, most=10)
