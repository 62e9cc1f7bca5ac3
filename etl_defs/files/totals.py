"""Telling totals, subtotals and footnotes from records. Read as a record, a total doubles every sum."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from itertools import compress, islice

import numpy as np

from etl_defs.arrays import Mask, Positions, array_of, matching, taken, values_of
from etl_defs.contracts.model import Column
from etl_defs.files import total_labels
from etl_defs.files.blocks import BLOCK_CELLS, Block, in_parallel
from etl_defs.files.errors import FOOTNOTE, TOTAL_ROW, Fault
from etl_defs.files.running_sums import Vector, add_up, vectors_of
from etl_defs.files.words import Words, rows_with_mark

_NOTE = (
    r"\*|©|(?:notes?|sources?|quelle|hinweis|stand) ?:|(?:page|seite) \d|end of |\d+ (?:rows|records)"
    r"|(?:exported|generated|printed|created|erstellt) (?:on|at|by|from|today|am|von|\d)"
)
_WORDS = Words(total_labels.WORDS, total_labels.SPELLINGS)
_TEXT = re.compile(rf"[^\W\d_]{{2}}|Σ|\A{total_labels.STARS}\Z")
_GRADED = rf"(?i){total_labels.WORDS}|\*|\A +\z"
_DIGIT = re.compile(r"\d")
_NESTING = 100
"""How many earlier totals a total may span, unless it spans the whole table."""
_EVIDENCE = 3
"""So many records must fill a column before an empty cell in it sets a row apart."""
_NO_LINES = np.empty(0, np.int64)
_TAIL_LINES = 100
"""How far from the end of a table footnotes are looked for."""


class _Grade(IntEnum):
    """What a cell says of its row. The highest counts."""

    NO_TEXT = 0
    TEXT = 1
    LABEL = 2
    DOUBT = 3
    """It is nothing but a word for a total, or nothing but spaces."""


@dataclass
class _Row:
    line: int
    cells: Sequence[str]
    is_malformed: bool
    labels: list[int] | None = None
    """Where its texts mention a total, once that is known."""

    @cached_property
    def filled(self) -> list[int]:
        return [position for position, cell in enumerate(self.cells) if cell]

    @cached_property
    def texts(self) -> list[int]:
        return [position for position in self.filled if _TEXT.search(self.cells[position])]


def mark_totals(
    blocks: Iterator[Block], columns: Sequence[Column | None], again: Callable[[], Iterator[Block]]
) -> Iterator[Block]:
    """Gives a fault to each row that is a total or a footnote. `again` reads the same blocks once more."""
    finder = _TotalFinder(columns, again)
    held: deque[tuple[Block, Positions]] = deque()
    for block, suspects in in_parallel(lambda block: (block, finder.suspects(block)), blocks):
        if held and not held[-1][0] and not block:
            held.pop()  # Of a run of blank lines, only the last matters.
        held.append((block, suspects))
        while block and held[0][0].last_line <= block.lines[-1] - _TAIL_LINES:
            first, suspects = held.popleft()
            yield _with_faults(first, dict.fromkeys(finder.totals(first, suspects), TOTAL_ROW))
    if not any(block for block, _ in held):
        return
    end = Block.merged([block for block, _ in held])
    footnotes, unlabelled = _judge_tail(end, columns)
    totals = finder.totals(end, np.unique(np.concatenate([lines for _, lines in held])), unlabelled)
    yield _with_faults(end, dict.fromkeys(footnotes, FOOTNOTE) | dict.fromkeys(totals, TOTAL_ROW))


def _judge_tail(end: Block, columns: Sequence[Column | None]) -> tuple[set[int], list[_Row]]:
    """The lines of the footnotes, and the last row above them if it may be a total that no word marks."""
    last_line = int(end.lines[-1])
    last_record = last_line - _TAIL_LINES
    tail: list[_Row] = []
    for line in end.lines[end.lines > last_record][::-1].tolist():
        [row] = _rows(end, np.array([line]))
        if not row.is_malformed:
            tail.insert(0, row)
            if not _is_lone_text(row, columns):
                last_record = line
                break
    lone = [row for row in tail if row.line > last_record]
    blanks = [line for line in end.blank_lines if line > last_record]
    notes = [row.line for row in lone if re.match(f"(?i){_NOTE}", row.cells[row.filled[0]])]
    if len(columns) == 1:  # Each record is a lone text, and there is nothing to sum.
        return {line for line in notes if line - 1 in blanks}, []
    footnotes = {row.line for row in lone if row.line >= min(blanks + notes, default=last_line + 1)}
    last = [row for row in tail if row.line not in footnotes][-1:]
    # Summing is costly, so the row must leave empty a column that the records near it fill.
    is_filled = [cells.null_count <= len(tail) + len(end.faults) for cells in end.columns]
    return footnotes, [
        row for row in last if not (row.cells[0] or row.texts) or not all(compress(row.cells, is_filled))
    ]


def _cells(block: Block, lines: Positions) -> Iterator[tuple[str | None, ...]]:
    indices = np.searchsorted(block.lines, lines)
    if len(indices) == 1:  # The usual case, and several times as quick.
        return iter([tuple(cells[indices[0]].as_py() for cells in block.columns)])
    places = array_of(indices)
    return zip(*(cells.take(places).to_pylist() for cells in block.columns), strict=True)


def _rows(block: Block, lines: Positions) -> list[_Row]:
    rows = []
    for line, cells in zip(lines.tolist(), _cells(block, lines) if len(lines) else (), strict=True):
        is_malformed = line in block.faults and block.faults[line][0].column is None
        rows.append(_Row(line, [(cell or "").strip(" ") for cell in cells], is_malformed))
    return rows


def _with_faults(block: Block, faults: dict[int, Fault]) -> Block:
    if not faults:
        return block
    texts = ("\t".join(cell or "" for cell in cells) for cells in _cells(block, np.array(list(faults))))
    marked = {line: [fault._replace(value=text)] for (line, fault), text in zip(faults.items(), texts, strict=True)}
    return replace(block, faults={**block.faults, **marked})


def _is_lone_text(row: _Row, columns: Sequence[Column | None]) -> bool:
    text, *others = {cell for cell in row.cells if cell} or {""}  # A merged cell repeats its text.
    return not others and bool(_TEXT.search(text)) and not _is_agreed(columns[row.filled[0]], text)


def _is_label(column: Column | None, text: str) -> bool:
    return total_labels.mentions_total(text) and not _is_agreed(column, text)


def _grade(column: Column | None, text: str) -> _Grade:
    if not _TEXT.search(text):
        return _Grade.NO_TEXT if text else _Grade.DOUBT
    if not _is_label(column, text):
        return _Grade.TEXT
    return _Grade.DOUBT if total_labels.is_only_total(text) else _Grade.LABEL


def _is_agreed(column: Column | None, label: str) -> bool:
    """Whether the contract names this label as one of the column's values."""
    if column is None:
        return False
    return label in (column.enum or ()) or any(label.casefold() in each.shown.casefold() for each in column.patterns)


class _TotalFinder:
    """Judges the few rows that could be totals.

    Summing costs more than reading, so it begins only when a row needs the sums above it. The earlier blocks are
    then read again.
    """

    def __init__(self, columns: Sequence[Column | None], again: Callable[[], Iterator[Block]]) -> None:
        self._columns = columns
        self._again = again
        numeric = {at: column for at, column in enumerate(columns) if column and column.sql_type.is_number}
        self._marks: dict[int, str | None] = {position: column.decimal_char for position, column in numeric.items()}
        # Without a contract any column may hold numbers, with either decimal mark.
        self._marks = self._marks or dict.fromkeys(range(len(columns)))
        self._unsummed: int | None = 0
        """How many blocks have gone by. None once summing has begun."""
        self._of_all = self._of_totals = np.zeros(len(columns) + 2 * len(self._marks) + 1)
        self._longest_run = max(1, BLOCK_CELLS // _NESTING // len(self._of_all))
        self._has_negatives = False
        self._starts: deque[Vector] = deque(maxlen=_NESTING)

    def suspects(self, block: Block) -> Positions:
        """The lines with a word for a total. Any thread may look for them."""
        if not block or not self._columns[1:]:
            return _NO_LINES
        worded = _WORDS.rows_in(block.columns)
        return block.lines[np.union1d(worded, rows_with_mark(block.columns, "*"))]

    def totals(self, block: Block, suspects: Positions, unlabelled: Sequence[_Row] = ()) -> list[int]:
        """The lines of the totals. Every block must come here, in order."""
        if not block:
            return []
        rows, labelled = self._candidates(block, suspects)
        rows |= {row.line: row for row in unlabelled}
        if self._unsummed is None:
            totals = self._summed(block, rows, labelled)
        elif not len(labelled) and all(map(self._is_plainly_total, rows.values())):
            self._unsummed += 1
            totals = [rows[line] for line in sorted(rows)]
        else:
            for earlier in islice(filter(None, self._again()), self._unsummed) if self._unsummed else ():
                self._summed(earlier, *self._candidates(earlier, self.suspects(earlier)))
            self._unsummed = None
            totals = self._summed(block, rows, labelled)
        return [row.line for row in totals if not row.is_malformed]

    def _candidates(self, block: Block, suspects: Positions) -> tuple[dict[int, _Row], Positions]:
        """The rows with a label, or with no text at all. Those like "Total Fuels" may be many, and are only lines."""
        if not len(suspects):
            return {}, suspects
        places, grades = np.searchsorted(block.lines, suspects), np.full(len(suspects), _Grade.NO_TEXT)
        for column, cells in zip(self._columns, block.columns, strict=False):
            cells = taken(cells, places)
            graded = np.flatnonzero(matching(cells, _GRADED))
            texts = taken(cells, graded).dictionary_encode()
            by_text = np.array([_grade(column, text.strip(" ")) for text in texts.dictionary.to_pylist()], grades.dtype)
            grades[graded] = np.maximum(grades[graded], by_text[values_of(texts.indices, np.int32)])
        rows = _rows(block, suspects[(grades == _Grade.NO_TEXT) | (grades == _Grade.DOUBT)])
        return {row.line: row for row in rows if self._labels(row) or not row.texts}, suspects[grades == _Grade.LABEL]

    def _summed(self, block: Block, rows: Mapping[int, _Row], labelled: Positions) -> list[_Row]:
        """Adds a block to the sums, and tells which of its candidates are totals."""
        vectors = vectors_of(block.columns, self._marks)
        values = np.nan_to_num(vectors)
        self._has_negatives |= bool((values < 0).any())
        lines = np.union1d(np.fromiter(rows, np.int64), labelled)
        indices = np.searchsorted(block.lines, lines)
        before = self._of_all + (values.cumsum(axis=0) - values)[indices] if len(lines) else values[:0]
        self._of_all = self._of_all + values.sum(axis=0)
        is_row = np.isin(lines, list(rows))

        # Each total changes the sums below it, so rows are screened in runs that grow while none turns up.
        totals, start, size = [], 0, 1
        while start < len(lines):
            run = slice(start, start + size)
            above, start, size = before[run] - self._of_totals, run.stop, min(2 * size, self._longest_run)
            is_due = (
                is_row[run] if is_row[run].all() else is_row[run] | self._may_be_totals(vectors[indices[run]], above)
            )
            for at in np.flatnonzero(is_due).tolist():
                line, index = int(lines[run][at]), indices[run][at]
                row = rows.get(line) or _rows(block, np.array([line]))[0]
                if self._is_total(row, vectors[index], above[at], self._starts):
                    self._of_totals = self._of_totals + values[index]
                    self._starts.append(above[at].copy())
                    totals.append(row)
                    start, size = run.start + at + 1, 1
                    break
        return totals

    def _may_be_totals(self, vectors: Vector, above: Vector) -> Mask:
        """A row whose label says more than "total" is one only if it adds up, or lacks a cell before its numbers."""
        width = len(self._columns)
        numbers = vectors[:, width:-1].reshape(len(vectors), 1, 2, -1)
        is_number = np.asarray(~np.isnan(numbers[:, 0]).all(axis=1))
        describes = np.arange(width) < np.array(list(self._marks))[is_number.argmax(axis=1), None]
        lacks_cell = (describes & (vectors[:, :width] == 0) & (above[:, :width] == above[:, -1:])).any(axis=1)
        groups = above[:, None] - np.array([np.zeros_like(above[0]), *self._starts])
        sums = groups[..., width:-1].reshape(*groups.shape[:2], 2, -1)
        return np.asarray(is_number.any(axis=1) & (lacks_cell | add_up(numbers, sums).any(axis=1)))

    def _labels(self, row: _Row) -> list[int]:
        if row.labels is None:
            row.labels = [at for at in row.texts if _is_label(self._columns[at], row.cells[at])]
        return row.labels

    def _leading_label(self, row: _Row) -> int | None:
        """Where the row's first text is, if that mentions a total."""
        labels = self._labels(row)
        return labels[0] if labels and labels[0] == row.texts[0] else None

    def _is_plainly_total(self, row: _Row) -> bool:
        """Whether its label makes it a total, whatever the rows above it hold."""
        position = self._leading_label(row)
        if position is None or not total_labels.is_only_total(label := row.cells[position]):
            return False
        others = set(row.cells) - {label, ""}
        return not others or (any(map(_DIGIT.search, others)) and not total_labels.is_also_a_name(label))

    def _is_total(self, row: _Row, vector: Vector, above: Vector, starts: Sequence[Vector]) -> bool:
        """`above` is the sum of the records above the row, and `starts` is what it was at each earlier total."""
        if self._is_plainly_total(row):
            return True
        width = len(self._columns)
        numbers = vector[width:-1].reshape(2, -1)
        is_number = ~np.isnan(np.fmax(*numbers))
        if not is_number.any():
            return False
        # A total leaves empty what describes a record. Notes, which may well be empty, come after the amounts.
        described = range(next(compress(self._marks, is_number)))
        lacks_cell = any(not row.cells[at] and above[at] == above[-1] for at in described)
        has_gap = lacks_cell and above[-1] >= _EVIDENCE
        labels = [row.cells[position] for position in self._labels(row)]
        if not labels and not (has_gap and (np.nan_to_num(numbers).any() or not row.texts)):
            return False
        is_marked = lacks_cell or not all(map(total_labels.is_stars, labels))  # A star may also be a wildcard.
        fewest_records = _EVIDENCE if not labels else 1 if is_marked else 2
        groups = above - np.array([np.zeros_like(above), *starts])
        sums = groups[groups[:, -1] >= fewest_records, width:-1].reshape(-1, *numbers.shape)
        if add_up(numbers, sums).any():
            return True

        # It may still be a wrong total, which is the sign of a lost row.
        position = self._leading_label(row)
        if position is None:
            return False
        is_amount = is_number & (np.array(list(self._marks)) > position)
        is_small = self._is_small(numbers[:, is_amount], sums[:, :, is_amount])
        if not total_labels.is_only_total(row.cells[position]):
            return has_gap and not is_small
        names_a_record = position > row.filled[0] or any(_DIGIT.search(row.cells[at]) for at in described)
        return lacks_cell or not total_labels.is_name(row.cells[position], in_record=names_a_record, is_small=is_small)

    def _is_small(self, numbers: Vector, sums: Vector) -> bool:
        """Whether the amounts are too far below every sum to be even a wrong total."""
        if self._has_negatives or not sums.size:
            return False
        # The wrong decimal mark only makes a number larger.
        sums = np.fmin.reduce(np.where(np.isnan(numbers), np.nan, sums), axis=1)
        return bool(np.all(2 * np.fmin(*numbers) <= sums))
