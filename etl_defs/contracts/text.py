"""The former home of these names, until every import has moved."""

from etl_defs.contracts.messages import quoted as shown
from etl_defs.contracts.readers.base import cell
from etl_defs.sql.expressions import case, escape, extract, let, matches, rewrite
from etl_defs.sql.expressions import literals as values

__all__ = ["case", "cell", "escape", "extract", "let", "matches", "rewrite", "shown", "values"]
