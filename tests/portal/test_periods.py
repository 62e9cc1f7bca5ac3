"""A contract's periods at a glance, and pipelines that read them."""

import csv
import io
import re
from collections import Counter
from datetime import date
from pathlib import Path

import dagster as dg
import pytest
from django.conf import settings
from django.db import DatabaseError
from django.utils import timezone

from etl_defs import CompletePeriods, DeliverySource, MemorySink, pipeline, run
from etl_defs.deliveries import Period
from etl_defs.errors import EtlError, ExtractError
from etl_defs.portal import summary, workflow, workspace
from etl_defs.portal.store.models import ContractEntry, Delivery
from tests.operations.support import definitions_of
from tests.portal.books import BALANCES, END, FEBRUARY, JANUARY, MIDDLE, START
from tests.portal.forms import form_on
from tests.portal.mail_server import mail_server
from tests.portal.team import CONTRACT, change_contract, on_every_backend, run_jobs, signed_in

PAGE = f"/periods/{BALANCES}/"


@pytest.fixture(autouse=True)
def in_april(monkeypatch):
    monkeypatch.setattr(timezone, "localdate", lambda: date(2026, 4, 5))


@pytest.fixture
def south_too(team, books):
    workspace.assign_contract(team.owner, team.south, BALANCES, JANUARY, {}, "trailer")


def states(team):
    """For each provider, the states in each period, newest first."""
    rows = re.findall(r'<th scope="row">(\w+)</th>(.*)<td></td></tr>', signed_in(team.member).get(PAGE).text)
    return {name: [re.findall(r'"state (\w+)', cell) for cell in row.split("</td>")[:-1]] for name, row in rows}


def loaded(**options):
    """The closing balances by provider, period and delivery."""
    source, sink, totals = DeliverySource(BALANCES, "balances", **options), MemorySink(), Counter()
    run(pipeline("load")(lambda g: g.source("in", source).sink("out", sink)))
    for row in sink.records:
        totals[row["_provider"], row["_period"], row["_delivery"]] += row["closing"]
    return totals


@pytest.mark.slow
def test_the_overview_shows_each_state(team, books, south_too):
    january = books.closed(JANUARY, START, MIDDLE)
    books.closed(FEBRUARY, MIDDLE, END)
    books.corrected(january, START, END)
    books.deliver(FEBRUARY, MIDDLE, END, team.south)
    workflow.create(team.member, team.south, BALANCES, Period.parse("2026-03"), {})
    assert states(team) == {
        "North": [["missing"], ["flagged"], ["exported", "superseded"]],
        "South": [["waiting"], ["blocked"], ["overdue"]],
    }
    text = " ".join(summary.overview_text(team.member, BALANCES, 6, None).split())
    assert "north missing flagged 2 exported 3, superseded 1 south waiting 5 blocked 4 overdue" in text


def test_the_overview_pages_through_many_periods_and_needs_no_rhythm(team, books):
    workspace.assign_contract(team.owner, team.north, BALANCES, Period.parse("2023-01"), None)
    client = signed_in(team.member)
    assert len(states(team)["North"]) == 24 and '?period=2024-03">Earlier' in client.get(PAGE).text
    assert "<h2>January 2023</h2>" in client.get(PAGE, {"period": "2023-01"}).text
    change_contract("due: {", "# due: {")
    assert "No periods yet" in client.get(f"/periods/{CONTRACT}/").text
    team.created()
    assert "<h2>March 2026</h2>" in client.get(f"/periods/{CONTRACT}/").text


@pytest.mark.slow
def test_those_who_are_late_are_reminded_once_and_of_their_own_periods(team, books, south_too, monkeypatch):
    books.closed(JANUARY, START, MIDDLE)
    february = books.deliver(FEBRUARY, START, END)
    assert "cannot remind them" in signed_in(team.member).get(PAGE).text
    with mail_server(monkeypatch) as post:
        forms = [form_on(signed_in(person), PAGE, "remind/") for person in (team.member, team.approver)]
        assert "Reminded 2 providers" in forms[0].post().text and "has changed since" in forms[1].post().text
        sent = post.collect()
    assert sent.keys() == {"provider", "stranger"}
    assert "February 2026, due on 2026-03-10: needs correction" in sent["provider"]
    assert "January" not in sent["provider"] and "January" in sent["stranger"] and "North" not in sent["stranger"]
    assert "Reminded" in february.entries.last().text
    assert "Reminded South of 2026-01, 2026-02." in summary.contract_trail_text(team.member, BALANCES)


@on_every_backend
def test_all_open_deliveries_move_to_the_latest_contract_as_the_page_showed_them(team):
    months = [Period.parse(f"2026-0{month}") for month in (1, 2)]
    moved, withdrawn = (workflow.create(team.member, team.north, CONTRACT, month, {}) for month in months)
    change_contract("version: 1", "version: 2")
    current, client, page = team.created(), signed_in(team.member), f"/periods/{CONTRACT}/"
    outdated = form_on(client, page, "update/")
    workflow.withdraw(team.member, withdrawn, "A mistake.")
    assert "has changed since" in outdated.post().text
    assert "Moved 1 delivery to" in form_on(client, page, "update/").post().text
    versions = [run_jobs(each).revision.snapshot.version for each in (moved, withdrawn, current)]
    assert (versions, current.version) == (["2", "1", "2"], 0)
    with pytest.raises(DatabaseError, match="append-only"):
        ContractEntry.objects.update(text="")


@pytest.mark.slow
def test_the_consolidated_table_holds_each_current_export_and_says_who_is_missing(team, books, south_too):
    books.corrected(books.closed(JANUARY, START, MIDDLE), START, END)
    client, page, wanted = signed_in(team.member), f"{PAGE}?period=2026-01", {"entity": "balances", "format": "csv"}
    assert "<b>without</b> South" in client.get(page).text
    outdated = form_on(client, page, "table/")
    assert "2026-01-incomplete.csv" in outdated.post(**wanted)["Content-Disposition"]

    books.closed(JANUARY, START, MIDDLE, team.south)
    assert "has changed since" in outdated.post(**wanted).text
    rows = csv.DictReader(io.StringIO(form_on(client, page, "table/").post(**wanted).getvalue().decode()))
    assert [(row["_provider"], row["_delivery"], row["closing"]) for row in rows] == [
        ("North", "2", "3000.00"),
        ("North", "2", "-300.00"),
        ("South", "3", "2000.00"),
        ("South", "3", "-200.00"),
    ]
    assert "from these deliveries: 2, 3" in ContractEntry.objects.last().text


@pytest.mark.slow
def test_a_correction_is_never_overdue(team, books):
    books.closed(JANUARY, START, MIDDLE)
    correction = workflow.create(team.member, team.north, BALANCES, JANUARY, {})
    signed_in(team.member).get(PAGE)  # It brings the deadlines up to date.
    correction.refresh_from_db()
    assert (correction.due_on, correction.shown_status) == (None, "waiting")


@pytest.mark.slow
def test_a_download_names_the_missing_and_the_flagged(team, books, south_too, tmp_path):
    january, february = books.closed(JANUARY, START, MIDDLE), books.closed(FEBRUARY, MIDDLE, END)
    books.corrected(january, START, END)
    _, told = workflow.consolidate(team.member, BALANCES, "balances", FEBRUARY, "csv", tmp_path, allow_missing=True)
    assert told.endswith(f"Missing: South. Flagged: {february.pk}.") and ContractEntry.objects.last().text == told


@pytest.mark.slow
@on_every_backend
def test_a_pipeline_reads_the_current_exports_and_names_who_is_missing(team, books, south_too):
    january = books.closed(JANUARY, START, MIDDLE)
    with pytest.raises(ExtractError, match='missing from "South"'):
        loaded(period="2026-01")
    assert loaded(period="2026-01", allow_missing=True) == {("North", "2026-01", 1): 1800}
    books.closed(JANUARY, START, MIDDLE, team.south)
    books.corrected(january, START, END)
    assert loaded(period="2026-01") == {("North", "2026-01", 3): 2700, ("South", "2026-01", 2): 1800}
    for period in ("2026-Q1", None):
        with pytest.raises(ExtractError, match='missing from "North" and "South"'):
            loaded(period=period)


@pytest.mark.slow
def test_a_pipeline_refuses_a_package_that_has_changed(books):
    stored = Path(settings.PORTAL_FILES, books.closed(JANUARY, START, MIDDLE).revision.export["key"])
    stored.write_bytes(stored.read_bytes() + b"\0")
    with pytest.raises(EtlError, match="has changed since it was written"):
        loaded(period="2026-01")


def test_the_sensor_asks_for_a_run_when_a_period_is_complete_and_after_a_correction(team, books, south_too):
    @pipeline("load", sensor=CompletePeriods(BALANCES, param="period"))
    def load(g):
        g.source("in", DeliverySource(BALANCES, "balances", period=g.param("period", str))).sink("out", MemorySink())

    definitions, cursor, keys = definitions_of(load), None, set()

    def tick():
        nonlocal cursor
        context = dg.build_sensor_context(cursor=cursor, definitions=definitions)
        result = definitions.resolve_sensor_def("load_periods").evaluate_tick(context)
        cursor = result.cursor
        keys.update(request.run_key for request in result.run_requests)
        return [request.run_config["resources"]["params"]["config"]["period"] for request in result.run_requests]

    def create(provider, status):
        number = workflow.create(team.member, provider, BALANCES, JANUARY, {}).pk
        Delivery.objects.filter(pk=number).update(status=status)
        return Delivery.objects.filter(pk=number)

    first = create(team.north, "exported")
    assert tick() == []
    create(team.south, "exported")
    assert (tick(), tick()) == (["2026-01"], [])
    correction = create(team.north, "to_export")
    assert tick() == []
    first.update(status="superseded")
    correction.update(status="exported")
    assert (tick(), tick(), len(keys)) == (["2026-01"], [], 2)
