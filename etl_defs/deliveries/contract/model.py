"""The model of a contract file."""

from dataclasses import replace
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, model_validator
from pydantic.alias_generators import to_camel

from etl_defs.contracts import Schema, TableField, TableSchema
from etl_defs.contracts.frontends.table_schema import refuse
from etl_defs.deliveries.period import Every
from etl_defs.deliveries.results.model import Severity
from etl_defs.errors import ConfigError, nearest
from etl_defs.files import Dialect, codec_name
from etl_defs.files.formats.xlsx.writer import sheet_name


def _known_encoding(name: str) -> str:
    try:
        codec_name(name)
    except ConfigError as error:
        refuse((), error.message)
    return name


def _spelt(value: object) -> object:
    """YAML reads `0`, `true` and `NULL` as values of its own."""
    return "NULL" if value is None else str(value) if isinstance(value, int | Decimal) else value


Name = Annotated[str, Field(pattern=r"^[^\W_][\w-]*$", max_length=100)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]
Expression = Annotated[str, BeforeValidator(_spelt, json_schema_input_type=str | float | bool | None)]
Position = Annotated[StrictInt, Field(ge=1)]


class Part(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, serialize_by_alias=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in keys:
                refuse((str(key),), f'Unknown key "{key}". {nearest(str(key), keys)}')
        return given


class Table(Part):
    table_schema: TableSchema = Field(alias="schema")

    @cached_property
    def compiled(self) -> Schema:
        return self.table_schema.compile()


class ReadTable(Table):
    dialect: Dialect | None = None
    encoding: Encoding | None = None


class PreambleField(TableField):
    """A cell above the header. It becomes a column of every row."""

    row: Position
    column_number: Position = Field(alias="column")


class Source(ReadTable):
    """A file that the provider delivers."""

    role: Name
    required: bool = True
    min_rows: Annotated[StrictInt, Field(ge=0)] | None = None
    """The fewest rows that its files may have together. By default 1 if it is required, and else 0."""
    match: str | None = None
    """A glob for the file's name. By default it is `<role>.*`."""
    multiple: bool = False
    """Whether several files may be delivered, to be read as one table."""
    preamble: list[PreambleField] = []

    @property
    def name(self) -> str:
        return self.role

    @property
    def rows_needed(self) -> int:
        return int(self.required) if self.min_rows is None else self.min_rows

    @property
    def sheet(self) -> str:
        """Its sheet in the template."""
        return sheet_name((self.dialect and self.dialect.sheet_name) or self.role)

    @property
    def glob(self) -> str:
        return self.match or f"{self.role}.*"

    @cached_property
    def compiled(self) -> Schema:
        schema = self.table_schema.compile()
        return replace(schema, columns=(*schema.columns, *(field.column() for field in self.preamble)))


class Catalogue(ReadTable):
    """One of the organisation's reference tables."""

    name: Name
    path: str
    """Relative to the contract file."""


class Rule(Part):
    id: Name
    severity: Severity = "error"
    message: str
    """`{column}` stands for that column's value, and `{column:,.2f}` formats it. Providers see it."""
    column: str | None = None
    """The column to highlight."""


class RowRule(Rule):
    """A rule for each row of an entity."""

    predicate: Expression = Field(alias="assert")
    """A row violates the rule when this is false. Null passes."""


class QueryRule(Rule):
    """A rule across entities."""

    violations: str
    """A query that returns one row for each violation."""


class Entity(Table):
    """A target table."""

    name: Name
    rules: list[RowRule] = []


class Join(Part):
    table: str
    alias: Name | None = Field(None, alias="as")
    """Another name for the table, so that it can be joined twice."""
    condition: Expression
    how: Literal["left", "inner"] = "left"
    many: bool = False
    """Whether a row may match several rows of the table."""

    @property
    def name(self) -> str:
        return self.alias or self.table


class Transformer(Part):
    """Makes rows of an entity from a source."""

    name: Name
    entity: str
    table: str = Field(alias="from")
    join: list[Join] = []
    where: Expression | None = None
    group_by: list[str] = []
    map: dict[str, Expression] = {}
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
    version: StrictInt | Expression | None = None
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
    def inputs(self) -> dict[str, Source | Catalogue]:
        """The tables that a transformer can read."""
        tables: list[Source | Catalogue] = [*self.catalogues, *self.sources]
        return {table.name: table for table in tables}

    @property
    def tables(self) -> dict[str, Source | Catalogue | Entity]:
        """The tables that a rule can read. An entity hides a source of its name."""
        entities = {entity.name.lower(): entity for entity in self.entities}
        visible = {name: table for name, table in self.inputs.items() if name.lower() not in entities}
        return {**visible, **{entity.name: entity for entity in self.entities}}

    @property
    def targets(self) -> list[Entity] | list[Source]:
        """The tables that are exported. Without entities, each source is its own."""
        return self.entities or self.sources

    @property
    def all_rules(self) -> list[Rule]:
        return [*(rule for entity in self.entities for rule in entity.rules), *self.rules]

    def referenced(
        self, table: Source | Catalogue | Entity, resource: str | None
    ) -> Source | Catalogue | Entity | None:
        """The table that a foreign key of `table` means."""
        if not resource:
            return table
        found = (self.tables if isinstance(table, Entity) else self.inputs).get(resource)
        return None if isinstance(table, Catalogue) and not isinstance(found, Catalogue) else found

    def roles_of(self, file_name: str) -> list[str]:
        """The roles whose glob fits a file's name, in any letter case."""
        return [source.role for source in self.sources if fnmatchcase(file_name.casefold(), source.glob.casefold())]


def contract_json_schema() -> dict[str, Any]:
    """Describe a contract file as a JSON Schema, with which editors check and complete it.

    Example:
        >>> Path("contract.schema.json").write_text(json.dumps(contract_json_schema()))
    """
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **DeliveryContract.model_json_schema()}
