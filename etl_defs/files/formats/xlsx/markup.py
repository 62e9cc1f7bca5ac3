"""Taking the plainly written rows, or texts, out of a workbook's XML before the XML parser sees it.

A regular expression proves an element to be plain. In it every `<` starts a tag, so NumPy can find its parts in bulk.
The parser gets all the rest, which is still a whole document.
"""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.arrays import Bytes, Mask, Positions, array_of, has_byte, is_utf8, matching, texts_at, unpacked

TAG = ord("<")
_ENTITIES = {"&lt;": "<", "&gt;": ">", "&quot;": '"', "&apos;": "'", "&#10;": "\n", "&amp;": "&"}
CHARACTERS = rf"(?:[^<>&\x00-\x08\x0b-\x1f]|{'|'.join(_ENTITIES)})*"
KEEPS_SPACE = ' xml:space="preserve"'
TEXT = rf"<t(?:{KEEPS_SPACE})?>{CHARACTERS}</t>"
_MOST_HELD = 1 << 23


class Elements(NamedTuple):
    """Consecutive children of one element, without their namespace's prefix."""

    data: bytes
    child: bytes

    def split(self) -> pa.Array:
        """The XML of each."""
        codes = np.frombuffer(self.data, np.uint8)
        starts = np.flatnonzero((codes[:-1] == TAG) & (codes[1:] == self.child[0]))
        for offset, letter in enumerate(self.child[1:], 2):
            starts = starts[codes.take(starts + offset, mode="clip") == letter]
        return texts_at(self.data, np.concatenate([[0], starts[1:], [len(codes)]]))


def pieces(chunks: Iterator[bytes], parent: str, child: str) -> Iterator[bytes | Elements]:
    """A document, with the children of `parent` set apart for as long as it is plain where each begins."""
    held = next(chunks, b"")
    opening = re.search(rf"<(\w+:|){parent}(?:\s[^<>]*)?(?<!/)>".encode(), held)
    if not opening or _hides_tags(held[1 : opening.end()]):
        yield from chain([held], chunks)
        return
    yield held[: opening.end()]
    prefix = opening[1]
    start, end = b"<%s%s" % (prefix, child.encode()), b"</%s%s" % (prefix, parent.encode())
    unread, held = chain([held[opening.end() :]], chunks), b""
    for chunk in unread:
        held += chunk
        closing = held.find(end)
        cut = closing if closing >= 0 else max(0, held.rfind(start))
        data = held[:cut]
        if _hides_tags(data) or not is_utf8(data) or len(held) - cut > _MOST_HELD:
            break
        if data:
            plain = data.replace(b"<" + prefix, b"<").replace(b"</" + prefix, b"</") if prefix else data
            yield Elements(plain, child.encode())
        held = held[cut:]
        if closing >= 0:
            break
    yield from chain([held], unread)


def _hides_tags(data: bytes) -> bool:
    """Whether it has a comment, a CDATA section or the like, in which a tag is no tag."""
    return any(mark in data and b"<" + mark in data for mark in (b"!", b"?"))


def proven(elements: pa.Array, pattern: str) -> Mask:
    """Which match the pattern, and have none of Excel's own escapes, such as _x000D_."""
    is_proven = matching(elements.view(pa.binary()), rf"\A{pattern}\s*\z")
    codes, offsets = unpacked(elements)
    marks = np.flatnonzero(codes[:-1] == ord("_"))
    is_proven[np.searchsorted(offsets, marks[codes[marks + 1] == ord("x")], "right") - 1] = False
    return is_proven


def xml_of(elements: pa.Array, which: Mask) -> bytes:
    return unpacked(elements.filter(array_of(which)))[0].tobytes()


def past_text_tag(codes: Bytes, tags: Positions) -> Positions:
    """Where the content of each `<t>` or `<v>` starts."""
    return tags + np.where(codes.take(tags + 2) == ord(">"), len("<t>"), len(f"<t{KEEPS_SPACE}>"))


def unescaped(texts: pa.Array) -> pa.Array:
    if has_byte(unpacked(texts)[0], b"&"):
        for entity, character in _ENTITIES.items():
            texts = pc.replace_substring(texts, entity, character)
    return texts
