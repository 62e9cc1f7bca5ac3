"""Validate: the constraints of each table, and each rule. Their rows are violations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from etl_defs.database import Database, Staged
from etl_defs.deliveries import rules
from etl_defs.deliveries.constraints import Constraints
from etl_defs.deliveries.contract import Catalogue, Entity, QueryRule, RowRule, Rule, Source
from etl_defs.deliveries.culprits import Tables, locating
from etl_defs.deliveries.mapping import Mapping, mappings_of
from etl_defs.deliveries.sandbox import Sandbox
from etl_defs.deliveries.steps.base import ContractStep, Visit
from etl_defs.deliveries.steps.parse import broken_catalogue
from etl_defs.deliveries.violations import (
    AT_ROW,
    COLUMNS,
    ROW_ORDER,
    any_broken,
    broken_somewhere,
    failed_tests,
    one_after_another,
    texts,
)
from etl_defs.engine.handle import Handle
from etl_defs.sql import Columns, names
from etl_defs.sql.authored import Sql


@dataclass(frozen=True)
class Checking(ContractStep):
    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns:
        # Recorded plans list these columns, so one more would make every contract look changed.
        return {name: type_ for name, type_ in COLUMNS.items() if name not in ("cause", "subject")}

    def mappings(self, visit: Visit, entity: Entity) -> list[Mapping]:
        """Those that made the entity's rows."""
        mappings = mappings_of(self.setup.contract, entity.name)
        return [each for each in mappings if not visit.found_by(f"transformer.{each.transformer.name}").absent]


@dataclass(frozen=True)
class CheckConstraints(Checking):
    operation = "constraints"

    table: Source | Catalogue | Entity

    @property
    def has_work(self) -> bool:
        schema = self.table.compiled
        cells = Constraints(schema, {}).cell_tests(schema.types, only_ranges=not isinstance(self.table, Entity))
        return bool(schema.unique_keys or schema.foreign_keys or any(cells))

    def perform(self, visit: Visit) -> Handle:
        visit.work.outcome.extracted = visit.rows_of(self.table).count
        queries = [] if visit.is_absent(self.table) else list(self._queries(visit))
        staged = visit.db.stage(one_after_another(queries))
        if staged.count and isinstance(self.table, Catalogue):
            raise broken_catalogue(visit.db, self.table, staged.query)
        return visit.violations(staged.query, staged.count)

    def _queries(self, visit: Visit) -> Iterator[str]:
        table, schema, rows = self.table, self.table.compiled, visit.rows_of(self.table)
        common = {**texts(class_="content"), **AT_ROW}
        constraints = Constraints(schema, common)
        if isinstance(table, Entity):
            mappings, common = self.mappings(visit, table), {**common, "transformer": rules.TRANSFORMER}
            private = {name for name in schema.types for mapping in mappings if mapping.is_private(name)}
            constraints = Constraints(schema, common, partial(rules.entity_place, mappings), private)
        cells = constraints.cell_tests(rows.columns, only_ranges=not isinstance(table, Entity))
        if any(broken := broken_somewhere(visit.db, rows.query, cells)):
            failing = f"FROM ({rows.query}) WHERE {any_broken(broken)} ORDER BY {ROW_ORDER}"
            yield failed_tests(failing if rows.shuffled else rows.query, broken, common)
        for key in schema.unique_keys:
            if repeats := constraints.repeated_keys(visit.db, rows, key):
                yield repeats
        for foreign in schema.foreign_keys:
            other = self.setup.contract.referenced(table, foreign.resource)
            assert other
            if visit.is_absent(other):
                visit.findings.absent = True
            else:
                yield constraints.unknown_references(rows, foreign, visit.rows_of(other), other.name)


@dataclass(frozen=True)
class CheckRule(Checking):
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

    def perform(self, visit: Visit) -> Handle:
        visit.findings.severity = self.rule.severity
        tables = self.tables()
        if any(map(visit.is_absent, tables)):
            visit.findings.absent = True
            return visit.violations(one_after_another([]), 0)
        staged = locating(visit.db, {table.name: visit.rows_of(table) for table in tables}, partial(self._run, visit))
        return visit.violations(staged.query, staged.count)

    def _run(self, visit: Visit, tables: Tables) -> Staged:
        known = self.setup.contract.tables
        seen = {name: f"SELECT {names(rules.columns_seen(known[name]))} FROM ({rows})" for name, rows in tables.items()}
        with visit.sandbox(seen) as sandbox, sandbox.explaining(rules.SUBJECT):
            return sandbox.stage(self._query(visit, sandbox, tables))

    def _query(self, visit: Visit, sandbox: Sandbox, tables: Tables) -> str:
        code = rules.statement_of(self.rule).sql(visit.values)
        if self.entity and isinstance(self.rule, RowRule):
            rows, mappings = tables[self.entity.name], self.mappings(visit, self.entity)
            predicate = Sql(self.rule.predicate, code).exact(sandbox.columns, sandbox.columns(rows), self.entity.name)
            return rules.row_violations(self.entity, mappings, self.rule, rows, predicate.code)
        assert isinstance(self.rule, QueryRule)
        query = f"({sandbox.exact(code)})"
        only_files = {role: files[0].shown for role, files in visit.delivery.files.items() if len(files) == 1}
        return rules.query_violations(self.setup.contract, self.rule, query, sandbox.columns(query), only_files)
