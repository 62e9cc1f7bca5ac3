"""Guessing where the table is in a file that nothing is declared about. It serves drafts, never a run."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from etl_defs.database import Database
from etl_defs.files.delimiter import DelimitedFile, Reading
from etl_defs.files.dialect import Dialect
from etl_defs.files.formats import Format, format_of
from etl_defs.files.header import FIGURE, Header, Layout, Row, filled, is_blank
from etl_defs.files.reader import read_body, reading
from etl_defs.files.records import Splitter
from etl_defs.files.refusal import FileRefused, empty
from etl_defs.files.text import codec_name
from etl_defs.files.workbook import open_workbook, sheets_of

_ROWS = 200
_TITLE_ROWS = 12


class Survey(NamedTuple):
    format: Format
    header: Header
    delimiter: str | None = None
    sheets: Sequence[str] = ()
    """The visible sheets that hold something. The header is that of the first, the likeliest table."""


def survey(db: Database, path: Path, encoding: str | None = None) -> Survey:
    with reading(path, path.name):
        codec = codec_name(encoding)
        match format_ := format_of(path, path.name, codec):
            case "delimited":
                return _delimited(DelimitedFile(path, codec))
            case "workbook":
                return _workbook(path)
        return Survey(format_, read_body(db, path, path.name, Layout(), codec).header)


def _delimited(file: DelimitedFile) -> Survey:
    readings = []
    for delimiter in file.delimiters:
        splitter = Splitter(Dialect(), delimiter)
        head: list[Row] = []
        with suppress(FileRefused), file.rows(splitter) as rows:  # Another delimiter may do better.
            head.extend(islice(rows, _ROWS))
        if header := _guess(head):
            readings.append(Reading(splitter, header, head[len(header.rows) :]))
    best = max(readings, key=_plausibility) if readings else file.reading(Layout())
    return Survey("delimited", best.header, best.splitter.delimiter)


def _plausibility(found: Reading) -> tuple[bool, float, int]:
    """Decimal commas split the rows evenly too, but then the first of them passes for a header."""
    labels = found.header.labels
    rows = sum(not is_blank(row.cells) for row in found.sample)
    share = found.agreeing / rows if rows else 1
    return _is_wording(labels) and len(labels) > 1, share, len(labels) if share else 0


def _workbook(path: Path) -> Survey:
    found = []
    with open_workbook(path) as workbook:
        for sheet in sheets_of(workbook, Layout()):
            head = list(islice(sheet.head(), _ROWS))
            if header := _guess(head):
                found.append((sum(bool(cell) for row in head for cell in row.cells), sheet.name, header))
    if not found:
        raise empty()
    found.sort(key=lambda each: -each[0])
    return Survey("workbook", found[0][2], sheets=[name for _, name, _ in found])


def _guess(rows: Sequence[Row]) -> Header | None:
    """The first row that spans the table, unless one of words follows that looks more like a header."""
    used = [index for index, row in enumerate(rows) if not is_blank(row.cells)]
    if not used:
        return None
    usual_length = Counter(len(rows[index].cells) for index in reversed(used)).most_common(1)[0][0]
    usual_width = median_low(len(filled(rows[index].cells)) for index in used[len(used) // 2 :])
    spanning = [index for index in used if _spans(rows[index].cells, usual_length, usual_width)]
    at = (spanning or used)[0]
    for index in spanning[1:]:
        if index <= spanning[0] + _TITLE_ROWS and _supersedes(rows[index - 1 : index + 2], rows[at]):
            at = index
            break
    return Header(filled(rows[at].cells), rows[at].line, rows[: at + 1], rows[:at])


def _spans(cells: Sequence[str], usual_length: int, usual_width: int) -> bool:
    labels = [cell.strip() for cell in cells if cell.strip()]
    is_merged_title = len(labels) > 1 == len(set(labels))
    is_wide = len(cells) >= usual_length - 1 and len(filled(cells)) >= usual_width and 2 * len(labels) >= usual_width
    return is_wide and not is_merged_title and not labels[0].endswith(":")


def _supersedes(around: Sequence[Row], earlier: Row) -> bool:
    before, row, *after = around
    is_wider = len(filled(row.cells)) > len(filled(earlier.cells)) and not _is_wording(earlier.cells)
    begins_figures = is_blank(before.cells) and any(not _is_wording(each.cells) for each in after)
    return _is_wording(row.cells) and (is_wider or begins_figures)


def _is_wording(cells: Iterable[str]) -> bool:
    return not any(FIGURE.fullmatch(cell) for cell in cells)
