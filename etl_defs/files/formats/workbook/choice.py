"""Choosing the sheet that holds the table."""

from etl_defs.contracts.model import name_key
from etl_defs.errors import nearest
from etl_defs.files.errors import FileRefused, listed
from etl_defs.files.formats.workbook.base import SheetPart, Workbook
from etl_defs.files.formats.workbook.sheet import SheetReader
from etl_defs.files.header import (
    Header,
    Row,
    find_header,
)
from etl_defs.files.layout import Layout, NoHeader
from etl_defs.files.stray_records import check_no_records_above, continues_table

_NAME_THE_SHEET = "Or name the table's sheet in the dialect's sheetName."


def sheets_of(workbook: Workbook, layout: Layout) -> list[SheetReader]:
    """The sheet that the dialect names, or else the visible ones."""
    parts = _named(workbook.sheets, layout) or [part for part in workbook.sheets if part.visible]
    return [SheetReader(workbook, name, part, layout) for name, _, part in parts if part]


def choose_sheet(workbook: Workbook, layout: Layout) -> tuple[SheetReader, Header]:
    found: list[tuple[SheetReader, Header]] = []
    refusals: list[tuple[SheetReader, FileRefused]] = []
    for sheet in sheets_of(workbook, layout):
        try:
            if any(row.cells for row in sheet.rows()):
                found.append((sheet, find_header(sheet.head(), layout)))
        except FileRefused as refusal:
            if not isinstance(refusal, NoHeader) and refusal.rule != "empty":
                raise
            refusals.append((sheet, refusal))
    preferred = name_key(layout.prefer_sheet or "")
    others = set(map(name_key, layout.other_sheets)) - {preferred}
    if any(name_key(sheet.name) == preferred for sheet, _ in found):
        found = [(sheet, header) for sheet, header in found if name_key(sheet.name) not in others]
    if len(found) == 1:
        sheet, header = found[0]
        sample = sheet.sample(after=len(header.rows))
        check_no_records_above(header, layout, sample)
        for further, _ in refusals:
            if name_key(further.name) not in others:
                _check_no_continuation(further, header, layout, sample)
        return sheet, header
    if found:
        names = listed(sheet.name for sheet, _ in found)
        problem = f"The sheets {names} could each be the table. Keep one."
        raise FileRefused("sheet", problem, advice=_NAME_THE_SHEET)
    if not refusals:
        raise FileRefused("empty", "The workbook has no visible sheet with anything on it, or its agreed one is empty.")
    sheet, best = max(refusals, key=lambda pair: (name_key(pair[0].name) == preferred, getattr(pair[1], "found", -1)))
    where = f' The closest match is on the sheet "{sheet.name}".' if len(workbook.sheets) > 1 else ""
    raise FileRefused(best.rule, best.problem + where, best.line, best.column)


def _check_no_continuation(sheet: SheetReader, header: Header, layout: Layout, sample: list[Row]) -> None:
    if not continues_table(sheet.sample(), header, layout, sample):
        return
    problem = (
        f'The rows on the sheet "{sheet.name}" look like more records of the table. Move them beneath the others or, '
        "if they are none, hide or remove that sheet."
    )
    raise FileRefused("sheet", problem, advice=_NAME_THE_SHEET)


def _named(sheets: list[SheetPart], layout: Layout) -> list[SheetPart]:
    name, number = layout.dialect.sheet_name, layout.dialect.sheet_number
    if number and number > len(sheets):
        raise FileRefused("sheet", f"The table is agreed to be on sheet {number}, but the workbook has {len(sheets)}.")
    if not name:
        return [sheets[number - 1]] if number else []
    exact = [sheet for sheet in sheets if sheet.name == name]
    if named := exact or [sheet for sheet in sheets if name_key(sheet.name) == name_key(name)]:
        return named
    raise FileRefused("sheet", f'The workbook has no sheet "{name}". {nearest(name, (s.name for s in sheets))}')
