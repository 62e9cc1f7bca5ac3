"""Reads yes and no, in the column's own words."""

from etl_defs.contracts.model import Column
from etl_defs.contracts.readers.base import Fault, Reader
from etl_defs.sql import case, literals


def reader(column: Column) -> Reader:
    words = column.true_values + column.false_values

    def fast_paths(text: str) -> dict[str, str]:
        # DuckDB makes a join of an IN with six values or more, and takes long to plan many joins.
        is_true = f"{text} IN {literals(column.true_values)}"
        return {f"({is_true} OR {text} IN {literals(column.false_values)})": is_true}

    fault = Fault("true", "invalid", f"is not a valid yes or no; the agreed values are {', '.join(words)}")
    return Reader("yes or no", lambda text: case(fast_paths(text)), fast_paths, lambda text: [fault])
