"""Runs a plan's tasks one after another, as the ops of its job do. It is quick, since it leaves Dagster out."""

import logging
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from uuid import uuid4

from etl_defs.engine.execute import collect, execute
from etl_defs.engine.reporting import build_report
from etl_defs.engine.run import Run, finish_sinks, open_staging
from etl_defs.plan.order import order_of

LOG = logging.getLogger("etl")


@contextmanager
def open_run(plan, run_id, params, role="own"):
    with open_staging(plan.name, run_id, role) as staging, closing(Run(plan, run_id, params, staging)) as run:
        yield run


def run_plan(plan, tasks=None):
    """Returns the report, whatever its status."""
    started_at, handles = datetime.now(UTC), {}
    with open_run(plan, str(uuid4()), {}) as run:
        for task in tasks or order_of(plan).tasks:
            node = plan.nodes[task.node]
            if task.catch:
                handles[task] = collect(run, node.id, LOG)
            else:
                outcome = execute(run, node, [handles[outlet] for outlet in node.inputs], LOG)
                handles[task] = outcome and outcome.output
        abort = run.staging.aborted()
        if not abort:
            finish_sinks(run)
        outcomes = {id: outcome for id in plan.nodes if (outcome := run.staging.outcome(id))}
        return build_report(run, outcomes, started_at, abort and abort.error)
