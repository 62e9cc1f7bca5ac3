import dagster as dg
import pytest

from etl_defs.portal import sensor
from etl_defs.portal.store.models import Delivery
from tests.portal.team import CONTRACT, JOURNAL, RENT_ROLL, change_contract


@pytest.fixture
def folder(team, project, monkeypatch):
    monkeypatch.setenv("ETL_PORTAL_INBOX", str(project / "inbox"))
    monkeypatch.setattr(sensor, "QUIET_SECONDS", 0)
    folder = project / "inbox/north" / CONTRACT / "2026-03"
    folder.mkdir(parents=True)
    (folder / "journal.csv").write_text(JOURNAL)
    return folder


def requests():
    return list(sensor.inbox_definitions().sensors[0](dg.build_sensor_context()))


def run(request):
    return sensor.inbox_definitions().jobs[0].execute_in_process(request.run_config, raise_on_error=False).success


def test_files_in_the_inbox_become_a_checked_delivery(folder):
    (folder / "rent_roll.csv").write_text(RENT_ROLL)
    (folder / "deposits.csv.part").write_text("half")
    [request] = requests()
    assert run(request)
    delivery = Delivery.objects.get()
    assert (delivery.provider.slug, delivery.period.label, delivery.status) == ("north", "2026-03", "to_confirm")
    assert delivery.entries.first().author == "Inbox"
    assert ([path.name for path in folder.iterdir()], requests()) == (["deposits.csv.part"], [])


def test_the_inbox_is_bound_by_the_providers_rights(team, folder):
    change_contract("createdBy: both", "createdBy: organisation")
    assert not run(requests()[0])
    assert "only the organisation creates" in (folder / ".refused.txt").read_text()
    assert (folder / "journal.csv").exists()

    delivery = team.created()
    assert run(requests()[0])
    delivery.refresh_from_db()
    assert ([file["name"] for file in delivery.revision.files], list(folder.iterdir())) == (["journal.csv"], [])


def test_fresh_files_and_links_are_left_alone(folder, project, monkeypatch):
    monkeypatch.setattr(sensor, "QUIET_SECONDS", 60)
    assert requests() == []

    monkeypatch.setattr(sensor, "QUIET_SECONDS", 0)
    (folder / "journal.csv").unlink()
    (folder / "journal.csv").symlink_to(project / "accounts.csv")
    folder.with_name("2026-04").symlink_to(project)
    assert requests() == []


def test_there_is_no_sensor_without_an_inbox():
    assert not sensor.inbox_definitions().sensors
