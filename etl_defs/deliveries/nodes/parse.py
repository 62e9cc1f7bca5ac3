"""Parses one role's files into a typed table, and finds their format errors."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from etl_defs.deliveries.contract.model import Source
from etl_defs.deliveries.nodes.base import CELLS, ContractStep, DeliveryContext
from etl_defs.deliveries.parsing.files import Parsing
from etl_defs.deliveries.results.model import Violation
from etl_defs.deliveries.results.violations import as_query, one_after_another
from etl_defs.engine.handle import Handle, check_files


@dataclass(frozen=True)
class ParseFiles(ContractStep):
    operation = "parse"
    kind = "source"
    per_record: ClassVar[bool] = True

    source: Source

    @property
    def names(self) -> dict[str, Any]:
        return {"role": self.source.role}

    def behaviour(self) -> dict[str, Any]:
        settings = self.source.model_dump(
            mode="json", exclude={"role", "table_schema", "preamble", "rules"}, exclude_defaults=True
        )
        places = {field.name: [field.row, field.column_number] for field in self.source.preamble}
        layouts = {
            named.name: named.sources[self.source.role].model_dump(mode="json", exclude_unset=True)
            for named in self.setup.contract.layouts
            if self.source.role in named.sources
        }
        return settings | {key: value for key, value in {"preamble": places, "layouts": layouts}.items() if value}

    def perform(self, context: DeliveryContext) -> Handle:
        sources, findings, outcome = context.laid_out.sources, context.findings, context.outcome
        source = next(each for each in sources if each.role == self.source.role)
        outcome.extracted = 0
        parsing = Parsing(context.db, source, [each.sheet for each in sources])
        rows = parsing.read(context.delivery.files[source.role])
        if (
            source.role in context.delivery.blank
            and not source.required
            and all(file.rows == 0 for file in parsing.files)
        ):
            parsing = Parsing(context.db, source)
        findings.files, findings.error_class = parsing.files, "format"
        findings.absent = not parsing.files and not source.required
        if not parsing.files and source.required:
            message = f'The required file for "{source.role}" is missing. Its name should be like {source.glob}'
            missing = Violation(class_="format", rule="missing_file", role=source.role, message=message)
            parsing.violations.append(as_query(context.db, [missing]))
        if parsing.violations:
            count = sum(map(context.db.count, parsing.violations))
            context.violations(one_after_another(parsing.violations), count, fingerprints=parsing.fingerprints)
        if parsing.cells:
            cells = one_after_another(parsing.cells)
            context.emit(CELLS, Handle(cells, rows.count, {}, fingerprints=parsing.fingerprints))
        outcome.extracted = sum(file.rows or 0 for file in parsing.files)
        outcome.rejected, outcome.rejected_reasons = parsing.reasons.total(), dict(parsing.reasons)
        rows = replace(rows, fingerprints=parsing.fingerprints)
        check_files([rows])
        return rows
