"""Telling a total beneath a table from a record. Read as one, it would double every sum."""

import os
import re
from pathlib import Path

from etl_defs import sql
from etl_defs.database import Database
from etl_defs.files.header import Layout
from etl_defs.files.table import Body, position_name

_WORDS = r"(?:grand )?total[es]?|totaal|sum|summe|suma|somme|gesamt(?:summe|betrag|ergebnis)?|insgesamt"
_LABEL = re.compile(rf"(?i)\W*(?:{_WORDS})\b")
_MESSAGE = "The row is the total of the rows above it, not a record. Remove it"
_TAIL_LINES = 10
"""A footer may follow the total."""
_TAIL_BYTES = 1 << 20


def may_end_in_total(path: Path) -> bool:
    """For UTF-8 text whose records are single lines."""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        lines = file.read().rstrip().rsplit(b"\n", _TAIL_LINES)[-_TAIL_LINES:]
    return any(_LABEL.match(line.decode(errors="replace")) for line in lines)


def mark_total(db: Database, body: Body, layout: Layout) -> Body:
    """Makes an error of a row near the end that is labelled as a total and holds the sum of a column."""
    if body.last_line is None:
        return body
    for *cells, line, faults in db.rows(f"FROM ({body.query}) WHERE {sql.LINE} > {body.last_line - _TAIL_LINES}"):
        if not faults and _is_total(db, body, layout, cells, line):
            text = sql.literal("\t".join(cell or "" for cell in cells))
            fault = f"[(NULL, 'total_row', {text}, {sql.literal(_MESSAGE)})]::{sql.FAULTS_TYPE}"
            marked = f"CASE WHEN {sql.LINE} = {line} THEN {fault} ELSE {sql.FAULTS} END AS {sql.FAULTS}"
            return body._replace(query=f"SELECT * REPLACE ({marked}) FROM ({body.query})", faulty=True)
    return body


def _is_total(db: Database, body: Body, layout: Layout, cells: list[str], line: int) -> bool:
    filled = [position for position, cell in enumerate(cells) if cell and cell.strip()]
    if not filled[1:] or not _LABEL.match(cells[filled[0]]):
        return False
    column = layout.column(body.header.labels[filled[0]])
    if column and (column.enum or column.patterns):  # The contract says which labels it expects.
        return False
    numbers = [
        f"TRY_CAST(replace(regexp_replace({position_name(at)}, '[{group}'' ]', '', 'g'), '{mark}', '.') AS DOUBLE)"
        for at in filled[1:]
        for mark, group in (".,", ",.")
    ]
    here, above = f"FILTER ({sql.LINE} = {line})", f"FILTER ({sql.LINE} < {line})"
    gaps = ", ".join(f"nullif(sum({number}) {here}, 0) - sum({number}) {above}" for number in numbers)
    return any(gap is not None and abs(gap) < 0.005 for gap in db.row(f"SELECT {gaps} FROM ({body.query})"))
