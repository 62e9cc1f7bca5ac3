"""`Flow.validate`: holds each record to a contract, as the boundaries of a sub-pipeline do too."""

from dataclasses import dataclass

from etl_defs.engine.context import StepContext
from etl_defs.engine.handle import Handle
from etl_defs.engine.passes.sharing import RowStep
from etl_defs.engine.passes.stage import CannotShare, Stage
from etl_defs.engine.validation import contract_stages, in_fixed_order


@dataclass(frozen=True)
class Validate(RowStep):
    operation = "validate"
    validates = True

    @property
    def purpose(self) -> str:
        assert self.contract
        return f"Holds each record to the contract {self.contract.name}"

    def stages(self, context: StepContext, records: Handle) -> list[Stage]:
        assert self.contract
        if self.contract.runs_python:
            raise CannotShare
        return contract_stages(context.db, records, self.contract, context.sample)

    def execute(self, context: StepContext, records: Handle, *consulted: Handle) -> Handle:
        assert self.contract
        if self.contract.runs_python:
            return context.validated(records)
        return super().execute(context, in_fixed_order(context.db, records, self.contract))
