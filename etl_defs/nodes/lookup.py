"""`Flow.lookup`: asks for each distinct key once, and joins the answers to the records."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from etl_defs.connectors.base import Source
from etl_defs.connectors.bisection import bisect_failures
from etl_defs.connectors.custom import function_name
from etl_defs.connectors.retries import with_retries, with_timeout
from etl_defs.contracts import Column, Schema, convert
from etl_defs.database import Database
from etl_defs.engine.context import StepContext
from etl_defs.engine.evaluation.python import results_beside
from etl_defs.engine.failures.queries import ERROR, ERROR_TYPE, Split, error_sql, failures_of
from etl_defs.engine.failures.raw import as_json
from etl_defs.engine.handle import Handle, check_files
from etl_defs.engine.validation import split_valid
from etl_defs.engine.validation.keys import complete, repeated_values
from etl_defs.errors import ConfigError, EtlError, ExtractError, TransformError
from etl_defs.nodes.options import check_at_least, check_returns, extended
from etl_defs.plan.matching import require, sources_of
from etl_defs.plan.step import ColumnSources, Step, passed_through
from etl_defs.sql import FAULTS, HIDDEN, ROW, Columns, Record, aliased, literal, names, nothing, quote, union_by_name

_FOUND = f"{HIDDEN}found"


@dataclass(frozen=True)
class Lookup(Step):
    operation = "lookup"
    kind = "lookup"

    using: Source | Callable[..., Mapping[Any, Any]]
    on: Mapping[str, str]
    returns: Schema
    miss: Literal["null", "fail"]
    batch_size: int
    timeout: float | None
    retries: int

    def __post_init__(self) -> None:
        if not isinstance(self.using, Source) and not callable(self.using):
            raise ConfigError(f"It needs a source or a function, not a {type(self.using).__name__}.")
        check_at_least(1, batch_size=self.batch_size)
        if not isinstance(self.using, Source):
            check_returns(self.using, "a dict of records by key")

    @property
    def purpose(self) -> str:
        return f"Looks up {', '.join(self.returns.types)} by {', '.join(self.on)}"

    @property
    def connector(self) -> Source | None:
        return self.using if isinstance(self.using, Source) else None

    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns:
        require(self.on, inputs[0])
        return extended(inputs[0], self.returns.types, "Rename it, or drop it before the lookup.")

    def column_sources(self, inputs: Sequence[Columns], output: Columns) -> ColumnSources:
        return passed_through(inputs)

    def behaviour(self) -> dict[str, Any]:
        function = {} if isinstance(self.using, Source) else {"function": function_name(self.using)}
        return {**function, "on": dict(self.on), "returns": self.returns.types, "miss": self.miss}

    def converted(self, inputs: Sequence[Columns]) -> Sequence[str]:
        return list(self.returns.types)

    def execute(self, context: StepContext, records: Handle) -> Handle:
        db = context.db
        self.shape(db, [records.columns])
        slots = {name: f"{HIDDEN}key_{position}" for position, name in enumerate(self.on)}
        distinct = aliased({slot: quote(name) for name, slot in slots.items()})
        keys = Handle.staged(
            db, f"SELECT DISTINCT {distinct} FROM ({records.query}) WHERE {complete(list(slots))} ORDER BY ALL"
        )
        miss = _miss({name: records.columns[name] for name in self.on}) if self.miss == "fail" else "NULL"
        joined = db.stage(
            f"SELECT * EXCLUDE ({names([ROW, ERROR, *slots.values()])}), "
            f"coalesce({ERROR}, if({_FOUND}, NULL, {miss})) AS {ERROR} "
            f"FROM (SELECT *, row_number() OVER () AS {ROW} FROM ({records.query})) "
            f"LEFT JOIN ({self._answers(context, keys)}) "
            f"ON {' AND '.join(f'{quote(name)} = {slot}' for name, slot in slots.items())} ORDER BY {ROW}"
        ).query
        context.failures.append(failures_of(records, ERROR, f"({joined}) WHERE {ERROR} IS NOT NULL"))
        count, found = db.row(f"SELECT count(*), count({_FOUND}) FROM ({joined}) WHERE {ERROR} IS NULL")
        context.outcome.unmatched = count - found
        passing = f"SELECT * EXCLUDE ({_FOUND}, {ERROR}) FROM ({joined}) WHERE {ERROR} IS NULL"
        return Handle.of(db, passing, count, proven=records.proven, schemaless=records.schemaless)

    def _answers(self, context: StepContext, keys: Handle) -> str:
        """One row for each key that is no miss: with its columns and `_FOUND`, or with an `ERROR`."""
        if isinstance(self.using, Source):
            given, refused = self._from_table(context, self.using, keys), list[str]()
        else:
            given, refused = self._from_function(context, self.using, keys)
        found, invalid = split_valid(context.db, given, replace(self.returns, unique_keys=(), closed=False))
        return union_by_name(
            [
                f"SELECT {names([*keys.hidden, *found.columns])}, true AS {_FOUND} FROM ({found.query})",
                nothing({ERROR: ERROR_TYPE}),
                *(f"SELECT {names(keys.hidden)}, {ERROR} FROM ({failures})" for failures in refused + invalid),
            ]
        )

    def _from_function(self, context: StepContext, function: Callable[..., Mapping[Any, Any]], keys: Handle) -> Split:
        def call(asked: list[Any]) -> object:
            with context.user_context.attempt() as own:
                return with_timeout(lambda: own.given_to(function)(asked), self.timeout)

        def ask(batch: list[Record]) -> list[Any]:
            asked = [tuple(key.values()) if len(key) > 1 else next(iter(key.values())) for key in batch]
            replies: list[tuple[range, object]] = []

            def attempt(part: range) -> None:
                replies.append((part, with_retries(lambda: call(asked[part.start : part.stop]), self.retries)))

            results: dict[int, Any] = dict(bisect_failures(range(len(asked)), attempt, EtlError))
            for part, reply in replies:
                if not isinstance(reply, Mapping):
                    raise ConfigError(
                        f"The function must return a dict of records by key, not a {type(reply).__name__}."
                    )
                results.update((row, reply.get(asked[row])) for row in part)
            return [results[row] for row in range(len(asked))]

        try:
            shown = dict(zip(keys.hidden, self.on, strict=True))
            return results_beside(
                context.db, keys, shown, ask, TransformError, "The lookup refused the key", self.batch_size
            )
        except TimeoutError as error:
            limits = f"timeout={self.timeout}, retries={self.retries}"
            raise ExtractError(f"The lookup's function timed out on every attempt ({limits}).") from error

    def _from_table(self, context: StepContext, source: Source, keys: Handle) -> Handle:
        db, types = context.db, context.db.columns(keys.query)
        key_columns = {
            slot: Column(name, types[slot]) for slot, name in zip(keys.hidden, self.on.values(), strict=True)
        }
        asked = f"SELECT {aliased({column.name: slot for slot, column in key_columns.items()})} FROM ({keys.query})"
        wanted = {column.name: column for column in (*key_columns.values(), *self.returns.columns)}
        table = Handle.extracted(db, source.fetch(context.user_context, list(wanted.values()), asked))
        if FAULTS in table.hidden:
            raise ExtractError("The lookup's table has malformed rows. Read it with a source to see which.")

        found = sources_of(
            Schema("of the lookup's key", tuple(key_columns.values())), table.columns, schemaless=table.schemaless
        )
        typed = {
            slot: convert(column, quote(name), table.columns[name], slot).value
            if (name := found.get(column.name))
            else "NULL"
            for slot, column in key_columns.items()
        }
        keyed = f"SELECT *, {aliased(typed)} FROM ({table.query})"
        answers = Handle.staged(
            db, f"FROM ({keyed}) SEMI JOIN ({keys.query}) USING ({names(keys.hidden)})", schemaless=table.schemaless
        )
        check_files([table])
        if repeated_values(db, answers.query, [keys.hidden]):
            raise ExtractError(f"The lookup's table repeats a key in {', '.join(self.on.values())}.")
        return answers


def _miss(key: Columns) -> str:
    summary = f"The lookup has nothing for the {' and '.join(map(quote, key))}"
    message = f"{literal(summary + ' ')} || {as_json(key)}"
    return error_sql(TransformError, literal(f"{'+'.join(key)}:miss"), message, literal(summary))
