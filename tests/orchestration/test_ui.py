import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import requests
from tenacity import Retrying, stop_after_delay, wait_fixed

from etl_defs.cli.starter import lay_out
from tests.servers import free_port

BIN = Path(sys.executable).parent


@pytest.fixture
def ui(tmp_path):
    lay_out(tmp_path)
    port = free_port()
    env = {**os.environ, "DAGSTER_HOME": str(tmp_path), "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    command = [BIN / "dagster", "dev", "--port", str(port)]
    with subprocess.Popen(command, cwd=tmp_path, env=env, start_new_session=True) as server:
        try:
            Retrying(stop=stop_after_delay(240), wait=wait_fixed(1))(requests.get, f"http://127.0.0.1:{port}")
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def test_the_ui_shows_the_nested_graph_and_a_launched_run(browser, ui):
    job = f"{ui}/locations/etl_defs.definitions/jobs/orders_enriched_daily"
    page = browser.new_page(viewport={"width": 1500, "height": 1100})
    page.set_default_timeout(240_000)

    page.goto(f"{job}/riepilogo_ordini")
    page.get_by_role("button", name="Expand graph").click()
    page.get_by_text("Counts and totals the orders").wait_for()

    page.goto(f"{job}/playground")
    page.get_by_role("button", name="Launch Run").click()
    page.get_by_text("pipeline.completed orders-enriched-daily status=partial").wait_for()
    page.get_by_text("[Show Markdown]").click()
    row = page.get_by_role("row").filter(has_text="validate-orders")
    assert row.inner_text().split()[:4] == ["validate-orders", "8", "7", "1"]
