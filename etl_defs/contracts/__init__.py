"""Contracts: pydantic models, pandera models and Table Schemas compile to one column model, and from there to SQL."""

from etl_defs.contracts.convert import convert
from etl_defs.contracts.model import Check, Column, Conversion, ForeignKey, Pattern, Schema, name_key
from etl_defs.contracts.pydantic_models import Contract, NonEmpty, Unique
from etl_defs.contracts.schemas import ContractLike, schema_of
from etl_defs.contracts.settle import settle
from etl_defs.contracts.table_field import TableField
from etl_defs.contracts.table_schema import TableSchema, table_schema_of

__all__ = [
    "Check",
    "Column",
    "Contract",
    "ContractLike",
    "Conversion",
    "ForeignKey",
    "NonEmpty",
    "Pattern",
    "Schema",
    "TableField",
    "TableSchema",
    "Unique",
    "convert",
    "name_key",
    "schema_of",
    "settle",
    "table_schema_of",
]
