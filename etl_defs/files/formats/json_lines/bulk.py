"""The columns of a block of JSON Lines, in bulk, with the same texts as `Keys` gives them one line at a time."""

import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.contracts.model import Column
from etl_defs.files import limits
from etl_defs.arrays import Bytes, Mask, byte_set, spans, unpacked
from etl_defs.files.blocks import block_rows
from etl_defs.files.formats.json_lines.objects import NULL, Keys, has_default, spell_json
from etl_defs.files.formats.json_lines.tokens import (
    BACKSLASH,
    QUOTE,
    pairs_in,
    without_spaces,
)
from etl_defs.files.formats.json_lines.uniform import uniform_pairs
from etl_defs.files.lines import Lines
from etl_defs.files.typed_cells import Number

_NULL, _TRUE, _FALSE, _LIST, _OBJECT = b"ntf[{"
_NUMBER = byte_set(b"-0123456789")
_ABSENT = 1
"""An index at which `spans` has null."""
_ESCAPES = re.compile(r"\\\\|\\/|(?:\\u....)+")


class Parsed(NamedTuple):
    lines: Lines
    in_bulk: Mask
    """Which lines the columns hold. A new key's first line is not among them, so `Keys` meets it."""
    columns: dict[str, pa.Array]
    """By the identity of their key."""


def parse(lines: Lines, keys: Keys) -> Parsed:
    """Any thread may do this, for any block."""
    nothing = Parsed(lines, np.zeros(len(lines), bool), {})
    pairs = uniform_pairs(lines.array) or pairs_in(lines.array)
    if not pairs:
        return nothing
    in_bulk, count = pairs.is_held, int(np.count_nonzero(pairs.is_held))
    # Past this, the table would be far larger than its text.
    if len(pairs.keys) > limits.COLUMNS or count > 4 * block_rows(len(pairs.keys)):
        return nothing
    identified = [keys.identify(key) for key in _unescaped(pairs.keys).to_pylist()]
    columns = dict(identified)
    numbers = {identity: number for number, identity in enumerate(columns)}
    targets = np.array([numbers[identity] for identity, _ in identified])

    # For each column and object, the index of its value among the spans.
    indices = np.arange(0, 2 * len(pairs.starts), 2, dtype=np.int32)
    is_kept = np.ones(count, bool)
    if pairs.key_numbers is None or pairs.counts is None:
        if len(columns) < len(pairs.keys):  # Every line has a key twice.
            return nothing
        grid = indices.reshape(count, -1).T
    else:
        objects = np.repeat(np.arange(count), pairs.counts)
        cells = targets.take(pairs.key_numbers) * count + objects
        grid = np.full((len(columns), count), _ABSENT, np.int32)
        grid.ravel()[cells] = indices
        is_kept[objects[grid.ravel().take(cells) != indices]] = False  # A key occurs twice.
    met = {keys.identify(label)[0] for label in list(keys.labels)}
    is_new = [identity not in met for identity in columns]
    is_kept[np.argmax(grid[is_new] != _ABSENT, axis=1)] = False

    initials = np.zeros(2 * len(indices), np.uint8)
    initials[::2] = first_bytes = pairs.codes.take(pairs.starts)
    for column, places in zip(columns.values(), grid, strict=True):
        if _respells_numbers(column):
            is_kept &= ~_NUMBER.take(initials.take(places))
        if column.delimiter:
            is_kept &= initials.take(places) != _LIST
    is_text = first_bytes == QUOTE
    starts, ends = pairs.starts + is_text, pairs.ends - is_text
    values = spans(pairs.codes, starts, ends, (starts < ends) & (first_bytes != _NULL))

    in_bulk[in_bulk] = is_kept
    kept = slice(None) if is_kept.all() else np.flatnonzero(is_kept)
    spelt = {}
    for (identity, column), all_places in zip(columns.items(), grid, strict=True):
        places = np.ascontiguousarray(all_places[kept])
        spelt[identity] = _spelt(values.take(places), initials.take(places), column)
    return Parsed(lines, in_bulk, spelt)


def _respells_numbers(column: Column) -> bool:
    sample = Number("1.5")
    return spell_json(sample, column) != sample


def _spelt(values: pa.Array, initials: Bytes, column: Column) -> pa.Array:
    """`initials` has the first byte of each value as it is written, or 0 where the key is absent."""
    codes, offsets = unpacked(values)
    backslashes = np.flatnonzero(codes == BACKSLASH)
    if len(backslashes):
        is_escaped = np.zeros(len(values), bool)
        is_escaped[np.searchsorted(offsets, backslashes, "right") - 1] = True
        is_escaped &= initials == QUOTE
        values = _replaced(values, is_escaped, _unescaped)
    values = _replaced(values, (initials == _LIST) | (initials == _OBJECT), _compact)
    for initial, truth in ((_TRUE, True), (_FALSE, False)):
        word = spell_json(truth, column)
        if word != json.dumps(truth) and initial in initials:
            values = pc.if_else(initials == initial, pa.scalar(word or None, pa.string()), values)
    if has_default(column):
        values = pc.if_else(np.asarray(values.is_null()) & (initials != 0), NULL, values)
    return values


def _replaced(values: pa.Array, which: Mask, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    if not which.any():
        return values
    if which.all():
        return function(values)
    mask = pa.array(which)
    return pc.replace_with_mask(values, mask, function(values.filter(mask)))


def _unescaped(texts: pa.Array) -> pa.Array:
    return pa.array(json.loads('["' + _joined(texts, '","') + '"]'), pa.string())


def _compact(values: pa.Array) -> pa.Array:
    """Lists and objects without spaces between their tokens, and with no more escapes than they need."""
    values = without_spaces(values)
    if BACKSLASH in unpacked(values)[0]:
        text = _ESCAPES.sub(lambda match: _least_escaped(match[0]), _joined(values, "\n"))
        values = pc.split_pattern(pa.array([text], pa.string()), "\n").values
    return values


@lru_cache(4096)
def _least_escaped(escapes: str) -> str:
    return json.dumps(json.loads(f'"{escapes}"'), ensure_ascii=False)[1:-1]


def _joined(texts: pa.Array, separator: str) -> str:
    whole = pa.ListArray.from_arrays(pa.array([0, len(texts)], pa.int32()), texts)
    return str(pc.binary_join(whole, separator)[0].as_py())
