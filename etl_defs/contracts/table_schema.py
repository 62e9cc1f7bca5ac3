"""Table Schema v2: reading one as a contract, and writing one for typed output."""

from dataclasses import replace
from datetime import date, time
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator
from pydantic.alias_generators import to_camel

from etl_defs.contracts import numbers
from etl_defs.contracts.descriptor import Descriptor, refuse
from etl_defs.contracts.formats import FORMATS
from etl_defs.contracts.model import TEXT, Column, ForeignKey, Schema, name_key
from etl_defs.contracts.table_field import SQL_TYPES, TableField, markers
from etl_defs.errors import nearest
from etl_defs.sql import decimal_size

PROFILE = "https://datapackage.org/profiles/2.0/tableschema.json"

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
    """The columns of a table, by https://datapackage.org/standard/table-schema/."""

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
        declared = [field.name for field in self.fields]
        for name in names:
            if name not in declared:
                refuse(place, f'Unknown field "{name}". {nearest(name, declared)}')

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


def table_schema_of(schema: Schema) -> dict[str, Any]:
    """Describes the typed output, in the standard's default spellings. It is ready for JSON."""
    foreign_keys = [
        {
            "fields": list(key.columns),
            "reference": _given({"resource": key.resource, "fields": list(key.references)}),
        }
        for key in schema.foreign_keys
    ]
    return _given(
        {
            "$schema": PROFILE,
            "fields": [_field(column) for column in schema.columns],
            "primaryKey": list(schema.primary_key) or None,
            "uniqueKeys": [list(key) for key in schema.unique_keys if key != schema.primary_key] or None,
            "foreignKeys": foreign_keys or None,
        }
    )


def _field(column: Column) -> dict[str, Any]:
    type_, format_ = _type_and_format(column)
    limits = ("min_length", "max_length", "minimum", "maximum", "exclusive_minimum", "exclusive_maximum")
    constraints = {
        "required": column.required or None,
        "enum": column.enum and [_json(choice, type_) for choice in column.enum],
        "pattern": next((each.shown for each in column.patterns if each.whole and not each.meaning), None),
        **{to_camel(name): _json(getattr(column, name), type_) for name in limits},
    }
    return _given(
        {
            "name": column.name,
            "type": type_,
            "format": None if format_ == "default" else format_,
            "description": column.description,
            "etl:scale": (decimal_size(column.type) or (None, None))[1],
            "etl:trim": None if column.trim else False,
            "constraints": _given(constraints) or None,
        }
    )


def _type_and_format(column: Column) -> tuple[str, str]:
    for type_, formats in FORMATS.items():
        for format_, pattern in formats.items():
            if pattern in column.patterns:
                return type_, format_
    sql_type = column.sql_type
    if sql_type in numbers.INTEGERS:
        return "year" if column.format else "integer", "default"
    if numbers.is_number(sql_type):
        return "number", "default"
    if sql_type.endswith("]"):
        return "array", "default"
    if sql_type.startswith("STRUCT"):
        return "object", "default"
    names = {SQL_TYPES[name]: name for name in ("boolean", "date", "time", "datetime")}
    return {**names, TEXT: "string", "UUID": "string", "TIMESTAMP": "datetime"}.get(sql_type, "any"), "default"


def _json(value: Any, type_: str) -> Any:
    """A fraction is text, since a JSON number would be read as a double."""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return f"{value:f}" if type_ == "number" or value != int(value) else int(value)
    return value


def _given(properties: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in properties.items() if value is not None}
