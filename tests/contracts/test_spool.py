import math
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from etl_defs.spool import Spool, table_of
from tests.contracts.support import database

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def spooled(values, batch_size):
    spool = Spool(database())
    for start in range(0, len(values), batch_size):
        spool.add(table_of([{"x": value} for value in values[start : start + batch_size]]), may_wait=True)
    relation = database().connection.sql(spool.finish())
    return str(relation.types[0]), relation.to_arrow_table()["x"].to_pylist()


@pytest.mark.parametrize("batch_size", [1, 100])
@pytest.mark.parametrize(
    ("values", "type_", "expected"),
    [
        (
            [[{"a": "x"}], [], None, [None, {"b": {"c": 1}}], [{"b": {}, "a": None}]],
            "STRUCT(a VARCHAR, b STRUCT(c BIGINT))[]",
            [[{"a": "x", "b": None}], [], None, [None, {"a": None, "b": {"c": 1}}], [{"a": None, "b": {"c": None}}]],
        ),
        ([[1, 2], [2.5], ()], "DOUBLE[]", [[1, 2], [2.5], []]),
        ([[2**60 + 1], [Decimal("0.5")]], "DECIMAL(20,1)[]", [[2**60 + 1], [Decimal("0.5")]]),
        ([{"a": 1}, {"a": "x"}], "STRUCT(a VARCHAR)", [{"a": "1"}, {"a": "x"}]),
        (
            [{"at": NOON}, {"at": date(2026, 1, 1)}],
            'STRUCT("at" TIMESTAMP WITH TIME ZONE)',
            [{"at": NOON}, {"at": NOON.replace(hour=0)}],
        ),
        ([{}, None], "JSON", ["{}", None]),
        ([{1: "a"}, {"A": 1, "a": 2}], "JSON", ['{"1":"a"}', '{"A":1,"a":2}']),
        (["a", math.nan], "VARCHAR", ["a", None]),
        ([date(2026, 1, 1), math.nan], "DATE", [date(2026, 1, 1), None]),
        ([{"a": "x"}, math.nan], "STRUCT(a VARCHAR)", [{"a": "x"}, None]),
        ([Decimal("10.5"), None, Decimal("0.5")], "DECIMAL(3,1)", [Decimal("10.5"), None, Decimal("0.5")]),
        ([Decimal("0.5"), Decimal("10.5"), Decimal("0.25")], "DECIMAL(4,2)", [0.5, 10.5, 0.25]),
        ([2**70, 1], "DECIMAL(22,0)", [2**70, 1]),
        ([time(8, tzinfo=UTC)], "VARCHAR", ["08:00:00+00:00"]),
    ],
)
def test_values_get_one_type_however_they_are_batched(values, type_, expected, batch_size):
    assert spooled(values, batch_size) == (type_, expected)


def test_nan_stays_a_float_among_floats():
    type_, [[value]] = spooled([[{"a": math.nan}]], 1)
    assert type_ == "STRUCT(a DOUBLE)[]"
    assert math.isnan(value["a"])


def test_values_of_pandas_and_numpy_are_plain_ones():
    pandas, numpy = pytest.importorskip("pandas"), pytest.importorskip("numpy")
    assert spooled([pandas.Timestamp(NOON), pandas.NaT, NOON], 100)[1] == [NOON, None, NOON]
    assert spooled([numpy.int64(1), pandas.NA, 2], 100) == ("BIGINT", [1, None, 2])
    assert spooled([numpy.array([0.1], "float32"), [0.5]], 100) == ("DOUBLE[]", [[0.1], [0.5]])
