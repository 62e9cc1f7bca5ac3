import pytest

from etl_defs.contracts import Column

COLUMNS = ("name", Column("amount", "DECIMAL"), "note")
WIDTHS = {"etl:widths": [8, 7, 5]}
RECORDS = [("Zoë", "10.50", "paid"), ("a,b", "7", None), ("Cy", "1234.50", "late!")]


def line(name, amount, note):
    return f"{name:<8}{amount:>7}{note or '':<5}"


@pytest.mark.parametrize("finish", [str, str.rstrip])
@pytest.mark.parametrize("encoding", ["utf-8", "windows-1252"])
def test_a_report_is_read_beneath_its_title(read, finish, encoding):
    lines = ["Rents", "", line("NAME", "AMOUNT", " NOTE"), "------- ------ -----", *(line(*each) for each in RECORDS)]
    text = "".join(finish(each) + "\r\n" for each in [*lines, line("Total", "1252", "")]) + "\x1a"
    result = read(text.encode(encoding), *COLUMNS, dialect=WIDTHS, encoding=encoding)
    assert (result.rows[:3], result.lines) == (RECORDS, [5, 6, 7, 8])
    assert [fault[:3] for fault in result.faults] == [(8, None, "total_row")]


@pytest.mark.parametrize(
    ("damaged", "rule"),
    [
        (line(*RECORDS[1])[1:], "too_few_fields"),
        (" " + line(*RECORDS[1]), "too_many_fields"),
        (line(*RECORDS[2])[:12], "too_few_fields"),
        (line(*RECORDS[1]).replace(" ", "\t", 1), "too_few_fields"),
    ],
)
def test_a_shifted_line_is_an_error(read, damaged, rule):
    text = "\n".join([line(*RECORDS[0]), damaged, line(*RECORDS[2])])
    result = read(text, *COLUMNS, dialect={**WIDTHS, "header": False})
    assert (result.rows[::2], result.faults) == (RECORDS[::2], [(2, None, rule, damaged)])


def test_without_a_header_each_width_needs_a_column(read):
    assert "3 widths, for 2" in read.refusal(line(*RECORDS[0]), "a", "b", dialect={**WIDTHS, "header": False}).problem
