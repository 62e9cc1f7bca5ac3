"""Gathers the rows of an entity's transformers into one table."""

from dataclasses import dataclass, replace

from etl_defs.deliveries.compiler.rules import TRANSFORMER
from etl_defs.deliveries.contract.model import Entity
from etl_defs.deliveries.nodes.base import ContractStep, DeliveryContext
from etl_defs.deliveries.parsing.conversion import united
from etl_defs.engine.handle import Handle
from etl_defs.sql import literal


@dataclass(frozen=True)
class Unite(ContractStep):
    operation = "entity"
    per_record = True

    entity: Entity

    def perform(self, context: DeliveryContext) -> Handle:
        ids = {f"transformer.{each.name}": each.name for each in self.setup.contract.transformers}
        made = {id: rows for id, rows in context.inputs.items() if id in ids}
        present = {id: rows for id, rows in made.items() if not context.found_by(id).absent}
        context.findings.absent = not present
        parts = [
            replace(rows, query=f"SELECT *, {literal(ids[id])} AS {TRANSFORMER} FROM ({rows.query})")
            for id, rows in (present or made).items()
        ]
        return replace(united(context.db, parts), shuffled=any(part.shuffled for part in parts))
