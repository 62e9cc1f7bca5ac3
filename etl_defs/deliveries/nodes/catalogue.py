"""Loads a catalogue as a typed table."""

from dataclasses import dataclass, replace
from typing import Any

from etl_defs.database import Database
from etl_defs.deliveries.contract.model import Catalogue, FileCatalogue
from etl_defs.deliveries.delivery import DeliveredFile
from etl_defs.deliveries.nodes.base import ContractStep, DeliveryContext
from etl_defs.deliveries.parsing.files import Parsing
from etl_defs.deliveries.results.violations import one_after_another
from etl_defs.engine.handle import Handle, check_files
from etl_defs.errors import ExtractError


@dataclass(frozen=True)
class LoadCatalogue(ContractStep):
    operation = "catalogue"
    kind = "source"

    catalogue: FileCatalogue

    def behaviour(self) -> dict[str, Any]:
        return self.catalogue.model_dump(mode="json", include={"path", "dialect", "encoding"}, exclude_defaults=True)

    def perform(self, context: DeliveryContext) -> Handle:
        path = self.setup.catalogues[self.catalogue.name]
        if not path.is_file():
            raise ExtractError(
                f'The catalogue "{self.catalogue.name}" is missing: there is no file {self.catalogue.path}.',
                detail=str(path.absolute()),
            )
        parsing = Parsing(context.db, self.catalogue)
        rows = parsing.read([DeliveredFile(self.catalogue.name, path)])
        context.outcome.extracted = rows.count
        check_files([replace(rows, fingerprints=parsing.fingerprints)])
        if parsing.violations:
            raise broken_catalogue(context.db, self.catalogue, one_after_another(parsing.violations))
        return rows


def broken_catalogue(db: Database, catalogue: Catalogue, violations: str) -> ExtractError:
    """Providers see the message, so only the detail may quote the catalogue."""
    first = db.rows(f'SELECT file, line, "column", rule, message FROM ({violations}) LIMIT 10')
    file, line, column, rule, _ = first[0]
    place = ", ".join(filter(None, [file, line and f"line {line}", column and f'column "{column}"']))
    detail = "\n".join(f"Line {line}: {message}" if line else message for _, line, _, _, message in first)
    return ExtractError(f'The catalogue "{catalogue.name}" breaks the rule "{rule}" in {place}.', detail=detail)
