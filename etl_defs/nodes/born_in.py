"""`CatchFlow.born_in`: keeps the envelopes of the errors that arose in certain nodes."""

from dataclasses import dataclass
from typing import Any

from etl_defs.engine.context import StepContext
from etl_defs.engine.handle import Handle
from etl_defs.plan.step import Step
from etl_defs.sql import literal


@dataclass(frozen=True)
class BornIn(Step):
    operation = "born_in"
    filters = True

    nodes: tuple[str, ...]

    @property
    def purpose(self) -> str:
        return f"Keeps the errors born in {', '.join(self.nodes)}"

    def behaviour(self) -> dict[str, Any]:
        return {"nodes": list(self.nodes)}

    @property
    def origins(self) -> tuple[str, ...]:
        return self.nodes

    def execute(self, context: StepContext, envelopes: Handle) -> Handle:
        return context.keep_where(envelopes, f"error.nodeId IN [{', '.join(map(literal, self.nodes))}]")
