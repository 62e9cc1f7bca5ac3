"""Failed records in a workbook for correcting, one sheet a node, and back."""

import json
from collections.abc import Iterator
from pathlib import Path

from etl_defs.contracts import Column
from etl_defs.database import Database
from etl_defs.engine.failures.raw import UNPARSED
from etl_defs.errors import ExtractError
from etl_defs.files import Dialect, FileRefused, open_workbook, read_file
from etl_defs.files.formats.xlsx.writer import Sheet, SheetColumn, write_workbook
from etl_defs.replay.rejects import COLUMNS, Rejects
from etl_defs.sql import FAULTS, LINE, json_pointer, literal, nothing, quote, visible
from etl_defs.sql.types import TEXT

_TEXT = "@"
_PROBLEM, _SOURCE, _LINE, _NODE, _PIPELINE, _EMPTY = "_problem", "_source", "_line", "_node", "_pipeline", "_empty"
_HELD, _KIND, _TYPES, _REASON = "_held", "_error_type", "_column_types", "_error_reason"
_OPTIONAL = (_KIND, _TYPES, _REASON)
_ABOUT = (
    SheetColumn(_PROBLEM, _TEXT, "Why the record failed. Correct the cells to the left, or delete the row."),
    SheetColumn(_HELD, _TEXT, "The row repeats another's key, and could overwrite it. Empty this cell to replay it."),
    SheetColumn(_SOURCE, _TEXT),
    SheetColumn(_LINE),
    SheetColumn(_NODE, _TEXT, "Where the record goes back in."),
    SheetColumn(_PIPELINE, _TEXT, hidden=True),
    # A cell cannot tell empty text from no value.
    SheetColumn(_EMPTY, _TEXT, hidden=True),
    SheetColumn(_KIND, _TEXT, hidden=True),
    SheetColumn(_TYPES, _TEXT, hidden=True),
    SheetColumn(_REASON, _TEXT, hidden=True),
)
_UNPARSED_NOTE = "The whole text of a row with too many or too few fields. Correct its cells, then empty this one."


def write_for_correcting(db: Database, rejects: Rejects, path: Path) -> None:
    write_workbook(path, [_sheet(db, rejects, node) for node in rejects.nodes(db)])


def read_corrected(db: Database, path: Path) -> tuple[Rejects, list[str]]:
    """Also gives the names of the sheets that hold no records."""
    with open_workbook(path) as workbook:
        queries = {sheet.name: _query(db, path, sheet.name) for sheet in workbook.sheets if sheet.part}
    if not any(queries.values()):
        raise ExtractError(f"No sheet of {path} has the column {_NODE}. Make the workbook with `etl rejects`.")
    rejects = Rejects.of(db, [nothing(COLUMNS), *filter(None, queries.values())])
    return rejects, [sheet for sheet, query in queries.items() if not query]


def _sheet(db: Database, rejects: Rejects, node: str) -> Sheet:
    records = rejects.records(db, node)
    types = json.dumps({key: type_ for key, type_ in rejects.types(db, node).items() if type_ != TEXT})
    keys = [*records.columns, *([UNPARSED] if FAULTS in records.hidden else [])]
    for key in {column.name for column in _ABOUT}.intersection(keys):
        raise ExtractError(f'The records of {node} have a column "{key}", a name that the workbook needs for itself.')

    def rows() -> Iterator[list[object]]:
        pointers = ", ".join(map(json_pointer, keys))
        about = "message, if(held, 'yes', NULL), source, line, node, pipeline"
        query = f"SELECT json_extract_string(raw, [{pointers}]), kind, reason, {about} {rejects.at(node)}"
        for batch in db.batches(query):
            for cells, kind, reason, *others in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                empty = [key for key, cell in zip(keys, cells, strict=True) if cell == ""]
                yield [*cells, *others, json.dumps(empty) if empty else None, kind, types, reason]

    columns = [SheetColumn(key, _TEXT, _UNPARSED_NOTE if key == UNPARSED else None) for key in keys]
    return Sheet(node, [*columns, *_ABOUT], rows())


def _query(db: Database, path: Path, sheet: str) -> str | None:
    """None for a sheet that someone has added for their own notes."""
    try:
        table = read_file(db, path.absolute(), [Column(_NODE, TEXT)], dialect=Dialect(sheet_name=sheet))
    except FileRefused as refusal:
        if refusal.rule in ("missing_column", "empty"):
            return None
        raise
    # Without declared columns, the reader minds an error in any cell.
    dialect = Dialect(sheet_name=sheet, header_rows=(table.header_line or 1,), totals_are_data=True)
    whole = read_file(db, path.absolute(), dialect=dialect)
    columns = db.columns(whole.query)
    for missing in (column.name for column in _ABOUT if column.name not in (*columns, *_OPTIONAL)):
        raise ExtractError(f'{path}, sheet "{sheet}": the column {missing} has been removed.')
    fault = f"{FAULTS}[1].message" if FAULTS in columns else "NULL"
    problems = f"coalesce({fault}, if({_NODE} IS NULL, '{_NODE} is empty', NULL))"
    for line, problem in db.rows(f"SELECT {LINE}, {problems} FROM ({whole.query}) WHERE {problems} NOTNULL LIMIT 1"):
        raise ExtractError(f'{path}, sheet "{sheet}", row {line}: {problem}.')
    cells = ", ".join(
        f"{literal(key)}, coalesce({quote(key)}, if({literal(key)} IN {_EMPTY}::JSON::VARCHAR[], '', NULL))"
        for key in visible(columns)
        if key not in [column.name for column in _ABOUT]
    )
    kind, types, reason = (name if name in columns else "NULL::VARCHAR" for name in _OPTIONAL)
    return (
        f"SELECT {_PIPELINE} AS pipeline, trim({_NODE}) AS node, {_PROBLEM} AS message, {_SOURCE} AS source, "
        f"{_HELD} NOTNULL AS held, TRY_CAST({_LINE} AS BIGINT) AS line, {kind} AS kind, {reason} AS reason, "
        f"coalesce({types}, 'null') AS types, json_object({cells})::VARCHAR AS raw FROM ({whole.query})"
    )
