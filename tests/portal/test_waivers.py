"""Asking for waivers, granting them, and how long they hold."""

import re

import pytest

from etl_defs.portal import summary, workflow
from etl_defs.portal.errors import Forbidden, Refused
from tests.portal.books import END, FEBRUARY, JANUARY, MIDDLE, RULE, START
from tests.portal.forms import form_on
from tests.portal.mail_server import mail_server
from tests.portal.team import BAD_DATE, UNKNOWN_ACCOUNT, run_jobs, signed_in
from tests.portal.test_corrections import descriptor

BOTH_OFF = {"1200": 2001, "1600": -202}
pytestmark = pytest.mark.slow


@pytest.fixture
def blocked(books):
    books.closed(JANUARY, START, MIDDLE)
    return books.deliver(FEBRUARY, BOTH_OFF, END)


def counts(delivery):
    return {group["severity"]: group["count"] for group in run_jobs(delivery).revision.result["groups"]}


def test_a_provider_asks_and_an_approver_accepts_some_and_then_all(team, books, blocked, monkeypatch):
    page, approver = f"/deliveries/{blocked.pk}/", signed_in(team.approver)
    with mail_server(monkeypatch) as post:
        form_on(signed_in(team.provider), page, "request-waiver/").post(reason="The bank restated it.")
        assert post.collect().keys() == {"owner", "admin", "approver", "second"}
        assert "Waiver requested" in approver.get("/", {"show": "approve"}).text
        with pytest.raises(Forbidden):
            workflow.waive(team.provider, blocked, 1, RULE, "Mine.")

        choosing = f"{page}waiver/?rule={RULE}"
        form = form_on(approver, choosing, "waive/")
        assert "Choose the violations" in form.post(reason="None ticked.").text
        first = re.search(r'name="violation" value="(.*?)"', approver.get(choosing).text)[1]
        form.post(reason="We have the letter.", violation=first)
        assert "waived 1 of 2 violations" in post.collect()["provider"]
    assert (counts(blocked), blocked.shown_status) == ({"error": 1, "waived": 1}, "blocked")
    assert "has changed since" in form.post(reason="From the old page.", all="").text

    workflow.waive(team.second, blocked, 1, RULE, "That too.")
    assert (counts(blocked), blocked.status, blocked.revision.number) == ({"waived": 2}, "to_confirm", 1)
    waivers = descriptor(team, books.close(blocked))["waivers"]
    assert [(each["reason"], each["count"]) for each in waivers] == [("We have the letter.", 1), ("That too.", 1)]
    assert "approver@example.org" not in signed_in(team.provider).get(page).text


def test_a_waiver_carries_over_only_for_what_is_unchanged(team, books, blocked):
    workflow.waive(team.approver, blocked, 1, RULE, "Agreed.")
    books.upload(run_jobs(blocked), BOTH_OFF, dict(reversed(END.items())))
    assert (counts(blocked), blocked.revision.number) == ({"waived": 2}, 2)
    books.upload(blocked, BOTH_OFF | {"1200": 9001}, END)
    assert (counts(blocked), blocked.status) == ({"error": 1, "waived": 1}, "blocked")
    assert [each["violations"] for each in summary.as_json(team.provider, blocked)["waivers"]] == [1]
    with pytest.raises(Refused, match="you saw revision 2"):
        workflow.waive(team.approver, blocked, 2, RULE, "Unseen.")


def test_a_request_ends_when_it_is_declined_or_needless_and_a_waiver_when_it_is_revoked(team, books, blocked):
    page, approver = f"/deliveries/{blocked.pk}/", signed_in(team.approver)
    workflow.request_waiver(team.provider, blocked, 1, RULE, "Please.")
    assert "Declined to waive" in form_on(approver, page, "decline-waiver/").post(reason="Book it.").text
    assert run_jobs(blocked).shown_status == "blocked"

    workflow.waive(team.approver, blocked, 1, RULE, "Agreed.")
    workflow.confirm(team.provider, run_jobs(blocked), 1)
    form_on(approver, page, "revoke-waiver/").post(reason="A mistake.")
    assert (counts(blocked), blocked.revision.signed("confirmed").count()) == ({"error": 2}, 0)

    workflow.request_waiver(team.provider, blocked, 1, RULE, "Please.")
    assert books.upload(blocked, MIDDLE, END, by=team.second).waiver_requests == []
    books.upload(blocked, BOTH_OFF, END)
    with pytest.raises(Refused, match="separates duties"):
        workflow.waive(team.second, blocked, 3, RULE, "My own.")


@pytest.mark.parametrize(("journal", "rule"), [(BAD_DATE, "type"), (UNKNOWN_ACCOUNT, "account-is-known")])
def test_nothing_else_can_be_waived(team, journal, rule):
    with pytest.raises(Refused, match="cannot be waived"):
        workflow.waive(team.approver, team.checked(journal), 1, rule, "Why not?")
