"""Consecutive row-by-row nodes share one pass, and each is still accounted for on its own."""

import json
import os
from dataclasses import replace
from decimal import Decimal
from typing import Annotated

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import Field, create_model

from etl_defs import Contract, FileSink, FileSource, MemorySink, MemorySource, Pipeline, Unique, pipeline, run
from etl_defs.engine.passes import sharing
from etl_defs.plan.model import Outlet
from etl_defs.plan.order import preferred_order
from tests.engine.running import run_plan
from tests.engine.support import Number, catching, numbers, run_graph, through


class Positive(Contract):
    n: int = Field(gt=0)


class Keyed(Contract):
    n: Annotated[int, Unique]


@pytest.fixture
def passes(monkeypatch):
    """The nodes of each pass that has run to its end."""
    seen, shares = [], sharing._shares

    def noting(members, *arguments):
        seen.append([member.node.id for member in members])
        return shares(members, *arguments)

    monkeypatch.setattr(sharing, "_shares", noting)
    return seen


def csv_of(folder, *cells, name="in.csv"):
    (folder / name).write_text("n\n" + "".join(f"{cell}\n" for cell in cells))
    return FileSource(folder / name, dialect={"delimiter": ","})


def test_each_node_of_a_pass_has_its_own_counts_and_failures(tmp_path, passes):
    def nodes(flow, sinks):
        valid = catching(flow.validate("valid", Number, dead_letter=sinks["bad"]), "guard", sinks["caught"])
        return valid.filter("odd", "n % 2 = 1").map("map", {"n": "10 // (5 - n)"}).validate("positive", Positive)

    result = through(csv_of(tmp_path, 1, "x", 2, 5, "1,2", 7, 3), nodes)

    assert passes == [["in", "valid", "guard", "odd", "map", "positive"]]
    assert [result.counts(id) for id in ("in", "valid", "odd", "map", "positive")] == [
        (7, 7, 0, 0, 0),
        (7, 5, 2, 0, 0),
        (5, 4, 0, 0, 1),
        (4, 3, 0, 1, 0),
        (3, 2, 0, 1, 0),
    ]
    assert result.column("out") == [2, 5]
    assert sorted(result.column("bad", "line")) == [3, 6]
    caught = zip(result.errors("caught", "nodeId"), result.raws("caught"), result.column("caught", "line"), strict=True)
    assert sorted(caught) == [("map", {"n": 5}, 5), ("positive", {"n": -5}, 7)]


def test_a_run_that_stops_within_a_pass_leaves_no_trace_below(tmp_path):
    def declare(g, sinks):
        valid = g.source("in", csv_of(tmp_path, 1, "x", -1)).validate("valid", Number)
        valid.validate("positive", Positive, dead_letter=sinks["bad"]).sink("out", FileSink(tmp_path / "o/out.parquet"))

    result = run_graph(declare)

    assert (result.error, result["bad"]) == (("ValidationError", "valid"), [])
    assert result.report.node("positive").extracted == 0
    assert not (tmp_path / "o").exists()


def test_sql_that_try_cannot_isolate_still_fails_its_own_record(tmp_path):
    def nodes(flow, sinks):
        volatile = {"n": "n::UTINYINT + (random() * 0)::BIGINT"}
        return flow.validate("valid", Number).map("map", volatile, dead_letter=sinks["bad"]).filter("some", "n > 1")

    result = through(csv_of(tmp_path, 1, -1, 2), nodes)

    assert (result.column("out"), result.errors("bad", "nodeId"), result.column("bad", "line")) == ([2], ["map"], [3])
    assert result.counts("in") == (3, 3, 0, 0, 0)


def test_a_late_refusal_of_a_file_lands_on_its_source(tmp_path):
    csv_of(tmp_path, 1, 2, name="a.csv")
    (tmp_path / "b.csv").write_bytes(b'n\n3\n"4\n')

    result = through(FileSource(tmp_path / "*.csv"), lambda flow, sinks: flow.validate("valid", Number))

    assert (result.error, result["out"]) == (("ExtractError", "in"), [])
    assert "b.csv" in result.report.error.message


def test_a_column_that_a_later_file_brings_is_kept(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"n": 1}\n')
    (tmp_path / "b.jsonl").write_text('{"n": 2, "note": "x"}\n')

    result = through(FileSource(tmp_path / "*.jsonl"), lambda flow, sinks: flow.filter("all", "n IS NOT NULL"))

    assert result["out"] == [{"n": "1", "note": None}, {"n": "2", "note": "x"}]


def test_a_join_shares_the_pass_of_its_left_side_once_its_right_side_is_finished(tmp_path, passes):
    def declare(g, sinks):
        left = g.source("left", csv_of(tmp_path, 1, 2, 3)).validate("valid", Number)
        right = g.source("right", MemorySource([{"n": 2, "name": "two"}]))
        left.join("join", right, on="n", how="inner").sink("out", sinks["out"])

    plan = pipeline("test")(lambda g: declare(g, {"out": FileSink(tmp_path / "out.parquet")})).plan()
    report = run_plan(plan, [Outlet(id) for id in preferred_order(plan)])

    assert passes == [["right"], ["left", "valid", "join"]]
    assert (report.metrics["join:unmatched"], report.metrics["join:filtered"]) == (2, 2)
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == [{"n": 2, "name": "two"}]


def test_a_delivered_draft_has_no_hidden_column_while_other_readers_keep_their_lines(tmp_path):
    def declare(g, sinks):
        valid = g.source("in", csv_of(tmp_path, "x", 1, -1)).validate("valid", Number, dead_letter=sinks["bad"])
        valid.sink("file", FileSink(tmp_path / "out.parquet"))
        valid.validate("positive", Positive, dead_letter=sinks["negative"]).sink("out", sinks["out"])

    result = run_graph(declare)

    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == numbers(1, -1)
    assert [(each["source"], each["line"]) for each in result["negative"]] == [(str(tmp_path / "in.csv"), 4)]


@pytest.mark.parametrize(
    "value",
    [
        "'infinity'::DATE",
        "'-infinity'::TIMESTAMP",
        "'2026-01-02 03:04:05.123456789'::TIMESTAMP_NS",
        "'2026-01-02 03:04:05+01'::TIMESTAMPTZ",
        "'24:00'::TIME",
        "'1 month 2 days'::INTERVAL",
        "'nan'::DOUBLE",
        "18446744073709551615::UBIGINT",
        "-1234567890123456789012345678.0123456789::DECIMAL(38, 10)",
        "'\\x00\\xff'::BLOB",
        "'00000000-0000-0000-0000-000000000001'::UUID",
        "'{\"a\": 1.50}'::JSON",
        "[{'a b': [NULL, 1.5], 'at': '12:00:00+01'::TIMETZ}, NULL]",
        "MAP {'a': [1], 'b': NULL}",
    ],
)
def test_a_value_comes_through_a_pass_unchanged_whether_it_passes_or_fails(tmp_path, value):
    def declare(g, sinks):
        made = g.source("in", csv_of(tmp_path, 1, 0)).validate("valid", Number).map("value", {"v": value})
        divided = made.map("divide", {"n": "1 // n"}, dead_letter=sinks["bad"])
        divided.sink("out", FileSink(tmp_path / "out.parquet"))

    result = run_graph(declare)

    with duckdb.connect() as db:
        same = f"SELECT cast_to_type(v, {value}) IS NOT DISTINCT FROM {value} FROM '{tmp_path}/out.parquet'"
        assert db.sql(same).fetchall() == [(True,)]
    assert json.loads(result["bad"][0]["raw"])["v"] is not None


def test_a_repeated_key_fails_as_it_came_and_the_others_keep_their_order(tmp_path):
    source = csv_of(tmp_path, 3, "x", 1, " 03", 2, "1,", "x")

    result = through(source, lambda flow, sinks: flow.validate("valid", Keyed, dead_letter=sinks["bad"]))

    assert result.column("out") == [3, 1, 2]
    repeats = [(each["line"], each["raw"]) for each in result["bad"] if each["error"]["reason"] == "n:unique"]
    assert repeats == [(5, '{"n":" 03"}')]


@pytest.mark.parametrize("name", ["file_row_number", "File_Row_Number"])
def test_a_column_named_like_duckdbs_row_number_does_not_decide_which_key_came_first(tmp_path, name):
    contract = {"fields": [{"name": "n", "type": "integer", "constraints": {"unique": True}}, {"name": name}]}
    (tmp_path / "in.csv").write_text(f"n,{name}\n1,9\n2,5\n1,0\n")
    source = FileSource(tmp_path / "in.csv")

    result = through(source, lambda flow, sinks: flow.validate("valid", contract, dead_letter=sinks["bad"]))

    assert result["out"] == [{"n": 1, name: "9"}, {"n": 2, name: "5"}]


@pytest.mark.parametrize(
    "node",
    [
        lambda flow, sinks: flow.validate("unique", Keyed, dead_letter=sinks["bad"]),
        lambda flow, sinks: flow.filter("subquery", "n IN (SELECT unnest(['7', '8'])) OR n <> ''"),
        lambda flow, sinks: flow.map("list", {"x": "n IN ('1', '2', '3', '4', '5', '6', '7') AND random() < 2"}),
    ],
    ids=["repeated key", "subquery", "long list"],
)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_records_keep_their_order_over_many_batches_where_duckdb_would_join(tmp_path, node, suffix):
    source, out = tmp_path / f"in.{suffix}", tmp_path / "out.parquet"
    rows = "SELECT if(i = 777, 7, i)::VARCHAR AS n, repeat('x', 20) AS padding FROM range(800000) t(i)"
    duckdb.execute(f"COPY ({rows}) TO '{source}'")

    run_graph(lambda g, sinks: node(g.source("in", FileSource(source)), sinks).sink("out", FileSink(out)))

    found = pq.read_table(out)["n"].cast("int64").to_pylist()
    assert found[-799_000:] == list(range(1000, 800_000))


@pytest.mark.parametrize("sql", ["n::INT", "n::INT + random()", "(SELECT n::INT)"])
def test_a_value_fails_its_record_even_if_the_next_node_drops_it(tmp_path, sql):
    def nodes(flow, sinks):
        return flow.map("compute", {"unused": sql}, dead_letter=sinks["bad"]).map("drop", {}, drop="unused")

    result = through(csv_of(tmp_path, "1", "x", "3"), nodes)

    assert result.column("out") == ["1", "3"]
    assert [each["line"] for each in result["bad"]] == [3]


def test_a_column_may_have_a_name_that_sql_would_give_a_lambdas_parameter(tmp_path):
    (tmp_path / "in.csv").write_text("n,f,item\n1,a,b\n2\n")

    result = through(
        FileSource(tmp_path / "in.csv"), lambda flow, sinks: flow.validate("valid", Number, dead_letter=sinks["bad"])
    )

    assert result.column("out") == [1]
    assert [each["line"] for each in result["bad"]] == [3]


@pytest.mark.parametrize(
    ("late", "values", "shared"), [("2.5", ["1.25", "2.50"], True), ("2.125", ["1.250", "2.125"], False)]
)
def test_an_open_scale_holds_the_numbers_of_later_batches(tmp_path, passes, late, values, shared):
    class Batches(FileSource):
        def stream(self, ctx, wanted):
            stream = super().stream(ctx, wanted)
            rows = (batch.slice(row, 1) for batch in stream.batches for row in range(batch.num_rows))
            return replace(stream, batches=rows)

    source, amounts = Batches(csv_of(tmp_path, "1.25", "x", late).path), create_model("Amount", n=Decimal)

    result = through(source, lambda flow, sinks: flow.validate("valid", amounts, dead_letter=sinks["bad"]))

    assert (list(map(str, result.column("out"))), result.raws("bad")) == (values, [{"n": "x"}])
    assert (["in"] not in passes) == shared


def test_many_like_columns_are_each_converted_and_blamed_on_their_own():
    wide = create_model("Wide", **{f"c{n}": (int | None, ...) for n in range(20)})
    row = {f"c{n}": f" {n}" for n in range(20)} | {"c3": ""}

    result = through([row, row | {"c17": "x"}], lambda f, sinks: f.validate("valid", wide, dead_letter=sinks["bad"]))

    assert result["out"] == [{f"c{n}": n for n in range(20)} | {"c3": None}]
    assert result.errors("bad", "reason") == ["c17:type"]


@pytest.mark.slow
def test_the_time_of_a_pass_shows_on_its_costly_node(tmp_path):
    def nodes(flow, sinks):
        costly = {"h": "sha256(repeat(n::VARCHAR, 10000))"}
        return flow.validate("valid", Number).map("costly", costly).filter("none", "h = ''")

    report = through(csv_of(tmp_path, *range(20_000)), nodes).report

    assert max(report.nodes, key=lambda node: node.duration_ms).id == "costly"
    assert all(node.duration_ms >= 0 for node in report.nodes)
    assert sum(node.duration_ms for node in report.nodes) <= report.duration_ms + 1


def test_two_sinks_of_one_draft_get_files_of_their_own_with_their_folders_group(tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    os.chown(shared, -1, 1 if os.geteuid() == 0 else os.getgroups()[-1] if os.getgroups() else -1)
    shared.chmod(0o2770)
    paths = [shared / "a.parquet", tmp_path / "b.parquet", tmp_path / "c.parquet"]

    @pipeline("copies")
    def copies(g):
        valid = g.source("in", csv_of(tmp_path, 1, 2)).validate("valid", Number)
        for path in paths:
            valid.sink(path.stem, FileSink(path))

    run(copies)

    assert [pq.read_table(path)["n"].to_pylist() for path in paths] == [[1, 2]] * 3
    assert [path.stat().st_nlink for path in paths] == [1] * 3
    assert paths[0].stat().st_gid == shared.stat().st_gid


def test_a_repeated_key_among_several_parquet_files_leaves_the_others_in_order(tmp_path):
    rows, kept = 150_000, MemorySink()
    for part in range(2):
        ids = range(part * rows, (part + 1) * rows)
        pq.write_table(pa.table({"id": [*ids, ids[0]]}), tmp_path / f"{part}.parquet")
    keyed = {"fields": [{"name": "id", "type": "integer"}], "primaryKey": ["id"]}

    def declare(g):
        records = g.source("in", FileSource(tmp_path / "*.parquet"))
        records.validate("valid", keyed, dead_letter=MemorySink()).sink("out", kept)

    run(Pipeline("p", declare))
    assert kept.table["id"].to_pylist() == list(range(2 * rows))
