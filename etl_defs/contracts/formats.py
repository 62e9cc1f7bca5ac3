"""The former home of these names, until every import has moved."""

from etl_defs.contracts.frontends.table_schema import FORMATS
from etl_defs.contracts.readers.uuids import UUID_SHAPE as UUID

__all__ = ["FORMATS", "UUID"]
