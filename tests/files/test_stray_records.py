"""Records above the header and on further sheets never vanish, and titles there refuse nothing."""

import pytest

from etl_defs.contracts import Column
from tests.files.workbooks import workbook

AMOUNT = Column("amount", "DECIMAL")
COLUMNS = ("name", "city", AMOUNT, "note")
HEADER = ["name", "city", "amount", "note"]
RECORDS = [["Ann", "Bern", 10.5, "paid"], ["Bob", "Chur", 20.25, "late"]]
SPARSE = [
    ["Cy", None, 7, None],
    ["Cy", "Sion", 7, None],
    [None, "Sion", 7, None],
    ["Cy", "Sion", None, "open"],
    ["Cy", "Bern", None, None],
]


def as_csv(*rows):
    return "".join(",".join(str(cell or "") for cell in row) + "\n" for row in rows)


def with_further_sheet(*rows, first=(HEADER, *RECORDS)):
    def add(sheet):
        further = sheet.parent.create_sheet("More")
        for row in rows:
            further.append(row)

    return workbook(*first, edit=add)


@pytest.mark.parametrize("record", SPARSE)
def test_a_record_with_empty_cells_does_not_vanish(read, record):
    for save in (as_csv, workbook):
        assert read.refusal(save(record, HEADER, *RECORDS), *COLUMNS).rule == "misplaced_header"
    assert read.refusal(with_further_sheet(record), *COLUMNS).rule == "sheet"


def test_a_record_of_text_alone_is_known_by_values_like_the_tables(read):
    assert read.refusal("A-03,Cy\nunit,tenant\nA-01,Ann\n", "unit", "tenant").rule == "misplaced_header"
    assert read("Rent roll,Zurich\nunit,tenant\nA-01,Ann\n", "unit", "tenant").rows == [("A-01", "Ann")]


@pytest.mark.parametrize(
    "title", ["Account number;12345678", "Kontonummer;4711", "Customer no.;17", "Rent roll;2026", "Rows;1"]
)
def test_the_details_of_an_export_are_titles(read, title):
    assert read(f"{title}\nname;amount\nAnn;10.50\n", "name", AMOUNT).rows == [("Ann", "10.50")]


def test_a_record_that_only_begins_like_a_detail_is_none(read):
    assert read.refusal("Account fee;12\nname;amount\nAnn;10.50\n", "name", AMOUNT).rule == "misplaced_header"


@pytest.mark.parametrize(
    "rows",
    [
        [["Payments"], ["Cy", 7]],
        [["Payments", "continued"], ["Cy", 7]],
        [["Payments", "Page 2"], [], ["Cy", 7]],
        [["Payments", 2026], ["Cy", 7]],
        [["Cy", 7], ["All amounts are net"], ["Jane Doe"], ["Accounts"]],
        [[None, "Cy", 7]],
    ],
)
def test_a_continuation_is_found_among_titles_and_notes(read, rows):
    content = with_further_sheet(*rows, first=[["name", "amount"], ["Ann", 10.5]])
    assert read.refusal(content, "name", AMOUNT).rule == "sheet"


@pytest.mark.parametrize("rows", [[["currency", "rate"], ["USD", 0.9]], [["Please fill in"], ["Version", 2]]])
def test_another_table_or_a_cover_is_no_continuation(read, rows):
    content = with_further_sheet(*rows, first=[["name", "amount"], ["Ann", 10.5]])
    assert read(content, "name", AMOUNT).rows == [("Ann", "10.5")]


@pytest.mark.parametrize(
    ("name", "label"), [("tax_rate", "tax_date"), ("temperature_min", "Temperature Max"), ("listPrice", "lastPrice")]
)
def test_another_word_makes_another_column(read, name, label):
    optional = Column(name, "VARCHAR", may_be_absent=True)
    assert read(f"a,{label}\n1,2\n", "a", optional).rows == [("1", "2")]
    assert read.refusal(f"a,{name[:-1]}\n1,2\n", "a", optional).rule == "missing_column"


@pytest.mark.parametrize("columns", [[], [Column("order_id", "BIGINT"), "item", Column("quantity", "BIGINT")]])
def test_a_merged_whole_number_counts_once_unless_it_identifies(read, columns):
    def merge(sheet):
        sheet.merge_cells("A2:A3")
        sheet.merge_cells("C2:C3")

    result = read(workbook(["order_id", "item", "quantity"], [1, "a", 5], [None, "b"], edit=merge), *columns)
    assert [row[0] for row in result.rows] == ["1", "1"]
    assert result.faults == [(3, "quantity", "merged_cell", "5")]


@pytest.mark.parametrize(
    ("formula", "is_total"),
    [
        ("ROUND(SUM(B2:B3),2)", True),
        ("IFERROR(SUBTOTAL(9,$B$2:$B$3)/1000,0)", True),
        ("SUM(B2,B3)", True),
        ("B2+B3", True),
        ('SUMIF(A2:A3,"x",B2:B3)', True),
        ("100-SUM(B2:B3)", False),
        ("B3+1", False),
        ("SUM(B3,C4)", False),
        ("SUM(Other!B2:B3)", False),
    ],
)
def test_a_formula_that_sums_its_column_makes_a_total(read, formula, is_total):
    result = read(workbook(["name", "amount"], ["x", 1], ["y", 2], ["z", f"={formula}"]), "name", AMOUNT)
    assert [rule for _, _, rule, _ in result.faults] == ["total_row" if is_total else "formula"]
