"""The columns of a block of JSON Lines, in bulk, with the same texts as `Keys` gives them one line at a time."""

import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.arrays import (
    Bytes,
    Mask,
    array_of,
    byte_set,
    bytes_at,
    has_byte,
    joined,
    places_in,
    texts_of,
    unpacked,
    without_bytes,
)
from etl_defs.contracts.model import Column
from etl_defs.files.formats.json_lines.objects import NULL, Keys, spell_json
from etl_defs.files.formats.json_lines.tokens import BACKSLASH, objects_in, without_spaces
from etl_defs.files.formats.json_lines.uniform import uniform_objects
from etl_defs.files.formats.json_lines.values import ABSENT, QUOTE, Values
from etl_defs.files.lines import Lines
from etl_defs.files.typed_cells import Number

_TRUE, _FALSE, _LIST, _OBJECT = b"tf[{"
_NUMBER = byte_set(b"-0123456789")
_ESCAPED_AS_ITSELF = byte_set(b'"/')
_ESCAPES = re.compile(r"\\\\|\\/|(?:\\u....)+")


class Parsed(NamedTuple):
    lines: Lines
    in_bulk: Mask
    """Which lines the columns hold. A new key's first line is not among them, so `Keys` meets it."""
    columns: dict[str, pa.Array]
    """By the identity of their key."""


def parse(lines: Lines, keys: Keys) -> Parsed:
    """Any thread may do this, for any block."""
    objects = uniform_objects(lines.array) or objects_in(lines.array)
    if not objects or not objects.is_held.any():
        return Parsed(lines, np.zeros(len(lines), bool), {})
    in_bulk = objects.is_held
    is_kept = np.ones(np.count_nonzero(in_bulk), bool)
    columns: dict[str, tuple[Column, Values]] = {}
    for key, values in zip(objects.keys, objects.values, strict=True):
        identity, column = keys.identify(key)
        if identity in columns:  # It is another spelling of the same key.
            earlier = columns[identity][1]
            is_kept &= (earlier.initials == ABSENT) | (values.initials == ABSENT)
            columns[identity] = column, earlier.or_else(values)
        else:
            columns[identity] = column, values

    met = {keys.identify(label)[0] for label in list(keys.labels)}
    for identity, (column, (_, initials)) in columns.items():
        if identity not in met:
            is_kept[np.argmax(initials != ABSENT)] = False
        if _respells_numbers(column):
            is_kept &= ~_NUMBER.take(initials)
        if column.delimiter:
            is_kept &= initials != _LIST
    in_bulk[in_bulk] = is_kept
    spelt = {identity: _spelt(*values.only(is_kept), column) for identity, (column, values) in columns.items()}
    return Parsed(lines, in_bulk, spelt)


def _respells_numbers(column: Column) -> bool:
    sample = Number("1.5")
    return spell_json(sample, column) != sample


def _spelt(values: pa.Array, initials: Bytes, column: Column) -> pa.Array:
    codes, offsets = unpacked(values)
    if has_byte(codes, b"\\"):
        is_escaped = np.zeros(len(values), bool)
        is_escaped[places_in(offsets, codes == BACKSLASH)] = True
        is_escaped &= initials == QUOTE
        values = _replaced(values, is_escaped, _unescaped)
    values = _replaced(values, (initials == _LIST) | (initials == _OBJECT), _compact)
    for initial, truth in ((_TRUE, True), (_FALSE, False)):
        word = spell_json(truth, column)
        if word != json.dumps(truth) and initial in initials:
            values = pc.if_else(initials == initial, pa.scalar(word or None, pa.string()), values)
    if column.fills_absent:
        values = pc.if_else(np.asarray(values.is_null()) & (initials != ABSENT), NULL, values)
    return values


def _replaced(values: pa.Array, which: Mask, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    if not which.any():
        return values
    if which.all():
        return function(values)
    mask = array_of(which)
    return pc.replace_with_mask(values, mask, function(values.filter(mask)))


def _unescaped(texts: pa.Array) -> pa.Array:
    codes, offsets = unpacked(texts)
    backslashes = np.flatnonzero(codes == BACKSLASH)
    if _ESCAPED_AS_ITSELF.take(bytes_at(codes, backslashes + 1)).all():
        return without_bytes(codes, offsets, backslashes)
    return texts_of(json.loads('["' + joined(texts, '","')[0].as_py() + '"]'))


def _compact(values: pa.Array) -> pa.Array:
    """Lists and objects without spaces between their tokens, and with no more escapes than they need."""
    values = without_spaces(values)
    if has_byte(unpacked(values)[0], b"\\"):
        text = _ESCAPES.sub(lambda match: _least_escaped(match[0]), joined(values, "\n")[0].as_py())
        values = pc.split_pattern(texts_of([text]), "\n").values
    return values


@lru_cache(4096)
def _least_escaped(escapes: str) -> str:
    return json.dumps(json.loads(f'"{escapes}"'), ensure_ascii=False)[1:-1]
