"""Which periods can be delivered, and which are missing or overdue."""

import re
from datetime import date

import pytest
from django.utils import timezone

from etl_defs.deliveries import DeliveredFile, Period
from etl_defs.portal import summary, workflow, workspace
from etl_defs.portal.errors import Forbidden, Refused
from etl_defs.portal.store.due import expected
from etl_defs.portal.store.models import Assignment, Delivery
from tests.portal.forms import form_on
from tests.portal.team import CONTRACT, JOURNAL, MARCH, RENT_ROLL, change_contract, file, run_jobs, signed_in

DUE = "due: {every: month, afterDays: 10}"


@pytest.fixture(autouse=True)
def in_may(monkeypatch):
    monkeypatch.setattr(timezone, "localdate", lambda: date(2026, 5, 5))


def create(person, team, label):
    return workflow.create(person, team.north, CONTRACT, Period.parse(label), {})


def missing():
    return [row.period.label for row in expected(Assignment.objects.all())]


def test_a_period_is_missing_until_checked_deliveries_cover_all_of_it(team):
    workspace.assign_contract(team.owner, team.north, CONTRACT, Period.parse("2025-11"), {})
    labels = ["2026-01..2026-02", "2026-03-01..2026-03-15", "2026-04-01..2026-04-10", "2026-04-11..2026-12"]
    deliveries = [create(team.member, team, label) for label in ["2025-11", *labels]]
    assert missing() == ["2025-12", "2026-01", "2026-02", "2026-03", "2026-04"]
    workflow.add_files(team.member, deliveries[1], [file("journal.csv", "entry\n"), file("rent_roll.csv", RENT_ROLL)])
    assert (run_jobs(deliveries[1]).status, len(missing())) == ("blocked", 5)
    Delivery.objects.update(status="to_confirm")
    assert missing() == ["2025-12", "2026-03"]


def test_an_implausible_or_overlapping_period_is_refused(team):
    workspace.assign_contract(team.owner, team.north, CONTRACT, MARCH, {})
    team.created()
    for person, label, reason in [
        (team.provider, "2026", "one delivery for each month"),
        (team.provider, "2026-Q2", "such as 2026-04"),
        (team.member, "2026-04..9999", "one delivery for each month"),
        (team.member, "2062-03", "too far in the future"),
        (team.provider, "2006-03", "too far in the past"),
        (team.member, "2006-03", "too far in the past"),
        (team.member, "0001-01", "too far in the past"),
        (team.member, "2026-07", "too far in the future"),
        (team.member, "2026-Q1", "overlaps delivery 1, which is for 2026-03"),
        (team.member, "2026-03-31..2026-04-02", "overlaps delivery 1"),
    ]:
        with pytest.raises(Refused, match=reason):
            create(person, team, label)
    assert create(team.provider, team, "2026-06") and create(team.member, team, "2020-06")
    with pytest.raises(Refused, match="too far in the past"):
        workflow.create(team.stranger, team.south, CONTRACT, Period.parse("2006-03"), {})
    with pytest.raises(Refused, match="first period must lie"):
        workspace.assign_contract(team.owner, team.north, CONTRACT, Period.parse("2062-01"), {})


def test_the_untouched_template_for_a_year_covers_no_month(team, tmp_path):
    workspace.assign_contract(team.owner, team.north, CONTRACT, Period.parse("2026-01"), {})
    delivery, template = create(team.member, team, "2026"), tmp_path / "template.xlsx"
    template.write_bytes(signed_in(team.member).get(f"/deliveries/{delivery.pk}/template.xlsx").getvalue())
    workflow.upload(team.member, delivery, [DeliveredFile(None, template)])
    assert (run_jobs(delivery).status, len(missing())) == ("blocked", 4)


def test_an_overdue_delivery_also_says_that_a_file_needs_a_role(team):
    workflow.add_files(team.provider, team.created(), [file("March.csv", JOURNAL)])
    for text in (signed_in(team.provider).get("/").text, summary.list_text(team.provider, closed=False)):
        assert re.search("Overdue.*File needs a role", text)


def test_without_a_rhythm_next_years_plan_and_the_organisations_overlaps_are_taken(team):
    change_contract(DUE, "")
    team.created()
    for label, reason in [("2062", "too far in the future"), ("2026-Q1", "overlaps")]:
        with pytest.raises(Refused, match=reason):
            create(team.provider, team, label)
    assert create(team.provider, team, "2027") and create(team.member, team, "2026-Q1")


def test_a_provider_withdraws_only_an_empty_delivery_that_it_created(team):
    own, filled = create(team.provider, team, "2026-01"), create(team.provider, team, "2026-02")
    workflow.add_files(team.provider, filled, [file("journal.csv", JOURNAL)])
    for person, delivery in [(team.provider, team.created()), (team.provider, filled), (team.stranger, own)]:
        with pytest.raises(Forbidden):
            workflow.withdraw(person, delivery, "A mistake.")
    form = form_on(signed_in(team.provider), f"/deliveries/{own.pk}/", "withdraw/")
    assert "<h2>Withdrawn" in form.post(reason="The wrong month.").text


@pytest.mark.parametrize("page", ["/", "/deliveries/1/"])
def test_a_changed_deadline_reaches_a_delivery_that_waits_for_files(team, page):
    change_contract(DUE, "# due")
    team.created()
    client = signed_in(team.member)
    for old, new, due_on, overdue in [
        ("# due", DUE, date(2026, 4, 10), True),
        ("afterDays: 10", "afterDays: 40", date(2026, 5, 10), False),
        ("due: {", "# due: {", None, False),
    ]:
        change_contract(old, new)
        assert (">Overdue</span>" in client.get(page).text) == overdue
        assert Delivery.objects.get().due_on == due_on


def test_overdue_has_its_own_count_and_filter(team):
    workspace.assign_contract(team.owner, team.north, CONTRACT, Period.parse("2026-02"), {})
    workflow.create(team.member, team.north, CONTRACT, MARCH, {})
    for person in (team.member, team.provider):
        text = signed_in(person).get("/", {"show": "overdue"}).text
        assert "<b>2</b> Overdue" in text and "February 2026" in text and "March 2026" in text
        assert "April 2026" not in text
