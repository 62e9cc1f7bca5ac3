"""The violations as people get them, and the files of the `out` folder."""

import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pyarrow.parquet as pq

from etl_defs.database import Database
from etl_defs.deliveries.contract.model import Source
from etl_defs.deliveries.package.exports import drafting
from etl_defs.deliveries.parsing.constraints import subject
from etl_defs.deliveries.results.model import FileResult, Violation
from etl_defs.deliveries.results.violations import COLUMNS, IN_CELL, as_query
from etl_defs.deliveries.results.workbook import write_violations_workbook
from etl_defs.engine.passes.writer import Writer, carried
from etl_defs.engine.staging.folder import scratch_database
from etl_defs.errors import EtlError, LoadError
from etl_defs.sql import POSITION, case, literal, literals, names, quote

VIOLATIONS, WORKBOOK = "violations.parquet", "violations.xlsx"

_FOLDERS = ("sources", "delivered", "transformers", "entities")


def with_cells(db: Database, violations: str, cells: Mapping[str, str]) -> str:
    """Gives violations the delivered text of their cells. `cells` reads each role's files again, as text."""
    wanted = db.rows(f'SELECT role, list(DISTINCT "column") FROM ({violations}) WHERE {IN_CELL} GROUP BY role')
    joins = ""
    texts: dict[str, str] = {}
    for number, (role, columns) in enumerate(found for found in wanted if found[0] in cells):
        alias = f"cells_{number}"
        places = f"SELECT file AS _file, line AS _line FROM ({violations}) WHERE {IN_CELL} AND role = {literal(role)}"
        rows = f"SELECT _file, _line, {names(columns)} FROM ({cells[role]}) SEMI JOIN ({places}) USING (_file, _line)"
        joins += f" LEFT JOIN ({rows}) AS {alias} ON v.file = {alias}._file AND v.line = {alias}._line"
        found = f"v.{IN_CELL} AND v.role = {literal(role)} AND {alias}._line IS NOT NULL"
        texts |= {f'{found} AND v."column" = {literal(name)}': f"{alias}.{quote(name)}" for name in columns}
    if not joins:
        return f"SELECT {names(COLUMNS)} FROM ({violations})"
    select = ", ".join(
        f"{case(texts, 'v.value')} AS value" if name == "value" else f"v.{quote(name)}" for name in COLUMNS
    )
    numbered = f"SELECT *, row_number() OVER () AS {POSITION} FROM ({violations})"
    return f"SELECT {select} FROM ({numbered}) AS v{joins} ORDER BY v.{POSITION}"


def in_providers_terms(violations: str, source: Source, read: Sequence[FileResult]) -> str:
    """Lets messages name a role's columns as each file does."""
    by_file = {file.name: file.labels for file in read if file.name and file.labels}
    if not by_file:
        return violations
    schema = source.compiled
    keys = [*((name,) for name in schema.types), *schema.unique_keys, *(key.columns for key in schema.foreign_keys)]
    files: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for file, own in by_file.items():
        for key in dict.fromkeys(key for key in keys if own.keys() & key):
            files[subject(key), subject([own.get(name, name) for name in key])].append(file)
    messages = {
        f"file IN {literals(named)} AND starts_with(message, {literal(declared)})": (
            f"{literal(delivered)} || substr(message, {len(declared) + 1})"
        )
        for (declared, delivered), named in files.items()
    }
    message = case({f"role = {literal(source.role)}": case(messages, "message")}, "message")
    return f"SELECT * REPLACE ({message} AS message) FROM ({violations})"


def write_out(
    db: Database, out: Path, tables: Mapping[str, str], violations: str, files: Sequence[FileResult] = ()
) -> None:
    """Replaces all that an earlier check wrote, and nothing else. `tables` has each file's path in `out`, and rows."""
    earlier = {path for folder in _FOLDERS for path in (out / folder).glob("*.parquet") if _is_ours(path)}
    for name in tables:
        if (out / name).exists() and out / name not in earlier:
            raise LoadError(f"{out / name} is not the result of a check, so it is kept. Choose another folder.")
    with drafting(out, out) as drafts:
        paths: defaultdict[str, list[Path]] = defaultdict(list)
        for name, query in tables.items():
            (drafts / name).parent.mkdir(exist_ok=True)
            paths[query].append(drafts / name)
        _write_side_by_side(db, paths)
        _write_parquet(db, violations, drafts / VIOLATIONS)  # Alone, since its joins may need all the memory.
        write_violations_workbook(db, drafts / VIOLATIONS, drafts / WORKBOOK, files)
        for path in earlier:
            path.unlink()
        for name in [*tables, VIOLATIONS, WORKBOOK]:
            (out / name).parent.mkdir(exist_ok=True)
            (drafts / name).replace(out / name)


def _write_side_by_side(db: Database, paths: Mapping[str, Sequence[Path]]) -> None:
    """Each query's rows go to all of its paths. One thread writes a file, so another takes the next meanwhile."""
    pending = iter(paths.items())

    def work(own: Database) -> None:
        for query, (first, *copies) in pending:
            _write_parquet(own, query, first)
            for copy in copies:
                shutil.copyfile(first, copy)

    with db.sibling() as other, ThreadPoolExecutor(1) as helper:
        helping = helper.submit(work, other)
        try:
            work(db)
            helping.result()
        finally:
            other.connection.interrupt()  # If this thread has failed or was cancelled.


def _write_parquet(db: Database, query: str, path: Path) -> None:
    """PyArrow is the quicker writer, but not every type comes through it unchanged."""
    columns = db.columns(query)
    if any(carried(type_) != type_ for type_ in columns.values()):
        db.write_parquet(query, path)
        return

    def write() -> None:
        with closing(Writer(path, columns, draft=True)) as writer:
            for batch in db.batches(query, at_least_one=True):
                writer.add(batch)
            writer.finish()

    db.with_enough_memory(write)


def write_failure(out: Path, violation: Violation) -> None:
    """For a check that came to no result. If `out` cannot be written, that is the failure which is being told."""
    with suppress(EtlError), scratch_database() as db:
        write_out(db, out, {}, with_cells(db, as_query(db, [violation]), {}))


def _is_ours(path: Path) -> bool:
    try:
        return {"_file", "_line"} <= set(pq.read_schema(path).names)
    except (OSError, ValueError):
        return False
