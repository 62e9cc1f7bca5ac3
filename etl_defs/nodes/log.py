"""`CatchFlow.log`: logs where and why each caught error arose, without values."""

from dataclasses import dataclass
from typing import Any

from etl_defs.engine.context import StepContext
from etl_defs.engine.handle import Handle
from etl_defs.nodes.options import check_at_least
from etl_defs.plan.step import Step


@dataclass(frozen=True)
class Log(Step):
    operation = "log"
    purpose = "Logs where and why each error arose"

    cap: int

    def __post_init__(self) -> None:
        check_at_least(0, cap=self.cap)

    def behaviour(self) -> dict[str, Any]:
        return {"cap": self.cap}

    def execute(self, context: StepContext, envelopes: Handle) -> Handle:
        errors = (
            f"SELECT error.type, error.nodeId, error.reason, source, line FROM ({envelopes.query}) LIMIT {self.cap:d}"
        )
        lines = [
            f"caught {type_} in {node} ({reason})" + (f", line {line} of {source}" if line else "")
            for type_, node, reason, source, line in context.db.rows(errors)
        ]
        if envelopes.count > len(lines):
            lines.append(f"caught {envelopes.count - len(lines)} more, {envelopes.count} in all")
        if lines:
            context.user_context.log.warning("\n".join(lines))
        return envelopes
