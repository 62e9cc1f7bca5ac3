"""Unions, and the stateful transforms, which stand or fall as a whole."""

from etl_defs.engine.blank_inputs import bound_query
from etl_defs.engine.evaluation import VALUE_ERRORS, first_failure
from etl_defs.engine.handle import Handle
from etl_defs.engine.lineage import merged
from etl_defs.engine.routing import halt
from etl_defs.engine.unconverted import refuse_ordered_text
from etl_defs.engine.validation import split_valid
from etl_defs.engine.work import Work
from etl_defs.errors import TransformError, Unisolated, withheld
from etl_defs.graph.steps import GroupBy, Query, Step, Union
from etl_defs.sql import nothing, tight_decimals


def union(work: Work, step: Union, *given: Handle | None) -> Handle:
    inputs = [records for records in given if records]  # On a catch branch, some may never have come.
    step.shape(work.db, [records.columns for records in inputs])
    tight = tight_decimals(records.columns for records in inputs)
    query, loose = step.query([records.cast(tight).query for records in inputs]), any(each.loose for each in inputs)
    if not tight:
        return Handle.view(work.db, query, work.db.count(query), *inputs, loose=loose)
    try:
        return Handle.staged(work.db, query, loose=loose)
    except VALUE_ERRORS as error:
        raise _whole(error, f"No decimal type holds all values of {', '.join(tight)}") from error


def group_by(work: Work, step: GroupBy, records: Handle) -> Handle:
    step.shape(work.db, [records.columns])
    for sql in (*step.by.values(), *step.aggregates.values()):
        refuse_ordered_text(work.db, sql, [records])
    try:
        groups = Handle.staged(work.db, step.query(work.db, records.columns, records.query, merged(records)))
    except VALUE_ERRORS as error:
        if failures := _first_to_blame(work, step, records):
            halt(work, failures, "A group_by cannot leave a record out: filter or validate above it.", consuming=True)
        raise _whole(error, "An aggregate failed") from error
    return _emitted(work, step, groups)


def query(work: Work, step: Query, *inputs: Handle) -> Handle:
    sql = bound_query(work.db, step, inputs) or nothing(work.node.columns or {})
    refuse_ordered_text(work.db, step.sql, inputs, step.query)
    try:
        result = Handle.staged(work.db, sql, loose=any(records.is_blank for records in inputs))
    except VALUE_ERRORS as error:
        raise _whole(error, "The query failed") from error
    return _emitted(work, step, result)


def _first_to_blame(work: Work, step: GroupBy, records: Handle) -> list[str]:
    """The first record whose key, or argument to an aggregate, fails."""
    expressions = dict(step.by)
    for name, aggregate in step.aggregates.items():
        for argument in aggregate.aggregated():
            expressions[name if name not in expressions else f"{name} ({argument.text})"] = argument
    return first_failure(
        work.db, records, {label: sql.exact(work.db.columns, records.columns) for label, sql in expressions.items()}
    )


def _emitted(work: Work, step: Step, result: Handle) -> Handle:
    if not step.contract:
        return result
    passed, failures = split_valid(work.db, result, step.contract)
    if passed.count < result.count:
        why = f"Its whole result must meet {step.contract.name}. A node below it could fail single records."
        halt(work, failures, why, consuming=False)
    return passed


def _whole(error: Exception, context: str) -> Unisolated:
    return Unisolated(withheld(error, TransformError, context))
