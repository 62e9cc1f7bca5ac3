"""Checks one rule. Its rows are the violations."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from etl_defs.database import Staged
from etl_defs.deliveries.compiler import rules
from etl_defs.deliveries.compiler.failing_rows import Tables, locating
from etl_defs.deliveries.compiler.sandbox import Sandbox
from etl_defs.deliveries.contract.model import Catalogue, Entity, QueryRule, RowRule, Rule, Source
from etl_defs.deliveries.nodes.base import CheckStep, DeliveryContext
from etl_defs.deliveries.results.violations import (
    one_after_another,
)
from etl_defs.engine.handle import Handle
from etl_defs.sql import names
from etl_defs.sql.authored import Sql


@dataclass(frozen=True)
class CheckRule(CheckStep):
    operation = "rule"

    rule: Rule
    entity: Entity | None = None

    @property
    def names(self) -> dict[str, Any]:
        return {"rule": self.rule.id}

    def behaviour(self) -> dict[str, Any]:
        rule = self.rule.model_dump(exclude={"id"}, exclude_none=True)
        return {"sql": rule.pop("assert" if self.entity else "violations"), **rule}

    def tables(self) -> list[Source | Catalogue | Entity]:
        known = self.setup.contract.tables
        read = rules.statement_of(self.rule).tables(known)
        return [known[name] for name in dict.fromkeys([self.entity.name, *read] if self.entity else read)]

    def perform(self, context: DeliveryContext) -> Handle:
        context.findings.severity = self.rule.severity
        tables = self.tables()
        if any(map(context.is_absent, tables)):
            context.findings.not_applicable = True
            return context.violations(one_after_another([]), 0)
        staged = locating(
            context.db, {table.name: context.rows_of(table) for table in tables}, partial(self._run, context)
        )
        return context.violations(staged.query, staged.count)

    def _run(self, context: DeliveryContext, tables: Tables) -> Staged:
        known = self.setup.contract.tables
        seen = {name: f"SELECT {names(rules.columns_seen(known[name]))} FROM ({rows})" for name, rows in tables.items()}
        with context.sandbox(seen) as sandbox, sandbox.explaining(rules.SUBJECT):
            return sandbox.stage(self._query(context, sandbox, tables))

    def _query(self, context: DeliveryContext, sandbox: Sandbox, tables: Tables) -> str:
        code = rules.statement_of(self.rule).sql(context.values)
        if self.entity and isinstance(self.rule, RowRule):
            rows, mappings = tables[self.entity.name], self.mappings(context, self.entity)
            predicate = Sql(self.rule.predicate, code).exact(sandbox.columns, sandbox.columns(rows), self.entity.name)
            return rules.row_violations(self.entity, mappings, self.rule, rows, predicate.code)
        assert isinstance(self.rule, QueryRule)
        query = f"({sandbox.exact(code)})"
        only_files = {role: files[0].shown for role, files in context.delivery.files.items() if len(files) == 1}
        return rules.query_violations(self.setup.contract, self.rule, query, sandbox.columns(query), only_files)
