"""Finding the header among a file's first rows, and naming the columns."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import islice, zip_longest
from typing import NamedTuple

from etl_defs.contracts.model import TEXT, Column, name_key
from etl_defs.files import limits
from etl_defs.files.dialect import Dialect
from etl_defs.files.refusal import Fault, FileRefused, check_column_count, empty, listed
from etl_defs.sql import HIDDEN

SPACES = " \t"
FIGURE = re.compile(r"\s*[-+]?\d[\d.,:/T -]*")
"""A number, date or time in any common spelling."""
_LIKE_RECORDS = 3


class Row(NamedTuple):
    """A record of a delimited file or a row of a sheet. A comment has no cells."""

    line: int
    cells: list[str]
    text: str = ""
    fault: Fault | None = None


@dataclass(frozen=True)
class Header:
    labels: Sequence[str]
    """What the file calls its columns."""
    line: int | None = None
    rows: Sequence[Row] = ()
    """All rows before the data."""
    above: Sequence[Row] = ()
    """The rows before the header."""
    sheet: str | None = None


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

    def check_complete(self, labels: Sequence[str], line: int | None = None) -> None:
        if self.missing(labels):
            raise self.lacking(labels, line)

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


def is_blank(cells: Iterable[str]) -> bool:
    return not "".join(cells).strip(SPACES)


def filled(cells: Sequence[str]) -> Sequence[str]:
    """Without the empty cells at the end."""
    end = len(cells)
    while end and not cells[end - 1].strip(SPACES):
        end -= 1
    return cells[:end]


def first_rows(rows: Iterable[Row], count: int) -> Iterator[Row]:
    """Fewer where they are long, so that they fit in memory."""
    characters = 0
    for row in islice(rows, count):
        yield row
        if (characters := characters + (len(row.text) or sum(map(len, row.cells)))) >= limits.HEADER_CHARACTERS:
            return


def find_header(rows: Iterable[Row], layout: Layout, within: int | None = None) -> Header:
    """Takes no row past the header, unless the file has none."""
    if not layout.dialect.header:
        return _by_position(rows, layout)
    if layout.dialect.header_rows:
        return _pinned(rows, layout, sorted(layout.dialect.header_rows))
    above: list[Row] = []
    best: tuple[int, Row] | None = None
    preamble_rows = max((row for row, _ in layout.preamble.values()), default=0)
    for row in first_rows(rows, within or limits.HEADER_ROWS):
        if not is_blank(row.cells) and (layout.columns or len(above) >= preamble_rows):
            labels = filled(row.cells)
            found = len(layout.found(labels))
            if not layout.columns or (found and not layout.missing(labels)):
                _check_no_records(above[preamble_rows:], [layout.column(label) for label in labels], row.line)
                return Header(labels, row.line, [*above, row], above)
            if best is None or found > best[0]:
                best = found, row
        above.append(row)
    if best is None:
        raise empty()
    check_column_count(len(set(best[1].cells)), best[1].line)
    raise layout.lacking(best[1].cells, best[1].line)


def _check_no_records(above: Sequence[Row], columns: Sequence[Column | None], line: int) -> None:
    """Sorting a sheet with its header moves that below the records, which must not pass for titles."""
    width = len(columns)
    typed = [position for position, column in enumerate(columns) if column and column.type not in (TEXT, "BOOLEAN")]

    def is_like_a_record(cells: Sequence[str]) -> bool:
        if len(cells) > width:
            return False
        if not typed:
            return len(set(cells) - {""}) > max(2, width // 2)
        values = [cells[position] for position in typed if position < len(cells) and cells[position]]
        return len(set(cells) - {""}) > max(1, width // 2) and bool(values) and all(map(FIGURE.fullmatch, values))

    rows = above[-_LIKE_RECORDS:]
    if len(rows) == _LIKE_RECORDS and all(is_like_a_record(filled(row.cells)) for row in rows):
        problem = (
            "The rows above the header look like records. Move the header to the top or, if they are none, "
            "put an empty row above it."
        )
        raise FileRefused("misplaced_header", problem, line)


def _by_position(rows: Iterable[Row], layout: Layout) -> Header:
    remaining = iter(rows)
    above = list(islice(remaining, max((row for row, _ in layout.preamble.values()), default=0)))
    if layout.columns:
        return Header([column.name for column in layout.columns], None, above, above)
    first = next((row for row in remaining if not is_blank(row.cells)), None)
    if first is None:
        raise empty()
    return Header([f"field{position}" for position in range(1, len(first.cells) + 1)], None, above, above)


def _pinned(rows: Iterable[Row], layout: Layout, numbers: Sequence[int]) -> Header:
    head = list(islice(rows, numbers[-1]))
    if len(head) < numbers[-1] or all(is_blank(head[number - 1].cells) for number in numbers):
        raise NoHeader("missing_header", f"The header is agreed to be in row {numbers[-1]}, which is empty.")
    labels = filled(_joined([head[number - 1].cells for number in numbers], layout.dialect.header_join))
    line = head[numbers[0] - 1].line
    layout.check_complete(labels, line)
    return Header(labels, line, head, head[: numbers[0] - 1])


def _joined(levels: Sequence[Sequence[str]], join: str) -> list[str]:
    """A label of an upper row also stands over the columns to its right that have none."""
    labels = []
    spanning = [""] * len(levels)
    for cells in zip_longest(*levels, fillvalue=""):
        parts = [cell.strip() for cell in cells]
        first = next((level for level, part in enumerate(parts) if part), 0)
        spanning = [*spanning[:first], *parts[first:]]
        labels.append(join.join(dict.fromkeys(filter(None, spanning))))
    return labels
