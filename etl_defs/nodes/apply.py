"""`Flow.apply`: calls a Python function with each record."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from etl_defs.connectors.custom import function_name
from etl_defs.database import Database
from etl_defs.engine.context import StepContext
from etl_defs.engine.evaluation.python import through_python
from etl_defs.engine.handle import Handle
from etl_defs.engine.routing.route import tolerates_failures
from etl_defs.errors import ConfigError, EtlError, TransformError
from etl_defs.nodes.options import check_returns, may_filter
from etl_defs.plan.step import Step
from etl_defs.sql import Columns, Record
from etl_defs.sql.types import NULL_TYPE, TEXT, SqlType


@dataclass(frozen=True)
class Apply(Step):
    operation = "apply"
    filters = True
    result: ClassVar[str] = "the new record, or None for one that it filters out"

    function: Callable[..., Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ConfigError("It needs a Python function. For SQL, use map or filter.")
        check_returns(self.function, self.result)

    @property
    def purpose(self) -> str:
        return (self.function.__doc__ or f"Runs {function_name(self.function)}").strip().splitlines()[0]

    def shape(self, db: Database, inputs: Sequence[Columns]) -> None:
        return None

    def behaviour(self) -> dict[str, Any]:
        return {"function": function_name(self.function)}

    def execute(self, context: StepContext, records: Handle) -> Handle:
        function = context.user_context.given_to(self.function)
        changed_in_vain = False

        def results(batch: list[Record]) -> Iterator[Any]:
            nonlocal changed_in_vain
            for record in batch:
                before = dict(record) if record is batch[0] else None
                try:
                    result = function(record)
                except EtlError as error:
                    result = error.with_traceback(None)
                if result is None:
                    changed_in_vain |= before is not None and before != record
                    context.outcome.filtered += 1
                yield result

        tolerant, wanted = tolerates_failures(context), context.run.plan.next_columns(context.node)
        output = context.keep(
            through_python(
                context.db, records, results, TransformError, self._refusal, tolerant=tolerant, wanted=wanted
            )
        )
        if changed_in_vain and not output.count and not may_filter(self.function):
            raise ConfigError(
                f"The function {function_name(self.function)} changed records, but returned None for all of them. "
                f"It must return {self.result}."
            )
        # Python forgets a decimal's width, and the type of a column of nulls. Each is taken back from the input.
        types = {
            name: type_ for name, type_ in records.columns.items() if _holds(type_, output.columns.get(name, TEXT))
        }
        return context.validated(output.cast(types))

    @property
    def _refusal(self) -> str:
        return f"The function {function_name(self.function)} refused the record"


def _holds(wide: SqlType, narrow: SqlType) -> bool:
    if wide.is_decimal and narrow.is_decimal:
        return wide.precision - narrow.precision >= wide.scale - narrow.scale >= 0
    return narrow == NULL_TYPE
