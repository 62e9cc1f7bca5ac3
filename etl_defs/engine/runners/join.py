"""Keyed joins."""

from dataclasses import replace

from etl_defs.engine.accounting import check_counts
from etl_defs.engine.checks import REQUIRED
from etl_defs.engine.handle import Handle
from etl_defs.engine.routing import halt
from etl_defs.engine.validation import has_repeats, split_repeats
from etl_defs.engine.work import Work
from etl_defs.errors import TransformError
from etl_defs.graph.fit import require
from etl_defs.graph.steps import Join
from etl_defs.sql import NULL_TYPE, aliased, names, nothing, quote


def join(work: Work, step: Join, left: Handle, right: Handle) -> Handle:
    db, key = work.db, list(step.on.values())
    if right.is_blank:
        columns = dict.fromkeys([*step.taken({}).values(), *key], NULL_TYPE) | right.columns
        right = replace(right, query=nothing(columns), columns=columns)
    require(key, right.columns, " on the right")
    if not step.many and has_repeats(db, right, key):
        repeats = split_repeats(db, right, key, TransformError).failures
        halt(work, repeats, "Make the right input's key unique, or declare the join with many=True.", consuming=True)
    step.shape(db, [left.columns, right.columns])

    condition = " AND ".join(f"l.{quote(ours)} = r.{quote(theirs)}" for ours, theirs in step.on.items())
    matches, unmatched = db.row(
        f"SELECT count(r.{quote(key[0])}), count(*) - count(r.{quote(key[0])}) "
        f"FROM ({left.query}) l LEFT JOIN ({right.query}) r ON {condition}"
    )
    work.outcome.unmatched = unmatched
    work.outcome.filtered = unmatched if step.how == "inner" else 0

    count = matches if step.how == "inner" else matches + unmatched
    if not step.many:
        check_counts(work, left.count, count)

    taken, build_side = step.taken(right.columns), _build_side(step, left, right)
    outputs = {
        **{name: f"l.{quote(name)}" for name in left.columns},
        **{name: f"r.{quote(old)}" for name, old in taken.items()},
        **{name: f"l.{quote(name)}" for name in left.hidden},
    }
    query = f"SELECT {aliased(outputs)} FROM ({left.query}) l {step.how} JOIN ({build_side}) r ON {condition}"
    proven = {name: [f for f in right.proven.get(old, []) if not f.startswith(REQUIRED)] for name, old in taken.items()}
    loose = left.loose or right.loose
    return Handle.view(db, query, count, left, right, proven=left.proven | proven, loose=loose, shuffled=True)


def _build_side(step: Join, left: Handle, right: Handle) -> str:
    """Seeing that the keys are unique, DuckDB skips the join in each query that needs no column of it."""
    if step.many or right.count * 10 >= left.count:
        return right.query
    key = dict.fromkeys(step.on.values())
    others = {name: f"any_value({quote(name)})" for name in step.taken(right.columns).values() if name not in key}
    return f"SELECT {names(key)}, {aliased(others)} FROM ({right.query}) GROUP BY {names(key)}"
