"""The table of a workbook's distinct texts, to which its cells refer by number."""

from collections.abc import Callable, Iterator
from xml.etree.ElementTree import Element

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.arrays import Mask, array_of, spanned, texts_of, unpacked
from etl_defs.files.blocks import in_parallel
from etl_defs.files.formats.xlsx import markup
from etl_defs.files.formats.xlsx.cells import text_of

_TAGS = 4
"""Those of a plain item: `<si><t></t></si>`."""


def shared_texts(chunks: Iterator[bytes], children: Callable[[Iterator[bytes]], Iterator[Element]]) -> pa.Array:
    """`children` parses the items of a document."""
    parts = [texts_of([])]

    def rest() -> Iterator[bytes]:
        for xml, texts in in_parallel(_plain_texts, markup.pieces(chunks, "sst", "si")):
            parts.append(texts)
            yield xml

    items = (item for item in children(rest()) if item.tag.rpartition("}")[2] == "si")
    others = texts_of(list(map(text_of, items)))
    texts = pa.concat_arrays(parts)
    among, after = others[: texts.null_count], others[texts.null_count :]
    return pa.concat_arrays([pc.replace_with_mask(texts, texts.is_null(), among) if among else texts, after])


def _plain_texts(piece: bytes | markup.Elements) -> tuple[bytes, pa.Array]:
    """The XML that is left for the parser, and the texts, with null for each item in that."""
    if isinstance(piece, bytes):
        return piece, texts_of([])
    items = piece.split()
    is_plain: Mask = markup.proven(items, f"<si>{markup.TEXT}</si>")
    if not is_plain.any():
        return piece.data, pa.nulls(len(items) if b"<si" in piece.data else 0, pa.string())
    codes, _ = unpacked(items.filter(array_of(is_plain)))
    tags = np.flatnonzero(codes == markup.TAG)
    texts = markup.unescaped(spanned(codes, markup.past_text_tag(codes, tags[1::_TAGS]), tags[2::_TAGS]))
    if not is_plain.all():
        texts = texts.take(array_of(np.cumsum(is_plain) - 1, is_plain))
    return markup.xml_of(items, ~is_plain), texts
