"""Writes the Table Schema of typed output."""

from datetime import date, time
from decimal import Decimal
from typing import Any

from pydantic.alias_generators import to_camel

from etl_defs.contracts.frontends.table_schema.field import SQL_TYPES
from etl_defs.contracts.frontends.table_schema.formats import FORMATS
from etl_defs.contracts.model import Column, Schema
from etl_defs.sql.types import TEXT, TIMESTAMP, UUID

PROFILE = "https://datapackage.org/profiles/2.0/tableschema.json"


def table_schema_of(schema: Schema) -> dict[str, Any]:
    """Describes a contract's typed output as a Table Schema, in the standard's default spellings.

    Args:
        schema: A compiled contract, from `schema_of`.

    Returns:
        The descriptor, ready for `json.dumps`.

    Example:
        >>> table_schema_of(schema_of({"fields": [{"name": "since", "type": "date", "format": "%d.%m.%Y"}]}))["fields"]
        [{'name': 'since', 'type': 'date'}]
    """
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
            "etl:scale": column.type.scale if column.type.is_decimal else None,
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
    if sql_type.is_integer:
        return "year" if column.format else "integer", "default"
    if sql_type.is_number:
        return "number", "default"
    if sql_type.is_list:
        return "array", "default"
    if sql_type.is_struct:
        return "object", "default"
    names = {SQL_TYPES[name]: name for name in ("boolean", "date", "time", "datetime")}
    return {**names, TEXT: "string", UUID: "string", TIMESTAMP: "datetime"}.get(sql_type, "any"), "default"


def _json(value: Any, type_: str) -> Any:
    """A fraction is text, since a JSON number would be read as a double."""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return f"{value:f}" if type_ == "number" or value != int(value) else int(value)
    return value


def _given(properties: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in properties.items() if value is not None}
