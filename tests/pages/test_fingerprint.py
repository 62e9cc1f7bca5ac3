import json
import sys
from importlib import import_module, invalidate_caches
from itertools import count
from pathlib import Path

import pytest

from etl_defs.plan.document import document_of
from etl_defs.plan.fingerprint import fingerprints

HELPERS = """
import os

RATE = 1.19
HOME = os.environ.get("PLACE")

def rounded(value):
    return round(value, 2)

def unused():
    return 1
"""

MAIN = '''
from functools import partial

from pydantic import Field, field_validator

from etl_defs import Contract, CustomSink, FunctionSource, pipeline
from . import helpers
from .helpers import HOME, RATE

value = "not the parameter of that name"

class Row(Contract):
    net: float = Field(description="Before tax")

    @field_validator("net")
    @classmethod
    def plausible(cls, value):
        assert value < 1000
        return value

class Api(CustomSink):
    def load(self, records, ctx):
        print("POST", HOME)

def rows():
    yield {"net": 1.0}

def gross(row: dict) -> dict:
    """Adds tax."""
    return {"gross": helpers.rounded(row["net"] * RATE), "label": f"{row['net']:>{8}.2f} net"}

def scaled(factor):
    return lambda row: {"gross": row["gross"] * factor}

def shifted(row, by):
    return {"gross": row["gross"] + by}

first, second = lambda row: {**row, "a": 1}, lambda row: {**row, "b": 2}

@pipeline("p")
def declared(g):
    flow = g.source("in", FunctionSource(rows)).validate("check", Row).apply("gross", gross)
    flow = flow.apply("scale", scaled(10)).apply("shift", partial(shifted, by=5)).apply("second", second)
    flow.sink("out", Api())
'''

_numbers = count()


@pytest.fixture
def code(tmp_path, monkeypatch):
    """The fingerprints of each node, after an edit, in a package of a new name."""
    monkeypatch.syspath_prepend(tmp_path)

    def build(old="", new=""):
        assert old in MAIN + HELPERS
        package = tmp_path / f"fingerprinted_{next(_numbers)}"
        package.mkdir()
        for name, text in {"__init__": "", "helpers": HELPERS, "main": MAIN}.items():
            (package / f"{name}.py").write_text(text.replace(old, new))
        invalidate_caches()
        plan = import_module(f"{package.name}.main").declared.plan()
        return {node["id"]: node["code"] for node in document_of(plan, Path())["nodes"]}

    yield build
    for name in [name for name in sys.modules if name.startswith("fingerprinted_")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ('row["net"] * RATE', 'row["net"] / RATE', ("gross", "gross")),
        ("RATE = 1.19", "RATE = 1.2", ("gross", "RATE")),
        ("round(value, 2)", "round(value, 3)", ("gross", "rounded")),
        ("value < 1000", "value < 100", ("check", "Row")),
        ('"POST"', '"PUT"', ("out", "Api")),
        ('{"net": 1.0}', '{"net": 2.0}', ("in", "rows")),
        ("scaled(10)", "scaled(11)", ("scale", "factor")),
        ("by=5", "by=6", ("shift", "by")),
        ('"b": 2', '"b": 3', ("second", "<lambda>")),
    ],
)
def test_an_edit_shows_on_its_node_and_by_its_name(code, old, new, changed):
    before, after = code(), code(old, new)
    assert [(id, name) for id in after for name in after[id] if after[id][name] != before[id][name]] == [changed]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Adds tax.", "Adds the tax, in other words."),
        ("Before tax", "Without tax"),
        ("def gross(row: dict) -> dict:", "\n\n# A comment\ndef gross(\n    row,\n):"),
        ('row["net"] * RATE', "(row['net']  *  RATE)"),
        ("return 1", "return 2"),
        ('"a": 1', '"a": 100'),
        ("not the parameter", "still not the parameter"),
    ],
)
def test_wording_layout_and_unused_code_do_not_count(code, old, new):
    assert code() == code(old, new)


def test_a_constant_from_the_environment_does_not_count(code, monkeypatch):
    before = code()
    monkeypatch.setenv("PLACE", "elsewhere")
    assert "HOME" in before["out"]
    assert code() == before


def test_a_library_does_not_count():
    assert fingerprints([json.loads, len, pytest.approx, Path]) == {}


def test_a_fingerprint_is_the_same_in_every_release_and_version_of_python(code):
    """Users' snapshots hold these, so they may never change."""
    assert code()["gross"] == {"RATE": "4e135d79540c", "gross": "5fddb1855cd4", "rounded": "8bf6815e06b9"}
