"""Finding the values in JSON Lines that all have the same keys in the same order, as most programs write them.

The values then lie at known distances from the keys' colons. A line is proven if the text between them is that of
one sample line, and each is a value by itself. That takes a third of the time of finding every token.
"""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.arrays import (
    Bytes,
    Mask,
    Positions,
    flags_of,
    has_byte,
    joined,
    matching,
    places_in,
    spanned,
    taken,
    texts_of,
    unpacked,
)
from etl_defs.files.formats.json_lines.objects import JSON_SPACE, pairs_of
from etl_defs.files.formats.json_lines.tokens import BACKSLASH, CLOSE, COLON, FLAT, INSIDE_TEXT, SPACE, proven
from etl_defs.files.formats.json_lines.values import NULL, QUOTE, Objects, Values, values_between

_LEAST_SHARE = 0.95
"""The other lines are parsed one by one."""
_ZERO, _FALSE, _OPEN = b"0f{"
_NULL = b"null"
_TRUTHS = texts_of(["true", "false"])


def uniform_objects(lines: pa.Array) -> Objects | None:
    """The lines that are like the middle one, if nearly all are."""
    sample = lines[len(lines) // 2].as_py()
    try:
        model = pairs_of(sample.strip(JSON_SPACE))
    except (ValueError, RecursionError):
        return None
    keys = [key for key, _ in model]
    if not keys or len(set(keys)) < len(keys):
        return None
    space = " " if sample.partition('":')[2].startswith(" ") else ""
    leads = [sample[: sample.index("{") + 1], *[f",{space}"] * len(keys[1:])]
    labels = [f"{lead}{json.dumps(key, ensure_ascii=False)}:{space}" for lead, key in zip(leads, keys, strict=True)]
    before = [label.encode(errors="surrogatepass") for label in labels]

    codes, offsets = unpacked(lines)
    quotes = np.flatnonzero((codes[:-1] == QUOTE) & (codes[1:] == COLON))
    firsts = np.searchsorted(quotes, offsets)
    outer = np.cumsum([0, *(1 + _count_keys(value) for _, value in model)])
    is_held: Mask = np.diff(firsts) == outer[-1]  # A text may look like the end of a key.
    if is_held.mean() < _LEAST_SHARE:
        return None

    starts = quotes.astype(np.int32).take(outer[:-1, None] + firsts[:-1][is_held]) + np.int32(len(f'":{space}'))
    bounds = starts - np.array(list(map(len, before)), np.int32)[:, None]
    braces = offsets[1:][is_held] - 1
    for line_end in b"\n\r":
        braces -= codes.take(braces) == line_end
    ends = np.vstack([bounds[1:], braces])
    is_whole = (bounds[0] == offsets[:-1][is_held]) & (codes.take(braces) == CLOSE) & (starts < ends).all(axis=0)
    if not is_whole.all():
        is_held[is_held] = is_whole
        bounds, starts, ends = bounds[:, is_whole], starts[:, is_whole], ends[:, is_whole]
    is_proven = _spell(b"".join(before), codes, bounds.T, starts.T)
    if np.count_nonzero(is_proven) < _LEAST_SHARE * len(lines):
        return None

    values = values_between(codes, starts, ends)
    for each, start, end in zip(values, starts, ends, strict=True):
        is_proven &= _are_sound(each, codes, start, end)
    if np.count_nonzero(is_proven) < _LEAST_SHARE * len(lines):
        return None
    is_held[is_held] = is_proven
    return Objects(is_held, keys, [each.only(is_proven) for each in values])


def _spell(text: bytes, codes: Bytes, starts: Positions, ends: Positions) -> Mask:
    """For each row of places, whether the bytes between them are this text. They must be as many."""
    found = unpacked(spanned(codes, starts.ravel(), ends.ravel()))[0]
    are_same = found.reshape(-1, len(text)) == np.frombuffer(text, np.uint8)
    return np.ones(len(starts), bool) if are_same.all() else np.asarray(are_same.all(axis=1))


def _are_sound(values: Values, codes: Bytes, starts: Positions, ends: Positions) -> Mask:
    """Whether each is one value of JSON. Only the few that no quicker test proves meet a regular expression."""
    texts, initials = values
    lengths = ends - starts
    is_text, is_null = initials == QUOTE, initials == NULL
    is_sound: Mask = is_text & (lengths > 1)
    if is_text.any():
        is_sound &= codes.take(ends - 1) == QUOTE
        inside, offsets = unpacked(texts)
        if has_byte(inside, b'"') or has_byte(inside, b"\\") or inside.min(initial=SPACE) < SPACE:
            escaped = places_in(offsets, (inside < SPACE) | (inside == QUOTE) | (inside == BACKSLASH))
            is_sound[escaped] &= _matching(texts, escaped, INSIDE_TEXT)
    if is_null.any():
        rows = np.flatnonzero(is_null & (lengths == len(_NULL)))
        is_sound[rows] = _spell(_NULL, codes, starts[rows], ends[rows])
    is_open = ~(is_text | is_null)
    if is_open.any():
        is_sound |= is_open & flags_of(pc.ascii_is_decimal(texts)) & ((initials != _ZERO) | (lengths == 1))
    if (is_open & (initials >= _FALSE)).any():
        is_sound |= is_open & flags_of(pc.is_in(texts, _TRUTHS))
    others = np.flatnonzero(is_open & ~is_sound)
    is_sound[others] = _matching(texts, others, FLAT)
    if len(deeper := others[~is_sound[others]]):
        is_sound[deeper] = proven(taken(texts, deeper)) & (initials[deeper] == _OPEN)
    return is_sound


def _matching(texts: pa.Array, rows: Positions, pattern: str) -> Mask:
    if not len(rows):
        return np.zeros(0, bool)
    chosen = texts if len(rows) == len(texts) else taken(texts, rows)
    # One search through all of them is quicker than one for each. No value holds a line end, and no pattern takes one.
    if matching(joined(chosen, "\n").view(pa.binary()), rf"\A(?:(?:{pattern})(?:\n|\z))+\z")[0]:
        return np.ones(len(rows), bool)
    return matching(chosen.view(pa.binary()), rf"\A(?:{pattern})\z")


def _count_keys(value: Any) -> int:
    return sum(1 + _count_keys(each) for _, each in value) if isinstance(value, tuple) else 0
