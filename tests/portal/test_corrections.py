"""Corrections, the previous period, layouts and the separation of duties."""

import io
import json
import zipfile
from pathlib import Path

import openpyxl
import pytest

from etl_defs import DeliverySource, MemorySink, pipeline, run
from etl_defs.portal import summary, workflow, workspace
from etl_defs.portal.errors import AlreadyExists, Refused
from etl_defs.portal.store.snapshots import newer_parts
from tests.portal.books import BALANCES, END, FEBRUARY, JANUARY, MARCH, MIDDLE, START
from tests.portal.forms import form_on
from tests.portal.team import on_every_backend, run_jobs, signed_in

RESTATED = MIDDLE | {"1200": 2500}
pytestmark = pytest.mark.slow


def package(team, delivery):
    with workflow.open_package(team.member, delivery.revision) as stream:
        return stream.read()


def descriptor(team, delivery):
    return json.loads(zipfile.ZipFile(io.BytesIO(package(team, delivery))).read("datapackage.json"))


def rule_status(delivery):
    return delivery.revision.result["rules"][0]["status"]


@on_every_backend
def test_a_correction_supersedes_and_flags_the_month_that_rested_on_it(team, books):
    january = books.closed(JANUARY, START, MIDDLE)
    workspace.rename_provider(team.owner, team.north, "North and Sons")
    february = books.closed(FEBRUARY, MIDDLE, END)
    assert (rule_status(january), rule_status(february)) == ("not_applicable", "passed")
    sealed = package(team, january)

    correction = workflow.correct(team.provider, january)
    with pytest.raises(AlreadyExists):
        workflow.correct(team.member, january)
    assert (run_jobs(correction).status, run_jobs(january).status, february.flagged) == (
        "to_confirm",
        "exported",
        False,
    )
    books.close(books.upload(correction, START, RESTATED))

    assert (run_jobs(january).status, january.superseded_by, package(team, january)) == (
        "superseded",
        correction,
        sealed,
    )
    said = descriptor(team, correction)
    assert (said["delivery"], said["revision"], said["supersedes"][0]["delivery"]) == (correction.pk, 2, january.pk)
    assert (run_jobs(february).status, february.shown_status) == ("exported", "flagged")
    assert "Flagged" in february.entries.last().text and "is flagged" in summary.status_text(correction)
    source = DeliverySource(BALANCES, "balances", period="2026-02")
    assert run(pipeline("load")(lambda g: g.source("in", source).sink("out", MemorySink()))).metrics["in:flagged"] == 1
    assert "<b>1</b> Flagged" in signed_in(team.provider).get("/").text

    form_on(signed_in(team.provider), f"/deliveries/{february.pk}/", "correct/").post()
    again = run_jobs(team.north.deliveries.latest("id"))
    assert "opens at 2,000.00, but closed the month before at 2,500.00" in summary.status_text(again)
    books.close(books.upload(again, RESTATED, END))
    assert "Flagged" not in signed_in(team.provider).get("/").text


def test_an_open_delivery_goes_no_further_until_it_is_checked_against_the_correction(team, books):
    january, february = books.closed(JANUARY, START, MIDDLE), books.deliver(FEBRUARY, MIDDLE, END)
    with pytest.raises(Refused, match="has not changed"):
        workflow.check_again(team.provider, february)
    workflow.confirm(team.provider, february, 1)
    correction = books.corrected(january, START, RESTATED)
    with pytest.raises(Refused, match="Check it again first"):
        workflow.approve(team.approver, february, 1)
    assert (february.shown_status, february.revision.basis) == ("to_recheck", january)

    form_on(signed_in(team.provider), f"/deliveries/{february.pk}/", "check-again/").post()
    assert (run_jobs(february).status, february.revision.basis) == ("blocked", correction)
    assert february.revisions.get(number=1).basis == january


def test_a_gap_blocks_until_the_month_before_is_exported(team, books):
    workspace.assign_contract(team.owner, team.south, BALANCES, JANUARY, {}, "british")
    books.closed(JANUARY, START, MIDDLE, team.south)
    february = books.deliver(FEBRUARY, MIDDLE, END)
    assert (february.health, february.shown_status) == ("blocked", "gap")
    assert "previous period is not exported yet" in signed_in(team.provider).get(f"/deliveries/{february.pk}/").text

    workspace.assign_contract(team.owner, team.south, BALANCES, MARCH, None)  # An earlier delivery still counts.
    assert books.deliver(MARCH, END, END, team.south).shown_status == "gap"

    january = books.closed(JANUARY, START, MIDDLE)
    assert (run_jobs(february).status, february.revision.number, february.revision.basis) == ("to_confirm", 2, january)


def test_only_the_same_context_is_superseded_in_whatever_order_it_is_given(team, books):
    first, other = (books.closed(JANUARY, START, MIDDLE, fund=fund, site="1") for fund in "AB")
    books.closed(JANUARY, START, MIDDLE, site="1", fund="A")
    assert [run_jobs(each).status for each in (first, other)] == ["superseded", "exported"]


def test_a_period_is_not_delivered_twice_through_context_values_that_nobody_chose(team, books):
    january = books.closed(JANUARY, START, MIDDLE)
    with pytest.raises(Refused, match="both would count"):
        workflow.create(team.provider, team.north, BALANCES, JANUARY, {"unused": "1"})
    workspace.assign_contract(team.owner, team.north, BALANCES, None, {"rate": "1.09"})
    for person in (team.provider, team.member):
        with pytest.raises(Refused, match=f"Delivery {january.pk} is for 2026-01 .* start a correction"):
            workflow.create(person, team.north, BALANCES, JANUARY, {})
    assert list(team.north.deliveries.all()) == [january]

    further = workflow.create(team.member, team.north, BALANCES, JANUARY, {"fund": "B"})
    assert f"in addition to delivery {january.pk}" in summary.status_text(further)
    assert "in addition to" in signed_in(team.approver).get(f"/deliveries/{further.pk}/").text
    assert workflow.correct(team.provider, january).context == {}


@on_every_backend
def test_a_first_period_is_flagged_once_the_month_before_is_exported(team, books):
    workspace.assign_contract(team.owner, team.north, BALANCES, MARCH, None)
    march = books.closed(MARCH, START, MIDDLE)
    february = books.deliver(FEBRUARY, MIDDLE, END)
    january = books.closed(JANUARY, END, MIDDLE)
    assert (run_jobs(february).shown_status, march.flagged) == ("to_recheck", False)
    with pytest.raises(Refused, match="Check it again first"):
        workflow.confirm(team.member, february, 1)

    workflow.check_again(team.member, february)
    assert (run_jobs(february).revision.basis, rule_status(february)) == (january, "passed")
    books.close(february)
    assert run_jobs(march).shown_status == "flagged" and "Flagged" in march.entries.last().text
    assert f"Delivery {march.pk}, for 2026-03, was checked without" in summary.status_text(february)
    assert "period has been delivered" in signed_in(team.provider).get(f"/deliveries/{march.pk}/").text
    assert run_jobs(workflow.correct(team.provider, march)).status == "blocked"


def test_totals_stand_beside_the_previous_months_for_the_organisation_only(team, books):
    books.closed(JANUARY, START, MIDDLE)
    february = books.deliver(FEBRUARY, MIDDLE, END)
    assert "sum of closing 2,700.00 1,800.00 +900.00" in " ".join(summary.totals_text(team.member, february).split())
    page = f"/deliveries/{february.pk}/"
    assert (
        "+900.00" in signed_in(team.approver).get(page).text
        and "+900.00" not in signed_in(team.provider).get(page).text
    )


def test_a_delivery_keeps_its_layout_until_it_is_moved(team, books):
    delivery = books.deliver(JANUARY, START, MIDDLE)
    template = signed_in(team.provider).get(f"/deliveries/{delivery.pk}/template.xlsx").getvalue()
    assert openpyxl.load_workbook(io.BytesIO(template)).active["A1"].value == "Konto"
    with pytest.raises(Refused, match='Did you mean "british"'):
        workspace.assign_contract(team.owner, team.north, BALANCES, None, None, "britsh")

    assignment = team.north.assignments.get(contract=BALANCES)
    form_on(signed_in(team.admin), f"/assignments/{assignment.pk}/", "/").post(layout="british")
    assert (delivery.status, newer_parts(delivery)) == ("to_confirm", ["the layout"])
    assert "in the layout british" in summary.contract_trail_text(team.member, BALANCES)
    workflow.update_contract(team.member, delivery)
    assert run_jobs(delivery).error_class == "format"
    assert books.upload(delivery, START, MIDDLE).status == "to_confirm"

    contract = Path("balances.yaml")
    contract.write_text(contract.read_text().replace("name: british", "name: english"))
    with pytest.raises(Refused, match='no longer has the layout "british"'):
        workflow.create(team.member, team.north, BALANCES, FEBRUARY, {})


def test_whoever_uploaded_or_confirmed_does_not_approve(team, books):
    delivery = workflow.create(team.admin, team.north, BALANCES, JANUARY, {})
    books.upload(delivery, START, END, by=team.approver)
    books.upload(delivery, START, MIDDLE, by=team.provider)
    workflow.confirm(team.second, delivery, 2)
    for person, deed in [(team.approver, "changed the files of"), (team.second, "confirmed")]:
        with pytest.raises(Refused, match=f"You {deed} this delivery"):
            workflow.approve(person, delivery, 2)
        assert "so you cannot approve it" in signed_in(person).get(f"/deliveries/{delivery.pk}/").text
    workflow.approve(team.admin, delivery, 2)
