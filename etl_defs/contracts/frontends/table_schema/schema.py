"""A Table Schema, and its columns and keys."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from etl_defs.contracts.frontends.table_schema.descriptor import Descriptor, refuse, refuse_unknown
from etl_defs.contracts.frontends.table_schema.field import TableField, markers
from etl_defs.contracts.model import ForeignKey, Schema, name_key

Names = Annotated[
    list[str],
    Field(min_length=1),
    BeforeValidator(lambda names: [names] if isinstance(names, str) else names, json_schema_input_type=list[str] | str),
]


class Reference(Descriptor):
    _plain_custom: ClassVar[bool] = False

    resource: str = ""
    fields: Names


class TableForeignKey(Descriptor):
    fields: Names
    reference: Reference


class TableSchema(Descriptor):
    """The columns of a table, by https://datapackage.org/standard/table-schema/.

    Example:
        >>> rents = TableSchema.model_validate({"fields": [{"name": "rent", "type": "number", "decimalChar": ","}]})
        >>> flow.validate("check", rents)
    """

    _elsewhere: ClassVar[dict[str, str]] = dict.fromkeys(
        ("constraints", "required", "unique", "decimalChar", "groupChar", "bareNumber", "etl:trim", "etl:scale"),
        "in a field",
    )

    profile: str | None = Field(None, alias="$schema")
    name: str | None = None
    title: str | None = None
    description: str | None = None
    fields: list[TableField] = Field(min_length=1)
    fields_match: Literal["exact", "equal", "subset", "superset", "partial"] = "equal"
    missing_values: list[Any] = Field([""])
    primary_key: Names | None = None
    unique_keys: list[Names] = Field([])
    foreign_keys: list[TableForeignKey] = Field([])

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        markers(self.missing_values)
        owners: dict[str, TableField] = {}
        for n, field in enumerate(self.fields):
            for key, name in (("name", field.name), *(("etl:aliases", alias) for alias in field.aliases)):
                if (owner := owners.setdefault(name_key(name), field)) is not field:
                    refuse(("fields", n, key), f'"{name}" already names the field "{owner.name}".')
        self._declared(self.primary_key or [], "primaryKey")
        for n, names in enumerate(self.unique_keys):
            self._declared(names, "uniqueKeys", n)
        for n, foreign in enumerate(self.foreign_keys):
            self._declared(foreign.fields, "foreignKeys", n, "fields")
            if len(foreign.fields) != len(foreign.reference.fields):
                refuse(("foreignKeys", n, "reference", "fields"), "A key and its reference need equally many fields.")
            if not foreign.reference.resource:
                self._declared(foreign.reference.fields, "foreignKeys", n, "reference", "fields")
        return self

    def _declared(self, names: list[str], *place: str | int) -> None:
        refuse_unknown(place, "field", names, [field.name for field in self.fields])

    def compile(self) -> Schema:
        primary = tuple(self.primary_key or ())
        columns = []
        for field in self.fields:
            column = field.column(markers(self.missing_values))
            required = column.required or column.name in primary
            may_be_absent = self.fields_match in ("superset", "partial") and not required
            columns.append(replace(column, required=required, may_be_absent=may_be_absent))
        unique = ((field.name,) for field in self.fields if field.constraints.unique)
        return Schema(
            self.name or "table",
            tuple(columns),
            tuple(dict.fromkeys(filter(None, (primary, *unique, *map(tuple, self.unique_keys))))),
            tuple(
                ForeignKey(tuple(key.fields), key.reference.resource or None, tuple(key.reference.fields))
                for key in self.foreign_keys
            ),
            primary_key=primary,
            closed=self.fields_match in ("exact", "equal", "superset"),
            ordered=self.fields_match == "exact",
        )
