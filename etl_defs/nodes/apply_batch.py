"""`Flow.apply_batch`: calls a Python function with each Arrow batch."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa

from etl_defs.connectors.bisection import bisect_failures
from etl_defs.contracts.records import wishes_of
from etl_defs.engine.context import StepContext
from etl_defs.engine.failures.queries import ERROR, error_array, failures_of
from etl_defs.engine.handle import Handle
from etl_defs.engine.routing.route import tolerates_failures
from etl_defs.errors import ConfigError, EtlError, TransformError
from etl_defs.nodes.apply import Apply
from etl_defs.nodes.options import check_at_least
from etl_defs.spool import Spool


@dataclass(frozen=True)
class ApplyBatch(Apply):
    operation = "apply_batch"
    result = "an Arrow batch or table"
    per_record = False
    keeps_lineage = False
    raw_is_input = False  # Its contract fails what the function has made.

    batch_size: int

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, batch_size=self.batch_size)

    def execute(self, context: StepContext, records: Handle) -> Handle:
        passed = Spool(context.db, wishes_of(context.run.plan.next_columns(context.node)))
        failed, tolerant = Spool(context.db), tolerates_failures(context)

        def results_of(batch: pa.RecordBatch) -> list[tuple[int, Any]]:
            """What the function made of each part of the batch that it took, with the part's size."""
            shown, results = batch.select(list(records.columns)), []

            def attempt(part: range) -> None:
                with context.user_context.attempt() as own:
                    results.append((len(part), own.given_to(self.function)(shown.slice(part.start, len(part)))))

            if errors := dict(
                islice(bisect_failures(range(batch.num_rows), attempt, EtlError), None if tolerant else 1)
            ):
                column = error_array(list(errors.values()), TransformError, self._refusal)
                failed.add(batch.take(list(errors)).append_column(ERROR, column))
            return results

        for batch in context.db.batches(records.query, self.batch_size):
            for size, result in results_of(batch):
                if not isinstance(result, pa.RecordBatch | pa.Table):
                    raise ConfigError(
                        f"The function must return an Arrow batch or table, not a {type(result).__name__}."
                    )
                passed.add(result)
                context.outcome.filtered += max(0, size - result.num_rows)
            if failed.count and not tolerant:
                break
        if failed.count:
            context.failures.append(failures_of(records, ERROR, f"({failed.finish()})"))
        return context.validated(Handle.of(context.db, passed.finish(), passed.count, schemaless=not passed.count))
