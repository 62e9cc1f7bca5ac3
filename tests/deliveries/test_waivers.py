from datetime import UTC, datetime

import pytest

from etl_defs.deliveries import Waiver, load_contract, write_package
from tests.deliveries.helpers import check, table, verdict

ROW_RULE = {"id": "limit", "assert": "amount <= 100", "message": "Too much", "waivable": True}
QUERY_RULE = {
    "id": "limit",
    "violations": "SELECT _source, _line FROM costs WHERE amount > 100",
    "message": "Too much",
    "waivable": True,
}
SOURCE = {"role": "costs", "schema": table("item", "amount:number")}
CONTRACTS = {
    "source": {"sources": [SOURCE | {"rules": [ROW_RULE]}]},
    "entity": {
        "sources": [SOURCE],
        "entities": [{"name": "booked", "schema": SOURCE["schema"], "rules": [ROW_RULE]}],
        "transformers": [{"name": "book", "entity": "booked", "from": "costs"}],
    },
    "query": {"sources": [SOURCE], "rules": [QUERY_RULE]},
}


def deliver(folder, contract, rows, *waivers, name="costs.csv"):
    return check(folder, contract, {name: "item,amount\n" + rows.replace(" ", "\n")}, waivers=waivers)


def waiver_of(*violations):
    found = [violation.fingerprint for violation in violations]
    return Waiver(rule="limit", fingerprints=found, reason="Agreed", by="ana", at=datetime(2026, 4, 1, tzinfo=UTC))


@pytest.mark.parametrize("contract", CONTRACTS.values(), ids=CONTRACTS)
def test_a_waiver_holds_for_exactly_its_violations_wherever_they_move(tmp_path, contract):
    first = deliver(tmp_path, contract, "roof,500 door,200 lift,300")
    waiver = waiver_of(*first.violations[:2])
    # The roof moves and gets a twin, the door costs more, and a new row has more decimal places.
    later = deliver(
        tmp_path, contract, "nail,0.1234567890123 lift,300 door,201 roof,500 roof,500", waiver, name="Costs.txt"
    )
    found = [(each.line, each.severity) for each in later.violations]
    assert found == [(3, "error"), (4, "error"), (6, "error"), (5, "waived")]
    assert (later.health, later.rules[0].status, later.rules[0].waived) == ("blocked", "violated", 1)


def test_waived_violations_no_longer_block_and_the_package_lists_them(tmp_path):
    small = {"id": "small", "severity": "warning", "assert": "amount >= 1", "message": "{item} is cheap"}
    contract = {"sources": [SOURCE | {"rules": [ROW_RULE, small]}]}
    first = deliver(tmp_path, contract, "roof,500 nail,0.1 door,200")
    roof, door = map(waiver_of, first.violations[:2])
    result = deliver(tmp_path, contract, "roof,500 nail,0.1", roof, door)
    assert (verdict(result), result.rules[0].status) == (("VALIDATED", "warning", None), "waived")

    contract = load_contract(tmp_path / "contract.yaml")
    descriptor = write_package(tmp_path / "p", contract, tmp_path / "out", omissions=[], waivers=[roof, door])
    place = {"role": "costs", "file": "costs.csv", "column": "amount"}
    warning = {**place, "line": 3, "value": "0.1", "message": "nail is cheap"}
    waived = {**place, "line": 2, "value": "500", "message": "Too much", "fingerprint": roof.fingerprints[0]}
    assert descriptor["warnings"] == [{"rule": "small", "count": 1, "violations": [warning]}]
    assert descriptor["waivers"] == [
        {
            "rule": "limit",
            "reason": "Agreed",
            "by": "ana",
            "at": "2026-04-01T00:00:00Z",
            "count": 1,
            "violations": [waived],
        }
    ]


def test_only_a_waivable_rule_can_be_waived(tmp_path):
    waiver = waiver_of(*deliver(tmp_path, CONTRACTS["source"], "roof,500").violations)
    strict = {"sources": [SOURCE | {"rules": [ROW_RULE | {"waivable": False}]}]}
    for contract, rows in ((strict, "roof,500"), (CONTRACTS["source"], "roof,500 door,much")):
        result = deliver(tmp_path, contract, rows, waiver)
        assert (result.health, [each.fingerprint for each in result.violations]) == ("blocked", [None])
