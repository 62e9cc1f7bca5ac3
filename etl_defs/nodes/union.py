"""`Graph.union`: all records of several flows, with columns matched by name."""

from collections.abc import Sequence
from dataclasses import dataclass

from etl_defs.database import Database
from etl_defs.engine.context import StepContext
from etl_defs.engine.evaluation.sql import VALUE_ERRORS
from etl_defs.engine.handle import Handle
from etl_defs.errors import ConfigError, TransformError, Unisolated, redacted
from etl_defs.plan.step import Step
from etl_defs.sql import Columns, distinct_names, nothing, tight_decimals, union_by_name
from etl_defs.sql.types import NULL_TYPE

_INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")


@dataclass(frozen=True)
class Union(Step):
    operation = "union"
    purpose = "Brings its inputs together"
    merges = True
    passes_faults = True

    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns:
        families: dict[str, tuple[str, str]] = {}
        for name, type_ in (column for columns in inputs for column in columns.items() if column[1] != NULL_TYPE):
            family = "exact" if type_ in _INTEGERS or type_.is_decimal else type_
            first_family, first_type = families.setdefault(name, (family, type_))
            if family != first_family:
                raise ConfigError(f'The column "{name}" is {first_type} in one input and {type_} in another.')
        distinct_names(families)
        return db.columns(union_by_name([nothing(columns) for columns in inputs])) | tight_decimals(inputs)

    def execute(self, context: StepContext, *given: Handle | None) -> Handle:
        inputs = [records for records in given if records]  # On a catch branch, some may never have come.
        self.shape(context.db, [records.columns for records in inputs])
        tight = tight_decimals(records.columns for records in inputs)
        query = union_by_name([records.cast(tight).query for records in inputs])
        schemaless = any(records.schemaless for records in inputs)
        if not tight:
            return Handle.view(context.db, query, context.db.count(query), *inputs, schemaless=schemaless)
        try:
            return Handle.staged(context.db, query, schemaless=schemaless)
        except VALUE_ERRORS as error:
            raise Unisolated(
                redacted(error, TransformError, f"No decimal type holds all values of {', '.join(tight)}")
            ) from error
