"""Finding, in bulk, the rows that may be blank or the header again."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.arrays import Bytes, Mask, Positions, byte_set, matching, taken, texts_of, unpacked
from etl_defs.contracts.model import name_key
from etl_defs.files.header import Header

_SCREENED_COLUMNS = 8
_SPACE = texts_of([" "])[0]
_GAP = r'[\s\pZ\x{feff}"]*'


class NonRecords:
    """Such a row passes `screen`, and then `among`."""

    def __init__(self, header: Header) -> None:
        self._initials, self._pattern = _signs(tuple(header.labels) if header.line else ())

    def screen(self, columns: Sequence[pa.Array]) -> Positions:
        """Those worth a closer look: each of their first cells is empty, or begins as a label or a blank does."""
        screened = list(map(unpacked, columns[:_SCREENED_COLUMNS]))
        # A column that rules out the first row is likely to rule out all of them.
        screened.sort(key=lambda cells: bool(self._initials.take(cells[0][:1]).all()))
        (codes, offsets), *others = screened
        rows = np.flatnonzero(self._pass(codes, offsets[:-1], offsets[1:]))
        for codes, offsets in others if len(rows) else ():
            rows = rows[self._pass(codes, offsets[rows], offsets[rows + 1])]
        return rows

    def _pass(self, codes: Bytes, starts: Positions, ends: Positions) -> Mask:
        passes: Mask = starts == ends
        return passes | self._initials.take(codes.take(starts, mode="clip")) if len(codes) else passes

    def among(self, columns: Sequence[pa.Array], rows: Positions) -> Positions:
        if not len(rows):
            return rows
        cells = (taken(column, rows) for column in columns)
        return rows[matching(pc.binary_join_element_wise(*cells, _SPACE, null_handling="replace"), self._pattern)]


@lru_cache(16)
def _signs(header: tuple[str, ...]) -> tuple[Mask, str]:
    """The bytes with which the cells of such a row may begin, and a pattern for its cells, joined by spaces."""
    labels = [label.strip() for label in header if label.strip()]
    texts = {*labels, *map(name_key, labels)}
    spellings = {unicodedata.normalize(form, text) for text in texts for form in ("NFC", "NFD")}
    letters = "".join(text[0].lower() + text[0].upper() for text in spellings)
    initials = byte_set(f'{letters}"'.encode() + bytes([*range(ord(" ") + 1), *range(128, 256)]))
    if not labels or len(header) == 1:
        return initials, rf"\A{_GAP}\z"
    any_label = "|".join(r"[\s\pZ_]".join(map(_escaped, re.split(r"[\s_]", text))) for text in spellings)
    return initials, rf"\A{_GAP}\z|\A(?:{_GAP}(?i:{any_label})){{{min(2, len(labels))}}}"


def _escaped(text: str) -> str:
    return "".join(rf"\x{{{ord(character):x}}}" for character in text)
