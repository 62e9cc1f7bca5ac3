"""Finding the header among a file's first rows, and naming the columns."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import islice, zip_longest
from typing import NamedTuple

from etl_defs.contracts import numbers
from etl_defs.contracts.model import Column, name_key
from etl_defs.files import limits
from etl_defs.files.dialect import Dialect
from etl_defs.files.refusal import Fault, FileRefused, check_column_count, empty, listed
from etl_defs.sql import HIDDEN

SPACES = " \t"
FIGURE = re.compile(r"\s*[-+]?\d[\d.,:/T -]*")
"""A number, date or time in any common spelling."""
_NUMBER = re.compile(r"[\W_]*(?:[A-Z]{3}\W*)?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?\W*(?:[^\W\d]{1,3}\W*)?")  # noqa: RUF001
_MOMENT = re.compile(r"(?i)\d[\d.,:/T +Z-]{3,}(?:[ap]m|utc)?|\d{0,4}\W*[^\W\d]{3,9}\W+[\d.,:/ -]{2,}")
_TEXT_RECORDS = 3
"""So many rows of text alone must look alike before they are taken for records."""
_MISSPELT = 0.82
"""The similarity from which a label is taken for a slip. That of net_amount to vat_amount is 0.78."""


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
        unknown = {_letters(label): label.strip() for label in labels if absent and not self.column(label)}
        for column in absent:
            for name in (column.name, *column.aliases):
                for near in _misspellings(_letters(name), unknown):
                    problem = f'Column "{column.name}" is missing. Is "{unknown[near]}" meant to be "{column.name}"?'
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


def _misspellings(name: str, labels: Collection[str]) -> list[str]:
    """Those with other digits, such as address2 for address1, are other columns."""
    swapped = (name[:at] + name[at + 1] + name[at] + name[at + 2 :] for at in range(len(name) - 1))
    near = [*get_close_matches(name, labels, cutoff=_MISSPELT), *(label for label in swapped if label in labels)]
    return [label for label in near if re.findall(r"\d", label) == re.findall(r"\d", name)]


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name_key(name)) or name


def is_number_column(column: Column) -> bool:
    return numbers.is_number(column.sql_type)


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
            if layout.is_complete(labels):
                return Header(labels, row.line, [*above, row], above)
            if best is None or found > best[0]:
                best = found, row
        above.append(row)
    if best is None:
        raise empty()
    check_column_count(len(set(best[1].cells)), best[1].line)
    raise layout.lacking(best[1].cells, best[1].line)


class RecordShape:
    """What the records of a table look like, for telling a stray one from a title.

    `sample` has the first rows of the table. A record fills the declared columns that all of them fill.
    """

    def __init__(self, header: Header, layout: Layout, sample: Sequence[Row]) -> None:
        self._width = len(header.labels)
        columns = {at: column for at, label in enumerate(header.labels) if (column := layout.column(label))}
        self._typed = {at: column for at, column in columns.items() if _kind(column)}
        self._usual = set(columns or range(self._width))
        for row in sample:
            self._usual &= {position for position, cell in enumerate(row.cells) if cell.strip()}

    @property
    def is_typed(self) -> bool:
        return bool(self._typed)

    def fits(self, cells: Sequence[str]) -> bool:
        values = {position: cell.strip() for position, cell in enumerate(cells) if cell.strip()}
        if len(values) < min(2, self._width) or max(values) >= self._width:
            return False
        if values[min(values)].endswith(":"):  # A label, as in "Period:".
            return False
        is_nearly_full = 0 in values and len(values) > max(2, self._width // 2)
        if not self._usual <= values.keys() and not is_nearly_full:
            return False
        if not self._typed:
            return len(set(values.values())) > 1  # A merged title repeats its text.
        typed = [(column, values[at]) for at, column in self._typed.items() if at in values]
        verdicts = [_looks_like(column, text) for column, text in typed if text not in column.missing_values]
        return bool(verdicts) and all(verdicts)


def _kind(column: Column) -> str | None:
    if is_number_column(column):
        return "number"
    return next((kind for kind in ("DATE", "TIME", "BOOLEAN") if column.type.startswith(kind)), None)


def _looks_like(column: Column, text: str) -> bool:
    if column.type == "BOOLEAN":
        return text in (*column.true_values, *column.false_values, "TRUE", "FALSE")
    return bool((_NUMBER if is_number_column(column) else _MOMENT).fullmatch(text))


def check_no_records_above(header: Header, layout: Layout, sample: Sequence[Row]) -> None:
    """Sorting a sheet with its header moves that below some records, which must not pass for titles."""
    if layout.dialect.header_rows or not header.line:
        return
    preamble = {row for row, _ in layout.preamble.values()}
    above = [row for number, row in enumerate(header.above, 1) if number not in preamble]
    shape = RecordShape(header, layout, sample)
    strays = [row for row in above if shape.fits(row.cells)]
    if not shape.is_typed:  # Nothing but their number and place tells such rows from titles.
        in_a_block = len(strays) >= _TEXT_RECORDS and strays[-_TEXT_RECORDS:] == above[-_TEXT_RECORDS:]
        strays = strays if in_a_block and len(header.labels) > 2 else []
    if strays:
        problem = (
            f"The row looks like a record, but stands above the header in line {header.line}. "
            "Move the header to the top or, if the row is a title, remove it."
        )
        advice = "Rows above a header that the dialect's headerRows pins are always titles."
        raise FileRefused("misplaced_header", problem, strays[0].line, advice=advice)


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
