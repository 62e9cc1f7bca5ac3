"""The portal as people meet it: `etl serve` in a process of its own, and Chromium."""

import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests.portal.team import BAD_DATE, ETL, JOURNAL, RENT_ROLL, UNKNOWN_ACCOUNT, serving

PASSWORD = "three unrelated words"
DROP = """files => {
    const dataTransfer = new DataTransfer();
    for (const [name, text] of Object.entries(files)) dataTransfer.items.add(new File([text], name));
    document.querySelector("h1").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""
expect.set_options(timeout=90_000)


@pytest.fixture
def visit(browser):
    """Opens an address as a new visitor. No page may log an error or ask another host for anything."""
    faults, contexts = [], []

    def visit(url, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.set_default_timeout(90_000)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        page.goto(url)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


def fill(page, button, fields):
    for label, value in fields.items():
        field = page.get_by_label(label, exact=True)
        field.select_option(label=value) if label in ("Role", "Provider") else field.fill(value)
    page.get_by_role("button", name=button, exact=True).click()


def test_from_an_empty_folder_to_a_verified_package(project, visit, tmp_path):
    with serving() as server:
        owner = visit(re.search(r"http\S+/set-up/\S+", server.greeting)[0])
        first = {"Your organisation": "Fund", "Your name": "Owner", "Your email address": "owner@example.org"}
        fill(owner, "Create the workspace", {**first, "Password": PASSWORD})
        owner.get_by_role("link", name="Add a provider").click()
        fill(owner, "Add", {"Name": "North"})
        fill(owner, "Assign", {"First period": "2026-03"})

        def invited(name, **fields):
            owner.goto(f"{server.url}/people/")
            fill(owner, "Invite", {"Name": name, "Email address": f"{name}@example.org", **fields})
            page = visit(owner.get_by_label("The link").input_value())
            fill(page, "Save and sign in", {"New password": PASSWORD, "New password again": PASSWORD})
            return page

        provider = invited("books", Role="Provider", Provider="North")
        provider.get_by_role("link", name="New delivery").click()
        fill(provider, "Create the delivery", {"Period": "2026-03"})
        expect(provider.get_by_role("heading", name="Waiting for files")).to_be_visible()

        def replace(text):
            journal = {"name": "corrected.csv", "mimeType": "text/csv", "buffer": text.encode()}
            provider.get_by_label("Replace for Journal").set_input_files(journal)

        provider.evaluate(DROP, {"journal.csv": BAD_DATE, "rent_roll.csv": RENT_ROLL})
        expect(provider.locator(".stepper .running")).to_be_visible()
        provider.evaluate(DROP, {"journal.pdf": "%PDF-1.7"})
        provider.get_by_label("Your comment").fill("A draft that outlasts the update")
        expect(provider.locator("#error-class")).to_have_text("Format")
        expect(provider.locator("td.offending")).to_have_text("2026-02-30")
        expect(provider.get_by_role("alert")).to_contain_text("is a PDF")  # The updates have not swept it away.
        expect(provider.locator("tr.why")).to_contain_text("booked_on")
        expect(provider.get_by_label("Your comment")).to_have_value("A draft that outlasts the update")
        expect(provider.get_by_role("button", name="Confirm")).to_have_count(0)

        replace(UNKNOWN_ACCOUNT)
        expect(provider.locator("#error-class")).to_have_text("Content")
        expect(provider.locator("td.offending")).to_have_text("0630")
        expect(provider.locator("#changes")).to_contain_text("1 fixed")

        provider.context.clear_cookies(name="etl_session")
        replace(JOURNAL)
        expect(provider.get_by_role("alert")).to_contain_text("was not saved")
        fill(provider, "Sign in", {"Email address": "books@example.org", "Password": PASSWORD})
        expect(provider.get_by_role("alert")).to_contain_text("your upload was not saved")

        provider.get_by_label("Your comment").fill("Typed before the session ended")
        provider.context.clear_cookies(name="etl_session")
        provider.get_by_role("button", name="Add the comment").click()
        fill(provider, "Sign in", {"Email address": "books@example.org", "Password": PASSWORD})
        expect(provider.get_by_label("Your comment")).to_have_value("Typed before the session ended")

        replace(JOURNAL)
        provider.get_by_role("button", name="Confirm the delivery").press("Enter")
        expect(provider.get_by_role("heading", name="Awaiting approval")).to_be_visible()

        for name, then in [("first", "Awaiting a second approval"), ("second", "Approved")]:
            approver = invited(name, Role="Approver")
            approver.get_by_role("link", name="North").click()
            approver.get_by_role("button", name="Approve").dblclick()
            expect(approver.get_by_role("heading", name=then)).to_be_visible()
            expect(approver.get_by_role("button", name="Approve")).to_have_count(0)
            expect(approver.get_by_role("alert")).to_have_count(0)

        approver.get_by_role("button", name="Export").click()
        with approver.expect_download() as download:
            approver.get_by_role("link", name="Download the package").click()
        download.value.save_as(tmp_path / "package.zip")
    subprocess.run([ETL, "delivery", "verify", tmp_path / "package.zip"], check=True)


def test_the_demo_shows_every_state_on_a_narrow_screen_and_leaves_nothing(visit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serving("--demo", TMPDIR=str(tmp_path), ETL_PORTAL_HOME=str(tmp_path / "real")) as server:
        page = visit(re.search(r"http\S+", server.greeting)[0], viewport={"width": 360, "height": 740})
        page.get_by_role("button", name="Sign in as Controller").click()
        for state in ["System", "Format", "Content", "Warning", "Sent back", "Awaiting approval", "Ready to export"]:
            expect(page.locator("tbody")).to_contain_text(state)
        expect(page.locator("tbody")).to_contain_text(
            re.compile("Waiver requested.*flagged.*Overdue.*Superseded", re.S)
        )

        deliveries = [link.get_attribute("href") for link in page.locator("a.whole").all()]
        for path in [
            "/",
            *deliveries,
            "/deliveries/new/",
            "/periods/",
            "/people/",
            "/providers/",
            "/providers/1/",
            "/settings/",
        ]:
            page.goto(server.url + path)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    assert not [*tmp_path.glob("etl-demo-*"), *tmp_path.glob("real")]
