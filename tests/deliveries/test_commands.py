import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from etl_defs.cli.main import main
from tests.deliveries.helpers import LEDGER, lay_out_ledger


@pytest.fixture
def etl(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)))


def check(folder, *arguments):
    command = [Path(sys.executable).with_name("etl"), "delivery", "check", "contract.yaml", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_check_writes_a_package_that_verifies(tmp_path, etl):
    lay_out_ledger(tmp_path)
    (tmp_path / "rent_roll.csv").rename(tmp_path / "a=b.csv")
    done = check(tmp_path, "journal.csv", "rent_roll=a=b.csv", "--period", "2026-03", "--package", "march")
    assert (done.returncode, json.loads(done.stdout)["health"]) == (0, "ok")
    assert "It is not approved" in etl("delivery", "verify", "march").output
    (tmp_path / "march/data/units.csv").write_text("")
    verified = etl("delivery", "verify", "march")
    assert (verified.exit_code, "data/units.csv has changed." in verified.output) == (1, True)


def test_a_blocked_delivery_is_summed_up_for_people_and_gets_no_package(tmp_path):
    files = lay_out_ledger(tmp_path, ("vat.csv", "38.00", "\x1b[2J"))
    done = check(tmp_path, *files, "--package", "p.zip")
    assert (done.returncode, json.loads(done.stdout)["violations"][0]["class"]) == (1, "format")
    assert 'format error: vat.csv, line 2: Column "vat": value "\\x1b[2J" is not a valid number' in done.stderr
    assert "The provider must mend them" in done.stderr and not (tmp_path / "p.zip").exists()


def test_a_package_that_cannot_be_written_keeps_the_checks_result(tmp_path):
    done = check(tmp_path, *lay_out_ledger(tmp_path), "--period", "2026-03", "--package", "journal.csv/p.zip")
    result = json.loads(done.stdout)
    assert (done.returncode, result["stage"], result["errorClass"], len(result["files"])) == (
        1,
        "VALIDATED",
        "system",
        3,
    )


def test_a_wrong_option_still_gives_one_json_object(tmp_path):
    done = check(tmp_path, "--period", "March")
    result = json.loads(done.stdout)
    assert (done.returncode, result["errorClass"], result["report"]["status"]) == (1, "system", "failed")


def test_a_template_never_replaces_a_file(etl):
    assert etl("contract", "template", LEDGER / "contract.yaml").output == "monthly-ledger-template.xlsx\n"
    assert etl("contract", "template", LEDGER / "contract.yaml").exit_code == 1


def test_infer_prints_a_contract(etl):
    assert "role: journal" in etl("contract", "infer", LEDGER / "journal.csv").output
