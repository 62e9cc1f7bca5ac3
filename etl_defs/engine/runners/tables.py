"""Unions, and the stateful transforms, which stand or fall as a whole."""

from etl_defs.database import DATA_ERRORS
from etl_defs.engine.envelopes import first_failures, united
from etl_defs.engine.evaluation import split_evaluated
from etl_defs.engine.handle import Handle
from etl_defs.engine.lineage import merged
from etl_defs.engine.validation import split_valid
from etl_defs.engine.work import Work
from etl_defs.errors import TransformError, Unisolated, ValidationError, withheld
from etl_defs.graph.fragments import aggregated_in
from etl_defs.graph.steps import GroupBy, Query, Step, Union


def union(work: Work, step: Union, *inputs: Handle) -> Handle:
    step.shape(work.db, [records.columns for records in inputs])
    query = step.query([records.query for records in inputs])
    return Handle.view(work.db, query, work.db.count(query), *inputs, loose=any(records.loose for records in inputs))


def group_by(work: Work, step: GroupBy, records: Handle) -> Handle:
    step.shape(work.db, [records.columns])
    try:
        groups = Handle.staged(work.db, step.query(records.query, merged(records)))
    except DATA_ERRORS as error:
        raise _blamed(work, step, records) or _whole(error, "An aggregate failed") from error
    return _emitted(work, step, groups)


def query(work: Work, step: Query, *inputs: Handle) -> Handle:
    step.shape(work.db, [records.columns for records in inputs])
    try:
        result = Handle.staged(work.db, step.query([records.records for records in inputs]))
    except DATA_ERRORS as error:
        raise _whole(error, "The query failed") from error
    return _emitted(work, step, result)


def _blamed(work: Work, step: GroupBy, records: Handle) -> Unisolated | None:
    """Looks for the first record whose key, or argument to an aggregate, fails."""
    expressions = dict(step.by)
    for name, aggregate in step.aggregates.items():
        for argument in aggregated_in(aggregate, work.db):
            expressions[name if name not in expressions else f"{name} ({argument.text})"] = argument
    failures = split_evaluated(work.db, records, expressions, first_only=True).failures
    for first in first_failures(work, united(failures), 1) if failures else []:
        return Unisolated(TransformError(first.told.message, reason=first.reason, detail=first.message), first.raw)
    return None


def _emitted(work: Work, step: Step, result: Handle) -> Handle:
    if not step.contract:
        return result
    passed, failures = split_valid(work.db, result, step.contract)
    for first in first_failures(work, united(failures), 1) if failures else []:
        message = f"The result breaks the contract {step.contract.name}: {first.told.message}"
        raise Unisolated(ValidationError(message, reason=first.reason, detail=first.message))
    return passed


def _whole(error: Exception, context: str) -> Unisolated:
    return Unisolated(withheld(error, TransformError, context))
