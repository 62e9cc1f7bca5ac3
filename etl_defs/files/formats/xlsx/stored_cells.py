"""The cells of a sheet's plainly written rows, found in bulk, as the file stores them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.arrays import Bytes, Mask, Positions, array_of, matching, spanned, spans, taken, unpacked
from etl_defs.files.formats.workbook.cells import LAST_COLUMN, MAY_SUM, sums_own_column
from etl_defs.files.formats.xlsx import markup

KINDS = ("n", "s", "b", "e", "d", "str", "inlineStr")
NUMBER, SHARED, FORMULA_TEXT, INLINE = map(KINDS.index, ("n", "s", "str", "inlineStr"))

_LINE_DIGITS = 7
_ROW_START = '<row r="'
_SETTING = "spans|s|customFormat|ht|hidden|customHeight|outlineLevel|collapsed|thickTop|thickBot|ph|x14ac:dyDescent"
_STYLE, _KIND = r' s="(?:0|[1-9]\d{0,5})"', f' t="(?:{"|".join(KINDS)})"'
_FORMULA = rf'<f(?: (?:t="(?:shared|normal)"|(?:ref|si|ca|aca)="[\w:$]*"))*(?: ?/>|>{markup.CHARACTERS}</f>)'
_CONTENT = rf"(?:{_FORMULA})?<v>{markup.CHARACTERS}</v>|<is>{markup.TEXT}</is>"
_LOOK = f"(?:{_STYLE}(?:{_KIND})?|{_KIND}(?:{_STYLE})?)?"
_CELL = rf'<c r="[A-Z]{{1,3}}\d{{1,{_LINE_DIGITS}}}"{_LOOK}(?: ?/>|>(?:{_CONTENT})?</c>)'
_ROW = rf'{_ROW_START}\d+"(?: (?:{_SETTING})="[\w:. -]*")*(?: ?/>|>(?:{_CELL})*</row>)'
_FIRST_REFERENCE = r"\A(?:[A-Z]+\()*\$?[A-Z]{1,2}\$?(?P<line>\d{1,7})(?:[^\w(\x{80}-\x{10ffff}]|\z)"
_QUOTE, _SPACE = b'" '
_KIND_LENGTHS = np.array(list(map(len, KINDS)))
_KIND_BY_INITIAL = np.array(
    [next((n for n, kind in enumerate(KINDS) if ord(kind[0]) == byte), 0) for byte in range(256)]
)


class StoredCells(NamedTuple):
    """Those that hold something, in the order of the sheet."""

    rows: Positions
    """The index of each one's row."""
    positions: Positions
    kinds: Positions
    """Each is an index into `KINDS`."""
    styles: Positions
    spans: pa.Array
    """The stored text of cell n is at index 2n."""

    def texts(self, cells: Positions) -> pa.Array:
        return taken(self.spans, 2 * cells)


def lines_of(rows: pa.Array) -> Positions | None:
    """The number of each row, if each states one first, and they rise."""
    if not pc.all(pc.starts_with(rows, _ROW_START)).as_py():
        return None
    codes, offsets = unpacked(rows)
    lines, ends = _integers(codes, offsets[:-1] + len(_ROW_START), _LINE_DIGITS)
    return lines if np.all(codes.take(ends, mode="clip") == _QUOTE) and np.all(np.diff(lines) > 0) else None


def stored_cells(rows: pa.Array, lines: Positions, *, uncalculated: bool) -> tuple[StoredCells, Mask]:
    """The cells, and which rows are plain. The cells of any other row are not to be used."""
    is_plain = markup.proven(rows, _ROW)
    codes, offsets = unpacked(rows if is_plain.all() else rows.filter(array_of(is_plain)))
    tags = np.flatnonzero(codes == markup.TAG)
    names = codes.take(tags + 1)
    cell_tags = np.flatnonzero(names == ord("c"))
    starts = tags.take(cell_tags)
    in_row = np.repeat(np.flatnonzero(is_plain), np.diff(np.searchsorted(starts, offsets)))
    positions, kinds, styles = _attributes(codes, starts)
    is_misplaced = positions >= LAST_COLUMN
    is_misplaced[1:] |= (positions[1:] <= positions[:-1]) & (in_row[1:] == in_row[:-1])
    is_plain[in_row[is_misplaced]] = False

    # After its own tag a cell has <v>, or <f/><v>, or <f></f><v>, or <is><t>, or nothing.
    first = names.take(cell_tags + 1)
    has_formula, is_inline = first == ord("f"), first == ord("i")
    value_tags = cell_tags + 1 + (has_formula | is_inline)
    has_code = has_formula & (names.take(value_tags, mode="clip") == ord("/"))
    value_tags += has_code
    filled = np.flatnonzero(has_formula | is_inline | (first == ord("v")))
    begins, ends = markup.past_text_tag(codes, tags.take(value_tags[filled])), tags.take(value_tags[filled] + 1)

    is_empty = begins == ends
    is_zero = (ends - begins == 1) & (codes.take(begins) == ord("0"))
    lacks_result = has_formula[filled] & ((is_empty & (kinds[filled] != FORMULA_TEXT)) | (is_zero & uncalculated))
    is_plain[in_row[filled[lacks_result | (is_inline[filled] != (kinds[filled] == INLINE))]]] = False
    if has_code.any():
        coded = np.flatnonzero(has_code)
        formulas = spanned(codes, tags.take(cell_tags[coded] + 1), tags.take(cell_tags[coded] + 2))
        is_plain[in_row[coded[_totals(formulas, lines[in_row[coded]], positions[coded])]]] = False

    filled, values = filled[~is_empty], spans(codes, begins[~is_empty], ends[~is_empty])
    return StoredCells(in_row[filled], positions[filled], kinds[filled], styles[filled], values), is_plain


def _attributes(codes: Bytes, starts: Positions) -> tuple[Positions, Positions, Positions]:
    """The position, kind and style of the cells whose tags start here."""
    places = starts + len('<c r="')
    positions = np.zeros(len(starts), np.int32)
    for _ in range(3):
        letters = codes.take(places)
        is_letter = letters >= ord("A")
        positions = np.where(is_letter, positions * 26 + (letters - ord("A") + 1), positions)
        places += is_letter
    places = _integers(codes, places, _LINE_DIGITS)[1] + 1

    kinds, styles = np.full(len(starts), NUMBER), np.zeros(len(starts), np.int32)
    cells = np.arange(len(starts))
    while len(cells):  # Each turn reads one more attribute of the cells that have one.
        names = np.where(codes.take(places) == _SPACE, codes.take(places + 1), 0)
        styled, typed = np.flatnonzero(names == ord("s")), np.flatnonzero(names == ord("t"))
        places += len(' s="')
        styles[cells[styled]], after_style = _integers(codes, places[styled], _LINE_DIGITS)
        kind = _KIND_BY_INITIAL.take(codes.take(places[typed]))
        kind[(kind == SHARED) & (codes.take(places[typed] + 1) != _QUOTE)] = FORMULA_TEXT
        kinds[cells[typed]] = kind
        cells = np.concatenate([cells[styled], cells[typed]])
        places = np.concatenate([after_style, places[typed] + _KIND_LENGTHS.take(kind)]) + 1
    return positions - 1, kinds, styles


def _integers(codes: Bytes, starts: Positions, most_digits: int) -> tuple[Positions, Positions]:
    """The numbers whose digits start here, and where they end."""
    values, ends = np.zeros(len(starts), np.int32), starts.copy()
    for _ in range(most_digits):
        digits = codes.take(ends, mode="clip") - ord("0")
        is_digit = digits < 10
        if not is_digit.any():
            break
        values = np.where(is_digit, values * 10 + digits, values)
        ends += is_digit
    return values, ends


def _totals(elements: pa.Array, lines: Positions, positions: Positions) -> list[int]:
    """Which of these `<f>` elements sum their own column. One that starts from its own row never does."""
    candidates = np.flatnonzero(matching(elements, MAY_SUM))
    formulas = markup.unescaped(pc.list_element(pc.split_pattern(elements.take(candidates), ">"), 1))
    first_lines = pc.struct_field(pc.extract_regex(formulas, _FIRST_REFERENCE), "line").cast(pa.int64()).fill_null(0)
    others = np.asarray(first_lines) != lines[candidates]
    pairs = zip(candidates[others].tolist(), formulas.filter(others).to_pylist(), strict=True)
    return [at for at, formula in pairs if sums_own_column(formula, int(lines[at]), int(positions[at]))]
