"""The model of a contract file."""

from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from etl_defs.contracts import TableSchema
from etl_defs.deliveries.period import Every
from etl_defs.deliveries.result import Severity
from etl_defs.files import Dialect

Name = Annotated[str, Field(pattern=r"^[^\W_][\w-]*$", max_length=100)]


class Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, use_attribute_docstrings=True)


class Source(Part):
    """A file that the provider delivers."""

    role: Name
    table_schema: TableSchema = Field(alias="schema")
    required: bool = True
    match: str | None = None
    """A glob for the file's name. By default it is `<role>.*`."""
    multiple: bool = False
    """Whether several files may be delivered, to be read as one table."""
    dialect: Dialect | None = None
    encoding: str | None = None
    preamble: list[dict[str, Any]] = []

    @property
    def glob(self) -> str:
        return self.match or f"{self.role}.*"


class Catalogue(Part):
    """One of the organisation's reference tables."""

    name: Name
    path: str
    """Relative to the contract file."""
    table_schema: TableSchema = Field(alias="schema")
    dialect: Dialect | None = None
    encoding: str | None = None


class Rule(Part):
    id: Name
    severity: Severity = "error"
    message: str
    """`{column}` stands for that column's value. Providers see it."""
    column: str | None = None
    """The column to highlight."""


class RowRule(Rule):
    """A rule for each row of an entity."""

    predicate: str = Field(alias="assert")
    """A row violates the rule when this is false. Null passes."""


class QueryRule(Rule):
    """A rule across entities."""

    violations: str
    """A query that returns one row for each violation."""


class Entity(Part):
    """A target table."""

    name: Name
    table_schema: TableSchema = Field(alias="schema")
    rules: list[RowRule] = []


class Join(Part):
    table: str
    condition: str
    how: Literal["left", "inner"] = "left"
    many: bool = False
    """Whether a row may match several rows of the table."""


class Transformer(Part):
    """Makes rows of an entity from a source."""

    name: Name
    entity: str
    table: str = Field(alias="from")
    join: list[Join] = []
    where: str | None = None
    group_by: list[str] = []
    map: dict[str, str] = {}
    """Field to SQL expression. An unmapped field takes the column of its name in `from`."""


class Due(Part):
    """When a delivery is expected."""

    every: Every
    after_days: int = Field(default=0, ge=0, le=3660)
    """The days between the period's end and the deadline."""


class Export(Part):
    formats: list[Literal["parquet", "csv", "xlsx"]] = Field(default=["parquet"], min_length=1)


class DeliveryContract(Part):
    """What a provider delivers, what becomes of it, and which rules it must keep."""

    name: Name
    version: int | str | None = None
    title: str | None = None
    sources: list[Source] = Field(min_length=1)
    catalogues: list[Catalogue] = []
    entities: list[Entity] = []
    transformers: list[Transformer] = []
    rules: list[QueryRule] = []
    approval: Literal["single", "dual"] = "single"
    created_by: Literal["organisation", "provider", "both"] = "organisation"
    due: Due | None = None
    export: Export = Export()

    @property
    def all_rules(self) -> list[Rule]:
        return [*(rule for entity in self.entities for rule in entity.rules), *self.rules]

    def roles_of(self, file_name: str) -> list[str]:
        """The roles whose glob fits a file's name, in any letter case."""
        return [source.role for source in self.sources if fnmatchcase(file_name.casefold(), source.glob.casefold())]


def contract_json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **DeliveryContract.model_json_schema()}
