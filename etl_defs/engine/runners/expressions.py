"""Map and filter in SQL."""

from dataclasses import replace

from etl_defs.engine.evaluation import split_evaluated, value_column
from etl_defs.engine.handle import Handle
from etl_defs.engine.work import Work
from etl_defs.graph.steps import Filter, Map
from etl_defs.sql import FAULTS, aliased, quote


def map_columns(work: Work, step: Map, records: Handle) -> Handle:
    types = step.shape(work.db, [records.columns])
    evaluated = work.keep(split_evaluated(work.db, records, step.expressions))
    computed = {name: f"{value_column(position)}::{types[name]}" for position, name in enumerate(step.expressions)}
    outputs = {name: computed.get(name, quote(name)) for name in types}
    proven = {name: facts for name, facts in records.proven.items() if name in types and name not in computed}
    query = f"SELECT {aliased(outputs | _hidden(records))} FROM ({evaluated.query})"
    return replace(
        evaluated, query=query, columns=dict(types), hidden=records.hidden, loose=records.loose, proven=proven
    )


def filter_records(work: Work, step: Filter, records: Handle) -> Handle:
    step.shape(work.db, [records.columns])
    evaluated = work.keep(split_evaluated(work.db, records, {"filter": step.predicate}))
    keep = value_column(0) + (f" OR {FAULTS} IS NOT NULL" if FAULTS in records.hidden else "")
    kept, work.outcome.filtered = work.db.row(
        f"SELECT count(*) FILTER ({keep}), count(*) FILTER (({keep}) IS NOT TRUE) FROM ({evaluated.query})"
    )
    outputs = {name: quote(name) for name in records.columns}
    query = f"SELECT {aliased(outputs | _hidden(records))} FROM ({evaluated.query}) WHERE {keep}"
    return replace(
        evaluated, query=query, count=kept, hidden=records.hidden, loose=records.loose, proven=records.proven
    )


def _hidden(records: Handle) -> dict[str, str]:
    return {name: quote(name) for name in records.hidden}
