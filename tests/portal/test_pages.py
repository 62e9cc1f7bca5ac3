import json
import re
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from django.utils import timezone
from django.utils.html import strip_tags

from etl_defs.deliveries import Period
from etl_defs.portal import workflow, workspace
from etl_defs.portal.store.models import Revision, Timing
from etl_defs.portal.store.results import ParquetRows
from etl_defs.portal.store.storage import Storage
from tests.portal.team import BAD_DATE, CONTRACT, JOURNAL, MARCH, UNKNOWN_ACCOUNT, change_contract, run_jobs, signed_in


def page(person, delivery, **query):
    return signed_in(person).get(f"/deliveries/{delivery.pk}/", query).text


def words(html):
    return " ".join(strip_tags(html.replace("<", " <")).split())


def listed(person, **query):
    return [words(row) for row in re.findall("<tr>.*?</tr>", signed_in(person).get("/", query).text, re.S)[1:]]


@pytest.fixture
def in_may(monkeypatch):
    monkeypatch.setattr(timezone, "localdate", lambda: date(2026, 5, 5))


def test_the_list_puts_attention_first_and_has_rows_for_what_is_missing(team, in_may):
    workspace.assign_contract(team.owner, team.south, CONTRACT, MARCH, {})
    team.exported()
    team.checked(BAD_DATE)
    blocked, overdue, due, exported = listed(team.member)
    assert "Needs correction Uploaded Blocked Format" in blocked
    assert "South" in overdue and "March 2026 Overdue" in overdue
    assert "April 2026 Due Nothing delivered. Due on 10 May 2026" in due
    assert "Exported OK" in exported

    assert listed(team.member, error_class="format") == listed(team.member, show="blocked") == [blocked]
    assert listed(team.member, stage="EXPORTED") == listed(team.member, health="ok") == [exported]
    assert listed(team.member, provider=team.south.pk) == [overdue, due]
    assert (listed(team.member, show="overdue"), listed(team.member, show="missing")) == ([overdue], [due])
    assert listed(team.member, period="2026-Q2") == [due]
    assert "is not a period" in signed_in(team.member).get("/", {"period": "soon", "page": "x"}).text


def test_the_list_pages_through_deliveries_and_missing_ones_alike(team, in_may):
    workspace.assign_contract(team.owner, team.north, CONTRACT, Period.parse("2020-01"), {})
    team.created()
    rows = listed(team.member) + listed(team.member, page=2)
    assert len(set(rows)) == len(rows) == 76


@pytest.mark.parametrize(
    ("journal", "badge", "cell"),
    [(BAD_DATE, "Format The provider must act", "2026-02-30"), (UNKNOWN_ACCOUNT, "Content Whoever owns", "0630")],
)
def test_both_views_have_the_badge_and_the_offending_cell(team, journal, badge, cell):
    delivery = team.checked(journal)
    for person in (team.member, team.provider):
        html = page(person, delivery)
        assert badge in words(html)
        assert re.findall(r'<td class="offending[^>]*>(.*?)</td>', html) == [cell]


def test_the_grid_opens_at_the_first_violation_and_every_violation_can_be_reached(team):
    header, _, rows = JOURNAL.partition("\n")
    delivery = team.checked(f"{header}\n{rows * 20}{rows.replace('0620', '0630') * 130}")
    html = page(team.provider, delivery)
    assert "76 to 100 of 600" in html and "See all 130" in html
    assert "offending" not in page(team.provider, delivery, page=1)

    second = signed_in(team.provider).get(f"/deliveries/{delivery.pk}/violations/", {"group": 0, "page": 2}).text
    links = re.findall(r"row=(\d+)#row-\d+\">journal.csv, line (\d+)", second)
    assert (len(links), links[-1]) == (30, ("598", "600"))
    assert 'id="row-598" class="marked' in page(team.provider, delivery, role="journal", row=598)


def test_a_slice_of_rows_can_span_row_groups(store, tmp_path):
    pq.write_table(pa.table({"n": range(100)}), tmp_path / "rows.parquet", row_group_size=7)
    Storage().put(tmp_path / "rows.parquet", "rows.parquet")
    assert [row["n"] for row in ParquetRows("rows.parquet", 30, offset=10)[3:99]] == list(range(13, 40))


def test_an_earlier_revision_is_kept_and_cannot_be_acted_on(team):
    delivery = team.replace(team.checked(BAD_DATE), JOURNAL)
    earlier = page(team.provider, delivery, revision=1)
    assert "2026-02-30" in earlier and "Confirm the delivery" not in earlier
    assert "1 fixed" in page(team.provider, delivery)
    fixed = signed_in(team.provider).get(f"/deliveries/{delivery.pk}/violations/", {"group": "fixed"})
    assert "2026-02-30" in fixed.text


def test_the_form_asks_for_the_context_values_that_the_contract_uses(team):
    change_contract("category IS NOT NULL", "account <> $closed_account AND account <> $fixed")
    team.north.assignments.update(context={"fixed": "1"})
    provider, form = signed_in(team.provider), {"assignment": team.north.assignments.get().pk, "period": "2026-03"}
    assert re.findall("<label[^>]*>(.*?)<", provider.get("/deliveries/new/").text)[2:] == ["Closed account"]
    assert (
        "needs a value for"
        in signed_in(team.member)
        .post(
            "/deliveries/new/",
            {"assignment": team.south.assignments.get().pk, "period": "2026-03", "$closed_account": "0620"},
        )
        .text
    )
    provider.post("/deliveries/new/", {**form, "$closed_account": "0620", "$fixed": "2"})
    assert team.north.deliveries.get().context == {"closed_account": "0620", "fixed": "1"}


def test_a_broken_contract_is_told_to_the_organisation_and_stops_no_delivery(team):
    delivery = team.uploaded()
    change_contract("approval: dual", "aproval: dual")
    assert "aproval" in signed_in(team.member).get("/").text
    assert "aproval" not in signed_in(team.provider).get("/").text
    assert "Confirm the delivery" in page(team.provider, run_jobs(delivery))


def test_a_refusal_is_told_on_the_page(team):
    delivery = team.checked(BAD_DATE)
    url = f"/deliveries/{delivery.pk}/"
    answer = signed_in(team.provider).post(f"{url}confirm/", {"version": 1}, follow=True, HTTP_REFERER=url)
    assert "it is blocked by errors" in answer.text


def test_no_duration_is_kept_or_shown_while_timing_is_off(team):
    delivery = team.exported()
    kept = json.dumps(list(Revision.objects.values("result", "export")))
    assert '"nodes"' in kept and not re.search("durationMs|elapsed|startedAt|finishedAt", kept)
    assert not Timing.objects.exists()
    assert not re.search(r"\d (ms|s)\b|Machine time", words(page(team.owner, delivery)))


def test_timing_is_kept_for_the_machines_stages_until_it_is_turned_off(team, fresh_checks):
    workspace.configure(team.admin, name="Fund", stage_timing=True)
    delivery = team.approved()
    workflow.export(team.member, delivery, 1)
    run_jobs(delivery)
    timing = Timing.objects.get()
    stages = [timing.stages[stage] for stage in ("PARSED", "TRANSFORMED", "VALIDATED", "EXPORTED")]
    assert stages[2]["elapsedMs"] == pytest.approx(sum(stage["durationMs"] for stage in stages[:3]), abs=1)
    assert timing.ended_at - timing.began_at >= timedelta(milliseconds=stages[2]["elapsedMs"] - 1)

    html = page(team.owner, delivery)
    steps = re.findall(r"<li.*?</li>", re.search('<ol class="stepper">.*?</ol>', html, re.S)[0], re.S)
    assert [step.count('class="timing"') for step in steps] == [0, 0, 2, 2, 2, 0, 0, 1]
    assert all(label in html for label in ("Run began", "Stages ended", "Machine time"))
    assert "durationMs" in signed_in(team.owner).get(f"/deliveries/{delivery.pk}/report.json").text

    workspace.configure(team.admin, name="Fund", stage_timing=False)
    assert not Timing.objects.exists()
    assert "durationMs" not in signed_in(team.owner).get(f"/deliveries/{delivery.pk}/report.json").text
