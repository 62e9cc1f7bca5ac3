"""The former home of these names, until every import has moved."""

from etl_defs.contracts.frontends.table_schema import refuse

__all__ = ["refuse"]
