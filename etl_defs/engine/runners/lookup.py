"""Lookups: each distinct key is asked for once, and the answers are joined to the records."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from etl_defs.connectors.base import Source
from etl_defs.connectors.narrowing import narrow
from etl_defs.connectors.patience import with_retries, with_timeout
from etl_defs.contracts import Column, Schema, convert
from etl_defs.engine.accounting import check_files
from etl_defs.engine.failures import ERROR, ERROR_TYPE, Split, error_sql, failures_of, united
from etl_defs.engine.functions import results_beside
from etl_defs.engine.handle import Handle
from etl_defs.engine.raw import as_json
from etl_defs.engine.validation import complete, has_repeats, split_valid
from etl_defs.engine.work import Work
from etl_defs.errors import ConfigError, EtlError, ExtractError, TransformError
from etl_defs.graph.fit import sources_of
from etl_defs.graph.steps import Lookup
from etl_defs.sql import FAULTS, HIDDEN, ROW, Columns, Record, aliased, literal, names, nothing, quote

_FOUND = f"{HIDDEN}found"


def look_up(work: Work, step: Lookup, records: Handle) -> Handle:
    db = work.db
    step.shape(db, [records.columns])
    slots = {name: f"{HIDDEN}key_{position}" for position, name in enumerate(step.on)}
    distinct = aliased({slot: quote(name) for name, slot in slots.items()})
    keys = Handle.staged(
        db, f"SELECT DISTINCT {distinct} FROM ({records.query}) WHERE {complete(list(slots))} ORDER BY ALL"
    )
    miss = _miss({name: records.columns[name] for name in step.on}) if step.miss == "fail" else "NULL"
    joined = db.stage(
        f"SELECT * EXCLUDE ({names([ROW, ERROR, *slots.values()])}), "
        f"coalesce({ERROR}, if({_FOUND}, NULL, {miss})) AS {ERROR} "
        f"FROM (SELECT *, row_number() OVER () AS {ROW} FROM ({records.query})) "
        f"LEFT JOIN ({_answers(work, step, keys)}) "
        f"ON {' AND '.join(f'{quote(name)} = {slot}' for name, slot in slots.items())} ORDER BY {ROW}"
    ).query
    work.failures.append(failures_of(records, ERROR, f"({joined}) WHERE {ERROR} IS NOT NULL"))
    count, found = db.row(f"SELECT count(*), count({_FOUND}) FROM ({joined}) WHERE {ERROR} IS NULL")
    work.outcome.unmatched = count - found
    passing = f"SELECT * EXCLUDE ({_FOUND}, {ERROR}) FROM ({joined}) WHERE {ERROR} IS NULL"
    return Handle.of(db, passing, count, proven=records.proven, loose=records.loose)


def _answers(work: Work, step: Lookup, keys: Handle) -> str:
    """One row for each key that is no miss: with its columns and `_FOUND`, or with an `ERROR`."""
    if isinstance(step.using, Source):
        given, refused = _from_table(work, step, step.using, keys), list[str]()
    else:
        given, refused = _from_function(work, step, work.ctx.given_to(step.using), keys)
    found, invalid = split_valid(work.db, given, replace(step.returns, unique_keys=(), closed=False))
    return united(
        [
            f"SELECT {names([*keys.hidden, *found.columns])}, true AS {_FOUND} FROM ({found.query})",
            nothing({ERROR: ERROR_TYPE}),
            *(f"SELECT {names(keys.hidden)}, {ERROR} FROM ({failures})" for failures in refused + invalid),
        ]
    )


def _from_function(work: Work, step: Lookup, function: Callable[..., Mapping[Any, Any]], keys: Handle) -> Split:
    def ask(batch: list[Record]) -> list[Any]:
        asked = [tuple(key.values()) if len(key) > 1 else next(iter(key.values())) for key in batch]
        replies: list[tuple[range, object]] = []

        def attempt(part: range) -> None:
            replies.append((part, _patiently(step, lambda: function(asked[part.start : part.stop]))))

        results: dict[int, Any] = dict(narrow(range(len(asked)), attempt, EtlError))
        for part, reply in replies:
            if not isinstance(reply, Mapping):
                raise ConfigError(f"The function must return a dict of records by key, not a {type(reply).__name__}.")
            results.update((row, reply.get(asked[row])) for row in part)
        return [results[row] for row in range(len(asked))]

    try:
        shown = dict(zip(keys.hidden, step.on, strict=True))
        return results_beside(work.db, keys, shown, ask, TransformError, "The lookup refused the key", step.batch_size)
    except TimeoutError as error:
        limits = f"timeout={step.timeout}, retries={step.retries}"
        raise ExtractError(f"The lookup's function timed out on every attempt ({limits}).") from error


def _patiently(step: Lookup, call: Callable[[], object]) -> object:
    return with_retries(lambda: with_timeout(call, step.timeout), step.retries)


def _from_table(work: Work, step: Lookup, source: Source, keys: Handle) -> Handle:
    db, types = work.db, work.db.columns(keys.query)
    key_columns = {slot: Column(name, types[slot]) for slot, name in zip(keys.hidden, step.on.values(), strict=True)}
    asked = f"SELECT {aliased({column.name: slot for slot, column in key_columns.items()})} FROM ({keys.query})"
    wanted = {column.name: column for column in (*key_columns.values(), *step.returns.columns)}
    table = Handle.extracted(db, source.fetch(work.ctx, list(wanted.values()), asked))
    if FAULTS in table.hidden:
        raise ExtractError("The lookup's table has malformed rows. Read it with a source to see which.")

    found = sources_of(Schema("of the lookup's key", tuple(key_columns.values())), table.columns, loose=table.loose)
    typed = {
        slot: convert(column, quote(name), table.columns[name], slot).value
        if (name := found.get(column.name))
        else "NULL"
        for slot, column in key_columns.items()
    }
    keyed = f"SELECT *, {aliased(typed)} FROM ({table.query})"
    answers = Handle.staged(
        db, f"FROM ({keyed}) SEMI JOIN ({keys.query}) USING ({names(keys.hidden)})", loose=table.loose
    )
    check_files([table])
    if has_repeats(db, answers, keys.hidden):
        raise ExtractError(f"The lookup's table repeats a key in {', '.join(step.on.values())}.")
    return answers


def _miss(key: Columns) -> str:
    summary = f"The lookup has nothing for the {' and '.join(map(quote, key))}"
    message = f"{literal(summary + ' ')} || {as_json(key)}"
    return error_sql(TransformError, literal(f"{'+'.join(key)}:miss"), message, literal(summary))
