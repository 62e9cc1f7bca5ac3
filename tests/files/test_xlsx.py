import io
from datetime import date, datetime, time, timedelta

import pytest
import xlsxwriter
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from openpyxl.worksheet.formula import ArrayFormula

from etl_defs.contracts import Column
from tests.files.workbooks import with_sheet, workbook, zipped

TEXT = Column("a", "VARCHAR")
GERMAN = Column("a", "DECIMAL", decimal_char=",", group_char=".")
DAY = Column("a", "DATE")
DOTTED = Column("a", "DATE", format="%d.%m.%Y")


def one_cell(value, format_=None):
    return workbook(["a"], [value], edit=lambda sheet: format_ and setattr(sheet["A2"], "number_format", format_))


@pytest.mark.parametrize(
    ("value", "format_", "column", "text"),
    [
        (4100.0, None, TEXT, "4100"),
        (1.2345678901e20, None, TEXT, "123456789010000000000"),
        (5300118822446671, None, TEXT, "5300118822446671"),
        (10000.1 - 10000, None, Column("a", "DECIMAL(38,2)"), "0.1"),
        (1e9 + 0.1 - 1e9, None, Column("a", "DECIMAL(38,2)"), "0.1"),
        (0.1 + 0.2 - 0.3, None, Column("a", "DECIMAL(38,2)"), "0"),
        (0.1000005, None, Column("a", "DECIMAL(38,2)"), "0.1000005"),
        (1 / 3, None, Column("a", "DECIMAL(38,2)"), "0.333333333333333"),
        ((10000.1 - 10000) * 30, None, Column("a", "BIGINT"), "3"),
        (10000 - 9999.7, None, GERMAN, "0,3"),
        (0.1 + 0.2 - 0.3, None, GERMAN, "0"),
        (1e-9 / 3, None, GERMAN, "0,000000000333333333333333"),
        (0.075, "0.0%", Column("a", "DECIMAL", bare_number=False), "7.5"),
        (0.19, "0%", Column("a", "BIGINT", bare_number=False), "19"),
        (19, '0"%"', Column("a", "DECIMAL", bare_number=False), "19"),
        (0.0000528, None, TEXT, "0.0000528"),
        (0.1 + 0.2, None, TEXT, "0.3"),
        (420, "00000", TEXT, "00420"),
        (420, "00000", GERMAN, "420"),
        (0.19, "0%", GERMAN, "0,19"),
        (1250.5, '#,##0.00 "days"', GERMAN, "1250,5"),
        (12, "0 DM;[Red]-0", GERMAN, "12"),
        ("1.250,50", None, GERMAN, "1.250,50"),
        (True, None, TEXT, "TRUE"),
        (False, None, Column("a", "BOOLEAN", false_values=("nein",)), "nein"),
        (date(2026, 2, 1), "[$-407]d. mmmm yyyy;@", DAY, "2026-02-01"),
        (date(2026, 2, 1), "mm-dd-yy", DOTTED, "01.02.2026"),
        (date(1900, 1, 1), None, DAY, "1900-01-01"),
        (20260201, None, Column("a", "DATE", format="%Y%m%d"), "20260201"),
        (datetime(2026, 2, 1, 8, 15), None, Column("a", "TIMESTAMP"), "2026-02-01T08:15:00"),
        (datetime(2026, 2, 1, 8, 15), "yyyy-mm-dd", DAY, "2026-02-01T08:15:00"),
        (time(8, 15), "h:mm AM/PM", Column("a", "TIME", format="%H.%M"), "08.15"),
        (timedelta(hours=36), None, TEXT, "36:00:00"),
        ("#N/A is text here", None, TEXT, "#N/A is text here"),
    ],
)
def test_a_cell_is_spelt_as_its_column_expects(read, value, format_, column, text):
    result = read(one_cell(value, format_), column)
    assert (result.rows, result.faults) == ([(text,)], [])


@pytest.mark.parametrize(
    ("value", "format_", "column", "rule", "text"),
    [
        (44377, None, Column("a", "DATE", format="%Y%m%d"), "type", "44377"),
        (60, "yyyy-mm-dd", DAY, "type", "60"),
        (1e12, "yyyy-mm-dd", DAY, "type", "1000000000000"),
        (datetime(2026, 2, 1, 8, 15), None, DOTTED, "type", "2026-02-01T08:15:00"),
        (date(1950, 2, 1), None, Column("a", "DATE", format="%d.%m.%y"), "type", "1950-02-01"),
        (4012888888881880, None, TEXT, "lost_digits", "4012888888881880"),
        (123456789012345678, None, Column("a", "BIGINT"), "lost_digits", "123456789012345700"),
        ("#N/A", None, TEXT, "error_cell", "#N/A"),
        ("=1+1", None, TEXT, "formula", "=1+1"),
    ],
)
def test_a_cell_without_a_right_value_is_an_error(read, value, format_, column, rule, text):
    assert read(one_cell(value, format_), column).faults == [(2, "a", rule, text)]


def test_dates_are_right_in_the_1904_system(read):
    content = workbook(["a"], [date(2026, 2, 1)], edit=lambda sheet: setattr(sheet.parent, "epoch", CALENDAR_MAC_1904))
    assert read(content, DAY).rows == [("2026-02-01",)]


def test_the_zero_that_a_library_stores_for_a_formula_is_no_result(read):
    out = io.BytesIO()
    with xlsxwriter.Workbook(out) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["a", "=1+1", 0])
        sheet.write_formula(3, 0, "=1+1", None, 2)
    result = read(out.getvalue(), TEXT)
    assert (result.faults, result.rows[1:]) == ([(2, "a", "formula", "=1+1")], [("0",), ("2",)])


def test_every_way_to_store_a_cell_is_read(read):
    cells = [
        "<c><f>1-1</f><v>0</v></c>",
        '<c t="str"><f>""</f><v></v></c>',
        '<c t="str"><f>x</f><v>x_x000D_y</v></c>',
        '<c t="inlineStr"><is><r><t>東</t></r><r><t>京</t></r><rPh><t>トウキョウ</t></rPh></is></c>',
        '<c t="d"><v>2026-02-01T00:00:00</v></c>',
    ]
    result = read(with_sheet("".join(f"<row>{cell}</row>" for cell in cells)), TEXT)
    assert (result.rows, result.lines) == ([("0",), ("x\ry",), ("東京",), ("2026-02-01",)], [2, 4, 5, 6])


def test_a_long_number_may_end_in_zero_where_others_show_that_all_digits_are_kept(read):
    assert read(workbook(["a"], [4012888888881880], [4012888888881881]), TEXT).faults == []


@pytest.mark.parametrize(
    ("stored", "text"),
    [
        ("10:59:59.9999999999984025", "11:00:00"),
        ("2026-02-01T23:59:59.99999979", "2026-02-02"),
        ("2026-02-01T08:00:00.123456", "2026-02-01T08:00:00.123456"),
        ("PT36H29M59.9999999S", "36:30:00"),
        ("-P1DT2H", "-26:00:00"),
    ],
)
def test_a_strict_workbook_spells_out_its_times(read, stored, text):
    assert read(with_sheet(f'<row><c t="d"><v>{stored}</v></c></row>'), TEXT).rows == [(text,)]


def test_no_cell_of_an_uncalculated_array_formula_has_a_result(read):
    out = io.BytesIO()
    with xlsxwriter.Workbook(out) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["a", 1, 2, 3])
        sheet.write_column(0, 1, ["b", None, None, 0])
        sheet.write_array_formula("B2:B3", "{=A2:A3*2}")
    assert [fault[:3] for fault in read(out.getvalue(), "a", "b").faults] == [(2, "b", "formula"), (3, "b", "formula")]
    formula = ArrayFormula("B2:B3", "=A2:A3*2")
    assert [fault[0] for fault in read(workbook(["a", "b"], [1, formula], [2]), "a", "b").faults] == [2, 3]


def test_a_merged_amount_counts_once(read):
    def merge(sheet):
        for cells in ("B2:B3", "A4:A5", "B4:B5"):
            sheet.merge_cells(cells)

    result = read(workbook(["b", "a"], ["x", 5], ["y"], ["tall", 7], edit=merge), GERMAN, "b")
    assert (result.faults, result.lines) == ([(3, "a", "merged_cell", "5")], [2, 3, 4])


def test_a_sum_formula_over_its_own_column_is_a_total_in_any_language(read):
    rows = "".join(f"<row><c><f>{formula}</f><v>3</v></c></row>" for formula in ("1+2", "SUM(B1:B2)", "SUM(A2:A3)"))
    assert read(with_sheet(rows), "a").faults == [(4, None, "total_row", "3")]


@pytest.mark.parametrize(
    ("rows", "is_continued"),
    [
        ([["y", 2]], True),
        ([["Continued"], ["y", 2], ["z", 3]], True),
        ([["b", "amout"], ["y", 2]], True),
        ([["code", "rate"], ["y", 2]], False),
        ([["Please fill in"], ["Contact", "Finance"]], False),
    ],
)
def test_a_further_sheet_of_records_is_not_passed_over(read, rows, is_continued):
    def add(first):
        further = first.parent.create_sheet("More")
        for row in rows:
            further.append(row)

    content = workbook(["b", "a"], ["x", 1], edit=add)
    assert read(content, "b", GERMAN, dialect={"sheetNumber": 1}).rows == [("x", "1")]
    if is_continued:
        assert '"More" look like more records' in read.refusal(content, "b", GERMAN).problem
    else:
        assert read(content, "b", GERMAN).rows == [("x", "1")]


def test_the_table_may_lie_anywhere_on_the_sheet(read):
    rows = [["Rents", date(2026, 3, 1)], [], [None, "B", "a", "note"], [None, 1, 2, "#REF!"], [" "], [None, 3, 4]]
    month = Column("month", "DATE", format="%d.%m.%Y")
    result = read(workbook(*rows), "a", "b", month, preamble={"month": (1, 2)})
    assert result.rows == [("1", "2", "#REF!", "01.03.2026"), ("3", "4", None, "01.03.2026")]
    assert (result.lines, result.faults, result.table.surplus) == ([4, 6], [], ("note",))


def test_a_value_beside_the_table_is_its_rows_error(read):
    assert read(workbook(["a"], [1, None, "x"]), "a").faults == [(2, None, "too_many_fields", "1\tx")]


def test_a_repeated_header_and_a_total_are_no_records(read):
    result = read(workbook(["a", "b"], ["x", 0.1], ["a", "b"], ["y", 0.2], ["Summe", 0.3]), "a", "b")
    assert result.faults == [(3, None, "repeated_header", "a\tb"), (5, None, "total_row", "Summe\t0.3")]


def test_merged_cells_fill_what_they_cover(read):
    def merge(sheet):
        for cells in ("A1:C1", "A2:A3", "B2:B3", "C2:C3", "A4:B5", "A6:A7", "B6:B7", "C6:C7"):
            sheet.merge_cells(cells)

    content = workbook(["Title"], ["a", "b", "c"], [], ["x", None, 1], [None, None, 2], ["tall", "y", 3], edit=merge)
    result = read(content, "a", "b", "c")
    assert (result.rows, result.lines) == ([("x", "x", "1"), ("x", "x", "2"), ("tall", "y", "3")], [4, 5, 6])


@pytest.fixture
def several_sheets():
    def add(first):
        first.title = "Notes"
        first.parent.create_sheet("Empty")
        for name in ("Draft", "March", "April"):
            sheet = first.parent.create_sheet(name)
            sheet.append(["a", name])
            sheet.append([name, 1])
        first.parent["Draft"].sheet_state = "hidden"

    return workbook(["Please fill in"], edit=add)


@pytest.mark.parametrize(
    ("columns", "options", "sheet"),
    [
        (["a", "april"], {"other_sheets": ["march"]}, "April"),
        (["a"], {"dialect": {"sheetName": "draft"}}, "Draft"),
        (["a"], {"dialect": {"sheetNumber": 4}}, "March"),
        (["a"], {"prefer_sheet": "april", "other_sheets": ["march"]}, "April"),
    ],
)
def test_the_sheet_is_the_named_one_or_the_one_with_the_header(read, several_sheets, columns, options, sheet):
    assert read(several_sheets, *columns, **options).rows == [(sheet, "1")]


def test_no_sheet_is_guessed(read, several_sheets):
    assert '"March" and "April" could each' in read.refusal(several_sheets, "a").problem
    assert 'Did you mean "March"?' in read.refusal(several_sheets, dialect={"sheetName": "Marsh"}).problem
    assert read.refusal(several_sheets, "a", "draft").problem.startswith('Column "draft" is missing.')


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (zipped({"mimetype": "application/vnd.oasis.opendocument.text"}), "another kind of document"),
        (workbook(["a"], [1])[:-200], "damaged"),
        (with_sheet("<row><c><v>1</v></row>"), "damaged"),
        (with_sheet('<row r="5"/><row r="4"/>'), "damaged"),
        (with_sheet('<row><c t="s"><v>99</v></c></row>'), "damaged"),
        (workbook(), "no visible sheet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_sound_workbook_is_refused(read, content, words):
    assert words in read.refusal(content, "a").problem
