"""Validating nodes, and the boundaries of sub-pipelines."""

from etl_defs.engine.handle import Handle
from etl_defs.engine.validation import split_valid
from etl_defs.engine.work import Work
from etl_defs.graph.steps import Step


def validate(work: Work, step: Step, records: Handle) -> Handle:
    """Holds records to the step's contract, if it has one."""
    return work.keep(split_valid(work.db, records, step.contract)) if step.contract else records
