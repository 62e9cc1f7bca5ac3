"""What real standards need, tried on the GTFS contract."""

import io
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
import pytest

from etl_defs.deliveries import DeliveredFile, check_delivery
from tests.deliveries.helpers import check, messages, table, verdict

GTFS = Path(__file__).parents[2] / "pipelines" / "gtfs" / "contract.yaml"
FEED = {
    "agency.txt": "agency_name,agency_url,agency_timezone\nLake Ferries,https://example.org,Europe/Zurich\n",
    "stops.txt": "stop_id,stop_name,stop_lat,stop_lon,pier\nN,North,47.36,8.54,1\nS,Total,47.2,8.8,2\n",
    "routes.txt": "route_id,route_short_name,route_type\nF1,1,4\n",
    "trips.txt": "route_id,service_id,trip_id\nF1,summer,early\n",
    "stop_times.txt": "trip_id,arrival_time,departure_time,stop_id,stop_sequence\n"
    "early,9:50:00,9:55:00,N,1\nearly,25:10:00,25:10:00,S,2\n",
    "calendar_dates.txt": "service_id,date,exception_type\nsummer,20260701,1\n",
    "feed_info.txt": "feed_publisher_name\nLake Ferries\n",
}


def check_feed(folder, **changed):
    files = {
        name: text for name, text in (FEED | {f"{name}.txt": text for name, text in changed.items()}).items() if text
    }
    with ZipFile(folder / "feed.zip", "w", ZIP_DEFLATED) as feed:
        for name, text in files.items():
            feed.writestr(name, text)
    return check_delivery(GTFS, [DeliveredFile(None, folder / "feed.zip")])


@pytest.mark.slow
def test_a_sound_feed_passes_and_its_other_files_are_ignored(tmp_path):
    result = check_feed(tmp_path)
    assert (result.health, result.violations) == ("ok", [])
    assert [(file.name, file.status) for file in result.files if not file.role] == [
        ("feed.zip/feed_info.txt", "IGNORED")
    ]


@pytest.mark.slow
def test_a_feeds_faults_are_found_at_their_cells(tmp_path):
    result = check_feed(
        tmp_path,
        trips="route_id,service_id,trip_id,shape_id\nF1,winter,early,bay\n",
        stop_times=FEED["stop_times.txt"].replace("25:10:00,25", "9:52:00,25"),
    )
    assert [(each.rule, each.file, each.line, each.value) for each in result.violations] == [
        ("service-known", "feed.zip/trips.txt", 2, "winter"),
        ("shape-known", "feed.zip/trips.txt", 2, "bay"),
        ("time-runs-forward", "feed.zip/stop_times.txt", 3, "9:52:00"),
    ]


def test_one_of_several_optional_sources_can_be_required(tmp_path):
    sources = [{"role": role, "required": False, "schema": table("id")} for role in ("a", "b", "c")]
    contract = {"sources": sources, "atLeastOne": [["a", "b"]]}
    result = check(tmp_path, contract, {"c.csv": "id\n1\n"})
    assert verdict(result) == ("CREATED", "blocked", "format")
    assert messages(result) == ['At least one of "a" and "b" is required. Its name should be like a.* or b.*']
    assert check(tmp_path, contract, {"b.csv": "id\n1\n"}).health == "ok"


@pytest.mark.parametrize("name", ["March.xlsx", "journal.xlsx"])
def test_a_table_on_a_sheet_without_a_role_does_not_pass_for_an_omission(tmp_path, name):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.active.title = "journal"
    for sheet in (book.active, book.create_sheet("Kautionen")):
        sheet.append(["id", "amount"] if sheet.title == "journal" else ["flat", "deposit"])
        sheet.append(["A", 1 if sheet.title == "journal" else "none"])
    book.save(content)
    held = {"role": "held", "required": False, "schema": table("unit")}
    contract = {"sources": [{"role": "journal", "schema": table("id", "amount:integer")}, held]}
    (message,) = messages(check(tmp_path, contract, {name: content.getvalue()}))
    assert message.startswith('The sheet "Kautionen" has no role, and nothing was delivered for "held".')
    assert check(tmp_path, contract, {name: content.getvalue(), "held.csv": "unit\nA\n"}).health == "ok"


def test_a_sources_rule_sees_its_own_rows_behind_an_entity_of_its_name(tmp_path):
    rule = {"id": "positive", "assert": "costs.amount > 0", "message": "Not positive"}
    contract = {
        "sources": [{"role": "costs", "schema": table("amount:integer"), "rules": [rule]}],
        "entities": [{"name": "costs", "schema": table("amount:integer")}],
        "transformers": [{"name": "negate", "entity": "costs", "from": "costs", "map": {"amount": "-amount"}}],
    }
    result = check(tmp_path, contract, {"costs.csv": "amount\n5\n-07\n"})
    assert [(each.line, each.column, each.value) for each in result.violations] == [(3, "amount", "-07")]
