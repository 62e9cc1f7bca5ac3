import shutil

import pytest

from tests.pages.project import CHECKOUT, Project


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """The reference pipelines and a large one, with `report.json` of a run, and their pages in `site`."""
    project = Project(
        tmp_path_factory.mktemp("reference"),
        "pipelines.orders_enriched_daily.pipeline",
        "pipelines.orders_from_files.pipeline",
        "sub_pipelines.riepilogo_ordini.pipeline",
        "large",
    )
    for folder in ("pipelines", "sub_pipelines"):
        shutil.copytree(CHECKOUT / folder, project.root / folder, ignore=shutil.ignore_patterns("versions"))
    shutil.copy(CHECKOUT / "tests/pages/large.py", project.root)
    project.write("report.json", project.etl("run", "orders-enriched-daily"))
    project.etl("docs", "--out", "site")
    return project


@pytest.fixture
def tab(browser):
    """A page that fails its test on a script's error, a breach of its policy, or a request beyond this machine."""
    page = browser.new_page(viewport={"width": 1440, "height": 1200})
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda sent: sent.url.startswith(("file:", "http://127.0.0.1:")) or faults.append(sent.url))
    yield page
    page.close()
    assert not faults
