"""Telling totals, subtotals and footnotes from records. Read as a record, a total doubles every sum."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from etl_defs import sql
from etl_defs.contracts.model import Column
from etl_defs.database import Database
from etl_defs.files.base import TAIL_LINES, RawTable, position_name
from etl_defs.files.errors import FOOTNOTE, TOTAL_ROW
from etl_defs.files.layout import Layout
from etl_defs.files.staging import BATCH_CELLS
from etl_defs.spool import Spool

# These patterns are for both Python's `re` and RE2.
_ALSO_NAMES = "sum|summa|suma|som|soma|somme"
"""Words for a total that also name people and places."""
_WORD = (
    r"(?:(?:grand|sub|sous|running|page)[ -]?)?(?:totals?|total[eit]|totaa?len|totaal|totaux)"
    r"|(?:zwischen|gesamt|end|teil|seiten)?summen?|(?:zwischen|gesamt|teil)?ergebnis"
    rf"|gesamt(?:betrag)?|insgesamt|übertrag|(?:carried|brought) forward|{_ALSO_NAMES}"
    r"|razem|celkem|összesen|toplam|ukupno|i alt|yhteensä|итого|Σ|合計|合计|小計|小计"
)
_QUALIFIER = (
    r"total|amount|importe|montant|due|net|gross|netto|brutto|all|overall|general|generale|général|geral|gesamt|ht|ttc"
    r"|eur|usd|gbp|chf|(?:19|20)\d\d|\(\d[^)]*\)"
)
_ONLY_TOTAL = re.compile(
    rf"(?i)\W*(?:(?:{_QUALIFIER})\W+)?(?:{_WORD})(?:\W*(?:{_QUALIFIER}))*(?: (?:for|of|für) .*|\W*)"
)
_ONLY_NAME = re.compile(rf"(?i)\s*(?:{_ALSO_NAMES})\s*")
_WITH_TOTAL = re.compile(rf"(?is)\W*(?:{_WORD})\b.*|.*\b(?:{_WORD})\W*")
_NOTE = (
    r"\*|©|(?:notes?|sources?|quelle|hinweis|stand) ?:|(?:page|seite) \d|end of |\d+ (?:rows|records)"
    r"|(?:exported|generated|printed|created|erstellt) (?:on|at|by|from|today|am|von|\d)"
)
_TEXT = re.compile(r"[^\W\d_]{2}|Σ")
_DIGIT = re.compile(r"\d")
_LONGEST_LABEL = 200
_NESTING = 100
"""How many earlier totals a total may span, unless it spans the whole table."""
_EVIDENCE = 3
"""So many records must fill a column before an empty cell in it sets a row apart."""
_Vector: TypeAlias = NDArray[np.float64]

LABEL_HINT = rf"(?i)(?:\A|[^a-z])(?:{_WORD})(?:[^a-z]|\z)"
"""Text without blank rows has nothing for `mark_totals`, unless it matches this or ends in an `ending_hint`."""


def ending_hint(delimiter: str) -> str:
    """An RE2 pattern for a row that is worded like a note, or a last row without a label."""
    mark = rf"\x{{{ord(delimiter):x}}}"
    return rf'(?i)(?:\A|\n)(?:[ "{mark}]*(?:{_NOTE})|[ "]*{mark}[^a-z\n]*\n?\z)'


class _Row(NamedTuple):
    line: int
    cells: Sequence[str]
    is_malformed: bool

    @property
    def filled(self) -> list[int]:
        return [position for position, cell in enumerate(self.cells) if cell]


def mark_totals(db: Database, table: RawTable, layout: Layout) -> RawTable:
    """Gives a fault to each row that is a total or a footnote."""
    if table.last_line is None or layout.dialect.totals_are_data:
        return table
    columns = [layout.column(label) for label in table.header.labels]
    above_tail = table.last_line - TAIL_LINES
    query = f"SELECT {_row_fields(table, 'true')} FROM ({table.query}) WHERE {sql.LINE} > {above_tail}"
    tail = [row for row in map(_Row._make, db.rows(query)) if not row.is_malformed]
    last_record = max((row.line for row in tail if not _is_lone_text(row, columns)), default=above_tail)
    lone = [row for row in tail if row.line > last_record]
    blanks = [line for line in table.blank_lines if line > last_record]
    notes = [row.line for row in lone if re.match(f"(?i){_NOTE}", row.cells[row.filled[0]])]
    if len(columns) == 1:  # Each record is a lone text, and there is nothing to sum.
        footnotes = {line for line in notes if line - 1 in blanks}
        return _with_faults(db, table, [], list(footnotes)) if footnotes else table
    footnotes = {row.line for row in lone if row.line >= min(blanks + notes, default=table.last_line + 1)}

    suspect = f"regexp_matches(concat_ws(chr(9), {', '.join(_names(table))}), {sql.literal(LABEL_HINT)})"
    for last in [row for row in tail if row.line not in footnotes][-1:]:
        if not last.cells[0] and not any(map(_TEXT.search, last.cells)):  # It may be a total without a label.
            suspect += f" OR {sql.LINE} = {last.line}"
    totals = [row.line for row in _TotalFinder(columns).totals(db, table, suspect) if not row.is_malformed]
    return _with_faults(db, table, totals, list(footnotes - set(totals))) if totals or footnotes else table


def _row_fields(table: RawTable, wanted: str) -> str:
    """The fields of a `_Row`. Its cells are there only where `wanted` holds."""
    cells = f"list_transform([{', '.join(_names(table))}], lambda cell: coalesce(trim(cell), ''))"
    is_malformed = f'{sql.FAULTS}[1].rule NOTNULL AND {sql.FAULTS}[1]."column" ISNULL' if table.has_faults else "false"
    return f"{sql.LINE}, CASE WHEN {wanted} THEN {cells} END AS cells, {is_malformed} AS is_malformed"


def _names(table: RawTable) -> list[str]:
    return [position_name(position) for position in range(len(table.header.labels))]


def _is_lone_text(row: _Row, columns: Sequence[Column | None]) -> bool:
    text, *others = {cell for cell in row.cells if cell} or {""}  # A merged cell repeats its text.
    return not others and bool(_TEXT.search(text)) and not _is_agreed(columns[row.filled[0]], text)


def _is_label(column: Column | None, text: str) -> bool:
    return len(text) <= _LONGEST_LABEL and bool(_WITH_TOTAL.fullmatch(text)) and not _is_agreed(column, text)


def _is_agreed(column: Column | None, label: str) -> bool:
    """Whether the contract names this label as one of the column's values."""
    if column is None:
        return False
    return label in (column.enum or ()) or any(label.casefold() in each.shown.casefold() for each in column.patterns)


class _TotalFinder:
    """Keeps running sums over a table, and judges the few rows that could be totals.

    Each row is a vector: for each column 1 if it is filled, then its numbers with a decimal point, then those with a
    decimal comma, and last a 1 that counts the row. A number that a cell does not hold is NaN.
    """

    def __init__(self, columns: Sequence[Column | None]) -> None:
        self._columns = columns
        numeric = {at: column for at, column in enumerate(columns) if column and column.sql_type.is_number}
        self._marks: dict[int, str | None] = {position: column.decimal_char for position, column in numeric.items()}
        # Without a contract any column may hold numbers, with either decimal mark.
        self._marks = self._marks or dict.fromkeys(range(len(columns)))

    def totals(self, db: Database, table: RawTable, suspect: str) -> Iterator[_Row]:
        last = db.value(f"SELECT max({sql.LINE}) FROM ({table.query}) WHERE {suspect}")
        if last is None:
            return
        query = f"""
            SELECT {_row_fields(table, suspect)}, {self._vector(table)}
            FROM ({table.query}) WHERE {sql.LINE} <= {last}"""
        of_all = of_totals = np.zeros(len(self._columns) + 2 * len(self._marks) + 1)
        starts: deque[_Vector] = deque(maxlen=_NESTING)
        for batch in db.batches(query, max(1, BATCH_CELLS // len(self._columns))):
            vectors = batch[3].flatten().to_numpy(zero_copy_only=False).reshape(len(batch), -1)
            running = of_all + np.nan_to_num(vectors).cumsum(axis=0)
            of_all = running[-1]
            suspects = np.flatnonzero(batch[1].is_valid())
            fields = batch.select([0, 1, 2]).take(suspects).to_pydict().values()
            for index, row in zip(suspects, map(_Row, *fields), strict=True):
                above = running[index] - np.nan_to_num(vectors[index]) - of_totals
                if self._is_total(row, vectors[index], above, starts):
                    of_totals = running[index] - above
                    starts.append(above)
                    yield row

    def _vector(self, table: RawTable) -> str:
        names = _names(table)
        filled = [f"({name} NOTNULL)::DOUBLE" for name in names]
        numbers = [
            _lenient_number(names[position], mark) if agreed in (mark, None) else "NULL"
            for mark in ".,"
            for position, agreed in self._marks.items()
        ]
        return f"[{', '.join([*filled, *numbers])}, 1]"

    def _is_total(self, row: _Row, vector: _Vector, above: _Vector, starts: Sequence[_Vector]) -> bool:
        """`above` is the sum of the records above the row, and `starts` is what it was at each earlier total."""
        texts = [position for position in row.filled if _TEXT.search(row.cells[position])]
        labels = [position for position in texts if _is_label(self._columns[position], row.cells[position])]
        if texts and not labels:
            return False
        width = len(self._columns)
        numbers = vector[width:-1].reshape(2, -1)
        is_number = ~np.isnan(np.fmax(*numbers))
        # A total leaves empty what describes a record. Notes, which may well be empty, come after the amounts.
        described = range(next(compress(self._marks, is_number), 0))
        has_gap = above[-1] >= _EVIDENCE and any(not row.cells[at] and above[at] == above[-1] for at in described)
        if labels and labels[0] == texts[0] and _says_total(row, labels[0], has_gap):
            return True
        if not is_number.any() or not (labels or has_gap):
            return False
        groups = above - np.array([np.zeros_like(above), *starts])
        sums = groups[groups[:, -1] >= (1 if labels else _EVIDENCE), width:-1].reshape(-1, *numbers.shape)
        matches = np.isclose(sums, numbers, rtol=1e-11, atol=0.005)
        adds_up = np.logical_or(matches[:, 0], matches[:, 1])  # With either decimal mark.
        return bool(np.any(np.all(adds_up[:, is_number], axis=1)))


def _says_total(row: _Row, position: int, has_gap: bool) -> bool:
    """Whether the row's first text makes it a total even if it does not add up."""
    label = row.cells[position]
    if _ONLY_NAME.fullmatch(label) and position != row.filled[0]:
        return False
    others = set(row.cells) - {label, ""}
    has_figure = any(map(_DIGIT.search, others))
    return (has_figure or not others) if _ONLY_TOTAL.fullmatch(label) else has_figure and has_gap


def _lenient_number(cell: str, mark: str) -> str:
    """It is only compared, so groups and a short unit are dropped unchecked. A date is no number."""
    digits = f"replace(regexp_replace({cell}, '[^0-9{mark}]', '', 'g'), '{mark}', '.')"
    return rf"""CASE
        WHEN regexp_full_match({cell}, '-?\d{{1,30}}([{mark}]\d+)?') THEN replace({cell}, '{mark}', '.')::DOUBLE
        WHEN regexp_matches({cell}, '\d[-/:]\d|[A-Za-z]{{4}}|[A-Za-z].*\d.*[A-Za-z]') THEN NULL
        ELSE if(regexp_matches({cell}, '[-(\x{{2212}}]'), -1, 1) * TRY_CAST(left({digits}, 30) AS DOUBLE)
    END"""


def _with_faults(db: Database, table: RawTable, totals: Sequence[int], footnotes: Sequence[int]) -> RawTable:
    spool = Spool(db)
    for lines, fault in ((totals, TOTAL_ROW), (footnotes, FOOTNOTE)):
        rules, messages = (pa.repeat(text, len(lines)) for text in (fault.rule, fault.message))
        spool.add(pa.table({sql.LINE: pa.array(lines, pa.int64()), "rule": rules, "message": messages}))
    names = ", ".join(_names(table))
    text = f"array_to_string(list_transform([{names}], lambda cell: coalesce(cell, '')), chr(9))"
    faults = f"[(NULL, rule, {text}, message)]::{sql.FAULTS_TYPE}"
    marked = f"""
        SELECT {names}, {sql.LINE},
            CASE WHEN rule NOTNULL THEN {faults} ELSE {sql.FAULTS if table.has_faults else "NULL"} END AS {sql.FAULTS}
        FROM ({table.query}) LEFT JOIN ({spool.finish()}) USING ({sql.LINE})
        ORDER BY {sql.LINE}"""
    return table._replace(query=db.stage(marked).query, has_faults=True)
