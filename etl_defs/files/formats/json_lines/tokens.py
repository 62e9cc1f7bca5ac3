"""Finding the keys and values in a block of JSON Lines, in bulk.

Libraries that parse JSON in bulk turn numbers into doubles, or need to know every type beforehand. Here a regular
expression proves each line to be one object. In such text the quotes and braces alone tell where everything is.
"""

import json
from functools import cache

import numpy as np
import pyarrow as pa

from etl_defs.arrays import (
    Bytes,
    Mask,
    byte_set,
    bytes_at,
    matching,
    spanned,
    taken,
    unpacked,
    values_of,
    without_bytes,
)
from etl_defs.files import limits
from etl_defs.files.blocks import block_rows
from etl_defs.files.formats.json_lines.values import QUOTE, Objects, values_between

SPACE, _TAB, BACKSLASH, COLON, _OPEN, CLOSE = b" \t\\:{}"
_BESIDE_A_GAP = byte_set(b",:[]{} \t\r\n")
"""One of any two tokens in a row is punctuation."""
_DEEPEST = 7
"""The pattern doubles with each level of nesting."""
_WORTH_A_PATTERN = 64

_GAP = r"[ \t]*"
_END = r"[ \t\r\n]*\z"
_HEX = "[0-9a-fA-F]"
_UNIT = rf"[0-9a-ce-fA-CE-F]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
INSIDE_TEXT = rf'(?:[^"\\\x00-\x1f]|\\(?:["\\/bfnrt]|u(?:{_UNIT})))*'
_TEXT = f'"{INSIDE_TEXT}"'
SCALAR = rf"{_TEXT}|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?|true|false|null"


def proven(lines: pa.Array) -> Mask:
    """Which lines are one object that is not empty."""
    data = lines.view(pa.binary())
    is_proven = matching(data, _SHALLOW)
    rest = np.flatnonzero(~is_proven)
    if len(rest) >= _WORTH_A_PATTERN:
        others = taken(data, rest)
        is_proven[rest] = matching(others, _ORDER_OF_TOKENS) & matching(others, _nesting())
    return is_proven


def _listed(item: str) -> str:
    return f"(?:{item}{_GAP},{_GAP})*{item}{_GAP}"


def _object(value: str) -> str:
    return rf"\{{{_GAP}{_listed(f'{_TEXT}{_GAP}:{_GAP}(?:{value})')}\}}"


_EMPTY = rf"\[{_GAP}\]|\{{{_GAP}\}}"
FLAT = rf"{SCALAR}|{_EMPTY}|\[{_GAP}{_listed(f'(?:{SCALAR})')}\]|{_object(SCALAR)}"
_SHALLOW = rf"\A{_GAP}{_object(FLAT)}{_END}"
"""An object with one level of nesting. An exact pattern grows fourfold with each, so deeper lines must match two."""
_BRACKETED = rf"(?:[\[{{]{_GAP})*(?:{SCALAR}|{_EMPTY})(?:{_GAP}[\]}}])*"
_ORDER_OF_TOKENS = rf"\A{_GAP}(?:{_BRACKETED}{_GAP}[,:]{_GAP})+{_BRACKETED}{_END}"
"""Each token is sound, and one comma or colon stands between two values. It does not pair the brackets."""


@cache
def _nesting() -> str:
    """The brackets pair up, and there are keys in objects and nowhere else. It minds neither spelling nor commas."""
    text, gap = r'"(?:[^"\\]|\\.)*"', r"[ \t,]"
    value = scalar = rf"{text}|[-+.\w]+"
    for _ in range(_DEEPEST):
        value = rf"{scalar}|\[(?:{gap}|{value})*\]|\{{(?:{gap}|{text}{_GAP}:{_GAP}(?:{value}))*\}}"
    return rf"\A{_GAP}\{{(?:{gap}|{text}{_GAP}:{_GAP}(?:{value}))*\}}{_END}"


def objects_in(lines: pa.Array) -> Objects | None:
    """The lines that are one object, if any is."""
    is_held = proven(lines)
    if not is_held.any():
        return None
    lines = lines if is_held.all() else lines.filter(is_held)
    codes, offsets = unpacked(lines)
    is_space = codes == SPACE
    if _TAB in codes or np.any(is_space[:-1] & is_space[1:]):  # What follows can skip only one space.
        codes, offsets = unpacked(without_spaces(lines))
    quotes = np.flatnonzero(is_quote(codes))
    openings, following = quotes[::2], quotes[1::2] + 1
    after_text = codes.take(following)
    if SPACE in after_text:
        following += after_text == SPACE
        after_text = codes.take(following)
    is_key = after_text == COLON

    braces = np.flatnonzero((codes == _OPEN) | (codes == CLOSE))
    if len(braces) > 2 * len(lines):
        quotes_before = np.searchsorted(quotes, braces)
        is_outside = quotes_before & 1 == 0
        braces = braces[is_outside]
        depths = np.cumsum(np.where(codes.take(braces) == _OPEN, 1, -1))
        is_key &= np.repeat(depths[:-1] == 1, np.diff(quotes_before[is_outside]) // 2)
        closing_braces = braces[depths == 0]
    else:
        closing_braces = braces[1::2]

    keys = np.flatnonzero(is_key)
    openings, closings, starts = openings[keys], quotes[1::2][keys], following[keys] + 1
    firsts = np.searchsorted(openings, offsets)
    ends = np.roll(openings, -1) - 1
    ends[firsts[1:] - 1] = closing_braces
    ends -= codes.take(ends) == SPACE  # It is now at the comma or brace after the value.
    ends -= codes.take(ends - 1) == SPACE
    starts += codes.take(starts) == SPACE
    encoded = spanned(codes, openings + 1, closings).dictionary_encode()
    width, count = len(encoded.dictionary), len(lines)
    if width > limits.COLUMNS or count > 4 * block_rows(width):  # The table would be far larger than its text.
        return None

    objects = np.repeat(np.arange(count), np.diff(firsts))
    cells = values_of(encoded.indices, np.int32) * np.int64(count) + objects
    bounds = np.zeros((2, width * count), np.int32)
    bounds[0, cells], bounds[1, cells] = starts, ends
    is_kept = np.ones(count, bool)
    is_kept[objects[bounds[0].take(cells) != starts]] = False  # A key occurs twice.
    is_held[is_held] = is_kept
    values = [each.only(is_kept) for each in values_between(codes, *bounds.reshape(2, width, count))]
    return Objects(is_held, [json.loads(f'"{key}"') for key in encoded.dictionary.to_pylist()], values)


def without_spaces(values: pa.Array) -> pa.Array:
    """JSON with nothing between its tokens."""
    codes, offsets = unpacked(values)
    spaces = np.flatnonzero(codes <= SPACE)
    spaces = spaces[_BESIDE_A_GAP.take(bytes_at(codes, spaces - 1)) | _BESIDE_A_GAP.take(bytes_at(codes, spaces + 1))]
    if len(spaces):
        spaces = spaces[np.searchsorted(np.flatnonzero(is_quote(codes)), spaces) & 1 == 0]
    return without_bytes(codes, offsets, spaces) if len(spaces) else values


def is_quote(codes: Bytes) -> Mask:
    """Which bytes open or close a text."""
    quotes: Mask = codes == QUOTE
    backslashes = np.flatnonzero(codes == BACKSLASH)
    if len(backslashes):
        counted = np.arange(len(backslashes))
        run_starts = np.maximum.accumulate(np.where(np.diff(backslashes, prepend=-2) > 1, counted, 0))
        quotes[backslashes[(counted - run_starts) & 1 == 0] + 1] = False
    return quotes
