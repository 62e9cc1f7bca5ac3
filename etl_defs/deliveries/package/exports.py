"""Writes a stored entity in each format of a package. Each writer returns what a reader must know of the file."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from etl_defs.database import Database
from etl_defs.errors import LoadError
from etl_defs.files import nested_as_json, path_in_sql, write_file
from etl_defs.files.formats.workbook.cells import LAST_ROW
from etl_defs.files.formats.xlsx.writer import sheet_of, write_workbook
from etl_defs.scratch import scratch_folder, translating_write_errors
from etl_defs.sql import aliased, literal, quote
from etl_defs.sql.types import JSON, TEXT, TIMESTAMPTZ, SqlType

_FORMULA = literal(r"^(\s*[=+@-])")
_NUMBER = literal(r"[+-]?[\d.,]*")


def _parquet(db: Database, stored: Path, target: Path) -> dict[str, Any]:
    shutil.copyfile(stored, target)
    return {"mediatype": "application/vnd.apache.parquet"}


def _csv(db: Database, stored: Path, target: Path) -> dict[str, Any]:
    """Text that a spreadsheet would run gets a backslash, which the dialect declares, so that readers drop it."""
    rows = scan(db, stored)
    types = db.columns(rows)
    cells = {name: _table_schema_text(quote(name), type_) for name, type_ in types.items()}
    texts = [*(quote(name) for name, type_ in types.items() if type_ == TEXT), *map(literal, types)]
    escapes = db.value(f"SELECT EXISTS (SELECT 1 FROM ({rows}) WHERE {' OR '.join(map(_is_formula, texts))})")
    if escapes:
        headings = db.row("SELECT " + ", ".join(_escaped(literal(name)) for name in types))
        cells = {
            heading: _escaped(cell) if types[name] in (TEXT, JSON) or types[name].is_nested else cell
            for heading, (name, cell) in zip(headings, cells.items(), strict=True)
        }
    write_file(db, f"SELECT {aliased(cells)} FROM ({rows})", target)
    dialect = {"delimiter": ",", "lineTerminator": "\n", "skipInitialSpace": False}
    return {
        "mediatype": "text/csv",
        "encoding": "utf-8",
        "dialect": dialect | ({"escapeChar": "\\"} if escapes else {}),
    }


def _xlsx(db: Database, stored: Path, target: Path) -> dict[str, Any]:
    rows = scan(db, stored)
    advice = 'Take "xlsx" out of the contract\'s export formats.'
    if db.count(rows) >= LAST_ROW:
        raise LoadError(f'"{stored.stem}" has more than the {LAST_ROW - 1:,} rows that a sheet holds. {advice}')
    if write_workbook(target, [sheet_of(db, stored.stem, rows)]):
        raise LoadError(f'"{stored.stem}" has a text that is too long for a cell of a sheet. {advice}')
    return {"mediatype": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"}


WRITERS: dict[str, Callable[[Database, Path, Path], dict[str, Any]]] = {"parquet": _parquet, "csv": _csv, "xlsx": _xlsx}


@contextmanager
def drafting(target: Path, folder: Path) -> Iterator[Path]:
    """A place for the drafts of `target`, in `folder`."""
    with translating_write_errors(target), scratch_folder(folder) as drafts:
        yield drafts


def scan(db: Database, path: Path) -> str:
    return f"FROM read_parquet({path_in_sql(db, path)}, hive_partitioning = false)"


def _table_schema_text(column: str, type_: SqlType) -> str:
    """A value as Table Schema spells it by default."""
    if type_ == TIMESTAMPTZ:
        return f"replace(strftime({column}::TIMESTAMP, '%Y-%m-%dT%H:%M:%S.%fZ'), '.000000', '')"
    return nested_as_json(column, type_)


def _is_formula(text: str) -> str:
    return f"(regexp_matches({text}, {_FORMULA}) AND NOT regexp_full_match({text}, {_NUMBER}))"


def _escaped(text: str) -> str:
    return f"CASE WHEN {_is_formula(text)} THEN '\\' ELSE '' END || replace({text}, '\\', '\\\\')"
