"""`Flow.guard`: catches the records that fail below it. `engine.routing` brings them to its catch branch."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from etl_defs.engine.context import StepContext
from etl_defs.engine.failures.lineage import via
from etl_defs.engine.handle import Handle
from etl_defs.engine.passes.sharing import RowStep
from etl_defs.engine.passes.stage import CannotShare, Stage
from etl_defs.plan.failures import GuardPolicy
from etl_defs.sql import quote


@dataclass(frozen=True)
class Guard(RowStep):
    operation = "guard"
    purpose = "Catches the records that fail below it"
    kind = "try-catch"
    keeps_columns = True
    passes_faults = True

    policy: GuardPolicy

    @property
    def guard_policy(self) -> GuardPolicy:
        return self.policy

    def behaviour(self) -> dict[str, Any]:
        options = asdict(self.policy)
        settings = {"mode": options.pop("mode"), **options.pop("budget"), **options}
        return {name: value for name, value in settings.items() if value is not None and value is not False}

    def for_replay(self, *, through_followed: bool) -> Self:
        """A share of the original run says nothing about a replay, which consists of failed records."""
        budget = replace(self.policy.budget, max_share=None)
        return replace(self, policy=replace(self.policy, budget=budget, guard_snapshots=False))

    def stages(self, context: StepContext, records: Handle) -> list[Stage]:
        if self.policy.guard_snapshots:
            raise CannotShare
        return []

    def execute(self, context: StepContext, records: Handle, *consulted: Handle) -> Handle:
        if not self.policy.guard_snapshots:
            return super().execute(context, records)
        numbered = f"SELECT *, [row_number() OVER ()] AS {quote(via(context.node.id))} FROM ({records.query})"
        facts = {"schemaless": records.schemaless, "as_read": records.as_read, "proven": records.proven}
        return Handle.staged(context.db, numbered, **facts)
