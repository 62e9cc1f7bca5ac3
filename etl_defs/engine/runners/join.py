"""Keyed joins."""

from dataclasses import replace

from etl_defs.engine.checks import REQUIRED
from etl_defs.engine.handle import Handle
from etl_defs.engine.raw import as_json
from etl_defs.engine.validation import OCCURRENCE, has_repeats, with_occurrences
from etl_defs.engine.work import Work
from etl_defs.errors import TransformError, Unisolated
from etl_defs.graph.steps import Join
from etl_defs.sql import LINE, aliased, names, nothing, quote


def join(work: Work, step: Join, left: Handle, right: Handle) -> Handle:
    db, key = work.db, list(step.on.values())
    if not right.columns:
        columns = dict.fromkeys([*step.taken({}).values(), *key], '"NULL"')
        right = replace(right, query=nothing(columns), columns=columns)
    step.shape(db, [left.columns, right.columns])
    if not step.many and has_repeats(db, right, key):
        raise _repeated_key(work, right, key)

    condition = " AND ".join(f"l.{quote(ours)} = r.{quote(theirs)}" for ours, theirs in step.on.items())
    matches, unmatched = db.row(
        f"SELECT count(r.{quote(key[0])}), count(*) - count(r.{quote(key[0])}) "
        f"FROM ({left.query}) l LEFT JOIN ({right.query}) r ON {condition}"
    )
    work.outcome.unmatched = unmatched
    work.outcome.filtered = unmatched if step.how == "inner" else 0

    taken, build_side = step.taken(right.columns), right.query
    if not step.many and right.count * 10 < left.count:
        # Seeing that the keys are unique, DuckDB skips the join in each query that needs no column of it.
        others = {name: f"any_value({quote(name)})" for name in taken.values() if name not in key}
        build_side = f"SELECT {names(dict.fromkeys(key))}, {aliased(others)} FROM ({right.query}) GROUP BY {names(key)}"
    outputs = {
        **{name: f"l.{quote(name)}" for name in left.columns},
        **{name: f"r.{quote(old)}" for name, old in taken.items()},
        **{name: f"l.{quote(name)}" for name in left.hidden},
    }
    query = f"SELECT {aliased(outputs)} FROM ({left.query}) l {step.how} JOIN ({build_side}) r ON {condition}"
    proven = {name: [f for f in right.proven.get(old, []) if not f.startswith(REQUIRED)] for name, old in taken.items()}
    count = matches if step.how == "inner" else matches + unmatched
    return Handle.view(db, query, count, left, right, proven=left.proven | proven, loose=left.loose or right.loose)


def _repeated_key(work: Work, right: Handle, key: list[str]) -> Unisolated:
    record, line = work.db.row(
        f"SELECT {as_json(right.columns)}, {LINE if LINE in right.hidden else 'NULL'} "
        f"FROM ({with_occurrences(work.db, right, key)}) WHERE {OCCURRENCE} > 1 LIMIT 1"
    )
    error = TransformError(
        f"The right input repeats the key {', '.join(key)}{f', on line {line}' if line else ''}. "
        "Make it unique, or declare the join with many=True",
        reason="duplicate-key",
        detail=f"Record: {record}",
    )
    return Unisolated(error, record)
