"""Contracts where they stand: below a pipeline's Python, and in a delivery."""

from datetime import UTC, datetime

import pytest
from pydantic import AwareDatetime

from etl_defs import Contract, MemorySink, MemorySource
from tests.deliveries.helpers import check, table
from tests.engine.support import run_graph


class Event(Contract):
    at: AwareDatetime
    counts: dict[str, int]
    weight: int | None = 7


@pytest.mark.parametrize("after_apply", [False, True])
def test_a_contract_sees_what_a_table_would_forget(after_apply):
    noon = datetime(2026, 1, 1, 12, tzinfo=UTC)
    records = [
        {"at": noon, "counts": {"a": 1}},
        {"at": noon, "counts": {"b": 2}, "weight": None},
        {"at": noon.replace(tzinfo=None), "counts": {}},
    ]

    def build(g, sinks):
        if after_apply:
            flow = g.source("in", MemorySource({"n": n} for n in range(3))).apply("make", lambda r: records[r["n"]])
        else:
            flow = g.source("in", MemorySource(records))
        flow.validate("check", Event, dead_letter=MemorySink()).sink("out", sinks["out"])

    assert run_graph(build)["out"] == [
        {"at": noon, "counts": '{"a":1}', "weight": 7},
        {"at": noon, "counts": '{"b":2}', "weight": None},
    ]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("1,a,x\n", ['Column "Miete": value "x" is not a valid number']),
        ("1,a,-1\n1,a,1\n", ['Column "Miete": value "-1" is less than 0', 'Columns "Haus" and "unit": values']),
    ],
)
def test_a_message_names_a_column_as_the_file_does(tmp_path, rows, expected):
    house = {"name": "house", "etl:aliases": ["Haus"]}
    rent = {"name": "rent", "type": "number", "etl:aliases": ["Miete"], "constraints": {"minimum": 0}}
    source = {"role": "rents", "schema": table(house, "unit", rent, primaryKey=["house", "unit"])}
    result = check(tmp_path, {"sources": [source]}, {"rents.csv": f"Haus,unit,Miete\n{rows}"})
    assert result.violations[0].column == "rent"
    assert [each.message[: len(start)] for each, start in zip(result.violations, expected, strict=True)] == expected
