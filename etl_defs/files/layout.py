"""What a contract declares about a file, and how the labels of the file match its columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from etl_defs.contracts.model import Column, name_key
from etl_defs.files.dialect import Dialect
from etl_defs.files.errors import FileRefused, check_column_count, listed
from etl_defs.files.misspellings import misspelling
from etl_defs.sql import HIDDEN


class NoHeader(FileRefused):
    """`found` is how many declared columns the best row holds."""

    found = 0


@dataclass
class Layout:
    """What is declared about a file."""

    columns: Sequence[Column] = ()
    dialect: Dialect = field(default_factory=Dialect)
    preamble: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    prefer_sheet: str | None = None
    other_sheets: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.preamble_columns = {column.name: column for column in self.columns if column.name in self.preamble}
        self.columns = [column for column in self.columns if column.name not in self.preamble]
        self._by_name = {column.name: column for column in self.columns}
        self._by_key = {name_key(alias): column for column in self.columns for alias in column.aliases}
        self._by_key |= {name_key(column.name): column for column in self.columns}

    def column(self, label: str) -> Column | None:
        return self._by_name.get(label) or self._by_key.get(name_key(label))

    def found(self, labels: Iterable[str]) -> set[str]:
        return {column.name for label in set(labels) if label and (column := self.column(label))}

    def missing(self, labels: Iterable[str]) -> list[str]:
        found = self.found(labels)
        return [column.name for column in self.columns if column.name not in found and not column.may_be_absent]

    def names(self, labels: Sequence[str], line: int | None = None) -> list[str]:
        """The table's name for each label: the declared one, or else its own, made unique."""
        check_column_count(len(labels), line)
        taken = {name.casefold() for name in (*self._by_name, *self.preamble)}
        names: dict[str, None] = {}
        for position, label in enumerate(labels, 1):
            if column := self.column(label):
                if column.name in names:
                    problem = f'Column "{column.name}" occurs twice, and either could be meant. Keep only one.'
                    raise FileRefused("duplicate_column", problem, line, column.name)
                names[column.name] = None
                continue
            own = label.replace("\0", "").strip() or f"field{position}"
            name = own = own.lstrip("_") if own.casefold().startswith(HIDDEN) else own
            count = 1
            while name.casefold() in taken:
                count += 1
                name = f"{own}_{count}"
            taken.add(name.casefold())
            names[name] = None
        return list(names)

    def is_complete(self, labels: Sequence[str]) -> bool:
        """Whether the labels have each column that must be there, and at least one that may."""
        return not self.columns or (bool(self.found(labels)) and not self.missing(labels))

    def check_complete(self, labels: Sequence[str], line: int | None = None) -> None:
        if not self.is_complete(labels):
            raise self.lacking(labels, line)

    def check_spelling(self, labels: Sequence[str], line: int | None) -> None:
        """A column that may be absent would be left empty where the file only misspells it."""
        found = self.found(labels)
        absent = [column for column in self.columns if column.name not in found]
        unknown = [label.strip() for label in labels if absent and not self.column(label)]
        for column in absent:
            for name in (column.name, *column.aliases):
                if near := misspelling(name, unknown):
                    problem = f'Column "{column.name}" is missing. Is "{near}" meant to be "{column.name}"?'
                    advice = "If it is another column, add it to the contract."
                    raise FileRefused("missing_column", problem, line, column.name, advice=advice)

    def lacking(self, labels: Sequence[str], line: int | None) -> NoHeader:
        missing = self.missing(labels) or list(self._by_name)
        found = len(self.found(labels))
        problem = f"Columns {listed(missing)} are missing." if missing[1:] else f"Column {listed(missing)} is missing."
        if not found and line:
            problem += " No row at the top is a header with the agreed column names."
        elif found >= len(missing):  # Only then is the row surely a header, whose cells may be quoted.
            unknown = {name_key(label): label.strip() for label in labels if not self.column(label)}
            for name in missing:
                for key in get_close_matches(name_key(name), unknown, n=1, cutoff=0.8):
                    problem += f' Is "{unknown[key]}" meant to be "{name}"?'
        refusal = NoHeader("missing_column", problem, line, missing[0])
        refusal.found = found
        return refusal
