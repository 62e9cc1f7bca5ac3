"""The former home of these names, until every import has moved."""

from etl_defs.contracts.frontends import PanderaSchema

__all__ = ["PanderaSchema"]
