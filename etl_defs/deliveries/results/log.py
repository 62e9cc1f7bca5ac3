"""What a run's log says of a delivery's violations: rules, counts, files and lines, and never a value."""

import logging
from collections import Counter

from etl_defs.database import Database

_LINES_SHOWN = 5


def log_violations(db: Database, violations: str, log: logging.Logger, *, console: bool) -> dict[str, int]:
    """Logs a line for each rule and file of the query `violations`, and returns the counts by rule.

    Without `console`, the lines go to Dagster's event log alone.
    """
    groups = db.rows(f"""
        SELECT severity, coalesce(rule, class), role, file, count(*), min(DISTINCT line, {_LINES_SHOWN + 1})
        FROM ({violations})
        GROUP BY ALL
        ORDER BY ALL
    """)
    counts = Counter[str]()
    for severity, rule, role, file, count, lines in groups:
        counts[rule] += count
        if rule == "missing_file":
            message = f'the required file for "{role}" is missing'
        else:
            message = f"{count:,} {'violation' if count == 1 else 'violations'}{_place(file, lines or [])}"
        level = logging.ERROR if severity == "error" else logging.WARNING
        line = "".join(filter(str.isprintable, f"{severity} {rule}: {message}"))  # A provider names the file.
        log.log(level, line, extra={"console": console})
    return dict(counts)


def _place(file: str | None, lines: list[int]) -> str:
    if not file:
        return ""
    if not lines:
        return f" in {file}"
    listed = ", ".join(map(str, lines[:_LINES_SHOWN])) + (", ..." if len(lines) > _LINES_SHOWN else "")
    return f" in {file}, {'line' if len(lines) == 1 else 'lines'} {listed}"
