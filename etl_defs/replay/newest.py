"""Several runs may each have rejected a version of one key, and an upsert takes only one record for a key."""

from dataclasses import dataclass

from etl_defs.connectors.databases.column_types import column_named
from etl_defs.engine.context import StepContext
from etl_defs.engine.handle import Handle
from etl_defs.nodes.latest import Latest, keep_newest
from etl_defs.sql import quote
from etl_defs.sql.types import TEXT


@dataclass(frozen=True)
class NewestVersion(Latest):
    """It names and compares columns as the sink below it does, so a version may still be the text of its envelope."""

    def execute(self, context: StepContext, records: Handle) -> Handle:
        *key, name = (column_named(each, records.columns, "The sink's input") for each in (*self.key, *self.by))
        version = quote(name)
        typed = [f"TRY_CAST({version} AS {type_})" for type_ in ("DECIMAL(38,9)", "TIMESTAMPTZ")]
        return keep_newest(context, records, key, [*typed, version] if records.columns[name] == TEXT else [version])
