"""Parse: each catalogue and each role's files become a typed table."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from etl_defs.database import Database
from etl_defs.deliveries.contract import Catalogue, Source
from etl_defs.deliveries.delivery import DeliveredFile
from etl_defs.deliveries.parsing import Parsing
from etl_defs.deliveries.result import Violation
from etl_defs.deliveries.steps.base import ContractStep, Visit
from etl_defs.deliveries.violations import as_query
from etl_defs.engine.handle import Handle, check_files
from etl_defs.errors import ExtractError
from etl_defs.report.model import Kind


@dataclass(frozen=True)
class LoadCatalogue(ContractStep):
    operation = "catalogue"
    kind: ClassVar[Kind] = "source"

    catalogue: Catalogue

    def behaviour(self) -> dict[str, Any]:
        return self.catalogue.model_dump(mode="json", include={"path", "dialect", "encoding"}, exclude_defaults=True)

    def perform(self, visit: Visit) -> Handle:
        path = self.setup.catalogues[self.catalogue.name]
        if not path.is_file():
            raise ExtractError(
                f'The catalogue "{self.catalogue.name}" is missing: there is no file {self.catalogue.path}.',
                detail=str(path.absolute()),
            )
        parsing = Parsing(visit.db, self.catalogue)
        rows = parsing.read([DeliveredFile(self.catalogue.name, path)])
        visit.work.outcome.extracted = rows.count
        check_files([replace(rows, fingerprints=parsing.fingerprints)])
        if parsing.violations:
            raise broken_catalogue(visit.db, self.catalogue, parsing.attached["violations"])
        return rows


def broken_catalogue(db: Database, catalogue: Catalogue, violations: str) -> ExtractError:
    """Providers see the message, so only the detail may quote the catalogue."""
    first = db.rows(f'SELECT file, line, "column", rule, message FROM ({violations}) LIMIT 10')
    file, line, column, rule, _ = first[0]
    place = ", ".join(filter(None, [file, line and f"line {line}", column and f'column "{column}"']))
    detail = "\n".join(f"Line {line}: {message}" if line else message for _, line, _, _, message in first)
    return ExtractError(f'The catalogue "{catalogue.name}" breaks the rule "{rule}" in {place}.', detail=detail)


@dataclass(frozen=True)
class ParseFiles(ContractStep):
    operation = "parse"
    kind: ClassVar[Kind] = "source"
    per_record: ClassVar[bool] = True

    source: Source

    @property
    def names(self) -> dict[str, Any]:
        return {"role": self.source.role}

    def behaviour(self) -> dict[str, Any]:
        settings = self.source.model_dump(
            mode="json", exclude={"role", "table_schema", "preamble"}, exclude_defaults=True
        )
        places = {field.name: [field.row, field.column_number] for field in self.source.preamble}
        return settings | ({"preamble": places} if places else {})

    def perform(self, visit: Visit) -> Handle:
        source, findings, outcome = self.source, visit.findings, visit.work.outcome
        outcome.extracted = 0
        parsing = Parsing(visit.db, source, [each.sheet for each in self.setup.contract.sources])
        rows = parsing.read(visit.delivery.files[source.role])
        if (
            source.role in visit.delivery.blank
            and not source.required
            and all(file.rows == 0 for file in parsing.files)
        ):
            parsing = Parsing(visit.db, source)
        findings.files, findings.error_class = parsing.files, "format"
        findings.absent = not parsing.files and not source.required
        if not parsing.files and source.required:
            message = f'The required file for "{source.role}" is missing. Its name should be like {source.glob}'
            missing = Violation(class_="format", rule="missing_file", role=source.role, message=message)
            parsing.violations.append(as_query(visit.db, [missing]))
        findings.violations = sum(map(visit.db.count, parsing.violations))
        outcome.extracted = sum(file.rows or 0 for file in parsing.files)
        outcome.rejected, outcome.rejected_reasons = parsing.reasons.total(), dict(parsing.reasons)
        rows = replace(rows, attached=parsing.attached, fingerprints=parsing.fingerprints)
        check_files([rows])
        return rows
