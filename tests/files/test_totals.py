import csv
import io

import pytest

from etl_defs.contracts import Column, Pattern
from tests.files.workbooks import workbook

AMOUNT = Column("amount", "DECIMAL")
RECORDS = "north,a,10.5\nnorth,b,20\nnorth,c,1\n"
TOTAL, NOTE = "total_row", "footnote"


@pytest.mark.parametrize(
    ("rows", "rules"),
    [
        ("Total,,31.5", [TOTAL]),
        ("Total,x,99", [TOTAL]),
        (",GRAND TOTAL:,99", [TOTAL]),
        ("2026-03-31,Summe EUR,99", [TOTAL]),
        ("Net total,x,99\nTotal for March,x,99\nÜbertrag,x,99\nΣ,x,99", [TOTAL] * 4),
        ("Total north,x,31.5", [TOTAL]),
        ("Total north,,99", [TOTAL]),
        ("north,Total,31.5", [TOTAL]),
        (",,31.5", [TOTAL]),
        ("north Total,x,31.5\nsouth,a,2\nsouth Total,x,2\nTotal of all,x,33.5", [TOTAL, None, TOTAL, TOTAL]),
        ("Subtotal,x,7\n" + "south,a,2\n" * 150, [TOTAL, *[None] * 150]),
        ("Total,,31.5\n\nAll prices are net,,\n\nJane Doe,,", [TOTAL, NOTE, NOTE]),
        ("* estimated,,", [NOTE]),
        ("Total Fuels,x,1\nsouth,a,5\nTotal Fuels,x,5", [None, None, None]),
        ("80,Somme,7\nSummer sale,x,38.5\nnorth,Total,3", [None, None, None]),
        ("\nsouth,,\nsouth,a,2\nwest,,", [None, None, None]),
        (",,7", [None]),
        ("All of it,,31.5", [TOTAL]),
        ("south,a,-31.5\nwest,,0", [None, None]),
        ("Closing balance,,131.5\nBalance c/f,x,7\nEndsaldo per 31.03.2026,x,7", [TOTAL] * 3),
        ("Übertrag von Seite 1,x,7\nUebertrag,x,7\nÜbertrag auf Sparkonto,x,8", [TOTAL, TOTAL, None]),
        ("*,,31.5\nsouth,a,2\n* south,,2\n**,,33.5", [TOTAL, None, TOTAL, TOTAL]),
        ("*,,40", [TOTAL]),
        ("Total Fuels,x,1\n" * 40 + "All total,x,71.5\nTotal rent, ,90", [*[None] * 40, TOTAL, TOTAL]),
        ("*,a,0.19", [None]),
        ("Total Fuels,,7.00", [None]),
        ("south,a,-30\nTotal south,,0.5", [None, TOTAL]),
        ("2026-03-04,TOTAL,45\nTOTAL,fuel,7\n2026-03-05,Total,7", [None] * 3),
        ("2026-03-31,TOTAL,31.5", [TOTAL]),
        ("2026-03-31,Total,45", [TOTAL]),
        ("TOTAL,x,45", [TOTAL]),
    ],
)
@pytest.mark.parametrize("form", ["lf", "cr", "xlsx"])
def test_totals_and_footnotes_are_no_records(read, rows, rules, form):
    content = f"region,item,amount\n{RECORDS}{rows}\n"
    if form == "xlsx":
        content = workbook(*([cell or None for cell in row] for row in csv.reader(io.StringIO(content))))
    elif form == "cr":
        content = content.replace("\n", "\r")
    for columns in ([], ["region", "item", AMOUNT]):
        result = read(content, *columns)
        found = {line: rule for line, _, rule, _ in result.faults}
        assert [found.get(line) for line in result.lines] == [None, None, None, *rules]


def test_a_total_keeps_its_text_and_is_found_in_any_spelling(read):
    text = "no;a;b\n1;x;1.000,50\n2;y;0,25-\n3;Summe Nord;1.000,25 €\n"
    assert read(text, "a", "b").faults == [(4, None, TOTAL, "3\tSumme Nord\t1.000,25 €")]


def test_in_a_single_column_a_footnote_must_be_worded_like_one(read):
    assert [fault[:3] for fault in read("a\nx\n\nTotal\n\nSource: ledger\n", "a").faults] == [(6, None, NOTE)]


def test_a_contract_can_say_that_such_labels_are_data(read):
    text = "a,amount\nx,1\nTotal,1\n"
    assert read(text, "a", AMOUNT, dialect={"etl:totalsAreData": True}).faults == []
    assert read(text, Column("a", "VARCHAR", enum=("x", "Total")), AMOUNT).faults == []
    assert read(text, Column("a", "VARCHAR", patterns=(Pattern("x|Total"),)), AMOUNT).faults == []
    assert read(text, Column("a", "VARCHAR", patterns=(Pattern(".+"),)), AMOUNT).faults != []


def test_a_name_that_starts_with_total_is_a_record(read):
    assert read("a,amount\nx,1\nTotal Fuels,5\n", "a", AMOUNT).faults == []
