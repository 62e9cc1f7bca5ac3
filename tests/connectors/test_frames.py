"""pandas and Polars frames go in, and an Arrow table comes out."""

from datetime import UTC, datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from etl_defs import Contract, FunctionSource, MemorySink, MemorySource
from tests.engine.support import numbers, refusing, run_graph, through

MOMENT = datetime(2026, 3, 1, 8, tzinfo=UTC)
RECORDS = [
    {"n": 2**53 + 1, "x": 1.5, "name": "a", "at": MOMENT, "price": Decimal("9.50"), "tags": ["p"]},
    dict.fromkeys(["n", "x", "name", "at", "price", "tags"]),
]


def as_pandas(records):
    return pd.DataFrame(records).assign(n=pd.array([record["n"] for record in records], "Int64"))


@pytest.mark.parametrize("frame", [as_pandas, pl.DataFrame, pl.LazyFrame])
def test_missing_values_are_nulls(frame):
    assert through(MemorySource(frame(RECORDS)), lambda flow, _: flow)["out"] == RECORDS
    pages = FunctionSource(lambda: (frame(RECORDS) for _ in range(2)))
    assert through(pages, lambda flow, _: flow)["out"] == RECORDS * 2


def test_a_contract_reads_what_pandas_made_of_a_column():
    class Row(Contract):
        id: str
        n: int | None
        mixed: int | None
        kind: str

    frame = pd.DataFrame({"id": list("abcd"), "n": [1, None, 3, 4], "mixed": [1, "2", "x", float("nan")], "kind": "k"})
    frame = frame.astype({"kind": "category"}).set_index("id")
    result = through(MemorySource(frame), lambda flow, sinks: flow.validate("v", Row, dead_letter=sinks["bad"]))
    assert [tuple(row.values()) for row in result["out"]] == [
        ("a", 1, 1, "k"),
        ("b", None, 2, "k"),
        ("d", 4, None, "k"),
    ]


def test_a_value_that_only_pandas_knows_becomes_its_text():
    frame = pd.DataFrame({"month": pd.PeriodIndex(["2026-01", None], freq="M"), "band": pd.cut([1, 2], [0, 2])})
    expected = [{"month": "2026-01", "band": "(0, 2]"}, {"month": None, "band": "(0, 2]"}]
    assert through(MemorySource(frame), lambda flow, _: flow)["out"] == expected


def test_an_index_without_a_name_is_no_column():
    frame = pd.DataFrame({"n": [5, 1, 7]})
    assert through(MemorySource(frame[frame.n > 1]), lambda flow, _: flow)["out"] == numbers(5, 7)


def test_a_memory_sink_has_a_table_of_what_it_committed():
    sink = MemorySink(refusing(2))

    def load(*values):
        flow = lambda g: g.source("in", MemorySource(numbers(*values))).map("m", {"n": "n::TINYINT"})  # noqa: E731
        return run_graph(lambda g, sinks: flow(g).sink("out", sink, dead_letter=sinks["bad"]))

    assert sink.table.num_rows == 0
    assert load(1, 2, 3).report.node("out").name == "out"
    load(4)
    assert sink.table == pa.table({"n": pa.array([1, 3, 4], pa.int8())})
