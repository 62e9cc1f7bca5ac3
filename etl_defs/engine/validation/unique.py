"""Makes checks of a contract's unique keys. The keys alone are read beforehand, and only repeated ones cost more."""

from collections.abc import Sequence
from dataclasses import replace

from etl_defs.database import Database
from etl_defs.engine.validation.checks import Checks, any_broken
from etl_defs.engine.validation.keys import POSITION, Key, repeated_values, repeating_positions, unique_check
from etl_defs.sql import HIDDEN, aliased, any_of, names
from etl_defs.sql.expressions import case

_REPEATS = f"{HIDDEN}repeats"
"""The number of the key that a record repeats, or null."""
_NUMBER = "row_number() OVER ()"


def with_unique_keys(db: Database, checks: Checks, keys: Sequence[Key], rows: str, is_sound: str) -> Checks:
    """`rows` must be all that the pass reads, in the same order. Those that are not sound take no key."""
    if not keys:
        return checks
    outputs = {name: checks.outputs[name] for key in keys for name in key}
    values = {typed: conversion.value for typed, conversion in checks.conversions.items()}
    converted = {name: values.get(output, output) for name, output in outputs.items()}
    if not (repeated := repeated_values(db, f"SELECT {aliased(converted)} FROM ({rows})", keys)):
        return checks

    # Hashes only pick the few rows that are worth converting. Their keys are then compared by value.
    is_involved = any_of(
        f"hash({', '.join(converted[name] for name in key)}) IN (SELECT hash({names(key)}) FROM ({found.query}))"
        for key, found in repeated.items()
    )
    numbered = f"SELECT *, {_NUMBER} AS {POSITION} FROM ({rows})"
    involved = db.stage(f"FROM ({numbered}) WHERE {is_sound} AND ({is_involved})").query
    valid = f"FROM ({checks.converted(involved)}) WHERE NOT ({any_broken(checks.checks)})"
    failed = repeating_positions(db, db.stage(f"SELECT {aliased(outputs)}, {POSITION} FROM ({valid})").query, repeated)

    types = {column.name: column.sql_type for column in checks.columns}
    mark, added = {}, []
    for number, key in enumerate(repeated):
        mark[f"{_NUMBER} IN (SELECT {POSITION} FROM ({failed}) WHERE key = {number})"] = str(number)
        own = {name: outputs[name] for name in key}
        added.append(unique_check({name: types[name] for name in key}, f"{_REPEATS} = {number}", own))
    return replace(checks, checks=[*checks.checks, *added], marks={_REPEATS: case(mark)})
