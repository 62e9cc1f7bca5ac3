"""A pipeline's own functions, over one record or one Arrow batch."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import pyarrow as pa

from etl_defs.connectors.custom import function_name
from etl_defs.connectors.narrowing import narrow
from etl_defs.engine.failures import ERROR, error_array, failures_of
from etl_defs.engine.functions import through_python
from etl_defs.engine.handle import Handle
from etl_defs.engine.routing import tolerates_failures
from etl_defs.engine.runners.validate import validate
from etl_defs.engine.work import Work
from etl_defs.errors import ConfigError, EtlError, TransformError
from etl_defs.graph.functions import may_filter
from etl_defs.graph.steps import Apply, ApplyBatch
from etl_defs.spool import Spool
from etl_defs.sql import NULL_TYPE, Record, decimal_size


def apply(work: Work, step: Apply, records: Handle) -> Handle:
    function = work.ctx.given_to(step.function)
    changed_in_vain = False

    def results(batch: list[Record]) -> Iterator[Any]:
        nonlocal changed_in_vain
        for record in batch:
            before = dict(record) if record is batch[0] else None
            try:
                result = function(record)
            except EtlError as error:
                result = error.with_traceback(None)
            if result is None:
                changed_in_vain |= before is not None and before != record
                work.outcome.filtered += 1
            yield result

    tolerant, wanted = tolerates_failures(work), work.run.plan.next_columns(work.node)
    output = work.keep(
        through_python(work.db, records, results, TransformError, _refused(step), tolerant=tolerant, wanted=wanted)
    )
    if changed_in_vain and not output.count and not may_filter(step.function):
        raise ConfigError(
            f"The function {function_name(step.function)} changed records, but returned None for all of them. "
            f"It must return {step.result}."
        )
    # Python forgets a decimal's width, and the type of a column of nulls. Each is taken back from the input.
    types = {name: type_ for name, type_ in records.columns.items() if _holds(type_, output.columns.get(name, ""))}
    return validate(work, step, output.cast(types))


def apply_batch(work: Work, step: ApplyBatch, records: Handle) -> Handle:
    function = work.ctx.given_to(step.function)
    passed, failed, tolerant = Spool(work.db), Spool(work.db), tolerates_failures(work)

    def results_of(batch: pa.RecordBatch) -> list[tuple[int, Any]]:
        """What the function made of each part of the batch that it took, with the part's size."""
        shown, results = batch.select(list(records.columns)), []

        def attempt(part: range) -> None:
            results.append((len(part), function(shown.slice(part.start, len(part)))))

        if errors := dict(islice(narrow(range(batch.num_rows), attempt, EtlError), None if tolerant else 1)):
            column = error_array(list(errors.values()), TransformError, _refused(step))
            failed.add(batch.take(list(errors)).append_column(ERROR, column))
        return results

    for batch in work.db.batches(records.query, step.batch_size):
        for size, result in results_of(batch):
            if not isinstance(result, pa.RecordBatch | pa.Table):
                raise ConfigError(f"The function must return an Arrow batch or table, not a {type(result).__name__}.")
            passed.add(result)
            work.outcome.filtered += max(0, size - result.num_rows)
        if failed.count and not tolerant:
            break
    if failed.count:
        work.failures.append(failures_of(records, ERROR, f"({failed.finish()})"))
    return validate(work, step, Handle.of(work.db, passed.finish(), passed.count, loose=not passed.count))


def _refused(step: Apply) -> str:
    return f"The function {function_name(step.function)} refused the record"


def _holds(wide: str, narrow: str) -> bool:
    ours, theirs = decimal_size(wide), decimal_size(narrow)
    if ours and theirs:
        return ours[0] - theirs[0] >= ours[1] - theirs[1] >= 0
    return narrow == NULL_TYPE
