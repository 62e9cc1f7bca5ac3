"""xls, ods and xlsb. The first two are saved by LibreOffice, and must read as the xlsx that it saves does."""

from datetime import date, datetime, time

import pytest

from etl_defs.contracts import Column
from etl_defs.files import limits
from tests.files.test_damage import saved_by_libreoffice
from tests.files.workbooks import binary_workbook, workbook, zipped

AMOUNT = Column("amount", "DECIMAL")
DIV_ZERO = b"\x07"


def varied(sheet):
    sheet["C4"].number_format = "00000"
    sheet.merge_cells("B8:B9")
    sheet.merge_cells("C8:C9")
    draft = sheet.parent.create_sheet("Draft")
    draft.append(["name", "amount", "other"])
    draft.sheet_state = "hidden"


@pytest.mark.slow
@pytest.mark.parametrize("format_", ["xls", "ods"])
def test_another_format_reads_as_xlsx_does(read, tmp_path, format_):
    rows = [
        [" two  spaces\nand a line", "=10000.1-10000", 123],
        ["Zoë 😀", "=1/0", date(2026, 3, 1)],
        ["cut", 4111111111111110000, datetime(2026, 3, 1, 11, 0, 5)],
        ["yes", -0.5, "=TRUE()"],
        ["merged", 7, "x"],
        ["covered"],
        *[["same", 1, time(11)]] * 3,
        ["Total", 99],
    ]
    (path := tmp_path / "a.xlsx").write_bytes(workbook(["Title"], [], ["name", "amount", "other"], *rows, edit=varied))
    [saved], [oracle] = (saved_by_libreoffice([path], tmp_path / "saved", each) for each in (format_, "xlsx"))
    result, expected = (read(each, "name", AMOUNT, "other") for each in (saved, oracle))
    assert (result.rows, result.lines, result.faults) == (expected.rows, expected.lines, expected.faults)
    assert [fault[2] for fault in result.faults] == ["error_cell", "lost_digits", "merged_cell", "total_row"]
    assert result.rows[0][1:] == ("0.1", "00123")
    for size in (600, len(saved.read_bytes()) // 2):
        assert read.refusal(saved.read_bytes()[:size], file=saved.name).rule == "damaged"


def test_a_binary_workbook_keeps_the_guarantees_that_can_be_seen(read):
    rows = {
        2: [None, "name", "amount", "day"],
        3: [None, "a", 10000.1 - 10000, date(2026, 3, 1)],
        4: [None, "b", DIV_ZERO],
        5: [None, "c", 4111111111111110000],
        6: [None, "d", 7],
        7: [None, "e"],
        9: [None, "Total", 1],
    }
    content = binary_workbook({"Draft": rows, "Data": rows}, merges=[(5, 6, 2, 2)], hidden=["Draft"])
    result = read(content, "name", AMOUNT, Column("day", "DATE"), file="a.xlsb")
    assert (result.rows[0], result.table.sheet) == (("a", "0.1", "2026-03-01"), "Data")
    assert [(line, rule) for line, _, rule, _ in result.faults] == [
        (4, "error_cell"),
        (5, "lost_digits"),
        (7, "merged_cell"),
        (9, "total_row"),
    ]
    assert read(content, "name", Column("amount", "DECIMAL", bare_number=False)).faults[0][:3] == (3, "amount", "type")
    continued = binary_workbook({"1": {1: ["name", "amount"], 2: ["a", 1]}, "2": {1: ["b", 2]}})
    assert read.refusal(continued, "name", AMOUNT).rule == "sheet"


def test_a_vast_and_sparse_binary_sheet_is_refused(read):
    content = binary_workbook({"Data": {1: ["a"], 1_000_000: [*[None] * 16_000, 1]}})
    assert read.refusal(content, "a").rule == "limit"


def spreadsheet(rows):
    names = "".join(f' xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    header = "<table:table-row><table:table-cell><text:p>a</text:p></table:table-cell></table:table-row>"
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": f'<document{names}><table:table table:name="S">{header}{rows}</table:table></document>',
        }
    )


def test_an_ods_formula_needs_its_result_and_repeats_have_a_limit(read):
    formula = '<table:table-row><table:table-cell table:formula="of:=[.B2]*2"/></table:table-row>'
    assert read(spreadsheet(formula), "a", file="a.ods").faults == [(2, "a", "formula", "=B2*2")]
    cell = '<table:table-cell table:number-columns-repeated="1000"><text:p>x</text:p></table:table-cell>'
    vast = f'<table:table-row table:number-rows-repeated="{limits.SHEET_CELLS // 500}">{cell}</table:table-row>'
    assert read.refusal(spreadsheet(vast), "a", file="a.ods").rule == "limit"
