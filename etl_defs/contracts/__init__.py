"""Contracts: pydantic models, pandera models and Table Schemas compile to one column model, and from there to SQL.

`frontends` make the `model`. `conversion` turns a column into SQL, by its type's `readers` and its `constraints`.
"""

from etl_defs.contracts.conversion import convert
from etl_defs.contracts.frontends import ContractLike, schema_of
from etl_defs.contracts.frontends.pydantic import Contract, NonEmpty, Unique
from etl_defs.contracts.frontends.spelling import Spelling
from etl_defs.contracts.frontends.table_schema import TableField, TableSchema, table_schema_of
from etl_defs.contracts.inference import infer_types
from etl_defs.contracts.model import Check, Column, Conversion, ForeignKey, Pattern, Schema, name_key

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
    "Spelling",
    "TableField",
    "TableSchema",
    "Unique",
    "convert",
    "infer_types",
    "name_key",
    "schema_of",
    "table_schema_of",
]
