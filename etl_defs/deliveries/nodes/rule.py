"""Checks one rule. Its rows are the violations."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from etl_defs.database import Staged
from etl_defs.deliveries.compiler import rules
from etl_defs.deliveries.compiler.failing_rows import Tables, locating
from etl_defs.deliveries.compiler.sandbox import Sandbox
from etl_defs.deliveries.compiler.waivers import row_digests, with_waivers
from etl_defs.deliveries.contract.model import Catalogue, Entity, QueryRule, RowRule, Rule, Source
from etl_defs.deliveries.nodes.base import CheckStep, DeliveryContext
from etl_defs.deliveries.results.violations import one_after_another
from etl_defs.engine.handle import Handle
from etl_defs.sql import names
from etl_defs.sql.authored import Sql


@dataclass(frozen=True)
class CheckRule(CheckStep):
    operation = "rule"

    rule: Rule
    table: Source | Entity | None = None
    """The one whose rows a row rule is about."""

    @property
    def names(self) -> dict[str, Any]:
        return {"rule": self.rule.id}

    def behaviour(self) -> dict[str, Any]:
        rule = self.rule.model_dump(exclude={"id"}, exclude_none=True)
        return {"sql": rule.pop("assert" if self.table else "violations"), **rule}

    def tables(self) -> list[Source | Catalogue | Entity]:
        known = self.setup.contract.tables_beside(self.table)
        read = rules.statement_of(self.rule).tables(known)
        return [known[name] for name in dict.fromkeys([self.table.name, *read] if self.table else read)]

    @property
    def fingerprinted_sources(self) -> list[Source]:
        """Those whose rows go into the fingerprints of the violations that point at them."""
        return self.setup.contract.sources if self.rule.waivable and not self.table else []

    def perform(self, context: DeliveryContext) -> Handle:
        context.findings.severity = self.rule.severity
        tables = self.tables()
        if any(context.is_absent(table) and table.name not in self.rule.absent_as_empty for table in tables):
            context.findings.not_applicable = True
            return context.violations(one_after_another([]), 0)
        staged = locating(
            context.db, {table.name: context.rows_of(table) for table in tables}, partial(self._run, context)
        )
        if self.rule.waivable and staged.count:
            staged = self._waive(context, staged)
        return context.violations(staged.query, staged.count)

    def _waive(self, context: DeliveryContext, violations: Staged) -> Staged:
        rows = [row_digests(source, context.rows_of(source)) for source in self.fingerprinted_sources]
        waived = [each for waiver in self.setup.waivers if waiver.rule == self.rule.id for each in waiver.fingerprints]
        marked = with_waivers(context.db, violations, rows, waived)
        context.findings.waived = context.db.count(f"{marked.query} WHERE severity = 'waived'")
        return marked

    def _run(self, context: DeliveryContext, tables: Tables) -> Staged:
        seen = {}
        for table in self.tables():
            present = context.rows_of(table).columns
            columns = [name for name in rules.columns_seen(table) if name in present]
            seen[table.name] = f"SELECT {names(columns)} FROM ({tables[table.name]})"
        with context.sandbox(seen) as sandbox, sandbox.explaining(rules.SUBJECT):
            return sandbox.stage(self._query(context, sandbox, tables))

    def _query(self, context: DeliveryContext, sandbox: Sandbox, tables: Tables) -> str:
        code = rules.statement_of(self.rule).sql(context.values)
        if self.table and isinstance(self.rule, RowRule):
            rows = tables[self.table.name]
            columns = sandbox.columns(rows)
            predicate = Sql(self.rule.predicate, code).exact(sandbox.columns, columns, self.table.name)
            mappings = self.mappings(context, self.table) if isinstance(self.table, Entity) else []
            return rules.row_violations(self.table, mappings, self.rule, rows, columns, predicate.code)
        assert isinstance(self.rule, QueryRule)
        query = f"({sandbox.exact(code)})"
        only_files = {role: files[0].shown for role, files in context.delivery.files.items() if len(files) == 1}
        return rules.query_violations(self.setup.contract, self.rule, query, sandbox.columns(query), only_files)
