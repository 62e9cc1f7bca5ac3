"""A condition protects what follows it."""

import pytest

from tests.engine.support import through

ROWS = [{"a": 6, "q": 0, "s": "x"}, {"a": 6, "q": 2, "s": "7"}, {"a": 6, "q": None, "s": None}]


@pytest.mark.parametrize(
    ("sql", "values"),
    [
        ("q <> 0 AND a / q > 1", [False, True, None]),
        ("q = 0 OR a // q > 5", [True, False, None]),
        ("a > 0 AND NOT (q = 0 OR a % q = 1) AND ln(q) > 0", [False, True, None]),
        ("regexp_full_match(s, '[0-9]+') AND s::INTEGER = 7", [False, True, None]),
        ("q > 0 AND a / 2 > 5", [False, False, False]),
        ("q = 2 OR q IS NULL OR a / (q - 2) < 0", [True, True, True]),
    ],
)
def test_and_and_or_stop_at_the_operand_that_decides(sql, values):
    assert through(ROWS, lambda flow, _: flow.map("m", {"v": sql})).column("out", "v") == values
    kept = through(ROWS, lambda flow, _: flow.filter("f", sql))
    assert (kept.error, len(kept["out"])) == (None, values.count(True))
    counted = through(ROWS, lambda flow, _: flow.graph.query("q", f"FROM t WHERE {sql}", {"t": flow}))
    assert (counted.error, len(counted["out"])) == (None, values.count(True))


@pytest.mark.parametrize(
    "sql",
    [
        "sum(a / q) FILTER (WHERE q <> 0)",
        "avg(a / q) FILTER (q <> 0 AND a / q > 1)",
        "any_value(q + 1 ORDER BY a / q) FILTER (q <> 0)",
        "max(s::INTEGER - 4) FILTER (s <> 'x')",
    ],
)
def test_an_aggregate_sees_only_the_rows_of_its_filter(sql):
    assert through(ROWS, lambda flow, _: flow.group_by("g", by=(), aggregates={"v": sql}))["out"] == [{"v": 3}]
    windowed = through(ROWS, lambda flow, _: flow.graph.query("q", f"SELECT {sql} OVER () AS v FROM t", {"t": flow}))
    assert windowed.column("out", "v") == [3, 3, 3]


def test_a_condition_does_not_protect_what_comes_before_it():
    result = through(ROWS, lambda flow, sinks: flow.filter("f", "a / q > 1 AND q <> 0", dead_letter=sinks["failed"]))
    assert [raw["q"] for raw in result.raws("failed")] == [0]
