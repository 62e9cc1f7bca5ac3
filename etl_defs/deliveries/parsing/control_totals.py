"""Takes the declared total row out of a file, and holds the records against it."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Context, Decimal
from typing import NamedTuple

import pyarrow as pa

from etl_defs.deliveries.contract.parts import ControlTotals
from etl_defs.deliveries.results.summary import counted
from etl_defs.files import FileRefused
from etl_defs.sql import HIDDEN, LINE

RULE = "control_total"

_TAIL_ROWS = 100
"""How far from the end of a file the row is looked for."""
_COUNT = re.compile(r"[^\d-]*(\d{1,18}|\d{1,3}(?:[.,'\u2019\s]\d{3}){1,5})(?:[.,]00?)?\D*", re.ASCII)
_EXACT = Context(prec=80)


class TotalRow(NamedTuple):
    line: int
    cells: Mapping[str, str | None]
    """By the names of the file's columns, in their order."""

    def cell(self, place: str | int) -> str | None:
        """`place` is a column's name, or its number from 1."""
        if isinstance(place, str):
            return self.cells.get(place)
        return dict(enumerate(self.cells.values(), 1)).get(place)


class TotalRowFinder:
    """Passes a file's batches on without its last row of this label, which is then `found`."""

    def __init__(self, label: str) -> None:
        self._label = _plain(label)
        self.found: TotalRow | None = None

    def without_it(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        held: deque[pa.RecordBatch] = deque()
        for batch in batches:
            held.append(batch)
            while sum(map(len, held)) - len(held[0]) >= _TAIL_ROWS:
                yield held.popleft()
        for position in reversed(range(len(held))):
            if self.found is None:
                held[position] = self._searched(held[position])
        yield from held

    def _searched(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        start = max(0, len(batch) - _TAIL_ROWS)
        for index, row in reversed(list(enumerate(batch.slice(start).to_pylist(), start))):
            cells = {name: cell for name, cell in row.items() if not name.startswith(HIDDEN)}
            filled = [_plain(cell) for cell in cells.values() if cell and cell.strip()]
            texts = [cell for cell in filled if not re.search(r"\d", cell)]
            if self._label in (*filled[:1], *texts[:1]):
                self.found = TotalRow(row[LINE], cells)
                return pa.concat_batches([batch.slice(0, index), batch.slice(index + 1)])
        return batch


def is_bare_label(totals: ControlTotals, cells: Sequence[object]) -> bool:
    """Whether a row's filled cells are the total row of a template, as it was handed out."""
    return [_plain(str(cell)) for cell in cells] == [_plain(totals.label)]


def missing_row(totals: ControlTotals) -> FileRefused:
    return FileRefused(RULE, f'The file has no total row "{totals.label}" at its end. It may have been cut off.')


def count_mismatch(cell: str | None, records: int, line: int) -> FileRefused | None:
    stated = _COUNT.fullmatch((cell or "").replace("\xa0", " "))
    if not stated:
        return FileRefused(RULE, "The total row does not give the number of records in the agreed place.", line)
    count = int(re.sub(r"\D", "", stated[1]))
    if count == records:
        return None
    difference = f"{abs(count - records):,} {'fewer' if records < count else 'more'}"
    problem = f"The total row counts {counted(count, 'record')}, but the file has {records:,}: {difference}."
    return FileRefused(RULE, problem, line)


def sum_mismatch(name: str, stated: Decimal | int, actual: Decimal | int, line: int) -> FileRefused | None:
    if stated == actual:
        return None
    difference = _EXACT.subtract(Decimal(stated), Decimal(actual))
    gap = f"{_shown(difference.copy_abs())} {'less' if difference > 0 else 'more'}"
    problem = f'Column "{name}": the total is {_shown(stated)}, but the rows add up to {_shown(actual)}: {gap}.'
    return FileRefused(RULE, problem, line, name)


def _shown(number: Decimal | int) -> str:
    """Without the zeros that a wide type adds after the cents."""
    return re.sub(r"(\.\d\d\d*?)0+$", r"\1", f"{Decimal(number):f}")


def _plain(label: str) -> str:
    return label.strip().removesuffix(":").rstrip().casefold()
