"""A delivery's page says who acted, and whether its contract and catalogues are the latest."""

import re
from pathlib import Path

from etl_defs.portal import summary, workflow, workspace
from tests.portal.forms import form_on
from tests.portal.team import UNKNOWN_ACCOUNT, change_contract, run_jobs, signed_in


def page(person, delivery):
    return signed_in(person).get(f"/deliveries/{delivery.pk}/").text


def test_two_accounts_of_one_name_are_told_apart(team):
    workspace.change_person(team.owner, team.second, name=team.approver.name)
    delivery = team.approved()
    for person in (team.approver, team.second):
        workflow.comment(person, delivery, "Fine by me.")
    for section in ("trail", "comments", "sign-offs"):
        text = re.search(f'id="{section}".*?</section>', page(team.member, delivery), re.S)[0]
        assert "approver@example.org" in text and "second@example.org" in text, section


def test_a_newer_catalogue_or_contract_is_announced_until_the_delivery_moves_to_it(team):
    delivery = team.checked(UNKNOWN_ACCOUNT)
    Path("accounts.csv").touch()
    assert "newer version" not in page(team.member, delivery)

    Path("accounts.csv").write_text(Path("accounts.csv").read_text() + "0630,repairs\n")
    assert "newer version of the catalogue &quot;accounts&quot;." in page(team.member, delivery)
    assert page(team.member, delivery).count("Use the latest contract") == 1
    assert "newer version of" in page(team.provider, delivery)
    assert "Use the latest" not in page(team.provider, delivery)
    change_contract("approval: dual", "approval: single")
    assert summary.as_json(team.member, delivery)["newer"] == ["the contract", 'the catalogue "accounts"']
    assert "newer version of the contract" in summary.status_text(delivery)

    form_on(signed_in(team.member), f"/deliveries/{delivery.pk}/", "update/").post()
    assert (run_jobs(delivery).status, "newer version" in page(team.member, delivery)) == ("to_confirm", False)


def test_a_missing_catalogue_is_not_newer_and_a_closed_delivery_is_left_in_peace(team):
    delivery = team.created()
    Path("accounts.csv").unlink()
    assert "newer version" not in page(team.member, delivery)
    change_contract("approval: dual", "approval: single")
    workflow.withdraw(team.member, delivery, "A mistake.")
    assert "newer version" not in page(team.member, delivery)
