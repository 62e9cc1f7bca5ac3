"""A record that lacks a column which others have gets what pydantic would give it."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import count
from typing import Annotated

import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest

import etl_defs as etl

GERMAN = etl.Spelling(decimal_char=",", group_char=".")
BERLIN = etl.Spelling(format="%d.%m.%Y %H:%M", time_zone="Europe/Berlin")
DEFAULTS = {
    "text": (str, "none"),
    "decimal": (Decimal, Decimal("1.5")),
    "decimal comma": (Annotated[Decimal, GERMAN], Decimal("1.125")),
    "float comma": (Annotated[float, GERMAN], 1.125),
    "truth": (bool, True),
    "date": (Annotated[date, etl.Spelling(format="%d.%m.%Y")], date(2026, 3, 1)),
    "moment": (datetime, datetime(2026, 3, 1, 12, tzinfo=UTC)),
    "local moment": (Annotated[datetime, BERLIN], datetime(2026, 3, 1, 12, tzinfo=UTC)),
    "time": (time, time(9, 30)),
    "bytes": (bytes, b"a\xff\\"),
    "list": (list[int], [1, 2]),
}


def json_lines(folder):
    (folder / "in.jsonl").write_text("\n".join(map(json.dumps, [{"id": 1}, {"id": 2, "v": None}, {"id": 3}])))


def csv_files(folder):
    for name, text in {"a": "id\n1\n", "b": "id,v\n2,\n", "c": "id\n3\n"}.items():
        (folder / f"{name}.csv").write_text(text)


def parquet_files(folder):
    for id, columns in {1: {}, 2: {"v": pa.nulls(1, pa.string())}, 3: {}}.items():
        pq.write_table(pa.table({"id": [id], **columns}), folder / f"{id}.parquet")


def values(folder, type_, field):
    kept, model = etl.MemorySink(), pydantic.create_model("Model", id=int, v=(type_ | None, field))
    source = etl.FileSource(folder / "*")
    etl.run(etl.Pipeline("p", lambda g: g.source("in", source).validate("valid", model).sink("out", kept)))
    return [record["v"] for record in kept.records]


@pytest.mark.parametrize("write", [json_lines, csv_files, parquet_files])
@pytest.mark.parametrize(("type_", "default"), DEFAULTS.values(), ids=DEFAULTS)
def test_an_absent_value_is_the_default_and_a_null_stays(tmp_path, write, type_, default):
    write(tmp_path)
    for field in (pydantic.Field(default), pydantic.Field(default_factory=lambda: default)):
        assert values(tmp_path, type_, field) == [default, None, default]


@pytest.mark.parametrize("name", ["decimal comma", "float comma", "date", "local moment"])
def test_a_typed_file_among_text_files_keeps_its_values(tmp_path, name):
    type_, value = DEFAULTS[name]
    (tmp_path / "a.csv").write_text("id,v\n1,\n")
    pq.write_table(pa.table({"id": [2], "v": [value]}), tmp_path / "b.parquet")
    assert values(tmp_path, type_, None) == [None, value]


def test_a_factory_is_called_for_each_record(tmp_path):
    (tmp_path / "a.csv").write_text("id,v\n1,\n")
    (tmp_path / "b.csv").write_text("id\n2\n3\n")
    null, first, second = values(tmp_path, int, pydantic.Field(default_factory=count().__next__))
    assert (null, second) == (None, first + 1)
