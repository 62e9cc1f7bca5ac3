"""A check's results, arranged once so that any page of them is quick to read.

Beside what the check wrote, a result's folder holds:

- `listed.parquet`: the violations by group, each with its `row` in the grid and whether it is `new`;
- `marks.parquet`: those that point at a row, in the grid's order;
- `fixed.parquet`: the earlier violations that are gone;
- `unchecked.parquet`: those that this check did not look for, which the next one is compared with too.

A result of format 1 has no `unchecked.parquet`, and its violations have no `cause`, `subject` or `other_cells`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from etl_defs.database import Database, position_in_file
from etl_defs.deliveries import CheckResult, Violation
from etl_defs.deliveries.package.descriptor import sha256_of
from etl_defs.deliveries.results.model import GROUP_KEYS
from etl_defs.deliveries.results.violations import COLUMNS
from etl_defs.portal.store.storage import Storage
from etl_defs.sql import Record, literal, names, nothing, quote

FORMAT = 2
_COMPARED = {**COLUMNS, "other_cells": "UBIGINT"}
_IDENTITIES = {
    "same_words": "[value, message]",
    # An entry that is out by another amount, or a duplicate whose lines have moved.
    "same_subject": "coalesce(subject, value, if(line IS NULL, '', NULL))",
    # A cell that is still wrong after an attempt to correct it.
    "same_row": "other_cells",
}
"""What makes two checks' violations of a rule the same one, surest first. Lines and file names play no part."""
_EXAMPLES = 5
_MOST_MARKS = 2000
_LONGEST_TEXT = 5000
_TIMES = {"durationMs", "startedAt", "finishedAt"}


def earlier_violations(result: dict[str, Any]) -> list[str]:
    """The keys of the files with all that was open after a stored result."""
    files = ["listed", "unchecked"] if result["format"] > 1 else ["listed"]
    return [f"{result['folder']}/{name}.parquet" for name in files]


def index_results(db: Database, result: CheckResult, out: Path, earlier: Sequence[Path]) -> dict[str, Any]:
    """Adds the four files to `out`, and returns what a revision keeps. `earlier` are the `earlier_violations`."""
    delivered = {path.stem: path for path in out.glob("delivered/*.parquet")}
    now = db.stage(_with_rows(out / "violations.parquet", delivered)).query
    parts = " UNION ALL BY NAME ".join([nothing(_COMPARED), *(f"FROM {_scan(path)}" for path in earlier)])
    before = db.stage(f"SELECT {names(_COMPARED)}, row_number() OVER () AS position FROM ({parts})").query
    added, gone = _unmatched(db, now, before) if earlier else (now, before)

    db.write_parquet(_by_group(now, added), out / "listed.parquet")
    listed = _scan(out / "listed.parquet")
    db.write_parquet(
        f"""SELECT role, "row", "column", severity, message FROM {listed} WHERE "row" IS NOT NULL
            ORDER BY role, "row", file_row_number""",
        out / "marks.parquet",
    )
    groups = list(_groups(db, listed))
    new = sum(group["new"] for group in groups)
    changes = {"new": new, "remaining": result.violation_count - new}
    for name, test in [("fixed", "IS TRUE"), ("unchecked", "IS NOT TRUE")]:
        changes[name] = db.write_parquet(
            f"""SELECT * EXCLUDE (position) FROM ({before}) SEMI JOIN ({gone}) USING (position)
                WHERE ({_rechecked(result)}) {test} ORDER BY position""",
            out / f"{name}.parquet",
        )
    return {
        **summary(result),
        "groups": groups,
        "changes": changes if earlier else None,
        "grids": {role: _shape(path) for role, path in delivered.items()},
        "entities": {path.name: sha256_of(path) for path in out.glob("entities/*.parquet")},
    }


def summary(result: CheckResult) -> dict[str, Any]:
    """A result without its violations, and with no time in its report."""
    kept = result.model_dump(mode="json", exclude={"violations"})
    return {**kept, "format": FORMAT, "report": _without_times(kept["report"])}


def unfinished(message: str, detail: str | None = None) -> dict[str, Any]:
    """The result of a check that came to no end. It has no folder."""
    violation = {"class": "system", "severity": "error", "message": message, "detail": detail}
    result = CheckResult.failed("UPLOADED", Violation.model_validate(violation), {})
    group = {**dict.fromkeys(GROUP_KEYS), **violation, "count": 1, "new": 1, "offset": 0, "examples": [violation]}
    return {**summary(result), "folder": None, "groups": [group], "changes": None, "grids": {}, "entities": {}}


@dataclass(frozen=True)
class ParquetRows:
    """Part of a stored Parquet file, for a paginator. A slice reads only the row groups that it touches."""

    key: str
    length: int
    offset: int = 0

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, part: slice) -> list[Record]:
        start, stop = self.offset + part.start, self.offset + min(part.stop, self.length)
        rows: list[Record] = []
        with Storage().open(self.key) as stream:
            file, first = pq.ParquetFile(stream, pre_buffer=True), 0
            for index in range(file.num_row_groups):
                size = file.metadata.row_group(index).num_rows
                if first < stop and start < first + size:
                    skipped = max(start - first, 0)
                    rows += file.read_row_group(index).slice(skipped, stop - first - skipped).to_pylist()
                first += size
        return rows


def marks_between(folder: str, role: str, first: int, stop: int) -> list[Record]:
    """The violations that point at a role's rows from `first` up to `stop`."""
    wanted = [("role", "=", role), ("row", ">=", first), ("row", "<", stop)]
    with Storage().open(f"{folder}/marks.parquet") as stream:
        return pq.read_table(stream, filters=wanted).slice(0, _MOST_MARKS).to_pylist()


def fetch_entities(result: dict[str, Any], folder: Path) -> None:
    """Lays a stored result's entities out as the check wrote them, each checked against its hash."""
    for name, sha256 in result["entities"].items():
        Storage().fetch(f"{result['folder']}/entities/{name}", folder / "entities" / name, sha256)


def waivable_violations(result: dict[str, Any], rule: str) -> pa.Table:
    """The violations of a waivable rule that no waiver covers."""
    with Storage().open(f"{result['folder']}/listed.parquet") as stream:
        return pq.read_table(stream, filters=[("rule", "=", rule), ("severity", "=", "error")])


def waived_fingerprints(out: Path) -> set[str]:
    """Those of the violations that a waiver covered, in a check's `out` folder."""
    waived = pq.read_table(out / "violations.parquet", columns=["fingerprint"], filters=[("severity", "=", "waived")])
    return set(waived["fingerprint"].to_pylist())


def _scan(path: Path) -> str:
    return f"read_parquet({literal(str(path))}, hive_partitioning = false)"


def _with_rows(violations: Path, delivered: dict[str, Path]) -> str:
    """Gives each violation its `position`, its `row` in the grid, and a hash of that row's `other_cells`."""
    place = {"role": "VARCHAR", "file": "VARCHAR", "line": "BIGINT", "row": "BIGINT"}
    rows = [nothing({**place, "labels": "VARCHAR[]", "cells": "VARCHAR[]"})]
    for role, path in delivered.items():
        columns = _shape(path)["columns"]
        row = position_in_file(columns)
        rows.append(f"""
            SELECT {literal(role)}, _file, _line, "row", [{", ".join(map(literal, columns))}], cells
            FROM (SELECT _file, _line, {row} AS "row", [{names(columns)}] AS cells FROM {_scan(path)})
            SEMI JOIN (FROM {_scan(violations)} WHERE role = {literal(role)}) ON file = _file AND line = _line""")
    others = 'list_filter(cells, lambda cell, place: labels[place] IS DISTINCT FROM "column")'
    return f"""
        SELECT * EXCLUDE (labels, cells), if(len(cells) > 1, md5_number_lower(to_json({others})), NULL) AS other_cells
        FROM (SELECT *, file_row_number AS position FROM {_scan(violations)})
        LEFT JOIN ({" UNION ALL ".join(rows)}) USING (role, file, line)"""


def _by_group(now: str, added: str) -> str:
    """A group is named by the position of its first violation, which keeps errors first."""
    kind = f"[{names(GROUP_KEYS)}] AS kind"
    return f"""
        SELECT * EXCLUDE (position, kind), position IN (SELECT position FROM ({added})) AS new
        FROM (SELECT *, {kind} FROM ({now}))
        JOIN (SELECT {kind}, min(position) AS "group" FROM ({now}) GROUP BY ALL) USING (kind)
        ORDER BY "group", position"""


def _unmatched(db: Database, now: str, before: str) -> tuple[str, str]:
    """The positions of the violations on each side that have no counterpart on the other."""
    rule = 'class, rule, transformer, role, "column"'
    hashes = ", ".join(
        f"if({key} IS NULL, NULL, md5_number_lower(to_json([{rule}, to_json({key})::VARCHAR]))) AS {name}"
        for name, key in _IDENTITIES.items()
    )
    now, before = (db.stage(f"SELECT position, {hashes} FROM ({side})").query for side in (now, before))
    for name in _IDENTITIES:
        now, before = db.stage(_surplus(now, before, name)).query, db.stage(_surplus(before, now, name)).query
    return now, before


def _surplus(these: str, those: str, identity: str) -> str:
    """Those of `these` that are left when each of `those` has been paired with one of its identity."""
    return f"""
        SELECT * EXCLUDE (counterparts) FROM ({these})
        LEFT JOIN (SELECT {identity}, count(*) AS counterparts FROM ({those}) GROUP BY ALL) USING ({identity})
        QUALIFY row_number() OVER (PARTITION BY {identity} ORDER BY position) > coalesce(counterparts, 0)"""


def _rechecked(result: CheckResult) -> str:
    """Which earlier violations this check would have found again. One that stopped early has not fixed the rest."""
    if result.stage == "VALIDATED":
        return "true"
    if result.error_class == "system":
        return "false"
    if result.stage != "UPLOADED":
        return "class = 'format'"
    unread = ", ".join(literal(file.role) for file in result.files if file.status == "ERROR" and file.rows is None)
    return f"class = 'format' AND transformer IS NULL AND list_contains([{unread}], role) IS NOT TRUE"


def _groups(db: Database, listed: str) -> Iterator[dict[str, Any]]:
    keys = ", ".join(f"any_value({quote(name)}) AS {quote(name)}" for name in GROUP_KEYS)
    query = f"""
        SELECT {keys}, count(*) AS count, count(*) FILTER (new) AS new, min(file_row_number) AS "offset"
        FROM {listed} GROUP BY "group" ORDER BY "group" """
    for group in db.connection.sql(query).to_arrow_table().to_pylist():
        last = group["offset"] + min(group["count"], _EXAMPLES) - 1
        examples = f"FROM {listed} WHERE file_row_number BETWEEN {group['offset']} AND {last}"
        yield {
            **_for_json(group),
            "examples": list(map(_for_json, db.connection.sql(examples).to_arrow_table().to_pylist())),
        }


def _for_json(record: Record) -> Record:
    """For the database: a value can be a whole damaged line, and PostgreSQL's JSON holds no NUL."""
    texts = {key: value for key, value in record.items() if isinstance(value, str)}
    return record | {key: text[:_LONGEST_TEXT].replace("\0", "\ufffd") for key, text in texts.items()}


def _shape(path: Path) -> dict[str, Any]:
    file = pq.ParquetFile(path)
    return {"rows": file.metadata.num_rows, "columns": [n for n in file.schema.names if n not in ("_file", "_line")]}


def _without_times(report: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in report.items() if key not in _TIMES}
    return {**kept, "nodes": list(map(_without_times, kept["nodes"]))} if "nodes" in kept else kept
