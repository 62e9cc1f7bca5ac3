"""Finding the values in JSON Lines that all have the same keys in the same order, as most programs write them.

The values then lie at known distances from the keys' colons. A line is proven if the text between them is that of
the first line, and each is a value by itself. That takes a third of the time of finding every token.
"""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.arrays import Bytes, Mask, Positions, bytes_at, flags_of, matching, places_in, taken, unpacked, windows
from etl_defs.files.formats.json_lines.objects import JSON_SPACE, pairs_of
from etl_defs.files.formats.json_lines.tokens import BACKSLASH, CLOSE, COLON, FLAT, INSIDE_TEXT, SPACE
from etl_defs.files.formats.json_lines.values import NULL, QUOTE, Objects, Values

_LEAST_SHARE = 0.95
"""The other lines are parsed one by one."""
_ZERO = ord("0")
_WORDS = {word[0]: word for word in (b"null", b"true", b"false")}


def uniform_objects(lines: pa.Array) -> Objects | None:
    """The lines that are like the first, if nearly all are."""
    first = lines[0].as_py()
    try:
        model = pairs_of(first.strip(JSON_SPACE))
    except (ValueError, RecursionError):
        return None
    keys = [key for key, _ in model]
    if not keys or len(set(keys)) < len(keys):
        return None
    space = " " if first.partition('":')[2].startswith(" ") else ""
    leads = [first[: first.index("{") + 1], *[f",{space}"] * len(keys[1:])]
    labels = [f"{lead}{json.dumps(key, ensure_ascii=False)}:{space}" for lead, key in zip(leads, keys, strict=True)]
    before = [label.encode(errors="surrogatepass") for label in labels]

    codes, offsets = unpacked(lines)
    colons = np.flatnonzero(codes == COLON).astype(np.int32)
    colons = colons[codes.take(colons - 1) == QUOTE]
    firsts = np.searchsorted(colons, offsets)
    outer = np.cumsum([0, *(1 + _count_keys(value) for _, value in model)])
    is_held: Mask = np.diff(firsts) == outer[-1]  # A text may look like the end of a key.
    if is_held.mean() < _LEAST_SHARE:
        return None

    starts = colons.take(outer[:-1, None] + firsts[:-1][is_held]) + np.int32(len(f":{space}"))
    bounds = starts - np.array([[len(text)] for text in before], np.int32)
    braces = offsets[1:][is_held] - 1
    for line_end in b"\n\r":
        braces -= codes.take(braces) == line_end
    is_proven = (bounds[0] == offsets[:-1][is_held]) & (codes.take(braces) == CLOSE)

    values = []
    for text, bound, start, end in zip(before, bounds, starts, [*bounds[1:], braces], strict=True):
        is_proven &= (start < end) & _stands_at(text, codes, bound)
        values.append(Values.between(codes, start, np.maximum(start, end)))
        is_proven &= _are_sound(values[-1], codes, start, end)
        if np.count_nonzero(is_proven) < _LEAST_SHARE * len(lines):
            return None
    is_held[is_held] = is_proven
    return Objects(is_held, keys, [each.only(is_proven) for each in values])


def _stands_at(text: bytes, codes: Bytes, places: Positions) -> Mask:
    is_inside: Mask = (places >= 0) & (places <= len(codes) - len(text))
    if not is_inside.any():
        return is_inside
    found = windows(codes, places * is_inside, len(text))
    if found.tobytes() == text * len(places):
        return is_inside
    return is_inside & (found == np.frombuffer(text, np.uint8)).all(axis=1)


def _are_sound(values: Values, codes: Bytes, starts: Positions, ends: Positions) -> Mask:
    """Whether each is one value of JSON. Only the few that no quicker test proves meet a regular expression."""
    texts, initials = values
    is_text = initials == QUOTE
    is_sound = is_text & (ends - starts > 1) & (bytes_at(codes, ends - 1) == QUOTE)
    if is_text.any():
        inside, offsets = unpacked(texts)
        escaped = places_in(offsets, (inside < SPACE) | (inside == QUOTE) | (inside == BACKSLASH))
        is_sound[escaped] &= _matching(texts, escaped, INSIDE_TEXT)
    for initial, word in _WORDS.items():
        rows = np.flatnonzero(initials == initial)
        is_sound[rows] = (ends[rows] - starts[rows] == len(word)) & _stands_at(word, codes, starts[rows])
    is_open = ~(is_sound | is_text) & (initials != NULL) & (starts < ends)
    if is_open.any():
        is_sound |= is_open & flags_of(pc.ascii_is_decimal(texts)) & ((initials != _ZERO) | (ends - starts == 1))
        others = np.flatnonzero(is_open & ~is_sound)
        is_sound[others] = _matching(texts, others, FLAT)
    return is_sound


def _matching(texts: pa.Array, rows: Positions, pattern: str) -> Mask:
    if not len(rows):
        return np.zeros(0, bool)
    chosen = texts if len(rows) == len(texts) else taken(texts, rows)
    return matching(chosen.view(pa.binary()), rf"\A(?:{pattern})\z")


def _count_keys(value: Any) -> int:
    return sum(1 + _count_keys(each) for _, each in value) if isinstance(value, tuple) else 0
