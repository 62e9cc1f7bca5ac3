"""A preview gives one node's records, and changes nothing."""

from pathlib import Path

import pyarrow as pa
import pytest
from click.testing import CliRunner

import etl_defs as etl
from etl_defs.cli.main import main
from pipelines.orders_enriched_daily.pipeline import orders_enriched_daily


class Order(etl.Contract):
    id: int
    amount: int


def never():
    raise AssertionError("This source is not needed.")


@etl.pipeline("orders")
def orders(g):
    out = g.param("out", Path)
    read = g.source("read", etl.FileSource(g.param("file", Path)))
    rejects = etl.DeadLetterSink("rejects", etl.FileSink(out / "bad.parquet"), max_count=0)
    doubled = read.validate("valid", Order, dead_letter=rejects).map("double", {"amount": "amount * 2"})
    doubled.sink("save", etl.FileSink(out / "orders.parquet"))
    g.source("other", etl.FunctionSource(never)).sink("more", etl.DatabaseSink(etl.Env("NOT_SET"), "more"))


@pytest.fixture
def file(tmp_path):
    (tmp_path / "in.csv").write_text("id,amount\n1,5\n2,x\n3,7,surplus\n4,8\n")
    return {"file": tmp_path / "in.csv"}


def test_only_what_the_node_needs_runs_and_nothing_is_written(file, tmp_path):
    assert etl.preview(orders, "double", file) == pa.table({"id": [1, 4], "amount": [10, 16]})
    assert etl.preview(orders, "save", {**file, "out": tmp_path}, limit=1).to_pylist() == [{"id": 1, "amount": 10}]
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_a_source_shows_its_text_without_malformed_rows(file):
    assert etl.preview(orders, "read", file)["amount"].to_pylist() == ["5", "x", "8"]


def test_mistakes_are_told_in_the_callers_terms(file):
    with pytest.raises(etl.ConfigError, match='Did you mean "double"'):
        etl.preview(orders, "doubled", file)
    with pytest.raises(etl.ConfigError, match=r"missing: file\. Give each a value"):
        etl.preview(orders, "double")


def test_a_catch_branch_has_what_its_guard_would_catch_above_the_sinks():
    caught = etl.preview(orders_enriched_daily, "log-errors")
    assert [error["nodeId"] for error in caught["error"].to_pylist()] == ["riepilogo-ordini"] * 2


def test_the_command_prints_the_records_and_the_failures():
    result = CliRunner().invoke(main, ["preview", "orders-enriched-daily", "riepilogo-ordini/fatti", "-n", "2"])
    lines = [line.split() for line in result.stdout.splitlines()]
    assert (result.exit_code, lines[0][0], " ".join(lines[3])) == (0, "order_id", "2 of 5 records")
    assert [line[:3:2] for line in lines[7:]] == [["validate-orders", "1"], ["riepilogo-ordini", "2"]]
