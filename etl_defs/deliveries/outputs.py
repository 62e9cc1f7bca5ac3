"""The violations as people get them, and the files of the `out` folder."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from etl_defs.contracts.text import case
from etl_defs.database import Database
from etl_defs.deliveries.exports import scan, sheet_of
from etl_defs.deliveries.result import Violation
from etl_defs.deliveries.violations import COLUMNS, IN_CELL, as_query
from etl_defs.files import Sheet, write_workbook
from etl_defs.scratch import scratch_folder
from etl_defs.sql import HIDDEN, literal, names, quote

VIOLATIONS, WORKBOOK = "violations.parquet", "violations.xlsx"
WORKBOOK_ROWS = 100_000

_POSITION = f"{HIDDEN}position"
_HEADINGS = ("severity", "class", "file", "line", "column", "value", "message", "rule", "role", "transformer")


def with_cells(db: Database, violations: str, cells: Mapping[str, str]) -> str:
    """Gives violations the delivered text of their cells. `cells` has each role's rows as text, which are read again."""
    wanted = db.rows(f'SELECT role, list(DISTINCT "column") FROM ({violations}) WHERE {IN_CELL} GROUP BY role')
    joins, values = "", {}
    for number, (role, columns) in enumerate(found for found in wanted if found[0] in cells):
        alias = f"cells_{number}"
        rows = f"SELECT _file, _line, {names(columns)} FROM ({cells[role]})"
        joins += f" LEFT JOIN ({rows}) AS {alias} ON v.file = {alias}._file AND v.line = {alias}._line"
        found = f"v.{IN_CELL} AND v.role = {literal(role)} AND {alias}._line IS NOT NULL"
        values |= {f'{found} AND v."column" = {literal(name)}': f"{alias}.{quote(name)}" for name in columns}
    if not joins:
        return f"SELECT {names(COLUMNS)} FROM ({violations})"
    select = ", ".join(
        f"{case(values, 'v.value')} AS value" if name == "value" else f"v.{quote(name)}" for name in COLUMNS
    )
    numbered = f"SELECT *, row_number() OVER () AS {_POSITION} FROM ({violations})"
    return f"SELECT {select} FROM ({numbered}) AS v{joins} ORDER BY v.{_POSITION}"


def write_out(db: Database, out: Path, tables: Mapping[str, str | None], violations: str) -> None:
    """`tables` has each file that a check may write, with its rows. An earlier check's file goes where there are none."""
    out.mkdir(parents=True, exist_ok=True)
    with scratch_folder(out, uuid4().hex) as drafts:
        written: dict[str, Path] = {}
        for name, query in [*tables.items(), (VIOLATIONS, violations)]:
            if query:
                (drafts / name).parent.mkdir(exist_ok=True)
                if query in written:
                    shutil.copyfile(written[query], drafts / name)
                else:
                    db.write_parquet(query, written.setdefault(query, drafts / name))
        write_workbook(drafts / WORKBOOK, _sheets(db, scan(db, drafts / VIOLATIONS)))
        for name in [*tables, VIOLATIONS, WORKBOOK]:
            if (drafts / name).exists():
                (out / name).parent.mkdir(exist_ok=True)
                (drafts / name).replace(out / name)
            else:
                (out / name).unlink(missing_ok=True)


def write_failure(out: Path, violation: Violation) -> None:
    """For a check that came to no result. If `out` cannot be written, that is the failure which is being told."""
    with suppress(OSError), TemporaryDirectory() as scratch, Database(Path(scratch)) as db:
        write_out(db, out, {}, with_cells(db, as_query(db, [violation]), {}))


def _sheets(db: Database, violations: str) -> list[Sheet]:
    """Providers get the workbook, so it has no `detail`."""
    count = db.count(violations)
    rows = f"(SELECT {names(_HEADINGS)} FROM ({violations}) LIMIT {WORKBOOK_ROWS})"
    if count <= WORKBOOK_ROWS:
        return [sheet_of(db, "Violations", rows)]
    notice = f"These are the first {WORKBOOK_ROWS:,} of {count:,} violations. {VIOLATIONS} has them all."
    return [
        sheet_of(
            db, f"First {WORKBOOK_ROWS:,} violations", f"{rows} UNION ALL BY NAME SELECT {literal(notice)} AS message"
        )
    ]
