"""Telling totals, subtotals and footnotes from records. Read as a record, a total doubles every sum."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from etl_defs import sql
from etl_defs.contracts.model import Column
from etl_defs.database import Database
from etl_defs.files.base import TAIL_LINES, RawTable, position_name
from etl_defs.files.errors import FOOTNOTE, TOTAL_ROW
from etl_defs.files.layout import Layout
from etl_defs.spool import Spool

# These patterns are for both Python's `re` and RE2.
_ALSO_NAMES = "sum|summa|suma|som|soma|somme"
"""Words for a total that also name people and places."""
_WORD = (
    r"(?:(?:grand|sub|sous|running|page)[ -]?)?(?:totals?|total[eit]|totaa?len|totaal|totaux)"
    r"|(?:zwischen|gesamt|end|teil|seiten)?summen?|(?:zwischen|gesamt|teil)?ergebnis"
    rf"|gesamt(?:betrag)?|insgesamt|razem|celkem|yhteensä|итого|合計|合计|小計|小计|{_ALSO_NAMES}"
)
_QUALIFIER = (
    r"amount|due|net|gross|netto|brutto|all|overall|general|generale|général|geral|gesamt|ht|ttc"
    r"|eur|usd|gbp|chf|(?:19|20)\d\d|\(\d[^)]*\)"
)
_ONLY_TOTAL = re.compile(rf"(?i)\W*(?:{_WORD})(?:\W*(?:{_QUALIFIER}))*\W*")
_ONLY_NAME = re.compile(rf"(?i)\s*(?:{_ALSO_NAMES})\s*")
_WITH_TOTAL = re.compile(rf"(?is)\W*(?:{_WORD})\b.*|.*\b(?:{_WORD})\W*")
_NOTE = (
    r"\*|©|(?:notes?|sources?|quelle|hinweis|stand) ?:|(?:page|seite) \d|end of |\d+ (?:rows|records)"
    r"|(?:exported|generated|printed|created|erstellt) (?:on|at|by|from|today|am|von|\d)"
)
_TEXT = re.compile(r"[^\W\d_]{2}")
_DIGIT = re.compile(r"\d")
_LONGEST_LABEL = 200
_NESTING = 100
"""How many earlier totals a total may span, unless it spans the whole table."""
_EVIDENCE = 3
"""So many records must fill a column before an empty cell in it sets a row apart."""


LABEL_HINT = rf"(?i)(?:\A|[^a-z])(?:{_WORD})(?:[^a-z]|\z)"
"""Text without blank rows has nothing for `mark_totals`, unless it matches this or ends in an `ending_hint`."""


def ending_hint(delimiter: str) -> str:
    """An RE2 pattern for a row that is worded like a note, or a last row without a label."""
    mark = rf"\x{{{ord(delimiter):x}}}"
    return rf'(?i)(?:\A|\n)(?:[ "{mark}]*(?:{_NOTE})|[ "]*{mark}[^a-z\n]*\n?\z)'


class _Row(NamedTuple):
    line: int
    cells: Sequence[str]
    malformed: bool

    @property
    def filled(self) -> list[int]:
        return [position for position, cell in enumerate(self.cells) if cell]


def mark_totals(db: Database, table: RawTable, layout: Layout) -> RawTable:
    """Gives a fault to each row that is a total or a footnote."""
    if table.last_line is None or not table.header.labels[1:] or layout.dialect.totals_are_data:
        return table
    columns = [layout.column(label) for label in table.header.labels]
    query = f"SELECT {_row_fields(table)} FROM ({table.query}) WHERE {sql.LINE} > {table.last_line - TAIL_LINES}"
    tail = [_Row(*fields) for fields in db.rows(query)]
    footnotes = _footnotes(tail, table.blank_lines, columns)
    last = [row for row in tail if row.line not in footnotes and not row.malformed][-1:]
    unlabelled = [row.line for row in last if not row.cells[0] and not any(map(_TEXT.search, row.cells))]
    totals = [row.line for row in _totals(db, table, columns, unlabelled) if not row.malformed]
    if not totals and not footnotes:
        return table
    return _with_faults(db, table, totals, [line for line in footnotes if line not in totals])


def _row_fields(table: RawTable) -> str:
    cells = ", ".join(f"coalesce(trim({name}), '')" for name in _names(table))
    malformed = f'coalesce({sql.FAULTS}[1].rule NOTNULL AND {sql.FAULTS}[1]."column" ISNULL, false)'
    return f"{sql.LINE}, [{cells}] AS cells, {malformed if table.has_faults else 'false'} AS malformed"


def _names(table: RawTable) -> list[str]:
    return [position_name(position) for position in range(len(table.header.labels))]


def _is_label(column: Column | None, text: str) -> bool:
    return len(text) <= _LONGEST_LABEL and bool(_WITH_TOTAL.fullmatch(text)) and not _is_agreed(column, text)


def _is_agreed(column: Column | None, label: str) -> bool:
    """Whether the contract names this label as one of the column's values."""
    if column is None:
        return False
    word = label.casefold()
    return label in (column.enum or ()) or any(word in pattern.shown.casefold() for pattern in column.patterns)


def _footnotes(tail: Sequence[_Row], blank_lines: Sequence[int], columns: Sequence[Column | None]) -> list[int]:
    """The lone texts at the end, from a blank row or from one that is worded like a note."""
    lone: list[_Row] = []
    start = min(blank_lines, default=None)
    for row in reversed(tail):
        if row.malformed:
            continue
        texts = {cell for cell in row.cells if cell}  # A merged cell repeats its text.
        if len(texts) != 1 or not _TEXT.search(text := texts.pop()) or _is_agreed(columns[row.filled[0]], text):
            start = min((line for line in blank_lines if line > row.line), default=None)
            break
        lone.insert(0, row)
    else:
        start = None  # No record stands above them.
    starts = [row.line for row in lone if re.match(f"(?i){_NOTE}", row.cells[row.filled[0]])]
    starts += [start] if start else []
    return [row.line for row in lone if starts and row.line >= min(starts)]


@dataclass(frozen=True)
class _Sums:
    """The state of the table after some row."""

    rows: int
    filled: Sequence[int]
    """How many cells of each column hold something."""
    amounts: Sequence[float]
    """The sum of each column, in each of its `_readings`."""

    def __sub__(self, other: "_Sums") -> "_Sums":
        return _Sums(
            self.rows - other.rows,
            [a - b for a, b in zip(self.filled, other.filled, strict=True)],
            [a - b for a, b in zip(self.amounts, other.amounts, strict=True)],
        )


def _readings(columns: Sequence[Column | None]) -> list[tuple[int, str]]:
    """The positions that hold numbers, each with its decimal mark. Without a contract, any may, with either."""
    declared = [
        (position, column.decimal_char)
        for position, column in enumerate(columns)
        if column and column.sql_type.is_number
    ]
    return declared or [(position, mark) for position in range(len(columns)) for mark in ".,"]


def _number(position: int, mark: str) -> str:
    """Lenient, since the number is only compared."""
    cell = position_name(position)
    digits = f"replace(regexp_replace({cell}, {sql.literal(f'[^0-9{mark}]')}, '', 'g'), {sql.literal(mark)}, '.')"
    sign = rf"if(regexp_matches({cell}, '[-(\x{{2212}}]'), -1, 1)"
    is_number = rf"regexp_full_match({cell}, '\PL*(\pL{{1,3}}\PL*)?') AND NOT regexp_matches({cell}, '\d[-/:]\d')"
    return f"CASE WHEN {is_number} THEN {sign} * TRY_CAST({digits} AS DOUBLE) END"


def _totals(db: Database, table: RawTable, columns: Sequence[Column | None], unlabelled: list[int]) -> Iterator[_Row]:
    """DuckDB keeps running sums, and Python judges the few rows that could be totals."""
    names, readings = _names(table), _readings(columns)
    label = sql.literal(rf"(?i)(?:\A|\t)[^\pL\pN\t]*(?:{_WORD})(?:\PL|\z)|\PL(?:{_WORD})[^\pL\pN\t]*(?:\t|\z)")
    suspect = f"regexp_matches(concat_ws(chr(9), {', '.join(names)}), {label})"
    suspect += "".join(f" OR {sql.LINE} = {line}" for line in unlabelled)
    last = db.value(f"SELECT max({sql.LINE}) FROM ({table.query}) WHERE {suspect}")
    if last is None:
        return
    numbers = [f"n{index}" for index in range(len(readings))]
    parsed = ", ".join(f"{_number(*reading)} AS {name}" for reading, name in zip(readings, numbers, strict=True))
    running = f"""
        SELECT *,
            count(*) OVER so_far AS row_count,
            [{", ".join(f"count({name}) OVER so_far" for name in names)}] AS filled,
            [{", ".join(f"sum(coalesce({name}, 0)) OVER so_far" for name in numbers)}] AS amounts
        FROM (SELECT *, {parsed} FROM ({table.query}) WHERE {sql.LINE} <= {last})
        WINDOW so_far AS (ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW)"""
    fields = f"{_row_fields(table)}, [{', '.join(numbers)}] AS numbers, row_count, filled, amounts"

    zero = _Sums(0, [0] * len(names), [0] * len(readings))
    of_totals = zero
    starts: deque[_Sums] = deque(maxlen=_NESTING)
    for batch in db.batches(f"SELECT {fields} FROM ({running}) WHERE {suspect}"):
        for line, cells, malformed, values, *state in zip(*batch.to_pydict().values(), strict=True):
            row = _Row(line, cells, malformed)
            own = _Sums(1, [int(bool(cell)) for cell in cells], [value or 0 for value in values])
            above = _Sums(*state) - of_totals - own
            groups = (above - start for start in (*reversed(starts), zero))
            if _is_total(row, columns, above, groups, list(zip(readings, values, strict=True))):
                of_totals = _Sums(*state) - above
                starts.append(above)
                yield row


def _is_total(
    row: _Row,
    columns: Sequence[Column | None],
    above: _Sums,
    groups: Iterator[_Sums],
    values: Sequence[tuple[tuple[int, str], float | None]],
) -> bool:
    """`above` is all the records above the row, and `groups` are those since each earlier total."""
    texts = [position for position in row.filled if _TEXT.search(row.cells[position])]
    labels = [position for position in texts if _is_label(columns[position], row.cells[position])]
    if texts and not labels:
        return False
    # A total leaves empty what describes a record. Notes, which may well be empty, come after the amounts.
    first_number = min((position for (position, _), value in values if value is not None), default=0)
    has_gap = above.rows >= _EVIDENCE and any(
        not row.cells[position] and above.filled[position] == above.rows for position in range(first_number)
    )
    if not texts:
        return has_gap and any(group.rows >= _EVIDENCE and _adds_up(values, group) for group in groups)
    label = row.cells[labels[0]]
    has_figure = any(_DIGIT.search(cell) for cell in row.cells if cell != label)
    may_be_a_name = _ONLY_NAME.fullmatch(label) and labels[0] != row.filled[0]
    if labels[0] == texts[0] and not may_be_a_name:
        if _ONLY_TOTAL.fullmatch(label) and (has_figure or not set(row.cells) - {label, ""}):
            return True
        if has_gap and has_figure:
            return True
    return any(_adds_up(values, group) for group in groups)


def _adds_up(values: Sequence[tuple[tuple[int, str], float | None]], group: _Sums) -> bool:
    """Whether each number of the row is, in one of its readings, the sum of its column."""
    matches: dict[int, bool] = {}
    for ((position, _), value), amount in zip(values, group.amounts, strict=True):
        if value is not None:
            matches[position] = matches.get(position, False) or abs(value - amount) < 0.005 + abs(value) * 1e-11
    return bool(group.rows and matches) and all(matches.values())


def _with_faults(db: Database, table: RawTable, totals: Sequence[int], footnotes: Sequence[int]) -> RawTable:
    spool = Spool(db)
    for lines, fault in ((totals, TOTAL_ROW), (footnotes, FOOTNOTE)):
        rules, messages = (pa.repeat(text, len(lines)) for text in (fault.rule, fault.message))
        spool.add(pa.table({sql.LINE: pa.array(lines, pa.int64()), "rule": rules, "message": messages}))
    names = _names(table)
    text = "concat_ws(chr(9), " + ", ".join(f"coalesce({name}, '')" for name in names) + ")"
    faults = f"[(NULL, rule, {text}, message)]::{sql.FAULTS_TYPE}"
    marked = f"""
        SELECT {", ".join(names)}, {sql.LINE},
            CASE WHEN rule NOTNULL THEN {faults} ELSE {sql.FAULTS if table.has_faults else "NULL"} END AS {sql.FAULTS}
        FROM ({table.query}) LEFT JOIN ({spool.finish()}) USING ({sql.LINE})
        ORDER BY {sql.LINE}"""
    return table._replace(query=db.stage(marked).query, has_faults=True)
