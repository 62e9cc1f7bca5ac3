"""Table Schema, versions 1 and 2: reading one as a contract, and writing one for typed output."""

from etl_defs.contracts.frontends.table_schema.descriptor import refuse
from etl_defs.contracts.frontends.table_schema.export import table_schema_of
from etl_defs.contracts.frontends.table_schema.field import TableField
from etl_defs.contracts.frontends.table_schema.formats import FORMATS
from etl_defs.contracts.frontends.table_schema.schema import TableSchema

__all__ = ["FORMATS", "TableField", "TableSchema", "refuse", "table_schema_of"]
