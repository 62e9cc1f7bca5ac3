"""Finds the rows that repeat a key. A key with a null in it matches nothing, as in SQL."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from etl_defs.arrays import array_of, values_of
from etl_defs.contracts import Check
from etl_defs.database import ROWS_SO_FAR, Database, Staged, numbered
from etl_defs.engine.failures.queries import error_sql, failures_of
from etl_defs.engine.failures.raw import as_json
from etl_defs.engine.handle import Handle
from etl_defs.engine.validation.checks import Checks, Mark, any_broken
from etl_defs.errors import EtlError
from etl_defs.spool import Spool
from etl_defs.sql import HIDDEN, POSITION, aliased, any_of, case, has_union, literal, names, quote
from etl_defs.sql.types import BIGINT, SqlType

Key = tuple[str, ...]

FIRST = f"{HIDDEN}first"
_REPEATS = f"{HIDDEN}repeats"
"""The number of the key that a record repeats, or null."""


def complete(key: Sequence[str]) -> str:
    """Whether no part of the key is null."""
    return " AND ".join(f"{quote(name)} IS NOT NULL" for name in key)


def repeated_values(db: Database, query: str, keys: Sequence[Key]) -> dict[Key, Staged]:
    """Each key that repeats in these rows, with the values that do."""
    found = {
        key: db.stage(f"SELECT {names(key)} FROM ({query}) WHERE {test} GROUP BY ALL HAVING count(*) > 1")
        for key, test in _may_repeat(db, query, keys).items()
    }
    return {key: values for key, values in found.items() if values.count}


def _may_repeat(db: Database, query: str, keys: Sequence[Key]) -> dict[Key, str]:
    """For each key that is not proven unique, a test that holds for the rows that share it, and hardly any others."""
    tests = {}
    for key in keys:
        values = f"SELECT {names(key)} FROM ({query}) WHERE {complete(key)}"
        # Running numbers prove that they are unique without a hash table, and other keys soon show that they are none.
        descents = f"SELECT ({names(key)}) <= lag(({names(key)})) OVER () AS descends FROM ({values})"
        if not db.rows(f"FROM ({descents}) WHERE descends LIMIT 1"):
            continue
        # A table of hashes is far smaller than one of the values, which are then compared only where a hash repeats.
        hashed = f"hash({names(key)})"
        hashes = db.stage(f"SELECT {hashed} FROM ({values}) GROUP BY 1 HAVING count(*) > 1")
        if hashes.count:
            tests[key] = f"{complete(key)} AND {hashed} IN ({hashes.query})"
    return tests


def duplicates(query: str, key: Key, repeated: Staged, order: str, place: str) -> str:
    """The rows that come after another with their key, in `order`. `FIRST` is the expression `place` of that other."""
    return f"""
        SELECT *, first_value({place}) OVER same AS {FIRST}
        FROM ({query}) SEMI JOIN ({repeated.query}) USING ({names(key)})
        WINDOW same AS (PARTITION BY {names(key)} ORDER BY {order}) QUALIFY row_number() OVER same > 1
    """


def repeating_positions(db: Database, rows: str, repeated: Mapping[Key, Staged]) -> str:
    """A record fails if an earlier one that passed has the same value in any of the keys.

    `rows` has the keys and `POSITION`. The result has that of each such record, and the number of its `key`.
    """
    if len(repeated) > 1:
        return _duplicates_by_any_key(db, rows, repeated)
    [(key, values)] = repeated.items()
    later = duplicates(f"SELECT {names(key)}, {POSITION} FROM ({rows})", key, values, POSITION, "NULL")
    return db.stage(f"SELECT {POSITION}, 0 AS key FROM ({later})").query


def unique_check(key: Mapping[str, SqlType], broken: str, values: Mapping[str, str] | None = None) -> Check:
    """`values` says where each of the key's columns is, if not under its name."""
    summary = f"An earlier record has the same {' and '.join(map(quote, key))}"
    return Check("+".join(key), "unique", broken, f"{literal(summary + ': ')} || {as_json(key, values)}", summary)


def duplicate_failures(
    db: Database, records: Handle, repeated: Mapping[Key, Staged], kind: type[EtlError]
) -> list[str]:
    """The records that repeat their one key."""
    [(key, values)] = repeated.items()
    later = duplicates(numbered(db, records.query), key, values, POSITION, "NULL")
    failing = db.stage(f"{later} ORDER BY {POSITION}")
    check = unique_check({name: records.columns[name] for name in key}, "true")
    error = error_sql(kind, literal(check.reason), check.message, literal(check.summary))
    return [failures_of(records, error, f"({failing.query})")]


def _duplicates_by_any_key(db: Database, rows: str, repeated: Mapping[Key, Staged]) -> str:
    """Whether a record passes depends on which earlier ones did, so those with a repeated value go one by one."""
    ids, joins = [], ""
    for number, (key, values) in enumerate(repeated.items()):
        ids.append(f"key{number}.{POSITION}")
        same = " AND ".join(f"own.{quote(name)} = key{number}.{quote(name)}" for name in key)
        joins += (
            f" LEFT JOIN (SELECT *, row_number() OVER () AS {POSITION} FROM ({values.query})) key{number} ON {same}"
        )
    involved = any_of(f"{id} IS NOT NULL" for id in ids)
    query = f"SELECT own.{POSITION}, [{', '.join(ids)}] FROM ({rows}) own {joins} WHERE {involved} ORDER BY 1"

    taken, spool = [bytearray(values.count + 1) for values in repeated.values()], Spool(db)
    for batch in db.batches(query):
        failed = {}
        for position, own in zip(*batch.to_pydict().values(), strict=True):
            claims = [(number, id) for number, id in enumerate(own) if id]
            conflict = next((number for number, id in claims if taken[number][id]), None)
            if conflict is None:
                for number, id in claims:
                    taken[number][id] = True
            else:
                failed[position] = conflict
        if failed:
            spool.add(pa.table({POSITION: list(failed), "key": list(failed.values())}))
    return spool.finish({POSITION: BIGINT, "key": BIGINT})


def with_unique_keys(db: Database, checks: Checks, keys: Sequence[Key], rows: str, is_sound: str) -> Checks:
    """Adds checks of a contract's unique keys. The keys alone are read beforehand, and only repeated ones cost more.

    `rows` must be all that the pass reads, in the same order. Those that are not sound take no key.
    """
    if not keys:
        return checks
    outputs = {name: checks.outputs[name] for key in keys for name in key}
    values = {typed: conversion.value for typed, conversion in checks.conversions.items()}
    converted = {name: values.get(output, output) for name, output in outputs.items()}
    if not (suspected := _may_repeat(db, f"SELECT {aliased(converted)} FROM ({rows})", keys)):
        return checks

    placed = numbered(db, rows)
    all_keys = f"SELECT {aliased(converted)}, {POSITION} FROM ({placed})"
    suspects = db.stage(f"SELECT {POSITION} FROM ({all_keys}) WHERE {any_of(suspected.values())}").query
    involved = db.stage(f"FROM ({placed}) WHERE {POSITION} IN ({suspects}) AND {is_sound}").query
    valid = f"FROM ({checks.converted(involved)}) WHERE NOT ({any_broken(checks.checks)})"
    valid_keys = db.stage(f"SELECT {aliased(outputs)}, {POSITION} FROM ({valid})").query
    if not (repeated := repeated_values(db, valid_keys, list(suspected))):
        return checks
    failed = repeating_positions(db, valid_keys, repeated)

    types = {column.name: column.sql_type for column in checks.columns}
    added = []
    for number, key in enumerate(repeated):
        own = {name: outputs[name] for name in key}
        added.append(unique_check({name: types[name] for name in key}, f"{_REPEATS} = {number}", own))
    return replace(checks, checks=[*checks.checks, *added], marks={_REPEATS: _mark(db, failed, len(repeated), rows)})


def _mark(db: Database, failed: str, keys: int, rows: str) -> Mark:
    """`_REPEATS`, from the result of `repeating_positions`."""
    # One more than the key's number. Pages that hold only zeros take no memory.
    repeats = np.zeros(db.value(f"SELECT coalesce(max({POSITION}), 0) FROM ({failed})") + 2, np.min_scalar_type(keys))
    for batch in db.batches(f"SELECT {POSITION}::BIGINT, key::BIGINT FROM ({failed})"):
        repeats[values_of(batch[0], np.int64)] = values_of(batch[1], np.int64) + 1

    def in_bulk(positions: pa.Array) -> pa.Array:
        found = repeats.take(values_of(positions, np.int64), mode="clip").astype(np.int32)
        return array_of(found - 1, found > 0)

    among = f"{ROWS_SO_FAR} IN (SELECT {POSITION} FROM ({failed}) WHERE key = "
    value = case({f"{among}{number})": str(number) for number in range(keys)})
    return Mark(value, in_bulk, shuffles=has_union(rows))  # A subquery keeps the order of one scan, but not of several.
