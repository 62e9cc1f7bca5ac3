"""Names the columns that a contract does not pass on, so that a new column in a source is noticed."""

from etl_defs.connectors.context import Context
from etl_defs.contracts import Schema
from etl_defs.plan.matching import sources_of
from etl_defs.sql import Columns

_MOST_NAMED = 20
_LONGEST_NAME = 80


def note_dropped_columns(ctx: Context, contract: Schema, columns: Columns) -> None:
    """Logs those of `columns` that the contract does not know, and reports them as the metric `dropped_columns`."""
    known = sources_of(contract, columns, schemaless=True).values()
    dropped = [name for name in columns if name not in known]
    # If no column is known, the names may be the values of a file without a header. A closed contract drops nothing.
    if not dropped or not known or contract.closed:
        return
    names = ", ".join(" ".join(name[:_LONGEST_NAME].split()) for name in dropped[:_MOST_NAMED])
    if len(dropped) > _MOST_NAMED:
        names += f" and {len(dropped) - _MOST_NAMED:,} more"
    ctx.metrics["dropped_columns"] = names
    ctx.log.warning(f"{ctx.node_id}: The contract {contract.name} drops the columns that it does not have: {names}")
