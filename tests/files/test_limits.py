import io

import pytest
import xlsxwriter

from etl_defs.files import FileRefused, check_upload_size, limits
from tests.files.workbooks import with_sheet


@pytest.fixture
def short_lines(monkeypatch):
    monkeypatch.setattr(limits, "LINE_LENGTH", 1_500_000)


@pytest.mark.parametrize(("file", "start"), [("a.csv", "a\n1\n"), ("a.jsonl", '{"a":1}\n\n')])
def test_line_length(read, short_lines, file, start):
    refusal = read.refusal(start + "x" * 1_500_001 + "\n", "a", file=file)
    assert (refusal.rule, refusal.line) == ("limit", 3)


def test_a_long_line_below_the_limit_is_read(read):
    assert read("a,b\n" + "x" * 3_000_000 + ",1\n", "a", "b").rows == [("x" * 3_000_000, "1")]


def test_an_open_quote_does_not_swallow_a_large_file(read, short_lines):
    refusal = read.refusal('a,b\n1,2\n3,"open\n' + ("x" * 99 + "\n") * 20_000, "a", "b")
    assert (refusal.rule, refusal.line) == ("quote", 3)


@pytest.mark.parametrize("count", [limits.COLUMNS, limits.COLUMNS + 1])
@pytest.mark.parametrize("file", ["a.csv", "a.jsonl"])
def test_column_count(read, file, count):
    names = [f"c{n}" for n in range(count)]
    pairs = ",".join(f'"{name}":1' for name in names)
    text = f"{{{pairs}}}\n" if file == "a.jsonl" else ",".join(names) + "\n" + ",".join("1" * count) + "\n"
    if count > limits.COLUMNS:
        assert read.refusal(text, "c0", file=file).rule == "limit"
    else:
        assert read(text, "c0", file=file).rows == [("1",) * count]


def test_keys_that_are_data_are_refused_before_they_make_a_table(read):
    lines = (",".join(f'"k{line}_{n}":1' for n in range(20)) for line in range(10_000))
    assert read.refusal("".join(f"{{{pairs}}}\n" for pairs in lines), file="a.jsonl").rule == "limit"


def test_the_search_for_the_header_ends(read):
    assert read("title\n" * (limits.HEADER_ROWS - 1) + "a\n1\n", "a").rows == [("1",)]
    assert read.refusal("title\n" * limits.HEADER_ROWS + "a\n1\n", "a").rule == "missing_column"


def test_upload_size():
    check_upload_size("a.csv", limits.UPLOAD_BYTES)
    with pytest.raises(FileRefused, match=r"a\.csv: .* limit of 5 GB"):
        check_upload_size("a.csv", limits.UPLOAD_BYTES + 1)


@pytest.mark.parametrize(
    ("limit", "value"), [("WORKBOOK_BYTES", 1000), ("WORKBOOK_TEXT_BYTES", 10), ("SHEET_CELLS", 3), ("LINE_LENGTH", 2)]
)
def test_workbook_size(read, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    out = io.BytesIO()
    with xlsxwriter.Workbook(out) as book:
        book.add_worksheet().write_column(0, 0, ["a", "long", 2, 3, 4])
    assert read.refusal(out.getvalue(), "a").rule == "limit"


def test_merged_cells(read):
    content = with_sheet("", '<mergeCells><mergeCell ref="A2:XFD1048576"/></mergeCells>')
    assert "merged cells" in read.refusal(content, "a").problem


def test_a_cell_in_the_far_corner_costs_nothing(read):
    result = read(with_sheet('<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>'), "a")
    assert result.faults == [(1_048_576, None, "too_many_fields", "1")]


def test_entities_do_not_blow_up(read):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    prolog = f'<!DOCTYPE worksheet [<!ENTITY e0 "xxxxxxxxxx">{entities}]>'
    assert read.refusal(with_sheet('<row><c t="str"><v>&e10;</v></c></row>', prolog=prolog), "a").rule == "damaged"


def test_the_search_for_the_header_ends_sooner_among_long_rows(read):
    title = "x" * (limits.HEADER_CHARACTERS // 2) + "\n"
    assert read(title + "a\n1\n", "a").rows == [("1",)]
    assert read.refusal(title * 2 + "a\n1\n", "a").rule == "missing_column"
