"""`Flow.validate`: holds each record to a contract, as the boundaries of a sub-pipeline do too."""

from dataclasses import dataclass

from etl_defs.engine.context import StepContext
from etl_defs.engine.handle import Handle
from etl_defs.plan.step import Step


@dataclass(frozen=True)
class Validate(Step):
    operation = "validate"
    validates = True

    @property
    def purpose(self) -> str:
        assert self.contract
        return f"Holds each record to the contract {self.contract.name}"

    def execute(self, context: StepContext, records: Handle) -> Handle:
        return context.validated(records)
