"""What a FileSink writes reads back, and its partitions are replaced one by one."""

import csv
import gzip
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated

import duckdb
import openpyxl
import pytest

import etl_defs as etl
from etl_defs.errors import ConfigError, LoadError
from etl_defs.sql import visible
from tests.connectors.systems import read, write, writing


class Rent(etl.Contract):
    unit: str | None
    rent: Annotated[Decimal, etl.Spelling(decimal_char=",", group_char=".")]
    since: Annotated[date, etl.Spelling(format="%d/%m/%y")]
    paid_at: Annotated[datetime, etl.Spelling(format="%d.%m.%Y %H:%M", time_zone="Europe/Berlin")]
    let: Annotated[bool, etl.Spelling(true_values=["ja"], false_values=["nein"])]


RENTS = [
    dict(zip(Rent.model_fields, values, strict=True))
    for values in [
        ('=a;"b"', Decimal("1.250"), date(2026, 3, 1), datetime(2026, 7, 1, 10, tzinfo=UTC), True),
        (None, Decimal("-1000.5"), date(2026, 3, 2), datetime(2026, 1, 1, 10, tzinfo=UTC), False),
    ]
]


def plain(source):
    return [{name: record[name] for name in visible(record)} for record in read(source)]


@pytest.fixture(params=["local", pytest.param("s3", marks=pytest.mark.slow)])
def folder(request, tmp_path):
    return f"{tmp_path}/out" if request.param == "local" else f"{request.getfixturevalue('s3_bucket')}/out"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.csv", {"dialect": {"delimiter": ";", "lineTerminator": "\r\n", "nullSequence": "NULL", "quoteChar": "'"}}),
        ("a.tsv.zst", {"dialect": {"header": False}}),
        ("a.jsonl.xz", {}),
        ("a.xlsx", {"dialect": {"sheetName": "Rents"}}),
        ("a", {"partition_by": ["since", "rent"], "format": "csv.bz2"}),
        ("a", {"partition_by": "since"}),
    ],
)
def test_a_file_reads_back_under_the_contract_whose_spelling_it_has(tmp_path, name, options):
    write(RENTS, etl.FileSink(tmp_path / name, spelling=Rent, **options))
    source, kept = etl.FileSource(tmp_path / "**/*", dialect=options.get("dialect")), etl.MemorySink()
    etl.run(etl.Pipeline("back", lambda g: g.source("in", source).validate("valid", Rent).sink("out", kept)))
    assert kept.records == RENTS


def test_other_programs_read_the_files(tmp_path):
    write(RENTS, etl.FileSink(tmp_path / "a.csv.gz", spelling=Rent, dialect={"delimiter": ";"}))
    with gzip.open(tmp_path / "a.csv.gz", "rt", newline="") as file:
        assert list(csv.reader(file, delimiter=";"))[1] == ['=a;"b"', "1,250", "01/03/26", "01.07.2026 12:00", "ja"]
    write(RENTS, etl.FileSink(tmp_path / "a.xlsx"))
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active[2]
    assert [(cell.value, cell.data_type) for cell in cells[:2]] == [('=a;"b"', "s"), (1.25, "n")]
    write(RENTS, etl.FileSink(tmp_path / "parts", partition_by=["unit", "since"]))
    found = duckdb.sql(f"SELECT unit, since, rent FROM '{tmp_path}/parts/**/*.parquet' ORDER BY since").fetchall()
    assert found == [(rent["unit"], rent["since"], rent["rent"]) for rent in RENTS]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("a.csv", {"since": date(1950, 1, 1)}),
        ("a.csv", {"paid_at": datetime(2026, 10, 25, 0, 30, tzinfo=UTC)}),
        ("a.xlsx", {"unit": "x" * 40_000}),
    ],
)
def test_a_value_that_would_change_is_not_written(tmp_path, name, change):
    with pytest.raises(LoadError):
        write([RENTS[0] | change], etl.FileSink(tmp_path / name, spelling=Rent))
    assert not list(tmp_path.iterdir())


def test_a_run_replaces_only_its_own_partitions(folder):
    sink, source = etl.FileSink(folder, partition_by="größe"), etl.FileSource(f"{folder}/*/*.parquet")
    first = [{"n": n, "größe": key} for n, key in enumerate(["../a", "b", "../a", None])]
    write(first, sink)
    assert plain(source) == [first[0], first[2], first[3], first[1]]
    with pytest.raises(RuntimeError), writing([{"n": 9, "größe": "b"}], sink):
        raise RuntimeError
    write([], sink)
    write([{"n": 7, "größe": "../a"}, {"n": 8, "größe": "c"}], sink)
    assert [record["n"] for record in plain(source)] == [7, 3, 1, 8]


def test_a_value_has_one_partition_however_a_run_spells_it(tmp_path):
    sink = etl.FileSink(tmp_path, partition_by="k")
    for keys in ([Decimal("1.50"), Decimal("100.00")], [Decimal("1.5")], [100], [100.0, 1.5]):
        write([{"n": 1, "k": key} for key in keys], sink)
    write([{"n": 2, "k": key} for key in (None, "", "__HIVE_DEFAULT_PARTITION__")], sink)
    assert [record["k"] for record in plain(etl.FileSource(tmp_path / "*/*"))] == ["1.5", "100", None, None, None]


def test_a_partition_with_other_files_is_left_alone(folder):
    write([{"n": 1}], etl.FileSink(f"{folder}/k=secret/part-0.parquet"))
    with pytest.raises(LoadError, match="has not written") as caught:
        write([{"n": 2, "k": "a"}, {"n": 3, "k": "secret"}], etl.FileSink(folder, partition_by="k"))
    assert "secret" not in caught.value.message
    assert plain(etl.FileSource(f"{folder}/*/*")) == [{"n": 1, "k": "secret"}]


def test_many_partitions_keep_their_rows_in_order(tmp_path):
    records = [{"n": n, "k": f"{n % 7}"} for n in range(40_000)]
    write(records, etl.FileSink(tmp_path, partition_by="k"))
    assert plain(etl.FileSource(tmp_path / "*/*")) == sorted(records, key=lambda record: record["k"])


@pytest.mark.parametrize(
    ("path", "options", "problem"),
    [
        ("a.parquet.gz", {}, "compressed already"),
        ("a.jsonl", {"dialect": {"delimiter": ";"}}, 'not written with "delimiter"'),
        ("a.csv", {"dialect": {"quoteChar": ""}}, "quoteChar"),
        ("a.csv", {"format": "csv"}, "partition_by"),
        ("a.csv", {"partition_by": "k"}, "would be a folder"),
        ("a", {"partition_by": "k", "format": "txt"}, "Cannot tell the format"),
    ],
)
def test_options_that_do_not_fit_are_refused_at_once(path, options, problem):
    with pytest.raises(ConfigError, match=problem):
        etl.FileSink(path, **options)
