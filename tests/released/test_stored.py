"""What version 0.2.0 stored still opens. That version wrote the plans, envelopes and package in `project/`."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import openpyxl
import pytest

from etl_defs.deliveries import verify_package


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(Path(__file__).parent / "project", tmp_path / "project")


def etl(project, *arguments):
    done = subprocess.run(
        [Path(sys.executable).parent / "etl", *arguments], cwd=project, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def booked(project):
    with closing(sqlite3.connect(project / "books.db")) as books:
        return books.execute("SELECT id, cents FROM orders ORDER BY id").fetchall()


def test_an_unchanged_project_needs_no_new_version(project):
    etl(project, "check")


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_envelopes_are_corrected_and_replayed(project, suffix):
    etl(project, "rejects", f"rejected.{suffix}", "--workbook", "new.xlsx")
    assert_replays(project, "new.xlsx")


def test_a_workbook_of_rejects_is_corrected_and_replayed(project):
    assert_replays(project, "fix.xlsx")


def assert_replays(project, name):
    book = openpyxl.load_workbook(project / name)
    for row in book["valid"].iter_rows(min_row=2):
        if row[0].value == "B":
            row[2].value = "12.50"
    book.save(project / name)
    report = json.loads(etl(project, "replay", "shop", name).stdout)
    assert (report["extracted"], report["rejected"]) == (3, 2)
    assert booked(project) == [("B", 1250)]


def test_a_package_is_intact(project):
    assert verify_package(project / "costs.zip") == []
