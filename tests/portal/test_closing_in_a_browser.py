"""Two months of three providers, from their files to a database, as people close them in Chromium."""

import subprocess

import duckdb
import openpyxl
import pytest
from playwright.sync_api import expect

from etl_defs.portal import workspace
from etl_defs.portal.demo import PYPROJECT
from etl_defs.portal.demo.balances import balances_file
from etl_defs.portal.store.models import Delivery
from tests.portal.books import BALANCES, END, MIDDLE, START
from tests.portal.team import ETL, run_jobs
from tests.portal.test_accessibility import NARROW, tab_to

pytestmark = [
    pytest.mark.filterwarnings("ignore:coroutine .*shutdown_asyncgens"),
    pytest.mark.usefixtures("store_beside_playwright"),
]
LAYOUTS = {"North": "german", "South": "british", "West": "trailer"}


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def says(page, headline):
    expect(page.locator(".next-step h2")).to_have_text(headline)


def after_its_job(page, headline):
    """Does the work that the page waits for. It then updates by itself."""
    expect(page.locator("[data-running]")).to_be_attached()
    run_jobs(Delivery.objects.first())
    says(page, headline)


def upload(page, provider, opening, closing, headline="Every check has passed", **options):
    content = balances_file(LAYOUTS[provider], opening, closing, **options)
    page.get_by_label("choose them").set_input_files({"name": "export.csv", "mimeType": "text/csv", "buffer": content})
    after_its_job(page, headline)


def load(period):
    """Runs the project's pipeline, and returns what its table then holds."""
    subprocess.run([ETL, "run", "load-balances", "-p", f"period={period}"], check=True, capture_output=True)
    with duckdb.connect("warehouse.duckdb", read_only=True) as warehouse:
        return warehouse.sql(
            "SELECT _period, count(*), sum(closing) FROM balances GROUP BY ALL ORDER BY ALL"
        ).fetchall()


def test_two_months_are_closed_loaded_and_corrected(team, project, site, page_of, audit, tmp_path):
    (project / "pyproject.toml").write_text(PYPROJECT)
    west = workspace.add_provider(team.owner, "West")
    people = [team.provider, team.stranger, workspace.invite(team.owner, "w@example.org", "W", "provider", west)]
    controller, pages = page_of(team.admin, site), {}
    for person in people:
        pages[person.provider.name] = page_of(person, site, **NARROW)
        controller.goto(f"/providers/{person.provider.pk}/")
        controller.get_by_label("Contract", exact=True).select_option(BALANCES)
        controller.get_by_label("Layout").select_option(LAYOUTS[person.provider.name])
        controller.get_by_label("First period").fill("2026-01")
        press(controller, "Assign")
        expect(controller.get_by_text("now delivers under")).to_be_visible()
    north, south = pages["North"], pages["South"]

    def start(provider, period):
        pages[provider].goto("/deliveries/new/")
        pages[provider].get_by_label("Provider and contract").select_option(label=f"{provider}: Monthly balances")
        pages[provider].get_by_label("Period").fill(period)
        press(pages[provider], "Create the delivery")
        return pages[provider]

    def close(page):
        press(page, "Confirm the delivery")
        says(page, "Awaiting approval")
        controller.goto(page.url)
        press(controller, "Approve")
        press(controller, "Export")
        after_its_job(controller, "Approved and exported")
        return page.url

    januaries = {}
    for provider in LAYOUTS:
        upload(start(provider, "2026-01"), provider, START, MIDDLE)
        januaries[provider] = close(pages[provider])

    upload(start("North", "2026-02"), "North", MIDDLE, END, "A file is not in the agreed format", total_off_by=90)
    expect(north.locator("#violations")).to_contain_text("90.00 less")
    upload(north, "North", MIDDLE, END)
    february = close(north)
    expect(controller.locator("#totals")).to_contain_text("+900.00")

    upload(start("South", "2026-02"), "South", MIDDLE | {"1200": 2050}, END, "Some figures break the rules")
    tab_to(south.locator("summary", has_text="Ask for a waiver")).press("Enter")
    tab_to(south.get_by_label("Why are the figures right")).type("The bank restated it.")
    audit(south)
    tab_to(south.get_by_role("button", name="Ask for a waiver")).press("Enter")
    says(south, "A waiver is requested")
    controller.goto(south.url)
    audit(controller)
    tab_to(controller.get_by_role("link", name="Waive Opening balance")).press("Enter")
    tab_to(controller.get_by_label("Why do you accept it?")).type("We have the bank's letter.")
    audit(controller)
    controller.get_by_role("button", name="Waive the violation").dblclick()
    after_its_job(controller, "No errors are left that are not waived")
    expect(controller.get_by_role("alert")).to_have_count(0)
    south.reload()
    close(south)
    audit(controller)

    upload(start("West", "2026-02"), "West", MIDDLE, END)
    close(pages["West"])
    load("2026-01")
    assert load("2026-02") == [("2026-01", 6, 3 * 1800), ("2026-02", 6, 3 * 2700)]

    north.goto(januaries["North"])
    north.get_by_text("Start a correction…").click()
    press(north, "Start the correction")
    after_its_job(north, "Every check has passed")
    upload(north, "North", START, {"1200": 2500})
    close(north)
    assert load("2026-01") == [("2026-01", 5, 2 * 1800 + 2500), ("2026-02", 6, 3 * 2700)]
    for page, headline in [
        (february, "The previous period has been corrected"),
        (januaries["North"], "Superseded by a correction"),
    ]:
        north.goto(page)
        says(north, headline)
        audit(north)
    assert south.goto(february).status == 404

    for page in (page_of(team.member, site, **NARROW, color_scheme="dark"), controller):
        page.goto(f"/periods/{BALANCES}/?period=2026-02")
        expect(page.locator(".overview td.chosen")).to_have_text(["Exported, flagged", "Exported", "Exported"])
        expect(page.locator(".overview td.chosen").first).to_be_visible()
        audit(page)
    tab_to(controller.get_by_role("link", name="Jan 2026")).press("Enter")
    expect(controller.locator(".overview td.chosen").first).to_have_text("ExportedSuperseded")
    with controller.expect_download() as download:
        tab_to(controller.get_by_role("button", name="Download")).press("Enter")
    download.value.save_as(tmp_path / "january.xlsx")
    header, *rows = openpyxl.load_workbook(tmp_path / "january.xlsx").active.values
    assert sum(row[header.index("closing")] for row in rows) == 2 * 1800 + 2500
