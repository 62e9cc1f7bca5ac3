"""Patterns and formats of local files. How a file is read is tested in tests/files."""

import duckdb
import pytest

import etl_defs as etl
from etl_defs.connectors import files
from tests.connectors.systems import read


def test_files_that_differ_in_a_type_are_not_rounded(tmp_path):
    for name, value in {"a": 2**53 + 1, "b": "0.5::DOUBLE"}.items():
        duckdb.sql(f"COPY (SELECT {value} AS n) TO '{tmp_path}/{name}.parquet'")
    assert [record["n"] for record in read(etl.FileSource(tmp_path / "*.parquet"))] == [str(2**53 + 1), "0.5"]


def test_files_that_spell_a_column_differently_share_it(tmp_path):
    (tmp_path / "a.csv").write_text("Unit Price,n\n1,2\n")
    (tmp_path / "b.csv").write_text("N,unit_price\n4,3\n")
    records = read(etl.FileSource(tmp_path / "*.csv"))
    assert [(record["Unit Price"], record["n"]) for record in records] == [("1", "2"), ("3", "4")]


def test_many_files_keep_their_order_and_their_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_FILES_PER_QUERY", 2)
    for n in range(7):
        (tmp_path / f"{n}.csv").write_text(f"n\n{n}\n" + "too,long\n" * (n == 4))
    kept, rejects = etl.MemorySink(), etl.MemorySink()
    source = etl.FileSource(tmp_path / "*.csv")
    etl.run(etl.Pipeline("p", lambda g: g.source("in", source, dead_letter=rejects).sink("out", kept)))
    assert [record["n"] for record in kept.records] == list("0123456")
    assert [(found["source"], found["line"]) for found in rejects.records] == [(str(tmp_path / "4.csv"), 3)]


def test_a_pattern_passes_over_hidden_files_and_excels_locks(tmp_path):
    for name in ("a.csv", "._a.csv", "~$a.csv"):
        (tmp_path / name).write_text(f"name\n{name}\n")
    assert [record["name"] for record in read(etl.FileSource(tmp_path / "*.csv"))] == ["a.csv"]


def test_a_sinks_format_is_checked_as_soon_as_it_is_known():
    with pytest.raises(etl.ConfigError, match="Cannot tell the format"):
        etl.FileSink("${out}/a.xlsx")
    sink = etl.FileSink("v1.2/${name}")
    sink.check({"name": "a.csv"})
    with pytest.raises(etl.ConfigError, match="Cannot tell the format"):
        sink.check({"name": "a.xlsx"})
