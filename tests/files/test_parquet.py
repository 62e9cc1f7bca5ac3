import io
from datetime import datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq


def parquet(names, *columns, **options):
    out = io.BytesIO()
    pq.write_table(pa.table(list(columns), names=names), out, **options)
    return out.getvalue()


def test_types_are_kept_and_rows_numbered(read):
    content = parquet(["Amount", "file_row_number", "c0"], [Decimal("1.50"), None], [7, 8], ["x", "y"])
    result = read(content, "amount", file="year=2026/[upload]")
    assert result.names == ["amount", "file_row_number", "c0"]
    assert (result.rows, result.lines) == ([(Decimal("1.50"), 7, "x"), (None, 8, "y")], [1, 2])


def test_declared_columns_are_there_once(read):
    assert read.refusal(parquet(["a", "A"], [1], [2]), "a").rule == "duplicate_column"
    assert read.refusal(parquet(["a"], [1]), "a", "b").column == "b"


def test_a_decimal_that_would_become_a_double_is_refused(read):
    assert read.refusal(parquet(["a"], pa.array([Decimal(1)], pa.decimal256(50, 2)))).column == "a"


def test_int96_times_keep_their_nanoseconds_and_their_years(read):
    fine = parquet(
        ["a"], pa.array([1_700_000_000_123_456_789], pa.timestamp("ns")), use_deprecated_int96_timestamps=True
    )
    assert read.db.value(f"SELECT a::VARCHAR FROM ({read(fine).table.query})") == "2023-11-14 22:13:20.123456789"
    assert read(parquet(["a"], [datetime(9999, 12, 31)], use_deprecated_int96_timestamps=True)).rows == [
        (datetime(9999, 12, 31),)
    ]


def test_a_duration_keeps_its_unit(read):
    content = parquet(["a", "b"], pa.array([90], pa.duration("s")), pa.array([2000], pa.duration("ns")))
    assert read(content).rows == [(timedelta(seconds=90), timedelta(microseconds=2))]
    assert read.refusal(parquet(["a"], pa.array([1], pa.duration("ns")))).column == "a"


def test_damage_is_found_at_once(read):
    content = parquet(["a"], [f"text {n}" for n in range(5000)])
    assert read.refusal(content[:-20], file="a.parquet").rule == "damaged"
    assert read.refusal(content[:30] + b"\xff" * 3000 + content[3030:], file="a.parquet").rule == "damaged"
