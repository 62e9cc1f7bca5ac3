"""The last node, which runs whatever went before: it sums up what the others found, and writes `out`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from etl_defs.deliveries.contract.model import Entity, Rule, Source, Transformer
from etl_defs.deliveries.nodes.base import CELLS, VIOLATIONS, ContractStep, DeliveryContext, Findings, node_of
from etl_defs.deliveries.package.exports import scan
from etl_defs.deliveries.results.log import log_violations
from etl_defs.deliveries.results.model import (
    LISTED_VIOLATIONS,
    CheckResult,
    ErrorClass,
    FileResult,
    RuleResult,
    Stage,
    TransformerResult,
    Violation,
)
from etl_defs.deliveries.results.outputs import VIOLATIONS as VIOLATIONS_FILE
from etl_defs.deliveries.results.outputs import in_providers_terms, with_cells, write_out
from etl_defs.deliveries.results.violations import COLUMNS, ROW_ORDER, as_query, one_after_another
from etl_defs.engine.handle import Handle

PARSED, TRANSFORMED, RESULT = "parsed", "transformed", "result"


@dataclass(frozen=True)
class Conclude(ContractStep):
    operation = "result"
    kind = "sink"
    final = True

    def behaviour(self) -> dict[str, Any]:
        keys = {"approval", "separate_duties", "created_by", "due", "export", "at_least_one", "other_files"}
        return self.setup.contract.model_dump(mode="json", include=keys)

    def perform(self, context: DeliveryContext) -> Handle:
        db, ctx, summary = context.db, context.user_context, _Summary(context)
        cells = {source.role: query for source in self.setup.contract.sources if (query := summary.cells(source))}
        first = f"FROM ({summary.violations}) LIMIT {LISTED_VIOLATIONS}"
        if out := ctx.params["out"]:
            tables = {name: rows for name, rows in summary.tables() if rows}
            write_out(db, Path(out), tables, with_cells(db, summary.violations, cells), list(summary.files()))
            first = f"{scan(db, Path(out, VIOLATIONS_FILE))} LIMIT {LISTED_VIOLATIONS}"
        else:
            first = with_cells(db, db.stage(first).query, cells)
        result = summary.result([Violation(**dict(zip(COLUMNS, row, strict=True))) for row in db.rows(first)])
        context.outcome.extracted = result.violation_count
        context.outcome.blocks = result.health == "blocked"
        if result.violation_count:
            console = not self.setup.on_result  # A caller that gets the result shows it in full.
            context.outcome.failed_reasons = log_violations(db, summary.violations, ctx.log, console=console)
        ctx.metrics.update(result.model_dump(include={"stage", "health", "error_class"}, exclude_none=True))
        if self.setup.on_result:
            self.setup.on_result(result)
        return Handle.of(db, summary.violations, result.violation_count if out else 0)


class _Summary:
    def __init__(self, context: DeliveryContext) -> None:
        self._context, self._contract, self._done = context, context.setup.contract, context.inputs
        self._found = {outlet.node: context.found_by(outlet.node) for outlet in context.node.inputs}
        self._outputs = {id: context.outputs_of(id) for id in self._done}
        self._violated = {id: self._found[id] for id in self._done if VIOLATIONS in self._outputs[id]}

    @cached_property
    def violations(self) -> str:
        """Errors first, and otherwise in the contract's order."""
        ids = sorted(self._violated, key=lambda id: not self._violated[id].blocks)
        parts, waived = [as_query(self._context.db, self._own)] if self._own else [], []
        for id in ids:
            query = self._outputs[id][VIOLATIONS].query
            if self._violated[id].waived:
                waived.append(f"FROM ({query}) WHERE severity = 'waived'")
                query = f"FROM ({query}) WHERE severity <> 'waived'"
            parts.append(query)
        query = one_after_another([*parts, *waived])
        for source in self._contract.sources if ids else ():
            query = in_providers_terms(query, source, self._found[node_of(source)].files)
        return query

    def cells(self, source: Source) -> str | None:
        cells = self._outputs.get(node_of(source), {}).get(CELLS)
        return cells.query if cells else None

    def tables(self) -> Iterator[tuple[str, str | None]]:
        for source in self._contract.sources:
            cells = self.cells(source)
            yield f"sources/{source.role}.parquet", cells and self._done[node_of(source)].records
            yield f"delivered/{source.role}.parquet", cells if self._context.setup.keep_delivered else None
        for transformer in self._contract.transformers:
            yield f"transformers/{transformer.name}.parquet", self._produced(f"transformer.{transformer.name}")
        for table in self._contract.targets:
            yield f"entities/{table.name}.parquet", self._entity(table) if TRANSFORMED in self._done else None

    def result(self, listed: list[Violation]) -> CheckResult:
        classes = {violation.class_ for violation in self._own}
        classes |= {found.error_class for found in self._violated.values() if found.blocks}
        blocked = bool(classes)
        if any(found.not_applicable for found in self._found.values()):
            classes.add("not_applicable")
        ranked: tuple[ErrorClass, ...] = ("system", "format", "content", "not_applicable")
        return CheckResult(
            stage=self._stage,
            health="blocked" if blocked else "warning" if self._violated else "ok",
            error_class=next((each for each in ranked if each in classes), None),
            files=list(self.files()),
            transformers=list(map(self._transformer, self._contract.transformers)),
            rules=list(map(self._rule, self._contract.all_rules)),
            violation_count=len(self._own) + sum(found.violations for found in self._violated.values()),
            violations=listed,
            report={},
        )

    @cached_property
    def _failure(self) -> Violation | None:
        if not (abort := self._context.run.staging.aborted()):
            return next((found.failure for found in self._found.values() if found.failure), None)
        recorded = self._found.get(abort.error.node_id or "", Findings()).failure
        return recorded or Violation(class_="system", message=abort.error.message, detail=abort.detail)

    @cached_property
    def _own(self) -> list[Violation]:
        """The violations that no node has in a query."""
        return [*filter(None, [self._failure]), *self._context.delivery.strays, *self._context.unmet_choices()]

    @cached_property
    def _stage(self) -> Stage:
        if self._contract.missing_roles([role for role, files in self._context.delivery.files.items() if files]):
            return "CREATED"
        if TRANSFORMED in self._done:
            return "TRANSFORMED" if self._failure else "VALIDATED"
        return "PARSED" if PARSED in self._done else "UPLOADED"

    @cached_property
    def _faulted_transformers(self) -> set[str]:
        query = f"SELECT DISTINCT transformer FROM ({self.violations}) WHERE severity = 'error'"
        return {name for (name,) in self._context.db.rows(query)}

    def _produced(self, id: str) -> str | None:
        if id not in self._done or self._found[id].absent or self._found[id].blocks:
            return None
        rows = self._done[id]
        return f"{rows.records} ORDER BY {self._order(id)}" if rows.shuffled else rows.records

    def _order(self, id: str) -> str:
        """Sorting by a number alone takes half the time."""
        tables = [each.table for each in self._contract.transformers if id == f"transformer.{each.name}"]
        return "_line" if tables and len(self._context.delivery.files.get(tables[0], ())) <= 1 else ROW_ORDER

    def _entity(self, table: Entity | Source) -> str | None:
        """An entity with one transformer has its very query, so that its file is a copy."""
        parts = (self._produced(f"transformer.{t.name}") for t in self._contract.transformers if t.entity == table.name)
        match [part for part in parts if part]:
            case [only]:
                return only
        return self._produced(node_of(table))

    def files(self) -> Iterator[FileResult]:
        delivery = self._context.delivery
        for source in self._contract.sources:
            pending = [FileResult(role=source.role, name=file.shown) for file in delivery.files[source.role]]
            absent = FileResult(role=source.role, status="MISSING" if source.required else "NOT_DELIVERED")
            found = self._found[node_of(source)]
            yield from [absent] if found.absent else found.files or pending or [absent]
        yield from (FileResult(role=None, name=stray.file, status="ERROR") for stray in delivery.strays)
        yield from (FileResult(role=None, name=name, status="IGNORED") for name in delivery.ignored)

    def _transformer(self, transformer: Transformer) -> TransformerResult:
        id, result = f"transformer.{transformer.name}", TransformerResult(name=transformer.name)
        if self._found[id].failure or self._found[id].blocks:
            result.status = "ERROR"
        elif self._found[id].absent:
            result.status, result.reason = "SKIPPED", "missing_optional_source"
        elif id in self._done:
            result.status, result.rows = "TRANSFORMED", self._done[id].count
        entity = self._contract.tables[transformer.entity]
        assert isinstance(entity, Entity)
        if any(self._found[f"rule.{rule.id}"].failure for rule in entity.rules) and result.status == "TRANSFORMED":
            result.validation = "error"
        elif self._stage == "VALIDATED":
            result.validation = "error" if transformer.name in self._faulted_transformers else "checked"
        return result

    def _rule(self, rule: Rule) -> RuleResult:
        found = self._found[id := f"rule.{rule.id}"]
        result = RuleResult(id=rule.id, violations=found.violations, waived=found.waived)
        if found.failure:
            result.status = "error"
        elif found.violations:
            result.status = "violated" if found.violations > found.waived else "waived"
        elif id in self._done:
            result.status = "not_applicable" if found.not_applicable else "passed"
        return result
