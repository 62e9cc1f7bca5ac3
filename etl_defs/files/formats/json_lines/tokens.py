"""Finding the keys and values in a block of JSON Lines, in bulk.

Libraries that parse JSON in bulk turn numbers into doubles, or need to know every type beforehand. Here a regular
expression proves each line to be one object. In such text the quotes and braces alone tell where everything is.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from etl_defs.files.arrays import Bytes, Mask, Positions, matching, spanned, unpacked

SPACE, QUOTE, BACKSLASH, _COLON, _OPEN, _CLOSE = b' "\\:{}'
_DEPTHS = (1, 2, 4)
"""The levels of nesting that are tried in turn. The pattern grows fourfold with each."""
_WORTH_A_PATTERN = 64

_HEX = "[0-9a-fA-F]"
_UNIT = rf"[0-9a-ce-fA-CE-F]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
_TEXT = rf'"(?:[^"\\\x00-\x1f]|\\(?:["\\/bfnrt]|u(?:{_UNIT})))*"'
_SCALAR = rf"{_TEXT}|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?|true|false|null"


class Pairs(NamedTuple):
    """The outermost keys and values of some objects, in the order of the text."""

    codes: Bytes
    counts: Positions
    """How many pairs each object has."""
    keys: pa.Array
    """As they are written, without their quotes."""
    starts: Positions
    ends: Positions
    """Where each value starts and ends in `codes`."""


def proven(lines: pa.Array) -> Mask:
    """Which lines are one object that is not empty, with at most one space between two tokens."""
    data = lines.view(pa.binary())
    is_proven = matching(data, _line(_DEPTHS[0]))
    for depth in _DEPTHS[1:]:
        rest = np.flatnonzero(~is_proven)
        if len(rest) >= _WORTH_A_PATTERN:
            is_proven[rest] = matching(data.take(rest), _line(depth))
    return is_proven


@cache
def _line(depth: int) -> str:
    value = f"(?:{_SCALAR})"
    for _ in range(depth):
        value = rf"(?:{_SCALAR}|\[ ?(?:{_listed(value)})?\]|\{{ ?(?:{_listed(_pair(value))})?\}})"
    return rf"\A\{{ ?{_listed(_pair(value))}\}}[ \t\r\n]*\z"


def _pair(value: str) -> str:
    return f"{_TEXT} ?: ?{value}"


def _listed(item: str) -> str:
    return f"(?:{item} ?, ?)*{item} ?"


def pairs_in(lines: pa.Array) -> Pairs:
    """Of lines that are `proven`."""
    codes, offsets = unpacked(lines)
    quotes = np.flatnonzero(is_quote(codes)).astype(np.int32)
    openings, following = quotes[::2], quotes[1::2] + 1
    after_text = codes.take(following)
    if SPACE in after_text:
        following += after_text == SPACE
        after_text = codes.take(following)
    is_key = after_text == _COLON

    braces = np.flatnonzero((codes == _OPEN) | (codes == _CLOSE))
    if len(braces) > 2 * len(lines):
        quotes_before = np.searchsorted(quotes, braces.astype(np.int32))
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
    return Pairs(codes, np.diff(firsts), spanned(codes, openings + 1, closings), starts, ends)


def is_quote(codes: Bytes) -> Mask:
    """Which bytes open or close a text."""
    quotes: Mask = codes == QUOTE
    backslashes = np.flatnonzero(codes == BACKSLASH)
    if len(backslashes):
        counted = np.arange(len(backslashes))
        run_starts = np.maximum.accumulate(np.where(np.diff(backslashes, prepend=-2) > 1, counted, 0))
        quotes[backslashes[(counted - run_starts) & 1 == 0] + 1] = False
    return quotes
