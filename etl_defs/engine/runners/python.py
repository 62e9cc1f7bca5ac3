"""A pipeline's own functions, over one record or one Arrow batch."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from etl_defs.connectors.custom import function_name
from etl_defs.connectors.narrowing import narrow
from etl_defs.engine.failures import ERROR, error_array, failures_of
from etl_defs.engine.functions import through_python
from etl_defs.engine.handle import Handle
from etl_defs.engine.runners.validate import validate
from etl_defs.engine.work import Work
from etl_defs.errors import EtlError, TransformError
from etl_defs.graph.steps import Apply, ApplyBatch
from etl_defs.spool import Spool
from etl_defs.sql import Record, aliased, decimal_digits, quote


def apply(work: Work, step: Apply, records: Handle) -> Handle:
    function = work.ctx.given_to(step.function)

    def result_of(record: Record) -> Any:
        try:
            result = function(record)
        except EtlError as error:
            return error.with_traceback(None)
        work.outcome.filtered += result is None
        return result

    split = through_python(work.db, records, lambda batch: list(map(result_of, batch)), TransformError, _refused(step))
    return validate(work, step, _in_incoming_types(work.keep(split), records))


def apply_batch(work: Work, step: ApplyBatch, records: Handle) -> Handle:
    function = work.ctx.given_to(step.function)
    passed, failed = Spool(work.db), Spool(work.db)

    def run_on(batch: pa.RecordBatch) -> None:
        def attempt(part: range) -> None:
            result = function(batch.select(list(records.columns)).slice(part.start, len(part)))
            if not isinstance(result, pa.RecordBatch | pa.Table):
                raise TypeError("a batch function must return an Arrow batch or table")
            passed.add(result)
            work.outcome.filtered += max(0, len(part) - result.num_rows)

        if errors := dict(narrow(range(batch.num_rows), attempt, EtlError)):
            column = error_array(list(errors.values()), TransformError, _refused(step))
            failed.add(batch.take(list(errors)).append_column(ERROR, column))

    for batch in work.db.batches(records.query, step.batch_size):
        run_on(batch)
    if failed.count:
        work.failures.append(failures_of(records, ERROR, f"({failed.finish()})"))
    return validate(work, step, Handle.of(work.db, passed.finish(), passed.count, loose=not passed.count))


def _refused(step: Apply) -> str:
    return f"The function {function_name(step.function)} refused the record"


def _in_incoming_types(output: Handle, records: Handle) -> Handle:
    """Python forgets a decimal's width, and the type of a column of nulls. Each is taken back from the input."""
    types = {name: type_ for name, type_ in records.columns.items() if _holds(type_, output.columns.get(name, ""))}
    if not types:
        return output
    casts = aliased({name: f"{quote(name)}::{type_}" for name, type_ in types.items()})
    return replace(output, query=f"SELECT * REPLACE ({casts}) FROM ({output.query})", columns=output.columns | types)


def _holds(wide: str, narrow: str) -> bool:
    ours, theirs = decimal_digits(wide), decimal_digits(narrow)
    return narrow == '"NULL"' or bool(ours and theirs and ours[0] >= theirs[0] and ours[1] >= theirs[1])
