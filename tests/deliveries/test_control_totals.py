import io
import json
from decimal import Decimal

import openpyxl
import pytest

from etl_defs.deliveries import load_contract, write_template
from etl_defs.errors import ConfigError
from tests.deliveries.helpers import check, messages, money, rows, table, verdict

SCHEMA = table("entry", "text", money("amount", constraints={"maximum": 100}), "units:integer")
RECORDS = "entry,text,amount,units\nE1,Rent,90.50,1\nE2,Heating,20.00,2\n"
IN_COLUMNS = {"label": "Summe", "sums": ["amount", "units"], "count": "text"}
TRAILER = {"label": "TRL", "sums": {"amount": 3}, "count": 2}


def contract_with(totals, **more):
    return {"sources": [{"role": "journal", "schema": SCHEMA, "totals": totals, **more}]}


@pytest.mark.parametrize(
    ("totals", "last"),
    [(IN_COLUMNS, "SUMME:,2 records,110.5,3\n"), (TRAILER, "\nTRL,000002,110.50"), (TRAILER | {"required": False}, "")],
)
def test_a_total_row_is_verified_and_dropped(tmp_path, totals, last):
    result = check(tmp_path, contract_with(totals), {"journal.csv": RECORDS + last})
    assert (result.violations, result.files[0].rows) == ([], 2)
    assert rows(tmp_path, "entities/journal", "entry", "_line") == [("E1", 2), ("E2", 3)]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("Summe,2,120.75,3", 'Column "amount": the total is 120.75, but the rows add up to 110.50: 10.25 less'),
        ("Summe,2,110.50,2", 'Column "units": the total is 2, but the rows add up to 3: 1 more'),
        ('Summe,"1,002",110.50,3', "The total row counts 1,002 records, but the file has 2: 1,000 fewer"),
        ("Summe,,110.50,3", "The total row does not give the number of records in the agreed place"),
        ("Summe,2,x,3", 'Column "amount": value "x" is not a valid number'),
        ("", 'The file has no total row "Summe" at its end. It may have been cut off'),
        ("E3,Water,much,0\nSumme,3,115,3", 'Column "amount": value "much" is not a valid number'),
    ],
)
def test_a_mismatch_says_by_how_much(tmp_path, last, message):
    result = check(tmp_path, contract_with(IN_COLUMNS), {"journal.csv": RECORDS + last})
    assert (verdict(result), messages(result)) == (("UPLOADED", "blocked", "format"), [message])
    assert result.violations[0].line == (4 if last else None)


def test_the_label_may_follow_the_figures(tmp_path):
    text = "amount,units,text,entry\n90.50,1,Rent,E1\n20,2,Heating,E2\n110.50,3,2,Summe\n"
    result = check(tmp_path, contract_with(IN_COLUMNS), {"journal.csv": text})
    assert (result.violations, result.files[0].rows) == ([], 2)


def test_each_file_has_its_own_total_row(tmp_path):
    files = {
        "journal.1.csv": RECORDS + "TRL,2,110.50",
        "journal.2.csv": "entry,text,amount,units\nE3,Water,5,1\nTRL,1,6",
        "journal.3.csv": "entry,text,amount,units\nTRL,0,0",
    }
    result = check(tmp_path, contract_with(TRAILER, multiple=True), files)
    assert [(file.status, file.rows) for file in result.files] == [("PARSED", 2), ("ERROR", 1), ("PARSED", 0)]
    assert [(each.file, each.line) for each in result.violations] == [("journal.2.csv", 3)]


def test_a_layout_has_its_own_total_row_in_its_own_spelling(tmp_path):
    amount = {"name": "Betrag", "decimalChar": ",", "etl:signs": {"negative": "H"}}
    layout = {"totals": {"label": "Saldo", "sums": ["amount"]}, "fields": {"amount": amount}}
    contract = contract_with(TRAILER) | {"layouts": [{"name": "de", "sources": {"journal": layout}}]}
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in (
        ["entry", "text", "Betrag", "units"],
        ["E1", "a", 1.5, 1],
        ["E2", "b", "4,25 H", 1],
        [None, "Saldo", "2,7 H"],
    ):
        book.active.append(row)
    book.save(content)
    result = check(tmp_path, contract, {"journal.xlsx": content.getvalue()}, layout="de")
    assert messages(result) == ['Column "Betrag": the total is -2.70, but the rows add up to -2.75: 0.05 less']
    assert rows(tmp_path, "sources/journal", "amount") == [(Decimal("1.5"),), (Decimal("-4.25"),)]


@pytest.mark.parametrize(
    ("totals", "problem"),
    [({"label": "Sum"}, 'Give it "sums" or a "count"'), ({"label": "Sum", "sums": ["text"]}, "Unknown number field")],
)
def test_totals_that_verify_nothing_are_refused(tmp_path, totals, problem):
    (tmp_path / "c.yaml").write_text(json.dumps({"name": "c", **contract_with(totals)}))
    with pytest.raises(ConfigError, match=problem):
        load_contract(tmp_path / "c.yaml")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("totals", "dialect", "figures", "with_notes"),
    [
        (IN_COLUMNS, {}, [1, 90.5, 3], False),
        (TRAILER, {}, [1, 90.5], True),
        (TRAILER, {"header": False}, [1, 90.5], False),
    ],
)
def test_a_template_has_the_total_row_and_an_untouched_sheet_stays_empty(
    tmp_path, totals, dialect, figures, with_notes
):
    contract = contract_with(totals, dialect=dialect)
    contract["sources"].append({"role": "tax", "required": False, "schema": table("code", money("tax"))})
    contract["sources"][1]["totals"] = {"label": "Total", "sums": ["tax"]}
    (tmp_path / "c.yaml").write_text(json.dumps({"name": "c", **contract}))
    write_template(load_contract(tmp_path / "c.yaml"), tmp_path / "t.xlsx")
    book = openpyxl.load_workbook(tmp_path / "t.xlsx")
    sheet = book["journal"]
    last = sheet[sheet.max_row]
    assert last[0].value == totals["label"] and "total row: the sum of amount" in sheet["C1"].comment.text
    for cell, value in [*zip(sheet[2], ["E1", "Rent", 90.5, 3], strict=True), *zip(last[1:], figures, strict=False)]:
        cell.value = value
    for line in ["Checked", "by us"] if with_notes else []:
        (book["Notes"] if "Notes" in book else book.create_sheet("Notes")).append([line])
    book.save(filled := io.BytesIO())

    result = check(tmp_path, contract, {"book.xlsx": filled.getvalue()})
    assert (messages(result), [omission.role for omission in result.omissions]) == ([], ["tax"])
    assert rows(tmp_path, "entities/journal", "entry", "amount") == [("E1", Decimal("90.50"))]
