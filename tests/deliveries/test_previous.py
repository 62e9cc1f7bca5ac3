import json

import pytest

from etl_defs.deliveries import Period, load_contract, write_package
from etl_defs.errors import ConfigError
from tests.deliveries.helpers import MARCH, check, messages, money, table, verdict

BALANCES = table("account", money("opening"), money("closing"))
CONTRACT = {
    "sources": [{"role": "balances", "schema": BALANCES}],
    "catalogues": [{"name": "prior", "approved": {"entity": "balances", "period": "previous"}}],
    "rules": [
        {
            "id": "opening",
            "violations": "SELECT account, prior.closing, _source, _line FROM balances LEFT JOIN prior USING (account) "
            "WHERE balances.opening <> coalesce(prior.closing, 0)",
            "message": "{account} closed at {closing}",
        },
        {"id": "named", "violations": "FROM balances WHERE account IS NULL", "message": "No account"},
    ],
}


def package_february(folder, contract=CONTRACT, data="account,opening,closing\n=A,0,5\nB,0,7\n", **about):
    assert check(folder, contract, {"balances.csv": data}, first_period=True).health == "ok"
    about = {"period": MARCH.previous, "provider": "Alpha", **about}
    write_package(folder / "feb", load_contract(folder / "contract.yaml"), folder / "out", omissions=[], **about)
    return folder / "feb"


def check_march(folder, rows="=A,5,6\nB,8,9\n", **options):
    files = {"balances.csv": f"account,opening,closing\n{rows}"}
    return check(folder, CONTRACT, files, **{"period": MARCH, "provider": "Alpha", **options})


def statuses(result):
    return [rule.status for rule in result.rules]


@pytest.mark.parametrize("format_", ["parquet", "csv", "xlsx"])
def test_a_rule_reads_the_package_of_the_period_before(tmp_path, format_):
    february = package_february(tmp_path, CONTRACT | {"export": {"formats": [format_]}})
    result = check_march(tmp_path, previous=february)
    assert [(each.line, each.message) for each in result.violations] == [(3, "B closed at 7.00")]


def test_in_the_first_period_such_a_rule_does_not_apply(tmp_path):
    result = check_march(tmp_path, first_period=True)
    assert (verdict(result), statuses(result)) == (("VALIDATED", "ok", "not_applicable"), ["not_applicable", "passed"])


def test_a_gap_blocks_and_the_other_rules_still_run(tmp_path):
    result = check_march(tmp_path, ",0,1\n")
    assert (verdict(result), statuses(result)) == (("TRANSFORMED", "blocked", "system"), ["pending", "violated"])
    assert messages(result)[0] == "The contract needs the approved delivery for 2026-02, and there is none"


@pytest.mark.parametrize(
    ("contract", "about", "message"),
    [
        ({"name": "other"}, {}, 'The previous package is for the contract "other", not for this one.'),
        ({}, {"provider": "Beta"}, 'The previous package is not from "Alpha".'),
        ({}, {"period": Period.parse("2026-01")}, "The previous package is for 2026-01, but 2026-03 follows 2026-02."),
    ],
)
def test_another_deliverys_package_is_refused(tmp_path, contract, about, message):
    result = check_march(tmp_path, previous=package_february(tmp_path, CONTRACT | contract, **about))
    assert (result.error_class, messages(result)) == ("system", [message])


def test_a_changed_package_is_refused(tmp_path):
    february = package_february(tmp_path, CONTRACT | {"export": {"formats": ["csv"]}})
    (february / "data/balances.csv").write_text((february / "data/balances.csv").read_text().replace("7.00", "8.00"))
    assert messages(check_march(tmp_path, previous=february)) == [
        "The package feb is not intact. data/balances.csv has changed."
    ]


def test_a_field_that_the_earlier_package_lacks_does_not_pass_as_empty(tmp_path):
    older = {"sources": [{"role": "balances", "schema": table("account")}], "catalogues": CONTRACT["catalogues"]}
    result = check_march(tmp_path, previous=package_february(tmp_path, older, "account\nB\n"))
    assert result.error_class == "system" and 'unknown column "closing"' in messages(result)[0]


def test_an_approved_catalogue_names_an_entity(tmp_path):
    catalogues = [{"name": "prior", "approved": {"entity": "balance"}}]
    (tmp_path / "c.yaml").write_text(json.dumps({"name": "c", **CONTRACT, "catalogues": catalogues}))
    with pytest.raises(ConfigError, match=r'Unknown entity "balance". Did you mean "balances"'):
        load_contract(tmp_path / "c.yaml")


@pytest.mark.parametrize(
    ("period", "before"),
    [
        ("2026-01", "2025-12"),
        ("2026-Q1", "2025-Q4"),
        ("2026", "2025"),
        ("2026-03-02..2026-03-08", "2026-02-23..2026-03-01"),
    ],
)
def test_the_period_before(period, before):
    assert Period.parse(period).previous.label == before
