import shutil
from datetime import date

import pytest

from etl_defs.errors import ConfigError
from etl_defs.versions.history import History
from tests.pages.project import Project

SALES = '''
from pathlib import Path
from etl_defs import FileSource, MemorySink, pipeline

@pipeline("sales")
def sales(g):
    """Keeps the large sales."""
    rows = g.source("in", FileSource(Path(__file__).parents[1] / "sales.csv"))
    rows.filter("large", "amount > 100", purpose="Keeps what matters").sink("out", MemorySink())

@pipeline("copy")
def copy(g):
    g.source("in", FileSource("sales.csv")).sink("out", MemorySink())
'''


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project", "shop.sales")
    project.write("shop/sales.py", SALES)
    project.etl("version", "-m", "First version")
    return project


@pytest.mark.slow
def test_edited_sql_fails_the_check_until_it_has_a_version(project):
    project.edit("shop/sales.py", "amount > 100", "amount > 200")
    told = project.etl("check", code=1)
    assert "changed sales, since version 1:" in told
    assert "ok      copy, version 1" in told
    assert "etl version sales -m" in told
    difference = "  ~ node large\n      - sql: amount > 100\n      + sql: amount > 200\n"
    assert project.etl("diff", "sales") == f"sales, version 1 -> now:\n{difference}"

    assert "copy" not in project.etl("version", "-m", "Raise the bar: 200", "-m", "Früher 100", "-t", "SHOP-7")
    assert project.etl("check") == "ok      sales, version 2\nok      copy, version 1\n"
    assert project.etl("diff", "sales", "--to", "2") == f"sales, version 1 -> version 2:\n{difference}"
    newest, first = History(project.root / "shop/versions/sales").versions()
    assert (newest.version, newest.tickets, newest.entries) == (2, ["SHOP-7"], ["Raise the bar: 200", "Früher 100"])
    assert first.date <= newest.date <= date.today()


def test_moving_code_and_rewording_a_purpose_leave_the_plan_unchanged(project, tmp_path):
    project.edit("shop/sales.py", "Keeps what matters", "Drops the small change")
    project.edit("shop/sales.py", "def sales(g):", "\n\n\ndef large_sales(g):")
    moved = Project(tmp_path / "elsewhere", "retail.big")
    shutil.move(project.root / "shop", moved.root / "retail")
    (moved.root / "retail/sales.py").rename(moved.root / "retail/big.py")
    assert moved.etl("diff", "sales") == "sales, version 1 -> now: the plan is unchanged\n"
    moved.etl("check")


def test_the_check_names_every_pipeline_that_is_broken_or_has_no_version(project):
    shutil.rmtree(project.root / "shop/versions/copy")
    project.edit("shop/sales.py", "amount > 100", "amount >")
    told = project.etl("check", code=1)
    assert 'error   sales: Node "large"' in told
    assert "new     copy: it has no version" in told
    project.etl("version", "-m", "Nothing is recorded while one is broken", code=1)
    assert not (project.root / "shop/versions/copy").exists()


def test_a_version_without_a_change_needs_its_name(project):
    assert "No plan has changed" in project.etl("version", "-m", "New rates")
    assert "the plan is unchanged" in project.etl("version", "copy", "-m", "New rates")
    assert "There is no snapshot of version 7" in project.etl("diff", "copy", "--from", "7", code=1)


def test_a_changelog_keeps_what_people_wrote_into_it(tmp_path):
    history = History(tmp_path)
    text = (
        "# Ours\nformat: 1\nversions:\n  - version: 1\n    date: 2026-03-01\n    tickets: [17]\n    entries: [First]\n"
    )
    history.changelog.write_text(text, encoding="utf-8-sig", newline="\r\n")
    history.record({"nodes": []}, ["no", "a: b"])
    assert history.changelog.read_text().startswith("# Ours\n")
    assert [(each.entries, each.tickets) for each in history.versions()] == [(["no", "a: b"], []), (["First"], ["17"])]
    assert history.plan(2) == {"nodes": []}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("format: 2\nversions: []", "needs a newer release"),
        ("", 'no "format" number'),
        ("format: 1\nversions: [", "line 2"),
        ("format: 1\nversions: [{version: 1, date: soon, entries: []}]", "versions.0.date"),
        ("format: 1\nversions: [&v {version: 1, date: 2026-03-01, entries: []}, *v]", "the same number"),
    ],
)
def test_a_damaged_changelog_is_refused_and_left_alone(tmp_path, text, cause):
    history = History(tmp_path)
    history.changelog.write_text(text)
    with pytest.raises(ConfigError, match=cause) as refusal:
        history.record({}, ["Next"])
    assert "changelog.yaml" in refusal.value.message
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("changelog.yaml", text)]
