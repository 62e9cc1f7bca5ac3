"""Parsing JSON lines in bulk where they are flat and alike, as most programs write them."""

import json
import re
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

# Without escapes, and without a comma or space at its end, a text cannot hold what stands between two pairs.
_TEXT = r'"(?:[^"\\\x00-\x1f]*[^"\\\x00-\x1f, ])?"'
_VALUE = rf"(?:{_TEXT}|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?|null)"
_KEY = r"\w[\w .-]*"
_LONGEST = 100_000


@dataclass(frozen=True)
class FlatLines:
    """Lines with these keys in this order, whose values are plain texts, numbers or null."""

    keys: tuple[str, ...]
    space: str
    """What follows each colon and comma."""

    @classmethod
    def like(cls, line: str) -> Self | None:
        """The shape with the keys of this line."""
        try:
            keys = tuple(json.loads(line).keys()) if len(line) < _LONGEST else ()
        except (ValueError, RecursionError, AttributeError):
            return None
        if not keys or not all(re.fullmatch(_KEY, key) for key in keys):
            return None
        return cls(keys, " " if line.startswith(f'{{"{keys[0]}": ') else "")

    def parse(self, batch: list[str]) -> tuple[list[bool], list[pa.Array]]:
        """Which lines have this shape, and the columns of those."""
        labels = [f'{key}":{self.space}' for key in self.keys]
        between = f',{self.space}"'
        pattern = between.join(label.replace(".", r"\.") + _VALUE for label in labels)
        lines = pa.array(batch)
        flat = pc.match_substring_regex(lines, rf'\A\{{"{pattern}\}}\r?\n\z')
        flat = pc.and_(flat, pc.less(pc.binary_length(lines), _LONGEST))
        inner = pc.binary_slice(pc.ascii_rtrim(lines.filter(flat), "\r\n").view(pa.binary()), 2, -1)
        pairs = pc.split_pattern(inner, between)
        columns = []
        for position, label in enumerate(labels):
            values = pc.binary_replace_slice(pc.list_element(pairs, position), 0, len(label.encode()), "")
            texts = values.view(pa.string())
            columns.append(pc.ascii_trim(pc.if_else(pc.equal(texts, "null"), "", texts), '"'))
        return flat.to_pylist(), columns
