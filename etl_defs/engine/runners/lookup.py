"""Lookups: each distinct key is asked for once, and the answers are joined to the records."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from etl_defs.connectors.base import Source
from etl_defs.connectors.narrowing import narrow
from etl_defs.connectors.patience import with_retries, with_timeout
from etl_defs.contracts import Column, Schema, convert
from etl_defs.engine.accounting import check_files
from etl_defs.engine.failures import ERROR, Split, error_array, error_sql, failures_of
from etl_defs.engine.functions import beside
from etl_defs.engine.handle import Handle
from etl_defs.engine.raw import as_json
from etl_defs.engine.validation import complete, has_repeats, split_valid
from etl_defs.engine.work import Work
from etl_defs.errors import EtlError, ExtractError, TransformError
from etl_defs.graph.fit import sources_of
from etl_defs.graph.steps import Lookup
from etl_defs.spool import Spool, as_record, table_of
from etl_defs.sql import FAULTS, HIDDEN, aliased, literal, names, quote

_FOUND = f"{HIDDEN}found"


def look_up(work: Work, step: Lookup, records: Handle) -> Handle:
    db = work.db
    step.shape(db, [records.columns])
    slots = {name: f"{HIDDEN}key_{position}" for position, name in enumerate(step.on)}
    distinct = aliased({slot: quote(name) for name, slot in slots.items()})
    keys = Handle.staged(
        db, f"SELECT DISTINCT {distinct} FROM ({records.query}) WHERE {complete(list(slots))} ORDER BY ALL"
    )
    if isinstance(step.using, Source):
        given, refused = _from_table(work, step, step.using, keys)
    else:
        given, refused = _from_function(work, step, work.ctx.given_to(step.using), keys)
    answers, invalid = split_valid(db, given, replace(step.returns, unique_keys=(), closed=False))

    by_key = " UNION ALL BY NAME ".join(
        [
            f"(SELECT {names([*keys.hidden, *answers.columns])}, true AS {_FOUND} FROM ({answers.query}))",
            f"(SELECT {_miss(step, {})} AS {ERROR} WHERE false)",
            *(f"(SELECT {names(keys.hidden)}, {ERROR} FROM ({failures}))" for failures in refused + invalid),
        ]
    )
    condition = " AND ".join(f"l.{quote(name)} = r.{slot}" for name, slot in slots.items())
    miss = _miss(step, {name: records.columns[name] for name in step.on}) if step.miss == "fail" else "NULL"
    joined = db.stage(
        f"SELECT l.*, {names(answers.columns)}, {_FOUND}, coalesce({ERROR}, if({_FOUND}, NULL, {miss})) AS {ERROR} "
        f"FROM ({records.query}) l LEFT JOIN ({by_key}) r ON {condition}"
    ).query
    work.failures.append(failures_of(records, ERROR, f"({joined}) WHERE {ERROR} IS NOT NULL"))
    count, found = db.row(f"SELECT count(*), count({_FOUND}) FROM ({joined}) WHERE {ERROR} IS NULL")
    work.outcome.unmatched = count - found
    passing = f"SELECT * EXCLUDE ({_FOUND}, {ERROR}) FROM ({joined}) WHERE {ERROR} IS NULL"
    return Handle.of(db, passing, count, proven=records.proven, loose=records.loose)


def _from_function(work: Work, step: Lookup, function: Callable[..., Mapping[Any, Any]], keys: Handle) -> Split:
    answered, refused = Spool(work.db), Spool(work.db)

    def ask(batch: pa.Table) -> None:
        rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
        asked = [key if len(key) > 1 else key[0] for key in rows]
        results: dict[int, Any] = {}

        def attempt(part: range) -> None:
            some = asked[part.start : part.stop]
            given = with_retries(lambda: with_timeout(lambda: function(list(some)), step.timeout), step.retries)
            results.update((row, given.get(asked[row])) for row in part)

        results.update(list(narrow(range(len(asked)), attempt, EtlError)))
        if errors := {row: result for row, result in results.items() if isinstance(result, EtlError)}:
            column = error_array(list(errors.values()), TransformError, "The lookup refused the key")
            refused.add(batch.take(list(errors)).append_column(ERROR, column))
        if found := {row: as_record(r) for row, r in results.items() if r is not None and row not in errors}:
            answered.add(beside(table_of(list(found.values())), batch.take(list(found))))

    for batch in work.db.batches(keys.query, step.batch_size):
        ask(pa.table(batch))
    answers = Handle.of(work.db, answered.finish(work.db.columns(keys.query)), answered.count, loose=True)
    return Split(answers, [refused.finish()] if refused.count else [])


def _from_table(work: Work, step: Lookup, source: Source, keys: Handle) -> Split:
    db, types = work.db, work.db.columns(keys.query)
    key_columns = {slot: Column(name, types[slot]) for slot, name in zip(keys.hidden, step.on.values(), strict=True)}
    asked = f"SELECT {aliased({column.name: slot for slot, column in key_columns.items()})} FROM ({keys.query})"
    wanted = {column.name: column for column in (*key_columns.values(), *step.returns.columns)}
    extract = source.fetch(work.ctx, list(wanted.values()), asked)
    table = Handle.of(db, extract.query, extract.count, loose=extract.loose, fingerprints=dict(extract.fingerprints))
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
    return Split(answers, [])


def _miss(step: Lookup, key: dict[str, str]) -> str:
    summary = f"The lookup has nothing for the {' and '.join(map(quote, step.on))}"
    message = f"{literal(summary + ' ')} || {as_json(key)}"
    return error_sql(TransformError, literal(f"{'+'.join(step.on)}:miss"), message, literal(summary))
