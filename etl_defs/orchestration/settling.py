"""Keeps Dagster's in-process executor from waiting for ever after a step has failed.

After each step it skips what it can, and then abandons what it must. Abandoning a step can leave another to be
skipped, and if no step is left to run by then, it never looks again.
"""

from collections.abc import Iterator
from typing import Any

import dagster as dg
from dagster._core.execution.plan.active import ActiveExecution
from dagster._core.execution.plan.plan import ExecutionPlan


def settle_fully(plan: ExecutionPlan) -> None:
    """Makes the executions of this one plan look again, until nothing is left to skip."""
    start = plan.start

    def start_settling(*args: Any, **options: Any) -> ActiveExecution:
        execution = start(*args, **options)
        settle_once = execution.plan_events_iterator

        def settle(job_context: Any) -> Iterator[dg.DagsterEvent]:
            yield from settle_once(job_context)
            while skipped := list(settle_once(job_context)):
                yield from skipped

        execution.plan_events_iterator = settle  # type: ignore[method-assign]
        return execution

    plan.start = start_settling  # type: ignore[method-assign]
