from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import openpyxl
import pytest

from etl_defs.files.formats.xlsx import writer as workbook_writer
from etl_defs.files.formats.xlsx.writer import Sheet, SheetColumn, write_workbook


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.xlsx"


def values(sheet):
    return [cell.value for (cell,) in sheet.iter_rows(min_row=2)]


def test_what_excel_can_hold_is_a_real_cell(path):
    exact = [7, 0.25, True, date(2026, 2, 1), datetime(2026, 2, 1, 9, tzinfo=timezone(timedelta(hours=1))), time(8, 15)]
    write_workbook(path, [Sheet("s", ["a"], ([value] for value in [*exact, Decimal("840.50")]))])
    sheet = openpyxl.load_workbook(path).active
    assert values(sheet) == [7, 0.25, True, datetime(2026, 2, 1), datetime(2026, 2, 1, 8), time(8, 15), 840.5]
    assert sheet["A8"].number_format == "0.00"
    assert (sheet["A1"].font.b, sheet.freeze_panes) == (True, "A2")


def test_anything_else_is_text_in_full(path):
    texts = {
        10**15 + 1: "1000000000000001",
        Decimal("0.12345678901234567"): "0.12345678901234567",
        0.1 + 0.2: "0.30000000000000004",
        float("inf"): "inf",
        date(1899, 1, 1): "1899-01-01",
        datetime(2026, 2, 1, 0, 0, 0, 1, UTC): "2026-02-01T00:00:00.000001+00:00",
        (1, "x"): '[1, "x"]',
    }
    write_workbook(path, [Sheet("s", ["a"], [[value] for value in texts])])
    assert values(openpyxl.load_workbook(path).active) == list(texts.values())


def test_text_stays_text(path, read):
    texts = ["=1+1", "{=A1}", "@x", "https://example.com", "007", "#N/A", " a\r\nb ", "\0\x01\uffff", "_x005F_x0041_"]
    texts += ["<r><t>&</t></r>", "<r>" + "&" * 30_000 + "</r>"]
    assert write_workbook(path, [Sheet("s", ["=a"], [[text] for text in texts])]) == 0
    cells = [cell for (cell,) in openpyxl.load_workbook(path).active]
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}
    result = read(path)
    assert (result.names, result.rows, result.faults) == (["=a"], [(text,) for text in texts], [])


def test_an_overlong_text_says_so_and_is_not_read_back_as_whole(path, read):
    assert write_workbook(path, [Sheet("s", ["a"], [["😀" * 20_000], ["x" * 32_767]])]) == 1
    assert [fault[:3] for fault in read(path).faults] == [(2, "a", "cut")]


def test_rows_past_the_last_go_on_further_sheets(path, monkeypatch):
    monkeypatch.setattr(workbook_writer, "LAST_ROW", 3)
    name = "a/very [long] name for a worksheet"
    write_workbook(path, [Sheet(name, ["n"], ([n] for n in range(4))), Sheet("History", ["n"])])
    assert {sheet.title: values(sheet) for sheet in openpyxl.load_workbook(path)} == {
        "a_very _long_ name for a worksh": [0, 1],
        "a_very _long_ name for a wo (2)": [2, 3],
        "History (2)": [],
    }


def test_a_template_has_formats_notes_and_lists(path, read):
    columns = [SheetColumn("code", "@", "As in the ledger", ["a, b", "=c"]), SheetColumn("key", hidden=True)]
    write_workbook(path, [Sheet("s", columns, header_row=3, above={(1, 2): SheetColumn("year", "0", "The year")})])
    book = openpyxl.load_workbook(path)
    sheet = book["s"]
    assert (sheet["A3"].comment.text, sheet["B1"].comment.text) == ("As in the ledger", "The year")
    assert (sheet.column_dimensions["A"].number_format, sheet.column_dimensions["B"].hidden) == ("@", True)
    (validation,) = sheet.data_validations.dataValidation
    assert (str(validation.sqref), validation.formula1) == ("A4:A1048576", "Choices!$A$1:$A$2")
    assert [cell.value for cell in book["Choices"]["A"]] == ["a, b", "=c"]
    assert read(path, "code").rows == []


def test_a_failure_leaves_the_old_file(path):
    def rows():
        yield from ([n] for n in range(300))
        raise OSError("gone")

    path.write_text("old")
    with pytest.raises(OSError, match="gone"):
        write_workbook(path, [Sheet("s", ["a"], rows())])
    assert [(file, file.read_text()) for file in path.parent.iterdir()] == [(path, "old")]
