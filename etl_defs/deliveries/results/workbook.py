"""The violations as a workbook for the provider. It has no `detail`, which is for the organisation."""

from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from etl_defs.database import Database
from etl_defs.deliveries.package.exports import scan
from etl_defs.deliveries.results.model import GROUP_KEYS, LONGEST_TEXT, FileResult
from etl_defs.files.formats.xlsx.writer import sheet_of, write_workbook
from etl_defs.spool import spooled
from etl_defs.sql import names

WORKBOOK_ROWS = 20_000


def write_violations_workbook(db: Database, violations: Path, target: Path, files: Sequence[FileResult]) -> None:
    """Lists each violation or, where there are too many, the first of each group. A second sheet counts the groups."""
    rows = _with_own_headings(db, f"SELECT *, file_row_number AS position {scan(db, violations)}", files)
    by_group = f"FROM ({rows}) GROUP BY {names(GROUP_KEYS)}"
    sizes = [size for (size,) in db.rows(f"SELECT count(*) {by_group}")]
    share = _share_of_each(sizes)

    listed = f"""
        SELECT severity, class, file, line, "column", {_excerpt("value")} AS value, {_excerpt("message")} AS message,
            rule, role, transformer
        FROM ({rows})
        WHERE position IN (SELECT unnest(min(position, {share})) {by_group})
        ORDER BY position"""
    summary = f"""
        SELECT severity, class, role, "column", rule, count(*) AS found, least(count(*), {share}) AS listed,
            {_excerpt("arg_min(message, position)")} AS example
        {by_group}
        ORDER BY min(position)"""

    found, shown = sum(sizes), sum(min(size, share) for size in sizes)
    if shown < found:
        notice = (
            f"This sheet lists {shown:,} of {found:,} violations: the first {share:,} of each kind. The sheet Summary "
            "counts them all. Correct each kind throughout your files, and deliver them again."
        )
        listed = f"({listed}) UNION ALL BY NAME SELECT '{notice}' AS message"
    write_workbook(target, [sheet_of(db, "Violations", listed), sheet_of(db, "Summary", summary)])


def _with_own_headings(db: Database, violations: str, files: Sequence[FileResult]) -> str:
    """Names each column as its file does."""
    headings = [
        {"role": file.role, "file": file.name, "column": name, "heading": heading}
        for file in files
        for name, heading in file.labels.items()
    ]
    if not headings:
        return violations
    return f"""
        SELECT * EXCLUDE (heading) REPLACE (coalesce(heading, "column") AS "column")
        FROM ({violations}) LEFT JOIN ({spooled(db, pa.Table.from_pylist(headings))}) USING (role, file, "column")"""


def _share_of_each(sizes: Sequence[int]) -> int:
    """The most rows that each group can have in the sheet. Small groups leave their room to the large ones."""
    shares = range(1, WORKBOOK_ROWS + 1)
    return max(1, bisect_right(shares, WORKBOOK_ROWS, key=lambda share: sum(min(size, share) for size in sizes)))


def _excerpt(text: str) -> str:
    return f"if(length({text}) > {LONGEST_TEXT}, left({text}, {LONGEST_TEXT - 3}) || '...', {text})"
