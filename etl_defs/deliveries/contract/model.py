"""The model of a contract file."""
# ruff: noqa: RUF012 - pydantic copies each default

from collections.abc import Collection
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, StrictInt, Tag, model_validator

from etl_defs.contracts import Schema, TableField, TableSchema
from etl_defs.deliveries.contract.layouts import AS_AGREED, NamedLayout, SourceLayout
from etl_defs.deliveries.contract.parts import ControlTotals, Encoding, Expression, Name, Part, Position, when_given
from etl_defs.deliveries.period import Every
from etl_defs.deliveries.results.model import Severity
from etl_defs.errors import ConfigError, nearest
from etl_defs.files import Dialect, split_compression
from etl_defs.files.formats.xlsx.writer import sheet_name


class Rule(Part):
    id: Name
    severity: Severity = "error"
    message: str
    """`{column}` stands for that column's value, and `{column:,.2f}` formats it. Providers see it."""
    column: str | None = None
    """The column to highlight."""
    waivable: bool = when_given(False)
    """Whether an approver may accept its violations."""
    absent_as_empty: list[str] = when_given([])
    """The tables that it takes as empty if they were not delivered. Any other makes it not applicable."""


class RowRule(Rule):
    """A rule for each row of a source or an entity."""

    predicate: Expression = Field(alias="assert")
    """A row violates the rule when this is false. Null passes."""


class QueryRule(Rule):
    """A rule across entities."""

    violations: str
    """A query that returns one row for each violation."""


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
    totals: ControlTotals | None = None
    rules: list[RowRule] = []

    _layout: SourceLayout | None = None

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
        columns = (*schema.columns, *(field.column() for field in self.preamble))
        if self._layout:
            columns = tuple(map(self._layout.respelt, self.fields, columns))
        return replace(schema, columns=columns)

    @property
    def fields(self) -> list[TableField]:
        return [*self.table_schema.fields, *self.preamble]

    @property
    def layout(self) -> SourceLayout:
        """How its files differ from its schema."""
        return self._layout or AS_AGREED

    def in_layout(self, layout: SourceLayout) -> Self:
        keys = {name: getattr(self, name) for name in type(self).model_fields}
        keys |= layout.replacing(keys)
        keys["table_schema"] = self.table_schema.model_copy(update=layout.replacing(TableSchema.model_fields))
        keys["preamble"] = [layout.moved(field) for field in self.preamble]
        source = self.model_construct(**keys)
        source._layout = layout
        return source


class Catalogue(Part):
    """A table that the contract's SQL can read beside the delivery."""

    name: Name

    @cached_property
    def compiled(self) -> Schema:
        raise NotImplementedError


class FileCatalogue(ReadTable, Catalogue):
    """One of the organisation's reference tables."""

    path: str
    """Relative to the contract file."""


class Approved(Part):
    entity: str
    period: Literal["previous"] = "previous"


class ApprovedCatalogue(Catalogue):
    """What the same provider delivered for the period before, as it was approved."""

    approved: Approved

    _schema: Schema = Schema("approved", ())

    @cached_property
    def compiled(self) -> Schema:
        return self._schema


def _kind_of_catalogue(given: Any) -> str:
    keys = given if isinstance(given, dict) else getattr(given, "__dict__", {})
    return "approved catalogue" if "approved" in keys else "catalogue"


AnyCatalogue = Annotated[
    Annotated[FileCatalogue, Tag("catalogue")] | Annotated[ApprovedCatalogue, Tag("approved catalogue")],
    Discriminator(_kind_of_catalogue),
]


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
    at_least_one: list[Annotated[list[str], Field(min_length=2)]] = when_given([])
    """Groups of optional roles. A delivery needs a file for at least one role of each group."""
    other_files: Literal["refuse", "ignore"] = when_given("refuse")
    """What becomes of a file whose name fits no role."""
    layouts: list[NamedLayout] = []
    catalogues: list[AnyCatalogue] = []
    entities: list[Entity] = []
    transformers: list[Transformer] = []
    rules: list[QueryRule] = []
    approval: Literal["single", "dual"] = "single"
    separate_duties: bool = when_given(False)
    """Whether whoever uploaded or confirmed a delivery is barred from approving it."""
    created_by: Literal["organisation", "provider", "both"] = "organisation"
    due: Due | None = None
    export: Export = Export()

    @model_validator(mode="after")
    def _describe_approved(self) -> Self:
        """An approved catalogue has the columns of its entity."""
        for catalogue in self.catalogues:
            for table in self.targets:
                if isinstance(catalogue, ApprovedCatalogue) and catalogue.approved.entity == table.name:
                    catalogue._schema = Schema(catalogue.name, table.compiled.columns)
        return self

    def in_layout(self, name: str | None) -> Self:
        """Give the contract as a provider with one of its layouts meets it.

        Args:
            name: The layout. With None, the sources stay as they are.

        Raises:
            ConfigError: The contract has no such layout.

        Example:
            >>> write_template(contract.in_layout("datev"), Path("template.xlsx"))
        """
        layouts = {layout.name: layout.sources for layout in self.layouts}
        if name is None:
            return self
        if name not in layouts:
            raise ConfigError(f'The contract has no layout "{name}". {nearest(name, layouts)}')
        own = layouts[name]
        sources = [source.in_layout(own[source.role]) if source.role in own else source for source in self.sources]
        return self.model_copy(update={"sources": sources})

    @property
    def file_catalogues(self) -> list[FileCatalogue]:
        return [catalogue for catalogue in self.catalogues if isinstance(catalogue, FileCatalogue)]

    @property
    def reads_previous(self) -> bool:
        """Whether a check needs the approved delivery of the period before."""
        return any(isinstance(catalogue, ApprovedCatalogue) for catalogue in self.catalogues)

    def missing_roles(self, delivered: Collection[str]) -> list[list[str]]:
        """For each file that a delivery with these roles still needs, the roles that it may have."""
        needed = [*([source.role] for source in self.sources if source.required), *self.at_least_one]
        return [roles for roles in needed if not any(role in delivered for role in roles)]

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
    def row_rules(self) -> list[tuple[Source | Entity, RowRule]]:
        tables: list[Source | Entity] = [*self.sources, *self.entities]
        return [(table, rule) for table in tables for rule in table.rules]

    @property
    def all_rules(self) -> list[Rule]:
        return [*(rule for _, rule in self.row_rules), *self.rules]

    def tables_beside(self, table: Source | Entity | None) -> dict[str, Source | Catalogue | Entity]:
        """The tables that a rule of this table can read. No entity hides a source from its own rules."""
        if table is None:
            return self.tables
        others = {name: other for name, other in self.tables.items() if name.lower() != table.name.lower()}
        return {**others, table.name: table}

    def referenced(
        self, table: Source | Catalogue | Entity, resource: str | None
    ) -> Source | Catalogue | Entity | None:
        """The table that a foreign key of `table` means."""
        if not resource:
            return table
        found = (self.tables if isinstance(table, Entity) else self.inputs).get(resource)
        return None if isinstance(table, Catalogue) and not isinstance(found, FileCatalogue) else found

    def roles_of(self, file_name: str) -> list[str]:
        """The roles whose glob fits a file's name, in any letter case, and with or without an ending such as .gz."""
        names = {file_name.casefold(), split_compression(file_name)[0].casefold()}
        return [each.role for each in self.sources if any(fnmatchcase(name, each.glob.casefold()) for name in names)]


def contract_json_schema() -> dict[str, Any]:
    """Describe a contract file as a JSON Schema, with which editors check and complete it.

    Example:
        >>> Path("contract.schema.json").write_text(json.dumps(contract_json_schema()))
    """
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **DeliveryContract.model_json_schema()}
