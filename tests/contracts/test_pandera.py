from datetime import UTC, date, datetime
from decimal import Decimal

import pandera.pyarrow as arrow
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from etl_defs.contracts import schema_of
from etl_defs.database import BATCH_ROWS
from etl_defs.errors import ConfigError
from tests.contracts.support import validate


@pytest.fixture(params=["pyarrow", "pandas", "polars"])
def backend(request):
    return request.param


@pytest.fixture
def pandera(backend):
    return library(backend)


def library(backend):
    pytest.importorskip(backend)
    return pytest.importorskip(f"pandera.{backend}")


def reasons(contract, *values):
    return [each if isinstance(each, str) else None for each in validate(contract, [{"x": x} for x in values])]


def test_a_model_with_built_in_checks_is_all_sql(pandera):
    class Line(pandera.DataFrameModel):
        code: str = pandera.Field(unique=True, str_startswith="a.", str_length={"max_value": 4})
        count: int = pandera.Field(in_range={"min_value": 0, "max_value": 9, "include_min": False}, ne=5)
        side: str = pandera.Field(isin=["D", "C"], default="D")
        weight: float | None = pandera.Field(ge=0, nullable=True)

        class Config:
            unique = ["count", "side"]  # noqa: RUF012

    schema = schema_of(Line)
    assert (schema.table_validator, schema.unique_keys) == (None, (("code",), ("count", "side")))
    good = {"code": "a.1", "count": "9", "side": ""}
    faults = [{"code": "ab"}, {"code": "a.123"}, {"count": "0"}, {"count": "5"}, {"count": ""}, {"side": "X"}]
    assert validate(Line, [good, *(good | fault for fault in faults)]) == [
        {"code": "a.1", "count": 9, "side": "D", "weight": None},
        "code:pattern",
        "code:maxLength",
        "count:exclusiveMinimum",
        "count:excluded",
        "count:required",
        "side:enum",
    ]


def test_custom_checks_name_their_rows(backend, pandera):
    def positive(data):
        if backend == "pyarrow":
            return pc.greater(data.table[data.key], 0)
        return data > 0 if backend == "pandas" else data.lazyframe.select(pytest.importorskip("polars").col("x") > 0)

    checks = [pandera.Check(positive), pandera.Check(lambda n: n % 2 == 0, element_wise=True, name="even")]
    checks += [pandera.Check.le(100), pandera.Check.le(10)]
    schema = pandera.DataFrameSchema({"x": pandera.Column(int, checks, nullable=True)})
    assert reasons(schema, "2", "", "-2", "3", "12") == [None, None, "x:positive", "x:even", "x:less_than_or_equal_to"]
    assert reasons(schema, "") == [None]


def test_a_check_across_columns(backend, pandera):
    class Span(pandera.DataFrameModel):
        a: int
        b: int

        @pandera.dataframe_check
        def in_order(cls, data):
            if backend == "pyarrow":
                return pc.less(data.table["a"], data.table["b"])
            if backend == "pandas":
                return data["a"] < data["b"]
            column = pytest.importorskip("polars").col
            return data.lazyframe.select(column("a") < column("b"))

    assert validate(Span, [{"a": 1, "b": 2}, {"a": 3, "b": 2}]) == [{"a": 1, "b": 2}, "record:in_order"]


def test_a_verdict_on_the_whole_table_is_refused(pandera):
    schema = pandera.DataFrameSchema({"x": pandera.Column(int, pandera.Check(lambda data: True, name="overall"))})
    with pytest.raises(ConfigError, match='"overall" judges a whole table'):
        reasons(schema, 1, 2)


def test_a_check_sees_the_whole_table():
    pandera = library("pandas")
    schema = pandera.DataFrameSchema({"x": pandera.Column(int, pandera.Check(lambda x: ~x.duplicated(), name="new"))})
    assert reasons(schema, *range(BATCH_ROWS + 1), 0)[-2:] == [None, "x:new"]


def test_a_warning_fails_no_record(pandera):
    schema = pandera.DataFrameSchema({"x": pandera.Column(int, pandera.Check.gt(0, raise_warning=True))})
    with pytest.warns(UserWarning, match="greater_than"):
        assert reasons(schema, -1, 1) == [None, None]


def test_checks_see_what_parsers_return():
    pandera = library("pandas")
    lower = pandera.Parser(lambda names: names.fillna("b").str.lower())
    schema = pandera.DataFrameSchema({"x": pandera.Column(str, pandera.Check.isin(["a", "b"]), parsers=lower)})
    assert validate(schema, [{"x": "A"}, {"x": ""}, {"x": "C"}]) == [{"x": "a"}, {"x": "b"}, "x:isin"]


def test_a_naive_time_column_is_naive_for_its_checks():
    pandera = library("pandas")
    check = pandera.Check(lambda times: times > datetime(2026, 1, 1), name="recent")
    schema = pandera.DataFrameSchema({"x": pandera.Column(datetime, check)})
    assert validate(schema, [{"x": "2026-02-01"}, {"x": "2025-01-01"}]) == [
        {"x": datetime(2026, 2, 1, tzinfo=UTC)},
        "x:recent",
    ]


@pytest.mark.parametrize("backend", ["pandas", "polars"])
def test_types(pandera):
    from pandera import dtypes

    declared = [dtypes.Decimal(18, 2), Decimal, date, bool, dtypes.Int32, list[int], dtypes.Category]
    schema = pandera.DataFrameSchema({f"c{n}": pandera.Column(type_) for n, type_ in enumerate(declared)})
    types = [column.type for column in schema_of(schema).columns]
    assert types == ["DECIMAL(18,2)", "DECIMAL", "DATE", "BOOLEAN", "INTEGER", "BIGINT[]", "VARCHAR"]


def test_the_pyarrow_backend_gets_decimals_by_metadata():
    amount = arrow.Column(checks=arrow.Check.gt(0), metadata={"etl:type": "decimal(18, 2)"})
    schema = arrow.DataFrameSchema({"x": amount, "day": arrow.Column(pa.date32(), required=False)})
    assert validate(schema, [{"x": "1.5"}, {"x": "0"}]) == [{"x": Decimal("1.50"), "day": None}, "x:exclusiveMinimum"]


@pytest.mark.parametrize(
    "column",
    [arrow.Column(), arrow.Column(int, regex=True), arrow.Column(int, arrow.Check.unique_values_eq([1]))],
)
def test_an_unsupported_column_is_named(column):
    with pytest.raises(ConfigError, match='Column "odd"'):
        schema_of(arrow.DataFrameSchema({"odd": column}))
