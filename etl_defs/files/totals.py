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
_TAIL_BYTES = 1 << 20


def may_end_in_total(path: Path) -> bool:
    """For UTF-8 text whose records are single lines."""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        last = file.read().rstrip().rpartition(b"\n")[2]
    return bool(_LABEL.match(last.decode(errors="replace")))


def mark_total(db: Database, body: Body, layout: Layout) -> Body:
    """Makes an error of a last row that is labelled as a total and holds the sum of a column."""
    if body.last_line is None or body.rows < 2:
        return body
    is_last = f"{sql.LINE} = {body.last_line}"
    *cells, _, faults = db.row(f"FROM ({body.query}) WHERE {is_last}")
    filled = [position for position, cell in enumerate(cells) if cell and cell.strip()]
    if faults or not filled[1:] or not _LABEL.match(cells[filled[0]]):
        return body
    column = layout.column(body.header.labels[filled[0]])
    if column and (column.enum or column.patterns):  # The contract says which labels it expects.
        return body
    numbers = [
        f"TRY_CAST(replace(regexp_replace({position_name(at)}, '[{group}'' ]', '', 'g'), '{mark}', '.') AS DOUBLE)"
        for at in filled[1:]
        for mark, group in (".,", ",.")
    ]
    gaps = ", ".join(f"nullif(sum({n}) FILTER ({is_last}), 0) - sum({n}) FILTER (NOT {is_last})" for n in numbers)
    if not any(gap is not None and abs(gap) < 0.005 for gap in db.row(f"SELECT {gaps} FROM ({body.query})")):
        return body
    text = sql.literal("\t".join(cell or "" for cell in cells))
    fault = f"[(NULL, 'total_row', {text}, {sql.literal(_MESSAGE)})]::{sql.FAULTS_TYPE}"
    marked = f"CASE WHEN {is_last} THEN {fault} ELSE {sql.FAULTS} END"
    return body._replace(query=f"SELECT * REPLACE ({marked} AS {sql.FAULTS}) FROM ({body.query})", faulty=True)
