"""Reports and progress on the graph, in a browser."""

import json
import signal
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

from tests.pages.project import Project

TWO_BRANCHES = """
import time
from pathlib import Path
from etl_defs import FileSink, MemorySource, pipeline

def wait(record):
    deadline = time.monotonic() + 300
    while not Path("go").exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    return record

@pipeline("two")
def two(g):
    rows = g.source("in", MemorySource([{"n": 1}]))
    g.union("both", rows.apply("left", wait), rows.apply("right", wait)).sink("out", FileSink("out.csv"))
"""


def test_the_guards_panel_lists_what_it_caught(tab, reference):
    reference.etl("docs", "--out", "with-report", "--report", "report.json")
    tab.goto((reference.root / "with-report/orders-enriched-daily.html").as_uri())
    expect(tab.locator("#run")).to_contain_text("partial11 read12 written1 rejected3 caught")
    expect(tab.locator('[data-node="validate-orders"] .counts')).to_contain_text("8 → 7")
    expect(tab.locator('[data-node="orders_dead_letter"] .counts')).to_have_text("1 rejected")
    expect(tab.locator('[data-closed="riepilogo-ordini"] .flags')).to_have_text("2 caught")
    expect(tab.locator(".card:visible .slowest")).to_have_count(1)

    tab.locator('[data-node="guard"]').click()
    expect(tab.locator(".caught li")).to_contain_text(
        ["ValidationError in riepilogo-ordini", '"amount": "-15.00"', "LoadError in enriched_orders"]
    )


def test_a_report_is_opened_on_the_page(tab, reference):
    tab.goto(reference.url("orders-enriched-daily"))
    tab.set_input_files("#file", reference.root / "pyproject.toml")
    expect(tab.get_by_role("alert")).to_contain_text("neither a report nor a progress file")
    with tab.expect_file_chooser() as chooser:
        tab.get_by_role("button", name="Open a report").click()
    chooser.value.set_files(reference.root / "report.json")
    expect(tab.locator('[data-node="enriched_orders"] .counts')).to_contain_text("4 written")
    expect(tab.locator("#notice")).to_be_hidden()

    tab.goto(reference.url("orders-from-files"))
    tab.set_input_files("#file", reference.root / "report.json")
    expect(tab.get_by_role("alert")).to_have_text("This is a run of orders-enriched-daily, not of orders-from-files.")


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_two_branches_run_at_once_on_a_page_from_a_file_and_on_one_from_a_server(tab, browser, server, tmp_path):
    project = Project(tmp_path, "two")
    project.write("two.py", TWO_BRANCHES)
    project.etl("docs", "--out", "served")
    follower = project.start("docs", "--out", "followed", "--follow", "progress.json")
    run = project.start("run", "two", "--executor", "multiprocess", "--progress", "progress.json")
    try:
        served = browser.new_page()
        served.goto(f"{server}/served/two.html?run=../progress.json")
        running = served.locator('[data-state="running"] .title')
        expect(running).to_have_text(["left", "right"], timeout=120_000)

        tab.goto((tmp_path / "followed/two.html").as_uri())
        expect(tab.locator('[data-state="running"] .title')).to_have_text(["left", "right"], timeout=30_000)
        expect(tab.locator('[data-node="in"] .counts')).to_contain_text("1 read")
        expect(tab.locator('[data-node="out"] .counts')).to_have_text("waiting")

        (tmp_path / "go").touch()
        for page in (served, tab):
            expect(page.locator("#run")).to_contain_text("success1 read2 written", timeout=120_000)
            expect(page.locator('[data-state="running"]')).to_have_count(0)
    finally:
        (tmp_path / "go").touch()
        follower.send_signal(signal.SIGINT)
        codes = [follower.wait(), run.wait()]
    assert codes == [0, 0]
    assert not (tmp_path / "followed/progress.js").exists()


def test_a_run_that_stops_writing_its_progress_is_no_longer_running(tab, reference, tmp_path):
    progress = {"pipeline": "orders-enriched-daily", "runId": "1", "nodes": [], "runningNodes": ["orders"]}
    (tmp_path / "progress.json").write_text(json.dumps(progress))
    tab.clock.install()
    tab.goto(reference.url("orders-enriched-daily"))
    tab.set_input_files("#file", tmp_path / "progress.json")
    expect(tab.locator('[data-state="running"]')).to_have_count(1)
    tab.clock.fast_forward(20_000)
    expect(tab.locator("#run")).to_contain_text("probably killed")
    expect(tab.locator('[data-state="running"]')).to_have_count(0)


def test_a_report_of_another_plan_is_flagged(tab, reference, tmp_path):
    report = json.loads((reference.root / "report.json").read_text())
    tab.goto(reference.url("orders-enriched-daily"))
    for change, words in [
        ({"nodes": report["nodes"][1:]}, "which lacked orders."),
        ({"edges": report["edges"][1:]}, "which lacked the edge orders → validate-orders."),
        ({}, None),
    ]:
        (tmp_path / "report.json").write_text(json.dumps(report | change))
        tab.set_input_files("#file", tmp_path / "report.json")
        expect(tab.locator("#run .problem")).to_contain_text([words] if words else [])

    (reference.root / "pipelines/orders_enriched_daily/pipeline.py").touch()
    reference.etl("docs", "--out", "edited", "--report", "report.json")
    tab.goto((reference.root / "edited/orders-enriched-daily.html").as_uri())
    expect(tab.locator("#run")).to_contain_text("pipeline.py was changed after this run")


def test_on_a_phone_a_nodes_panel_opens_on_the_screen(tab, reference):
    tab.set_viewport_size({"width": 375, "height": 667})
    tab.goto(reference.url("orders-enriched-daily"))
    tab.locator('[data-node="orders"]').click()
    expect(tab.locator(".panel")).to_be_in_viewport(ratio=1)
