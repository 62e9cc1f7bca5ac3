"""Table Schema, versions 1 and 2: reading one as a contract, and writing one for typed output."""

from etl_defs.contracts.frontends.table_schema.descriptor import refuse, refuse_unknown
from etl_defs.contracts.frontends.table_schema.export import table_schema_of
from etl_defs.contracts.frontends.table_schema.field import TableField
from etl_defs.contracts.frontends.table_schema.formats import FORMATS
from etl_defs.contracts.frontends.table_schema.schema import TableSchema

__all__ = ["FORMATS", "TableField", "TableSchema", "refuse", "refuse_unknown", "table_schema_of"]
