"""Patterns and formats of local files. How a file is read is tested in tests/files."""

import json
import os
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest

import etl_defs as etl
from etl_defs.contracts import Column
from etl_defs.files import write_file
from etl_defs.sql import visible
from tests.connectors.systems import context, read, write


def test_files_that_differ_in_a_type_are_not_rounded(tmp_path):
    for name, value in {"a": 2**53 + 1, "b": "0.5::DOUBLE"}.items():
        duckdb.sql(f"COPY (SELECT {value} AS n) TO '{tmp_path}/{name}.parquet'")
    assert [record["n"] for record in read(etl.FileSource(tmp_path / "*.parquet"))] == [2**53 + 1, Decimal("0.5")]


def test_files_that_spell_a_column_differently_share_it(tmp_path):
    (tmp_path / "a.csv").write_text("Unit Price,n\n1,2\n")
    (tmp_path / "b.csv").write_text("N,unit_price\n4,3\n")
    records = read(etl.FileSource(tmp_path / "*.csv"))
    assert [(record["Unit Price"], record["n"]) for record in records] == [("1", "2"), ("3", "4")]


def test_many_files_keep_their_order_and_their_lines(tmp_path, monkeypatch):
    monkeypatch.setattr("etl_defs.spool.union._TABLES_PER_QUERY", 2)
    for n in range(7):
        (tmp_path / f"{n}.csv").write_text(f"n\n{n}\n" + "too,long\n" * (n == 4))
    for n in (1, 2, 5):
        pq.write_table(pa.table({"n": [str(n)]}), tmp_path / f"{n}.csv")
    kept, rejects = etl.MemorySink(), etl.MemorySink()
    source = etl.FileSource(tmp_path / "*.csv")
    etl.run(etl.Pipeline("p", lambda g: g.source("in", source, dead_letter=rejects).sink("out", kept)))
    assert [record["n"] for record in kept.records] == list("0123456")
    assert [(found["source"], found["line"]) for found in rejects.records] == [(str(tmp_path / "4.csv"), 3)]


@pytest.mark.parametrize("files", [1, 3])
@pytest.mark.parametrize(
    "below",
    [
        lambda flow: flow,
        lambda flow: flow.map("shout", {"a": "upper(a)"}, dead_letter=etl.MemorySink()),
        lambda flow: flow.apply("copy", dict, dead_letter=etl.MemorySink()),
    ],
    ids=["sink", "sql", "python"],
)
def test_damage_inside_parquet_is_blamed_on_the_file(tmp_path, monkeypatch, files, below):
    monkeypatch.setattr("etl_defs.spool.union._TABLES_PER_QUERY", 2)
    for n in range(files):
        pq.write_table(pa.table({"a": [f"text {n}" for n in range(5000)]}), tmp_path / f"{n}.parquet")
    content = (tmp_path / "0.parquet").read_bytes()
    (tmp_path / "0.parquet").write_bytes(content[:30] + b"\xff" * 3000 + content[3030:])
    source, out = etl.FileSource(tmp_path / "*.parquet"), etl.FileSink(tmp_path / "out.csv")
    with pytest.raises(etl.ExtractError, match=r"0\.parquet: The file is damaged"):
        etl.run(etl.Pipeline("p", lambda g: below(g.source("in", source)).sink("out", out)))
    assert not (tmp_path / "out.csv").exists()


def test_a_pattern_passes_over_hidden_files_and_excels_locks(tmp_path):
    for name in ("a.csv", "._a.csv", "~$a.csv"):
        (tmp_path / name).write_text(f"name\n{name}\n")
    assert [record["name"] for record in read(etl.FileSource(tmp_path / "*.csv"))] == ["a.csv"]


def test_a_sinks_format_is_checked_as_soon_as_it_is_known():
    with pytest.raises(etl.ConfigError, match="Cannot tell the format"):
        etl.FileSink("${out}/a.xls")
    sink = etl.FileSink("v1.2/${name}")
    sink.check({"name": "a.csv"})
    with pytest.raises(etl.ConfigError, match="Cannot tell the format"):
        sink.check({"name": "a.xls"})


def test_folder_names_give_columns(tmp_path):
    for folder in ("year=2026/Home%20Town=S%C3%A3o", "year=2026/Home%20Town=__HIVE_DEFAULT_PARTITION__"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "part.csv").write_text("id\n1\n")
    source = etl.FileSource(tmp_path / "year=2026/*/*.csv")
    assert [(record["year"], record["Home Town"]) for record in read(source)] == [("2026", "São"), ("2026", None)]
    with context() as ctx:
        extract = source.read(ctx, [Column("id", "BIGINT"), Column("home_town", "VARCHAR", required=True)])
        assert list(visible(ctx.db.columns(extract.query))) == ["id", "home_town"]


def test_a_folder_that_cannot_be_listed_is_not_passed_over(tmp_path, monkeypatch):
    for name in ("open", "locked"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.csv").write_text("n\n1\n")
    (tmp_path / "open/circle").symlink_to(tmp_path)
    assert len(read(etl.FileSource(tmp_path / "**/*.csv"))) == 2
    listed = Path.iterdir

    def iterdir(folder):  # Permissions do not bind root, as whom CI may run.
        if folder.name == "locked":
            raise PermissionError(13, os.strerror(13), str(folder))
        return listed(folder)

    monkeypatch.setattr(Path, "iterdir", iterdir)
    for pattern in ("**/*.csv", "*/*.csv"):
        with pytest.raises(etl.ExtractError, match=r"locked.*Permission denied"):
            read(etl.FileSource(tmp_path / pattern))


def test_a_link_that_leads_nowhere_is_not_passed_over(tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n")
    (tmp_path / "b.csv").symlink_to(tmp_path / "unmounted/b.csv")
    with pytest.raises(etl.ExtractError, match=r"b\.csv"):
        read(etl.FileSource(tmp_path / "*.csv"))


@pytest.mark.parametrize("place", ["tmp_path", "s3_bucket"])
def test_a_failed_run_leaves_the_last_good_runs_dead_letters(request, place):
    class Row(etl.Contract):
        n: int

    folder = request.getfixturevalue(place)

    def run(bad, check):
        def build(g):
            rows = g.source("in", etl.MemorySource([{"n": "1"}, {"n": bad}]))
            valid = rows.validate("valid", Row, dead_letter=etl.FileSink(f"{folder}/rejects.jsonl", mode="replace"))
            valid.map("check", {"m": check}).sink("out", etl.MemorySink())

        etl.run(etl.Pipeline("p", build))

    def rejected(pattern):
        return [json.loads(envelope["raw"])["n"] for envelope in read(etl.FileSource(f"{folder}/{pattern}"))]

    run("first", "n")
    run("second", "n")
    assert rejected("rejects*") == ["second"]
    with pytest.raises(etl.EtlError):
        run("third", "error('stop')")
    assert (rejected("rejects.jsonl"), rejected("rejects-*.jsonl")) == (["second"], ["third"])


def test_a_default_fills_in_where_a_line_or_a_file_lacks_the_column(tmp_path):
    class Row(etl.Contract):
        id: int
        n: int | None = 7
        tags: list[str] | None = ["a, b"]  # noqa: RUF012

    (tmp_path / "a.jsonl").write_text('{"id":1}\n{"id":2,"n":null,"tags":null}\n{"id":3,"n":1}\n')
    (tmp_path / "b.csv").write_text("id\n4\n")
    kept = etl.MemorySink()
    source = etl.FileSource(tmp_path / "*")
    etl.run(etl.Pipeline("p", lambda g: g.source("in", source).validate("row", Row).sink("out", kept)))
    assert [(row["n"], row["tags"]) for row in kept.records] == [
        (7, ["a, b"]),
        (None, None),
        (1, ["a, b"]),
        (7, ["a, b"]),
    ]


class Item(pydantic.BaseModel):
    sku: str
    price: Decimal = pydantic.Field(max_digits=30, decimal_places=9)
    at: datetime | None = None


class Everything(etl.Contract):
    text: str | None
    whole: int | None
    exact: Decimal | None = pydantic.Field(max_digits=38, decimal_places=9)
    fraction: Decimal | None = pydantic.Field(max_digits=3, decimal_places=3)
    double: float | None
    flag: bool | None
    day: date | None
    at: datetime | None
    clock: time | None
    id: UUID | None
    data: bytes | None
    tags: list[str] | None
    grid: list[list[int]] | None
    item: Item | None
    items: list[Item] | None
    counts: dict[str, int] | None
    anything: dict[str, Any] | None


TEXTS = ["a, b", 'say "hi"', "two\r\nlines", "tab\there", "NULL", "007", "[x]", "\\N", "é😀", "'", "=1+1", "a;b|c"]
ITEM = {"sku": "a'b\\", "price": Decimal("12345678901234567890.123456789"), "at": datetime(2026, 3, 1, tzinfo=UTC)}
VALUES = {
    "text": TEXTS,
    "whole": [0, -(2**63), 2**63 - 1],
    "exact": [Decimal("12345678901234567890.123456789"), Decimal("-0.000000001")],
    "fraction": [Decimal("0.5"), Decimal("-0.001")],
    "double": [0.1 + 0.2, 1e22, -5e-324, 1.7976931348623157e308],
    "flag": [True, False],
    "day": [date(1, 1, 1), date(9999, 12, 31)],
    "at": [datetime(2026, 3, 1, 8, 0, 0, 1, UTC)],
    "clock": [time(23, 59, 59, 999999), time()],
    "id": [UUID(int=7)],
    "data": [b"\x00\xff\\", b"plain"],
    "tags": [[*TEXTS, "", " padded "], []],
    "grid": [[[1, 2], []]],
    "item": [ITEM],
    "items": [[ITEM, ITEM | {"at": None}], []],
    "counts": [{"a=b, c": 1}, {}],
    "anything": [{"a": [1, {"b": None}], "big": 2**62 + 1}],
}


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".parquet"])
def test_what_a_sink_writes_reads_back_under_the_same_contract(tmp_path, suffix):
    records = [{name: values[n % len(values)] for name, values in VALUES.items()} for n in range(len(TEXTS))]
    records.insert(1, dict.fromkeys(VALUES))
    path, written, found = tmp_path / f"out{suffix}", etl.MemorySink(), etl.MemorySink()

    def write(g):
        valid = g.source("in", etl.MemorySource(records)).validate("valid", Everything)
        valid.sink("file", etl.FileSink(path))
        valid.sink("memory", written)

    etl.run(etl.Pipeline("write", write))
    source = etl.FileSource(path)
    etl.run(etl.Pipeline("read", lambda g: g.source("in", source).validate("valid", Everything).sink("out", found)))
    assert len(written.records) == len(records)
    for record in (*found.records, *written.records):  # JSON may differ in its spaces.
        record.update({name: json.loads(record[name] or "null") for name in ("counts", "anything")})
    assert found.records == written.records


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl"])
def test_a_single_column_reads_back(tmp_path, suffix):
    write([{"a": text} for text in (*TEXTS, None)], etl.FileSink(path := tmp_path / f"out{suffix}"))
    with context() as ctx:
        extract = etl.FileSource(path).read(ctx, [Column("a", "VARCHAR")])
        assert ctx.db.rows(f"SELECT a FROM ({extract.query})") == [(text,) for text in (*TEXTS, None)]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_numbers_inside_json_values_keep_their_digits(tmp_path, suffix):
    document = "'{\"n\":\n0.12345678901234567890}'::JSON"
    with context() as ctx:
        query = f"SELECT [{document}, NULL] AS list, {{'a b': {document}}} AS struct, MAP {{1: {document}}} AS map"
        write_file(ctx.db, query, path := tmp_path / f"out{suffix}")
    [record] = read(etl.FileSource(path))
    exact = {"n": Decimal("0.12345678901234567890")}
    found = [json.loads(record[name], parse_float=Decimal) for name in ("list", "struct", "map")]
    assert found == [[exact, None], {"a b": exact}, {"1": exact}]
