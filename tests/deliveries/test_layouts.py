import json
from datetime import date
from decimal import Decimal

import openpyxl
import pytest

from etl_defs.deliveries import load_contract, write_template
from etl_defs.errors import ConfigError
from tests.deliveries.helpers import check, messages, money, places, rows, table

SIDE = {"name": "side", "constraints": {"enum": ["D", "C"]}}
SOURCE = {"role": "journal", "schema": table("day:date", SIDE, money("amount", constraints={"maximum": "2000.5"}))}
GERMAN = {
    "match": "buchungen*",
    "encoding": "cp1252",
    "fieldsMatch": "subset",
    "types": {"number": {"decimalChar": ",", "groupChar": "."}},
    "fields": {
        "amount": "Betrag in €",
        "side": {"name": "S/H", "values": {"S": "D", "H": "C"}},
        "day": {"name": "Datum", "format": "%d.%m.%Y"},
    },
}
BARE = {"dialect": {"header": False}, "fields": {"amount": {}, "day": {}, "side": {}}}
SWAPPED = {"fields": {"side": "day", "day": "side"}}


def contract_with(**layouts):
    return {
        "sources": [SOURCE],
        "layouts": [{"name": name, "sources": {"journal": own}} for name, own in layouts.items()],
    }


CONTRACT = contract_with(german=GERMAN, bare=BARE, swapped=SWAPPED)


def deliver_german(folder, *lines):
    text = "\n".join(["Datum;amount;S/H;Betrag in €", *lines])
    return check(folder, CONTRACT, {"Buchungen März.csv": text.encode("cp1252")}, layout="german")


def test_each_layout_gives_the_same_table(tmp_path):
    expected = [(date(2026, 3, 1), "C", Decimal("1200.50"))]
    assert deliver_german(tmp_path, "01.03.2026;other; H ;1.200,50").violations == []
    assert rows(tmp_path, "entities/journal", "day", "side", "amount") == expected
    for layout, text in [
        (None, "day,side,amount\n2026-03-01,C,1200.50"),
        ("bare", "1200.50,2026-03-01,C"),
        ("swapped", "side,day,amount\n2026-03-01,C,1200.50"),
    ]:
        assert check(tmp_path, CONTRACT, {"journal.csv": text}, layout=layout).violations == []
        assert rows(tmp_path, "entities/journal", "day", "side", "amount") == expected


def test_errors_are_in_the_providers_terms_and_constraints_keep_their_meaning(tmp_path):
    result = deliver_german(tmp_path, "01.03.2026;;S;2.000,51")
    assert messages(result) == ['Column "Betrag in €": value "2000.51" is greater than 2000.5']
    assert places(result) == [("Buchungen März.csv", 2, "amount", "2.000,51")]
    listed, summary = openpyxl.load_workbook(tmp_path / "out/violations.xlsx")
    assert listed["E2"].value == summary["D2"].value == "Betrag in €"
    result = deliver_german(tmp_path, "2026-03-01;;S;1", "01.03.2026;S", "01.03.2026;;S;1")
    assert [(each.line, each.rule) for each in result.violations] == [(2, "type"), (3, "too_few_fields")]
    result = check(tmp_path, CONTRACT, {"buchungen.csv": "Datum;S/H;amount\n01.03.2026;S;1"}, layout="german")
    assert messages(result) == ['Column "Betrag in €" is missing']


def test_a_template_follows_the_layout(tmp_path):
    (tmp_path / "c.yaml").write_text(json.dumps({"name": "c", **CONTRACT}))
    write_template(load_contract(tmp_path / "c.yaml").in_layout("german"), tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx")["journal"]
    assert [cell.value for cell in sheet[1]] == ["Betrag in €", "S/H", "Datum"]
    sheet.append([12.5, "S", date(2026, 3, 1)])
    sheet.parent.save(tmp_path / "filled.xlsx")
    assert (
        check(tmp_path, CONTRACT, {"t.xlsx": (tmp_path / "filled.xlsx").read_bytes()}, layout="german").health == "ok"
    )
    assert rows(tmp_path, "entities/journal", "side", "amount") == [("D", Decimal("12.50"))]


def test_an_unknown_layout_is_a_system_error(tmp_path):
    result = check(tmp_path, CONTRACT, {"journal.csv": ""}, layout="germn")
    assert messages(result) == ['The contract has no layout "germn". Did you mean "german"?']


@pytest.mark.parametrize(
    ("layout", "problem"),
    [
        ({"fields": {"amont": "Betrag"}}, 'Unknown field "amont"'),
        ({"fields": {"amount": {"constraints": {}}}}, 'cannot set "constraints"'),
        ({"fields": {"amount": {"decimalChr": ","}}}, 'Did you mean "decimalChar"'),
        ({"fields": {"day": {"decimalChar": ","}}}, "not supported for a field of type"),
        ({"fields": {"amount": "Day"}}, "used twice"),
        ({"fields": {"side": {"values": {"S": 1}}}}, "quotation marks"),
        ({"types": {"numbr": {}}}, 'Unknown type "numbr"'),
    ],
)
def test_a_faulty_layout_is_refused(tmp_path, layout, problem):
    (tmp_path / "c.yaml").write_text(json.dumps({"name": "c", **contract_with(own=layout)}))
    with pytest.raises(ConfigError, match=problem):
        load_contract(tmp_path / "c.yaml")
