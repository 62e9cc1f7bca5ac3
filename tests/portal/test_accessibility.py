"""axe-core on every page, and the portal without a mouse."""

import re

import pytest
from django.conf import settings
from django.urls import get_resolver, reverse
from playwright.sync_api import expect

from etl_defs.deliveries import Period
from etl_defs.portal import workflow, workspace
from etl_defs.portal.store.models import Mail
from etl_defs.portal.web.accounts import set_up_link
from tests.portal.team import (
    BAD_DATE,
    CONTRACT,
    JOURNAL,
    RENT_ROLL,
    UNKNOWN_ACCOUNT,
    change_contract,
    file,
    run_jobs,
    serving,
    signed_in,
)

PASSWORD = "three unrelated words"
NARROW = {"viewport": {"width": 390, "height": 800}}
SCREENS = {"wide": {"viewport": {"width": 1280, "height": 800}}, "narrow and dark": NARROW | {"color_scheme": "dark"}}
# Dagster cannot run its own event loop to an end in the thread that has Playwright's.
pytestmark = [
    pytest.mark.filterwarnings("ignore:coroutine .*shutdown_asyncgens"),
    pytest.mark.usefixtures("store_beside_playwright"),
]
expect.set_options(timeout=90_000)


def deliveries_in_every_state(team):
    """The first has violations, earlier revisions and comments."""
    months = (Period.parse(f"2025-{month:02}") for month in range(1, 13))

    def deliver(journal=None, *others):
        period = next(months)
        delivery = workflow.create(team.member, team.north, CONTRACT, period, {})
        if journal:
            files = [file("journal.csv", journal.replace("2026-03", period.label)), file("rent_roll.csv", RENT_ROLL)]
            workflow.add_files(team.provider, delivery, [*files, *others])
        return run_jobs(delivery)

    def signed(*approvers):
        delivery = deliver(JOURNAL)
        workflow.confirm(team.provider, delivery, 1)
        for approver in approvers:
            workflow.approve(approver, delivery, 1)
        return delivery

    blocked = team.replace(team.checked(BAD_DATE), UNKNOWN_ACCOUNT)
    workflow.comment(team.provider, blocked, "A comment")
    workflow.comment(team.member, blocked, "A note", internal=True)
    sent_back, exported, withdrawn = signed(), signed(team.approver, team.second), deliver()
    workflow.send_back(team.approver, sent_back, 1, "Look again.")
    workflow.export(team.member, exported, 1)
    workflow.withdraw(team.member, withdrawn, "A mistake.")
    found = [blocked, sent_back, exported, withdrawn, signed(team.approver), deliver()]
    found.append(deliver(JOURNAL.replace("A-01", ""), file("unknown.csv", RENT_ROLL)))
    change_contract("category IS NOT NULL", "category::INTEGER > 0")
    found += [deliver(JOURNAL), checking := deliver()]
    workflow.add_files(team.provider, checking, [file("journal.csv", JOURNAL), file("rent_roll.csv", RENT_ROLL)])
    return found


def every_page(team):
    """Each route that answers with a page. A new one is covered as long as its parameters are known here."""
    *_, link, token, _ = workspace.password_link(team.member).split("/")
    known = {"number": 1, "index": 0, "key": "key", "uidb64": link, "token": token, "contract": CONTRACT}
    client, routes = signed_in(team.owner), get_resolver().reverse_dict
    for name in sorted(name for name in routes if isinstance(name, str)):
        [(_, parameters)] = routes[name][0]
        path = reverse(name, kwargs={parameter: known[parameter] for parameter in parameters})
        answer = client.get(path)
        assert answer.status_code in (200, 302) or name == "set-up", f"{path} needs something to show"
        if name == "choose-password" or (answer.status_code != 302 and "html" in answer["Content-Type"]):
            yield path


def test_every_page_passes_axe(team, site, page_of, audit):
    workspace.configure(team.owner, stage_timing=True)
    for person in (team.owner, team.approver, team.provider, team.member):
        workspace.change_person(
            team.owner, person, email=f"{person.role}.with.a.long.address@accounts.subsidiary.example.org"
        )
    workspace.assign_contract(team.owner, team.south, CONTRACT, Period.parse("2020-01"), {"rate": "7"})
    Mail.objects.create(person=team.provider, subject="A subject", state="failed", error="550 No such user")
    deliveries = [f"/deliveries/{delivery.pk}/" for delivery in deliveries_in_every_state(team)]
    pages = list(every_page(team))
    assert {"/", "/mail/", "/sign-in/", "/deliveries/1/violations/"} < set(pages)
    tours = {
        team.owner: dict.fromkeys([*pages, *deliveries, "/deliveries/1/?revision=1", "/?period=wrong"]),
        team.provider: ["/", "/deliveries/1/", "/people/"],
    }
    for screen in SCREENS.values():
        for person, paths in tours.items():
            page = page_of(person, site, **screen)
            for path in paths:
                page.goto(path)
                audit(page)


def test_the_first_pages_and_a_form_with_errors_pass_axe(site, page_of, audit):
    page = page_of(None, site)
    page.goto("/")
    audit(page)
    page.goto(set_up_link())
    for label in ("Your organisation", "Your name", "Your email address"):
        page.get_by_label(label).fill("owner@example.org")
    for password, heading in [("short", "too short"), (PASSWORD, "Three steps")]:
        page.get_by_label("Password").fill(password)
        page.keyboard.press("Enter")
        expect(page.get_by_text(heading)).to_be_visible()
        audit(page)


@pytest.mark.parametrize("column", ["entry", "amount", "text"])
def test_a_line_link_shows_its_cell_on_a_narrow_screen(team, site, page_of, column):
    change_contract("{name: text, type: string}", "{name: text, type: string, constraints: {maxLength: 20}}")
    team.checked(JOURNAL + JOURNAL.partition("\n")[2] * 10 + f",2026-03-17,1200,tbc,,{'long ' * 30}\n")
    page = page_of(team.provider, site, **NARROW)
    page.goto("/deliveries/1/")
    for _ in range(2):  # The second time, the page is not loaded again.
        page.locator(".group").evaluate_all("groups => groups.forEach((each) => (each.open = true))")
        page.locator(f"#violations a[href*='column={column}&']").click()
        cell = page.locator("td.offending").nth(["entry", "amount", "text"].index(column))
        expect(cell).to_be_focused()
        expect(cell).to_be_in_viewport(ratio=0.99)
        line = page.locator("tr:target .line").bounding_box()
        assert cell.bounding_box()["x"] >= line["x"] + line["width"] - 1, "it is behind the line numbers"
        page.locator("#rows .scroll").evaluate("frame => (frame.scrollLeft = 150)")


def test_the_focus_and_drafts_outlast_the_end_of_a_check(team, site, page_of):
    delivery = team.uploaded(BAD_DATE)
    on_link, on_reason = page_of(team.provider, site), page_of(team.member, site)
    for page in (on_link, on_reason):
        page.goto(f"/deliveries/{delivery.pk}/")
    on_link.get_by_role("link", name="rent_roll.csv").focus()
    on_reason.get_by_text("Withdraw…").click()
    on_reason.get_by_label("Why?").fill("Half a thought")
    run_jobs(delivery)
    for page in (on_link, on_reason):
        expect(page.locator("#error-class")).to_have_text("Format")
    expect(on_link.get_by_role("link", name="rent_roll.csv")).to_be_focused()
    expect(on_reason.get_by_label("Why?")).to_be_focused()
    expect(on_reason.get_by_label("Why?")).to_have_value("Half a thought")


def test_what_was_typed_outlasts_an_outdated_and_an_expired_page(team, site, page_of):
    delivery, page = team.confirmed(), page_of(team.approver, site)
    page.goto(f"/deliveries/{delivery.pk}/")
    page.get_by_text("Send back…").click()
    page.get_by_label("What should be done?").fill("A long reason")
    workflow.send_back(team.second, delivery, 1, "Quicker.")
    page.get_by_role("button", name="Send back", exact=True).click()
    expect(page.get_by_role("alert")).to_contain_text("has changed")
    expect(page.get_by_label("Your comment")).to_have_value("A long reason")

    page.context.clear_cookies(name=settings.CSRF_COOKIE_NAME)
    page.get_by_role("button", name="Add the comment").click()
    page.get_by_role("link", name="Back to the page").click()
    page.get_by_role("button", name="Confirm the delivery").click()
    expect(page.get_by_role("heading", name="Awaiting approval")).to_be_visible()
    expect(page.get_by_label("Your comment")).to_have_value("A long reason")


def tab_to(target, key="Tab"):
    """Fails if the focus gets stuck, or passes the target by."""
    expect(target).to_be_attached()
    target.page.wait_for_load_state()
    for _ in range(120):
        if target.evaluate("element => element === document.activeElement"):
            return target.page.keyboard
        target.page.keyboard.press(key)
    raise AssertionError(f"the keyboard does not reach {target}")


def test_a_delivery_from_invitation_to_package_by_keyboard_alone(team, page_of, tmp_path):
    change_contract("approval: dual", "approval: single")

    def press(page, role, name):
        tab_to(page.get_by_role(role, name=name)).press("Enter")

    def write(page, label, text):
        keyboard = tab_to(page.get_by_label(label, exact=True))
        keyboard.press("ControlOrMeta+A")
        keyboard.type(text)

    def upload(page, label, **texts):
        with page.expect_file_chooser() as chooser:
            tab_to(page.get_by_label(label)).press("Space")
        files = [{"name": f"{n}.csv", "mimeType": "text/csv", "buffer": text.encode()} for n, text in texts.items()]
        chooser.value.set_files(files)

    def accept_invitation(person):
        page = page_of(None, server.url)
        page.goto(re.search("/password/.*", workspace.password_link(person))[0])
        write(page, "New password", PASSWORD)
        write(page, "New password again", PASSWORD)
        page.keyboard.press("Enter")
        return page

    with serving() as server:
        provider = accept_invitation(team.provider)
        press(provider, "link", "New delivery")
        write(provider, "Period", "2026-03")
        press(provider, "button", "Create the delivery")
        upload(provider, "choose them", journal=BAD_DATE, rent_roll=RENT_ROLL)
        expect(provider.locator("#error-class")).to_have_text("Format")
        expect(provider.locator(".next-step h2")).to_be_focused()
        press(provider, "link", "journal.csv, line 4")
        expect(provider.locator("td.offending")).to_be_focused()
        upload(provider, "Replace for Journal", journal=JOURNAL)
        press(provider, "button", "Confirm the delivery")
        expect(provider.get_by_role("heading", name="Awaiting approval")).to_be_visible()

        approver = accept_invitation(team.approver)
        tab_to(approver.get_by_label("Health"))
        tab_to(approver.get_by_label("Provider"), "Shift+Tab").press("ArrowDown")
        approver.keyboard.press("Enter")
        approver.wait_for_url(re.compile(f"provider={team.north.pk}"))
        press(approver, "link", "North")
        write(approver, "Your comment", "Thank you.")
        press(approver, "button", "Add the comment")
        expect(approver.locator(".comments")).to_contain_text("Thank you.")
        press(approver, "button", "Approve")
        press(approver, "button", "Export")
        with approver.expect_download() as download:
            press(approver, "link", "Download the package")
        assert download.value.suggested_filename.endswith(".zip")
        tab_to(approver.locator(".me summary"), "Shift+Tab").press("Enter")
        press(approver, "button", "Sign out")
        expect(approver.get_by_role("heading", name="Sign in")).to_be_visible()
