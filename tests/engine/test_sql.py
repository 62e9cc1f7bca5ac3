"""An author's SQL, and the single records on which it fails."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from etl_defs import Contract, MemorySink, MemorySource, pipeline, run
from tests.engine.support import Number, guarded, numbers, run_graph, through


@pytest.mark.parametrize(
    ("sql", "good", "bad", "words"),
    [
        ("n::INTEGER", "1", "one", "Could not convert string 'one'"),
        ("10 // n", 5, 0, "Division by zero"),
        ("n * 4611686018427387904", 1, 2, "Overflow"),
        ("strptime(n, '%d.%m.%Y')", "01.02.2026", "2026", "Could not parse"),
        ("CASE WHEN n < 0 THEN error('negative: ' || n) ELSE n END", 1, -3, "negative: -3"),
        ("if(n < 0, ERROR ('below zero'), 'error(')", 1, -3, "below zero"),
        ("n::INTEGER + random()", "1", "one", "Could not convert string 'one'"),
        ("(SELECT n::INTEGER + max(i) FROM range(3) t(i))", "1", "one", "Could not convert string 'one'"),
        ("timezone(n, TIMESTAMP '2026-01-01')", "UTC", "Mars/Olympus", "Unknown TimeZone"),
    ],
)
def test_an_expression_fails_only_the_records_to_blame_and_says_why(sql, good, bad, words):
    result = guarded(numbers(good, bad, None, good), lambda f, s: f.map("compute", {"value": sql}))

    assert result.column("out") == [good, None, good]
    assert result.raws("caught") == numbers(bad)
    [message] = result.errors("caught", "message")
    assert sql in message and json.dumps(bad) in message and words in message
    assert result.errors("caught", "reason") == ["value:sql"]


def test_a_record_fails_once_under_its_first_failing_column():
    columns = {"a": "10 // (n - 1)", "b": "10 // (n - 2) // (n - 1)"}
    result = guarded(numbers(2, 1, 3), lambda f, s: f.map("compute", columns))

    assert (result.raws("caught"), result.errors("caught", "reason")) == (numbers(2, 1), ["b:sql", "a:sql"])


def test_each_of_many_failures_has_its_own_values():
    result = guarded(numbers(*(f"x{n}" for n in range(1100))), lambda f, s: f.map("compute", {"n": "n::INTEGER"}))

    messages = result.errors("caught", "message")
    assert all(f'"x{n}"' in message for n, message in enumerate(messages)) and len(messages) == 1100
    assert all("Could not convert" in message for message in messages[:1000])
    assert (result.report.node("guard").caught, len(result.report.node("guard").caught_errors)) == (1100, 100)


def test_a_filter_keeps_drops_or_fails():
    result = guarded(numbers(1, 0, 20, None), lambda f, s: f.filter("keep", "10 // n > 1"))

    assert (result["out"], result.raws("caught")) == (numbers(1), numbers(0))
    assert result.counts("keep") == (4, 1, 0, 1, 2)


def test_an_error_lands_on_its_node_even_if_nothing_reads_the_column():
    result = guarded(numbers(1, 0), lambda f, s: f.map("divide", {"x": "1 // n"}).map("drop", {}, drop="x"))

    assert (result["out"], result.errors("caught", "nodeId")) == (numbers(1), ["divide"])


def test_an_expression_never_sees_a_record_that_was_filtered_out():
    def nodes(flow, sinks):
        digits = flow.filter("digits", "regexp_full_match(n, '[0-9]+')")
        large = digits.map("convert", {"n": "n::INTEGER"}).filter("large", "n > 1")
        return large.graph.query("query", "FROM t WHERE 10 // (n - 1) > 0", {"t": large})

    result = through(numbers("1", "x", "2"), nodes)

    assert (result.report.status, result["out"]) == ("success", numbers(2))


@pytest.mark.parametrize("sql", ["random()", "uuid()::VARCHAR", "now()::VARCHAR"])
def test_a_volatile_value_is_the_same_on_every_branch(sql):
    def nodes(flow, sinks):
        stamped = flow.map("stamp", {"value": sql})
        stamped.sink("other", sinks["other"])
        return stamped

    result = through(numbers(1, 2), nodes)

    assert result["out"] == result["other"] != []


def test_a_query_reads_whole_flows_by_name():
    def declare(g, sinks):
        tables = {"a": g.source("a", MemorySource(numbers(1, 2, 3))), "b": g.source("b", MemorySource(numbers(2)))}
        g.query("rest", "FROM a EXCEPT FROM b ORDER BY n DESC;", tables, Number).sink("out", sinks["out"])

    result = run_graph(declare)

    assert (result["out"], result.counts("rest")[:2]) == (numbers(3, 1), (4, 2))


def test_a_union_matches_columns_by_name():
    def declare(g, sinks):
        first, second = MemorySource([{"a": 1, "b": 2}]), MemorySource([{"c": "x", "a": 3}])
        g.union("all", g.source("first", first), g.source("second", second)).sink("out", sinks["out"])

    assert run_graph(declare)["out"] == [{"a": 1, "b": 2, "c": None}, {"a": 3, "b": None, "c": "x"}]


class Amount(Contract):
    n: Decimal


def united(*values):
    def declare(g, sinks):
        flows = [
            g.source(f"in{i}", MemorySource(numbers(n))).validate(f"check{i}", Amount) for i, n in enumerate(values)
        ]
        g.union("all", *flows).sink("out", sinks["out"])

    return run_graph(declare)


def test_a_union_never_rounds():
    assert united("1.25", "1.125").column("out") == [Decimal("1.25"), Decimal("1.125")]
    assert united("9" * 37, "1.125").error == ("TransformError", "all")


def joined(left, right, **options):
    def nodes(flow, sinks):
        return flow.join("join", flow.graph.source("right", MemorySource(right)), on="n", **options)

    return guarded(left, nodes)


NAMES = [{"n": 1, "name": "one"}, {"n": None, "name": "none"}, {"n": None, "name": "nil"}]


def test_a_join_accounts_for_its_left_input_and_null_keys_match_nothing():
    left, inner = joined(numbers(1, 2, None), NAMES), joined(numbers(1, 2, None), NAMES, how="inner")

    assert {record["n"]: record["name"] for record in left["out"]} == {1: "one", 2: None, None: None}
    assert (left.counts("join"), left.report.metrics["join:unmatched"]) == ((6, 3, 0, 0, 0), 2)
    assert (inner["out"], inner.counts("join")) == ([NAMES[0]], (6, 1, 0, 0, 2))


def test_a_repeated_right_key_is_fatal_unless_the_join_is_one_to_many():
    right = [*NAMES, {"n": 1, "name": "uno"}]
    refused = joined(numbers(1), right)

    assert refused.error == ("TransformError", "join")
    assert [(e["raw"], json.loads(e["lastConsumed"])) for e in refused["caught"]] == [(None, right[-1])]
    assert sorted(joined(numbers(1), right, many=True).column("out", "name")) == ["one", "uno"]


def test_keys_of_different_types_do_not_join():
    assert "BIGINT on the left" in joined(numbers(1), [{"n": "1"}]).report.error.message


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT n, name FROM one LEFT JOIN none USING (n)", [{"n": 1, "name": None}]),
        ("SELECT o.n, e.price * 2 AS p FROM one o LEFT JOIN none e ON e.n = o.n", [{"n": 1, "p": None}]),
        ("FROM one WHERE n NOT IN (SELECT banned FROM none)", numbers(1)),
        ("FROM one UNION ALL BY NAME FROM none", numbers(1)),
        ("FROM none UNION ALL FROM one", numbers(1)),
        ("FROM one, (SELECT n + 1 AS m FROM one) UNION ALL SELECT a, b FROM none", [{"n": 1, "m": 2}]),
        ("SELECT count(*) AS n FROM none WHERE price > 0", numbers(0)),
    ],
)
def test_a_query_finds_its_columns_in_a_python_source_that_gave_no_records(sql, expected):
    def declare(g, sinks):
        tables = {"one": g.source("one", MemorySource(numbers(1))), "none": g.source("none", MemorySource([]))}
        g.query("query", sql, tables).sink("out", sinks["out"])

    result = run_graph(declare)

    assert (result.error, result["out"]) == (None, expected)


def over_no_records(sql):
    return through([], lambda flow, sinks: flow.graph.query("query", sql, {"t": flow}))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT year(day), count(*) FROM t GROUP BY 1",
        "SELECT year(day), count(*) FROM t GROUP BY ALL",
        "SELECT address.town, sum(n) OVER () FROM t WHERE n > (SELECT avg(n) FROM t)",
        "WITH y AS (SELECT year(day) AS n FROM t) FROM y, range(3) UNION ALL BY NAME FROM (FROM y)",
    ],
)
def test_a_query_that_needs_rows_needs_no_types_where_there_are_none(sql):
    result = over_no_records(sql)

    assert (result.error, result["out"]) == (None, [])


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*), max(year(day)) FROM t",
        "SELECT count(*), max(year(day)) FROM t GROUP BY ALL",
        "SELECT year(day), count(*) FROM t GROUP BY ROLLUP (year(day))",
        "WITH y AS (SELECT max(year(day)) FROM t) FROM y",
        "SELECT year(day) FROM t UNION ALL SELECT 1",
        "SELECT range, year(day) FROM t RIGHT JOIN range(3) ON true",
    ],
)
def test_rows_that_a_query_makes_of_none_do_not_vanish_for_want_of_types(sql):
    error = over_no_records(sql).report.error

    assert (error.node_id, error.message.split(",")[0]) == ("query", '"t" has no records')


def test_the_keys_of_a_records_dict_are_not_offered_as_candidates():
    result = through([{"scores": {"ada": 1}}], lambda f, s: f.map("map", {"n": "scores.total"}))

    assert result.report.error.message.endswith('Could not find key "total" in struct')


def test_a_query_that_fails_on_a_value_says_how_to_see_it():
    result = through(numbers("x"), lambda f, s: f.graph.query("query", "SELECT n::INT FROM t", {"t": f}))

    assert result.report.error.message.startswith("The query failed: ConversionException. The full text")
    assert "ETL_ERROR_DIR" in result.report.error.message


def test_parameters_keep_their_urls_and_the_report_none_of_their_secrets():
    out = MemorySink()

    @pipeline("params")
    def params(g):
        g.param("path", Path), g.param("urls", list[str]), g.param("options", dict[str, str])
        g.source("in", MemorySource(numbers(1))).map("map", {"n": "$path"}).sink("out", out)

    given = {"path": "s3://b/k", "urls": ["postgresql://me:hunter2@db"], "options": {"password": "hunter2", "a": "b"}}

    assert run(params, given).params == {
        "path": "s3://b/k",
        "urls": ["postgresql://me:***@db"],
        "options": {"password": "***", "a": "b"},
    }
    assert out.records == numbers("s3://b/k")
