"""Map and filter in SQL."""

from collections.abc import Mapping
from dataclasses import replace

from etl_defs.engine.evaluation import split_evaluated, value_column
from etl_defs.engine.handle import Handle
from etl_defs.engine.unconverted import refuse_ordered_text
from etl_defs.engine.work import Work
from etl_defs.graph.steps import Filter, Map
from etl_defs.sql import FAULTS, aliased, quote
from etl_defs.sql.authored import Sql


def map_columns(work: Work, step: Map, records: Handle) -> Handle:
    types = dict(step.shape(work.db, [records.columns]))
    exact = {name: _checked(work, sql, records) for name, sql in step.expressions.items()}
    typed = {name: replace(sql, code=f"({sql.code}::{types[name]})") for name, sql in exact.items()}
    evaluated = work.keep(split_evaluated(work.db, records, typed))
    computed = {name: value_column(position) for position, name in enumerate(typed)}
    proven = {name: facts for name, facts in records.proven.items() if name in types and name not in computed}
    return _selected(evaluated, replace(records, columns=types, proven=proven), computed)


def filter_records(work: Work, step: Filter, records: Handle) -> Handle:
    step.shape(work.db, [records.columns])
    evaluated = work.keep(split_evaluated(work.db, records, {"filter": _checked(work, step.predicate, records)}))
    keep = value_column(0) + (f" OR {FAULTS} IS NOT NULL" if FAULTS in records.hidden else "")
    return _selected(work.keep_where(evaluated, keep), records, {})


def _checked(work: Work, sql: Sql, records: Handle) -> Sql:
    refuse_ordered_text(work.db, sql, [records])
    return sql.exact(work.db.columns, records.columns)


def _selected(evaluated: Handle, like: Handle, computed: Mapping[str, str]) -> Handle:
    """The evaluated records, with the columns of `like` and all that is known of them."""
    outputs = {name: computed.get(name, quote(name)) for name in (*like.columns, *like.hidden)}
    query = f"SELECT {aliased(outputs)} FROM ({evaluated.query})"
    return replace(
        evaluated, query=query, columns=like.columns, hidden=like.hidden, loose=like.loose, proven=like.proven
    )
