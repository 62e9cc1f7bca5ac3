"""A check's results, arranged once so that any page of them is quick to read.

Beside what the check wrote, a result's folder holds:

- `listed.parquet`: the violations by group, each with its `row` in the grid and whether it is `new`;
- `marks.parquet`: those that point at a row, in the grid's order;
- `fixed.parquet`: the violations of the previous result that are gone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from etl_defs.database import Database
from etl_defs.deliveries import CheckResult, Violation
from etl_defs.portal.storage import Storage, sha256_of
from etl_defs.sql import Record, literal, names, nothing, quote

FORMAT = 1
_GROUP = ("class", "severity", "rule", "role", "column")
_IDENTITY = r"""md5_number(to_json([
    class, rule, transformer, role, "column", value, regexp_replace(message, ' in line \d+ of .*', '')
])) AS identity"""
"""What makes violations of two checks the same one. A corrected file has other lines and may have another name, so
places do not count, not even those in a message such as a duplicate's."""
_EXAMPLES = 5
_MOST_MARKS = 2000
_LONGEST_TEXT = 5000
_TIMES = {"durationMs", "startedAt", "finishedAt"}


def index_results(db: Database, result: CheckResult, out: Path, previous: Path | None) -> dict[str, Any]:
    """Adds the three files to `out`, and returns what a revision keeps. `previous` has the last result's violations."""
    delivered = {path.stem: path for path in out.glob("delivered/*.parquet")}
    now = _numbered(out / "violations.parquet")
    before = _numbered(previous) if previous else f"(FROM {now} WHERE false)"
    db.write_parquet(_listing(now, before, delivered), out / "listed.parquet")
    listed = _scan(out / "listed.parquet")
    db.write_parquet(
        f"""SELECT role, "row", "column", severity, message FROM {listed} WHERE "row" IS NOT NULL
            ORDER BY role, "row", file_row_number""",
        out / "marks.parquet",
    )
    gone = f"FROM {before} ANTI JOIN ({_matched(before, now)}) USING (position) WHERE {_looked_for(result)}"
    fixed = db.write_parquet(f"{gone} ORDER BY position", out / "fixed.parquet")
    groups = list(_groups(db, listed))
    new = sum(group["new"] for group in groups)
    remaining = result.violation_count - new
    changes = {"fixed": fixed, "new": new, "remaining": remaining}
    return {
        **summary(result),
        "groups": groups,
        "changes": previous and {**changes, "unchecked": db.count(f"FROM {before}") - fixed - remaining},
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
    group = {**dict.fromkeys(_GROUP), **violation, "count": 1, "new": 1, "offset": 0, "examples": [violation]}
    return {**summary(result), "folder": None, "groups": [group], "changes": None, "grids": {}, "entities": {}}


@dataclass(frozen=True)
class Rows:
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
    wanted = [("role", "=", role), ("row", ">=", first), ("row", "<", stop)]
    with Storage().open(f"{folder}/marks.parquet") as stream:
        return pq.read_table(stream, filters=wanted).slice(0, _MOST_MARKS).to_pylist()


def _scan(path: Path) -> str:
    return f"read_parquet({literal(str(path))}, hive_partitioning = false)"


def _numbered(violations: Path) -> str:
    return f"(SELECT *, file_row_number AS position FROM {_scan(violations)})"


def _listing(now: str, before: str, delivered: dict[str, Path]) -> str:
    """A group is named by the position of its first violation, which keeps errors first."""
    rows = " UNION ALL ".join(
        [nothing({"role": "VARCHAR", "file": "VARCHAR", "line": "BIGINT", "row": "BIGINT"})]
        + [f"SELECT {literal(role)}, _file, _line, file_row_number FROM {_scan(p)}" for role, p in delivered.items()]
    )
    kind = f"[{names(_GROUP)}] AS kind"
    return f"""
        SELECT * EXCLUDE (position, kind, known), known IS NULL AS new
        FROM (SELECT *, {kind} FROM {now})
        JOIN (SELECT {kind}, min(position) AS "group" FROM {now} GROUP BY ALL) USING (kind)
        LEFT JOIN (SELECT position, true AS known FROM ({_matched(now, before)})) USING (position)
        LEFT JOIN (FROM ({rows}) SEMI JOIN {now} USING (role, file, line)) USING (role, file, line)
        ORDER BY "group", position"""


def _matched(these: str, those: str) -> str:
    """The positions of `these` violations that have a counterpart among `those`. Each counterpart serves once."""
    return f"""
        SELECT position FROM (SELECT position, {_IDENTITY} FROM {these})
        JOIN (SELECT {_IDENTITY}, count(*) AS counterparts FROM {those} GROUP BY ALL) USING (identity)
        QUALIFY row_number() OVER (PARTITION BY identity ORDER BY position) <= counterparts"""


def _looked_for(result: CheckResult) -> str:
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
    keys = ", ".join(f"any_value({quote(name)}) AS {quote(name)}" for name in _GROUP)
    query = f"""
        SELECT {keys}, count(*) AS count, count(*) FILTER (new) AS new, min(file_row_number) AS "offset"
        FROM {listed} GROUP BY "group" ORDER BY "group" """
    for group in db.connection.sql(query).to_arrow_table().to_pylist():
        last = group["offset"] + min(group["count"], _EXAMPLES) - 1
        examples = f"FROM {listed} WHERE file_row_number BETWEEN {group['offset']} AND {last}"
        yield {**_tamed(group), "examples": list(map(_tamed, db.connection.sql(examples).to_arrow_table().to_pylist()))}


def _tamed(record: Record) -> Record:
    """For the database: a value can be a whole damaged line, and PostgreSQL's JSON holds no NUL."""
    texts = {key: value for key, value in record.items() if isinstance(value, str)}
    return record | {key: text[:_LONGEST_TEXT].replace("\0", "\ufffd") for key, text in texts.items()}


def _shape(path: Path) -> dict[str, Any]:
    file = pq.ParquetFile(path)
    return {"rows": file.metadata.num_rows, "columns": [n for n in file.schema.names if n not in ("_file", "_line")]}


def _without_times(report: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in report.items() if key not in _TIMES}
    return {**kept, "nodes": list(map(_without_times, kept["nodes"]))} if "nodes" in kept else kept
