"""The end of a stage. Nothing below it runs if the stage found an error."""

from dataclasses import dataclass

from etl_defs.deliveries.nodes.base import ContractStep, DeliveryContext
from etl_defs.engine.handle import Handle


@dataclass(frozen=True)
class Gate(ContractStep):
    operation = "gate"
    is_check = False

    def perform(self, context: DeliveryContext) -> Handle | None:
        if context.delivery.strays or context.unmet_choices():
            return None
        if any(context.found_by(id).blocks for id in context.inputs):
            return None
        return Handle("SELECT NULL WHERE false", 0, {})
