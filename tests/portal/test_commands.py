import json
import shlex
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from etl_defs.cli.main import main
from etl_defs.portal.store.models import Person
from tests.portal.team import BAD_DATE, ETL, JOURNAL, RENT_ROLL, UNKNOWN_ACCOUNT, serving


def etl(line, who="owner", exit_code=0):
    environment = {"ETL_PORTAL_USER": who and f"{who}@example.org"}
    result = CliRunner().invoke(main, ["delivery", *shlex.split(line)], env=environment, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


@pytest.mark.slow
def test_a_deliverys_whole_life(store):
    assert "etl delivery set-up" in etl("list", exit_code=1)
    assert "/password/" in etl("set-up owner@example.org Owner")
    assert etl("add-provider 'North & Co'") == "north-co\n"
    etl("assign-contract north-co monthly-ledger --since 2020-03")
    etl("invite second@example.org Second --role approver")
    etl("invite books@example.org Books --role provider --provider north-co")
    assert "Overdue since 2020-04-10" in etl("list")

    Path("march.csv").write_text(BAD_DATE)
    Path("rent_roll.csv").write_text(RENT_ROLL)
    assert etl("create north-co monthly-ledger 2026-03", "books") == "1\n"
    assert "march.csv has no role" in etl("upload 1 march.csv rent_roll.csv", "books")
    assert "march.csv, line 4" in etl("assign-file 1 march.csv journal", "books", exit_code=1)
    etl("download 1 violations violations.xlsx", "books")
    Path("march.csv").write_text(JOURNAL)
    assert "1 fixed, 0 new" in etl("upload 1 journal=march.csv", "books")

    assert "you saw revision 1" in etl("confirm 1 --revision 1", "books", exit_code=1)
    etl("confirm 1 --revision 2", "books")
    assert "Sent back" in etl("send-back 1 'Look again' --revision 2")
    etl("confirm 1 --revision 2", "books")
    assert "role does not allow" in etl("approve 1 --revision 2", "books", exit_code=1)
    etl("approve 1 --revision 2")
    assert "already approved" in etl("approve 1 --revision 2", exit_code=1)
    etl("approve 1 --revision 2", "second")
    assert "EXPORTED" in etl("export 1 --package package.zip")
    etl("verify package.zip")
    assert json.loads(etl("show 1"))["export"]["omissions"][0]["role"] == "deposits"


def test_a_provider_sees_as_little_here_as_in_the_portal(team):
    team.checked(UNKNOWN_ACCOUNT)
    etl("comment 1 'between ourselves' --internal")
    assert "between ourselves" in etl("show 1")
    shown = etl("show 1", "provider")
    assert "0630" in shown and "between ourselves" not in shown and "detail" not in shown
    assert "There is no delivery 1" in etl("show 1", "stranger", exit_code=1)
    assert "north" not in etl("list", "stranger")


def test_links_lead_to_where_the_server_last_ran(store):
    with serving() as server:
        link = subprocess.check_output([ETL, "delivery", "set-up", "owner@example.org", "Owner"], text=True)
    assert link.startswith(f"{server.url}/password/")


def test_managing_the_workspace(team):
    assert "--as EMAIL" in etl("list", who=None, exit_code=2)
    assert "Stage timing: on" in etl("settings --timing")
    assert "role does not allow" in etl("settings --no-timing", "member", exit_code=1)
    etl("change-person provider@example.org --role member --inactive")
    assert Person.objects.filter(email="provider@example.org", role="member", provider=None, is_active=False).exists()
    assert "switched off" in etl("list", "provider", exit_code=1)
    assert 'Did you mean "north"' in etl("rename-provider nort x", exit_code=1)
    etl("end-contract north monthly-ledger")
    assert "does not deliver under" in etl("create north monthly-ledger 2026-03", exit_code=1)
