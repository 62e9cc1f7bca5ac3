"""Runs each page's examples, top to bottom, in a fresh project.

A fence with a title writes that file. `sh` and `python` fences run. Each line of an `output` fence must occur in
what the fence before it printed. All others are only shown.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import etl_defs
from docs import api_reference
from etl_defs.cli.starter import lay_out

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
RUNNERS = {"sh": ["bash", "-e", "-c"], "python": [sys.executable, "-c"]}


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    "page", [page for page in PAGES if re.search("^```(sh|python)$", page.read_text(), re.M)], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path):
    lay_out(tmp_path)
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = ""
    for language, title, code in FENCE.findall(page.read_text()):
        if title:
            (tmp_path / title).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / title).write_text(code)
        elif language in RUNNERS:
            done = subprocess.run([*RUNNERS[language], code], cwd=tmp_path, env=env, capture_output=True, text=True)
            printed = done.stdout + done.stderr
            assert done.returncode == 0, f"{code}\n{printed}"
        elif language == "output":
            assert [line for line in code.splitlines() if words(line) not in words(printed)] == [], printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", FENCE.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_api_reference_is_current():
    assert api_reference.PAGE.read_text() == api_reference.reference(), "Run make docs."


def test_every_public_name_and_setting_is_in_the_manual():
    docs = "".join(page.read_text() for page in PAGES if page != api_reference.PAGE)
    source = "".join(path.read_text() for path in (ROOT / "etl_defs").rglob("*.py"))
    names = {*etl_defs.__all__, *re.findall(r'"(ETL_[A-Z_]+[A-Z])"', source)}
    assert sorted(name for name in names if not re.search(rf"\b{name}\b", docs)) == []
