"""What the pages say."""

import json
import shutil

import pytest
from playwright.sync_api import expect

from tests.pages.project import CHECKOUT, Project

MARKUP = '</script></template></title><img id="planted" src=x onerror="alert(1)">\'"&<!--'

NIGHTLY = '''
from datetime import date
from typing import Annotated
from etl_defs import Contract, Cron, DeadLetterSink, Env, FileSink, Unique, pipeline
from etl_defs import DatabaseSink, DatabaseSource, Watermark

class Sale(Contract):
    id: Annotated[int, Unique]
    day: date

@pipeline(
    "nightly", owner="Finance", cadence="Each night", runbook="https://wiki.example/nightly", tests="tests/test_it.py",
    schedule=Cron("30 2 * * *"),
)
def nightly(g):
    """Copies new sales.

    - Refunds are **kept**.
    - ![No image](https://example.com/image.png) is loaded, and [no script](javascript:alert(1)) is linked.
    """
    since = g.param("since", date, None, help="The last day that was read")
    source = DatabaseSource("postgresql://me:hunter22@db/shop", table="sales", watermark=Watermark("day", since))
    rejects = DeadLetterSink("rejects", FileSink("rejects.csv"), max_share=0.05)
    sales = g.source("sales", source).validate("check", Sale, dead_letter=rejects)
    sales.filter("real", "id > 0").sink("facts", DatabaseSink(Env("WAREHOUSE"), "facts", mode="upsert", key=["id"]))
'''

MARKED_UP = """
from etl_defs import LoadError, MemorySink, MemorySource, pipeline
from etl_defs.sql import literal

TEXT = {text!r}

def refuse(record):
    raise LoadError(TEXT, reason=TEXT)

@pipeline("index", owner=TEXT, cadence=TEXT, runbook=TEXT, tests=TEXT)
def marked_up(g):
    g.param("label", str, TEXT, help=TEXT)
    rows = g.source("__proto__", MemorySource([{{"n": TEXT}}]), purpose=TEXT, name=TEXT)
    guarded, caught = rows.guard("constructor", include_raw_in_report=True, write_report=lambda *_: {{TEXT: TEXT}})
    guarded.map("label", {{TEXT: literal(TEXT)}}, purpose=TEXT).sink("out", MemorySink(refuse))
    caught.sink("errors", MemorySink())
"""


def row(page, section, text):
    return page.locator(f"#{section} tbody tr", has_text=text)


def test_a_page_tells_what_its_pipeline_does_and_how_it_got_there(tab, tmp_path):
    project = Project(tmp_path, "jobs.nightly")
    project.write("jobs/nightly.py", NIGHTLY)
    project.etl("version", "-m", "First version")
    project.edit("jobs/nightly.py", "id > 0", "id > 1")
    project.etl("version", "-m", "Leave out the test sale", "-t", "FIN-12")
    project.edit("jobs/nightly.py", "id > 1", "id > 2")
    project.etl("docs", "--out", "site")
    text = (tmp_path / "site/nightly.html").read_text()
    assert "hunter22" not in text
    assert str(tmp_path) not in text

    tab.goto(project.url("index"))
    tab.get_by_role("link", name="nightly").click()
    for fact in ("Copies new sales.", "Finance", "Each night", "30 2 * * *", "jobs/nightly.py", "tests/test_it.py"):
        expect(tab.locator("header")).to_contain_text(fact)
    expect(tab.locator("#notes strong")).to_have_text("kept")
    expect(tab.locator("#notes").get_by_role("link", name="wiki.example")).to_be_visible()
    expect(tab.locator('#notes img, #notes [href^="javascript"]')).to_have_count(0)
    expect(row(tab, "data", "postgresql").locator("td")).to_contain_text(["sales", "id", "Incremental, by day"])
    expect(row(tab, "data", "upsert")).to_contain_text("idempotent Records are inserted or updated on id.")
    expect(row(tab, "data", "rejects.csv")).to_contain_text("not idempotent")
    expect(row(tab, "errors", "rejects")).to_contain_text("The run fails past 5% of the records.")
    expect(row(tab, "errors", "facts")).to_contain_text("The run fails.")
    expect(row(tab, "contracts", "unique")).to_contain_text("whole number")
    expect(row(tab, "parameters", "since")).to_contain_text("The last day that was read")
    expect(row(tab, "parameters", "WAREHOUSE")).to_contain_text("facts")

    expect(tab.locator(".versions h3")).to_contain_text(["Not yet recorded", "Version 2", "Version 1"])
    expect(tab.locator(".versions .added")).to_have_text(["+ sql: id > 2", "+ sql: id > 1"])
    expect(tab.locator(".versions > li").nth(1)).to_contain_text("Leave out the test sale FIN-12")


def test_markup_stays_text_everywhere(tab, tmp_path):
    project = Project(tmp_path, "marked_up")
    project.write("marked_up.py", MARKED_UP.format(text=MARKUP))
    project.etl("version", "-m", MARKUP, "-t", MARKUP)
    project.edit("marked_up.py", "literal(TEXT)", "literal(TEXT * 2)")
    project.write("report.json", project.etl("run", "index"))
    project.etl("docs", "--out", "site", "--report", "report.json")

    tab.goto(project.url("index"))
    expect(tab.locator("tbody")).to_contain_text(MARKUP)
    tab.get_by_role("link", name="index").click()
    for node in ("__proto__", "constructor", "label"):
        tab.locator(f'[data-node="{node}"]').click()
        expect(tab.locator(".panel")).to_contain_text(MARKUP)
        expect(tab.locator("img")).to_have_count(0)
    tab.keyboard.press("ArrowRight")
    for place in ("#caption", "header", "#notes", "#nodes", "#parameters", "#versions"):
        expect(tab.locator(place)).to_contain_text(MARKUP)
    expect(tab.locator("img")).to_have_count(0)


@pytest.fixture
def ledger(tmp_path):
    shutil.copytree(
        CHECKOUT / "pipelines/monthly_ledger", tmp_path / "ledger", ignore=shutil.ignore_patterns("versions")
    )
    return Project(tmp_path, "ledger/contract.yaml")


def test_a_contracts_page_has_its_files_rules_entities_and_a_check(tab, ledger):
    files = ["ledger/journal.csv", "ledger/rent_roll.csv"]
    printed = ledger.etl("delivery", "check", "ledger/contract.yaml", *files, "--period", "2025-01", code=1)
    ledger.write("check.json", json.dumps(json.JSONDecoder().raw_decode(printed)[0]))
    ledger.etl("docs", "--out", "site", "--report", "check.json")
    tab.goto(ledger.url("monthly-ledger"))

    expect(tab.locator("header")).to_contain_text("two people")
    expect(tab.locator("#files h3")).to_contain_text(["journal required", "rent_roll required", "vat optional"])
    expect(row(tab, "files", "written as 1.234,56")).to_contain_text("number, 2 decimals")
    expect(row(tab, "rules", "rent-as-agreed")).to_contain_text("warning")
    expect(row(tab, "rules", "account-mapped")).to_contain_text("Account account has no mapping")
    expect(row(tab, "entities", "left join")).to_contain_text("account_map.account = journal.account")
    expect(tab.locator("#run")).to_contain_text("delivery: blocked")
    expect(tab.locator('[data-node="rule.in-period"] .flags')).to_have_text("6 violations")
    expect(tab.locator('.edge[data-from="entity.units"][data-to="rule.rent-as-agreed"]')).to_have_count(1)
    expect(tab.locator('.edge[data-from="file.journal"][data-to="result"]')).to_have_count(0)


def test_a_contract_has_versions_too(ledger):
    ledger.etl("version", "-m", "First version")
    ledger.edit("ledger/contract.yaml", "A property manager's", "The")
    ledger.etl("check")
    ledger.edit("ledger/contract.yaml", "u.rent * 0.1", "u.rent * 0.2")
    assert "~ node rule.rent-as-agreed" in ledger.etl("check", code=1)


def test_only_its_own_pages_of_pipelines_that_are_gone_are_deleted(tmp_path):
    project = Project(tmp_path, "nightly")
    project.write("nightly.py", NIGHTLY)
    project.write("site/notes.html", "<p>Mine")
    project.etl("docs", "--out", "site")
    shutil.copy(tmp_path / "site/nightly.html", tmp_path / "site/kept.html")

    project.edit("nightly.py", '"nightly", owner', '"renamed", owner')
    project.etl("docs", "--out", "site")

    assert {path.stem for path in (tmp_path / "site").iterdir()} == {"index", "renamed", "notes", "kept"}
