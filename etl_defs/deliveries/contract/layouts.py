"""Named layouts: how one provider's files differ from a contract's sources, in all but their content."""
# ruff: noqa: RUF012 - pydantic copies each default

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field

from etl_defs.contracts import Column, TableField
from etl_defs.deliveries.contract.parts import ControlTotals, Encoding, Name, Part
from etl_defs.files import Dialect

AnyField = TypeVar("AnyField", bound=TableField)

CONTENT = ("type", "itemType", "constraints", "categories", "categoriesOrdered", "etl:scale")
"""The properties that say what a field holds. They are the same for every provider."""
VALUES = "values"
"""The property that translates a provider's codes."""

_CONSTRAINTS = (
    *("required", "may_be_absent", "enum", "patterns", "min_length", "max_length"),
    *("minimum", "maximum", "exclusive_minimum", "exclusive_maximum"),
)

FieldLayout = Annotated[
    dict[str, Any],
    BeforeValidator(
        lambda given: {"name": given} if isinstance(given, str) else given, json_schema_input_type=dict[str, Any] | str
    ),
]


class SourceLayout(Part):
    """Each key that it has replaces the source's own, or that of the source's schema."""

    match: str | None = None
    dialect: Dialect | None = None
    encoding: Encoding | None = None
    totals: ControlTotals | None = None
    fields_match: Literal["exact", "equal", "subset", "superset", "partial"] = "equal"
    missing_values: list[str] = [""]
    types: dict[str, dict[str, Any]] = {}
    """For a type, the properties that say how all fields of that type are spelt."""
    field_layouts: dict[str, FieldLayout] = Field(default={}, alias="fields")
    """For a field, its column's name in the file, or properties: `name`, `values` and any spelling."""

    def replacing(self, keys: Collection[str]) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.model_fields_set if key in keys}

    def heading(self, name: str) -> str:
        """What the file calls a field."""
        return str(self.field_layouts.get(name, {}).get("name", name))

    def translations(self, name: str) -> dict[str, str]:
        return dict(self.field_layouts.get(name, {}).get(VALUES, {}))

    def as_in_file(self, columns: Sequence[Column]) -> list[Column]:
        """The columns under the file's names, and in its order if the layout lists them all."""
        order = list(self.field_layouts)
        if all(column.name in order for column in columns):
            columns = sorted(columns, key=lambda column: order.index(column.name))
        return [replace(column, name=self.heading(column.name)) for column in columns]

    def spelling(self, field: AnyField) -> AnyField:
        """The field as the file spells it. It has no constraints, since their values follow the schema's spelling."""
        own = {**self.types.get(field.type, {}), **self.field_layouts.get(field.name, {})}
        dropped = ("constraints", "categories", "etl:aliases" if "name" in own else None)
        properties = field.model_dump(exclude_unset=True) | own
        kept = {key: value for key, value in properties.items() if key != VALUES and (key in own or key not in dropped)}
        return field.model_validate(kept)

    def respelt(self, field: TableField, column: Column) -> Column:
        """The field's column, with its constraints, as it reads this layout's cells."""
        spelt = self.spelling(field).column(column.missing_values)
        return replace(spelt, name=column.name, **{name: getattr(column, name) for name in _CONSTRAINTS})

    def moved(self, field: AnyField) -> AnyField:
        """A field of the preamble, at its place in the file."""
        return field.model_copy(
            update=self.spelling(field).model_dump(include={"row", "column_number"}, by_alias=False)
        )


AS_AGREED = SourceLayout()


class NamedLayout(Part):
    """One provider's way to write the files."""

    name: Name
    title: str | None = None
    sources: dict[str, SourceLayout] = Field(min_length=1)
    """By role. A source that is left out stays as it is."""
