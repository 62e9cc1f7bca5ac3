"""Finding the values in JSON Lines that all have the same keys in the same order, as most programs write them.

A pattern that spells the keys out proves each line. The values then lie at known distances from the keys' colons,
which takes half the time of finding every token.
"""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from etl_defs.arrays import matching, unpacked
from etl_defs.files.formats.json_lines.objects import JSON_SPACE, pairs_of
from etl_defs.files.formats.json_lines.tokens import CLOSE, COLON, QUOTE, SCALAR, Pairs

_MOST_KEYS = 100
"""RE2 slows down sharply for a longer pattern."""
_SAMPLE = 32
_LEAST_SHARE = 0.95
"""The other lines are parsed one by one."""


def uniform_pairs(lines: pa.Array) -> Pairs | None:
    """Those of the lines that are like the first, if nearly all are."""
    first = lines[0].as_py().strip(JSON_SPACE)
    if not 0 < first.count('":') <= _MOST_KEYS:
        return None
    try:
        model = pairs_of(first)
    except (ValueError, RecursionError):
        return None
    space = " " if first.partition('":')[2].startswith(" ") else ""
    pattern, data = rf"\A ?{_pattern(model, space)}\r?\n?\z", lines.view(pa.binary())
    if matching(data[:_SAMPLE], pattern).mean() < _LEAST_SHARE**2:
        return None

    codes, offsets = unpacked(lines)
    colons = np.flatnonzero(codes == COLON)
    colons = colons[codes.take(colons - 1) == QUOTE]
    firsts = np.searchsorted(colons, offsets)
    outer = np.cumsum([0, *(1 + _count_keys(value) for _, value in model)])
    is_held = matching(data, pattern) & (np.diff(firsts) == outer[-1])  # A text may look like the end of a key.
    if is_held.mean() < _LEAST_SHARE:
        return None

    places = colons.take(firsts[:-1][is_held, None] + outer[:-1])
    keys = [_written(key) for key, _ in model]
    ends = np.empty_like(places)
    ends[:, :-1] = places[:, 1:] - np.array([len(f',{space}"{key}"'.encode()) for key in keys[1:]], np.int64)
    ends[:, -1] = offsets[1:][is_held] - 1
    for _ in "\r\n":
        ends[:, -1] -= codes.take(ends[:, -1]) != CLOSE
    return Pairs(is_held, codes, (places + len(f":{space}")).ravel(), ends.ravel(), pa.array(keys, pa.string()))


def _pattern(value: Any, space: str) -> str:
    if isinstance(value, tuple):
        pairs = (f'"{_literal(key)}":{space}{_pattern(each, space)}' for key, each in value)
        return rf"\{{{f',{space}'.join(pairs)}\}}"
    if isinstance(value, list):
        return rf"(?:null|\[(?:(?:{SCALAR})(?:,{space}(?:{SCALAR}))*)?\])"
    return f"(?:{SCALAR})"


def _count_keys(value: Any) -> int:
    return sum(1 + _count_keys(each) for _, each in value) if isinstance(value, tuple) else 0


def _written(key: str) -> str:
    return json.dumps(key, ensure_ascii=False)[1:-1]


def _literal(key: str) -> str:
    return "".join(rf"\x{byte:02x}" for byte in _written(key).encode())
