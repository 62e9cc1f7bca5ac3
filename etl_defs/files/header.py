"""Finding the header among a file's first rows."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, zip_longest
from statistics import median_low
from typing import NamedTuple

from etl_defs.contracts.model import name_key
from etl_defs.files import limits
from etl_defs.files.errors import Fault, FileRefused, check_column_count, empty
from etl_defs.files.layout import Layout, NoHeader

SPACES = " \t"
_FIGURE = re.compile(r"\s*[-+]?\d[\d.,:/T -]*")
"""A number, date or time in any common spelling."""
SAMPLE_ROWS = 50
"""The first rows of a table, from which the shape of the others is taken."""
SURVEY_ROWS = 200
_TITLE_ROWS = 12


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

    @cached_property
    def keys(self) -> list[str]:
        """The labels as they are compared."""
        return list(map(name_key, self.labels))


def repeated_header(header: Header, row: Row) -> Fault | None:
    """The fault of a row that is the header again, as in files that were joined. In one column it may be a value."""
    first = row.cells[0].removeprefix("\ufeff").strip('"') if row.cells else ""
    if not header.line or len(header.keys) < 2 or name_key(first) not in header.keys:
        return None
    keys = list(map(name_key, filled([first, *row.cells[1:]])))
    if sorted(keys) != sorted(header.keys):
        return None
    if keys != header.keys:
        problem = "The row repeats the header in another order, so the rows below it would be misread. Split the file."
        raise FileRefused("repeated_header", problem, row.line)
    text = row.text.rstrip("\r\n") or "\t".join(row.cells)
    return Fault(None, "repeated_header", text, "The row repeats the header. Remove it")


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


def guess_header(rows: Sequence[Row]) -> Header | None:
    """For a draft of a contract: the first row that spans the table, unless a likelier one of words follows."""
    used = [index for index, row in enumerate(rows) if not is_blank(row.cells)]
    if not used:
        return None
    usual_length = Counter(len(rows[index].cells) for index in reversed(used)).most_common(1)[0][0]
    usual_width = median_low(len(filled(rows[index].cells)) for index in used[len(used) // 2 :])
    spanning = [index for index in used if _spans(rows[index].cells, usual_length, usual_width)]
    at = (spanning or used)[0]
    for index in spanning[1:]:
        if index <= spanning[0] + _TITLE_ROWS and _supersedes(rows[index - 1 : index + 2], rows[at]):
            at = index
            break
    return Header(filled(rows[at].cells), rows[at].line, rows[: at + 1], rows[:at])


def _spans(cells: Sequence[str], usual_length: int, usual_width: int) -> bool:
    labels = [cell.strip() for cell in cells if cell.strip()]
    is_merged_title = len(labels) > 1 == len(set(labels))
    is_wide = len(cells) >= usual_length - 1 and len(filled(cells)) >= usual_width and 2 * len(labels) >= usual_width
    return is_wide and not is_merged_title and not labels[0].endswith(":")


def _supersedes(around: Sequence[Row], earlier: Row) -> bool:
    before, row, *after = around
    is_wider = len(filled(row.cells)) > len(filled(earlier.cells)) and not is_wording(earlier.cells)
    begins_figures = is_blank(before.cells) and any(not is_wording(each.cells) for each in after)
    return is_wording(row.cells) and (is_wider or begins_figures)


def is_wording(cells: Iterable[str]) -> bool:
    return not any(_FIGURE.fullmatch(cell) for cell in cells)
