"""Checks a table's constraints and keys. Its rows are the violations."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from etl_defs.deliveries.compiler import rules
from etl_defs.deliveries.contract.model import Catalogue, Entity, Source
from etl_defs.deliveries.nodes.base import CheckStep, DeliveryContext
from etl_defs.deliveries.nodes.catalogue import broken_catalogue
from etl_defs.deliveries.parsing.constraints import Constraints
from etl_defs.deliveries.results.violations import AT_ROW, one_after_another, texts
from etl_defs.engine.handle import Handle


@dataclass(frozen=True)
class CheckConstraints(CheckStep):
    operation = "constraints"

    table: Source | Catalogue | Entity

    @property
    def has_work(self) -> bool:
        schema = self.table.compiled
        checks = Constraints(schema, {}).checks(schema.types, only_ranges=not isinstance(self.table, Entity))
        return bool(schema.unique_keys or schema.foreign_keys or checks)

    def perform(self, context: DeliveryContext) -> Handle:
        context.outcome.extracted = context.rows_of(self.table).count
        queries = [] if context.is_absent(self.table) else list(self._queries(context))
        staged = context.db.stage(one_after_another(queries))
        if staged.count and isinstance(self.table, Catalogue):
            raise broken_catalogue(context.db, self.table, staged.query)
        return context.violations(staged.query, staged.count)

    def _queries(self, context: DeliveryContext) -> Iterator[str]:
        table, schema, rows = self.table, self.table.compiled, context.rows_of(self.table)
        common = {**texts(class_="content"), **AT_ROW}
        constraints = Constraints(schema, common)
        if isinstance(table, Entity):
            mappings, common = self.mappings(context, table), {**common, "transformer": rules.TRANSFORMER}
            private = {name for name in schema.types for mapping in mappings if mapping.is_private(name)}
            constraints = Constraints(schema, common, partial(rules.entity_place, mappings), private)
        yield from constraints.broken_cells(context.db, rows, only_ranges=not isinstance(table, Entity))
        yield from constraints.repeated_keys(context.db, rows)
        for foreign in schema.foreign_keys:
            other = self.setup.contract.referenced(table, foreign.resource)
            assert other
            if context.is_absent(other):
                context.findings.not_applicable = True
            else:
                yield constraints.unknown_references(rows, foreign, context.rows_of(other), other.name)
