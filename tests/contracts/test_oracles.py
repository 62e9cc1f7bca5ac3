"""Random contracts and records: our verdicts and values against pydantic's and pandera's own.

The values have their field's type, so that the stricter reading of text plays no part. `ETL_ORACLE_MODELS` sets how
many contracts are tried.
"""

import json
import os
import random
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal
from uuid import UUID

import pyarrow as pa
import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, WrapValidator

from etl_defs.contracts import schema_of
from tests.contracts.support import validate

MODELS = int(os.environ.get("ETL_ORACLE_MODELS", "25"))
TEXTS = ["a", "ab", "Abc", "abcd", "a1", "m²", "é", "é", "12", "٣", "a b", "a\nb", "a_b", "NA", "😀😀"]
INTEGERS = [-3, 0, 1, 2, 3, 6, 10, 2**40]
FLOATS = [-1.5, 0.0, 0.1, 0.3, 1.0, 1.005, 2.5, 100449.83, 1e15, 1e-12]
DECIMALS = [Decimal(text) for text in ["-1.5", "0", "0.10", "0.25", "1", "1.005", "99.99", "100", "12345.6"]]
DAYS = [date(2026, 1, 1), date(2026, 2, 28), date(1999, 12, 31), date(2999, 1, 1)]
NAIVE = [datetime.combine(day, time(8, 30, 0, 5)) for day in DAYS]
AWARE = [moment.replace(tzinfo=timezone(timedelta(hours=hours))) for moment in NAIVE for hours in (0, -5)]
PATTERNS = [r"^\w+$", r"\d", "^a.*b$", "(?i)^ABC", r"^\S{2}$", r"\bb"]


class Side(Enum):
    DEBIT = "D"
    CREDIT = "C"


class Item(BaseModel):
    sku: str = Field(max_length=2)
    note: str | None = None


class Priced(BaseModel):
    count: int = Field(1, gt=0)
    cost: int = Field(0, exclude=True)


class Order(BaseModel):
    items: list[Item] = Field(min_length=1)
    side: Side | None
    code: Annotated[str, Field(min_length=1, pattern="^a")]
    price: Decimal = Field(gt=0, max_digits=4, decimal_places=2)


class Closed(BaseModel, extra="forbid"):
    sku: str


def some(rng, **options):
    return {name: rng.choice(choices) for name, choices in options.items() if rng.random() < 0.3}


def limits(rng, values):
    return some(rng, **{rng.choice(["ge", "gt"]): values[:3], rng.choice(["le", "lt"]): values[-3:]})


def random_type(rng):
    """An annotation, with values that may or may not meet it."""
    lengths = some(rng, min_length=[1, 2], max_length=[2, 3])
    digits = rng.choice([{}, {"decimal_places": 2}, {"max_digits": 4}, {"max_digits": 4, "decimal_places": 2}])
    items = [{"sku": "a"}, {"sku": "abc"}, {"sku": "b", "note": "x"}, {"note": "x"}]
    order = {"items": items[2:3], "side": "D", "code": "a", "price": DECIMALS[3]}
    changes = [{}, {"side": None}, {"side": "x"}, {"code": ""}, {"code": "b"}, {"items": []}, {"items": items}]
    changes += [{"price": price} for price in DECIMALS[:3]]
    return rng.choice(
        [
            (Annotated[str, StringConstraints(**lengths, **some(rng, pattern=PATTERNS, to_upper=[True]))], TEXTS),
            (Annotated[int, Field(**limits(rng, INTEGERS), **some(rng, multiple_of=[2, 3]))], INTEGERS),
            (Annotated[float, Field(**limits(rng, FLOATS), **some(rng, multiple_of=[0.01, 0.1, 0.5]))], FLOATS),
            (
                Annotated[Decimal, Field(**digits, **limits(rng, DECIMALS), **some(rng, multiple_of=DECIMALS[2:5]))],
                DECIMALS,
            ),
            (Annotated[date, Field(**limits(rng, DAYS))], DAYS),
            (Annotated[datetime, Field(**limits(rng, AWARE))], AWARE),
            (rng.choice([pydantic.NaiveDatetime, pydantic.AwareDatetime, pydantic.PastDatetime]), NAIVE + AWARE),
            (rng.choice([pydantic.PastDate, pydantic.FutureDate]), DAYS),
            (Annotated[time, Field(**limits(rng, [time(8), time(12)]))], [time(0), time(8), time(12, 0, 1)]),
            (rng.choice([Side, Literal["D", "x"]]), ["D", "C", "x"]),
            (rng.choice([Literal[1, 2], int | float]), INTEGERS),
            (bool, [True, False]),
            (rng.choice([UUID, pydantic.UUID4]), [UUID(int=1), UUID(int=1, version=4)]),
            (Annotated[bytes, Field(**lengths)], [b"a", b"\xff\x00", b"abcd"]),
            (
                Annotated[rng.choice([list, Sequence])[pydantic.PositiveInt], Field(**lengths)],
                [[], [1], [0], [1, 2, 3], [None]],
            ),
            (list[Item], [[], items[:1], items[:2], items[::2], items[3:]]),
            (rng.choice([Item, Closed]), items),
            (Order, [order | change for change in changes]),
            (list[list[Annotated[str, Field(**lengths)] | None]], [[], [[]], [None], [[None, "abc"]], [["ab"], [""]]]),
            (pydantic.FiniteFloat, [*FLOATS, float("inf")]),
            (rng.choice([dict, dict[str, Any]]), [{}, {"a": 1}, {"a": {"b": "c"}}]),
            (Priced, [{}, {"count": 0}, {"count": 2, "cost": 5}]),
            (rng.choice([dict[str, int], dict[str, int | None]]), [{}, {"a": 1}, {"b": None}, {"a": 1, "A": 2}]),
        ]
    )


def refusing(unwanted):
    def check(value):
        if value == unwanted:
            raise ValueError("unwanted")
        return value

    return check


def random_field(rng):
    annotation, values = random_type(rng)
    valid = [value for value in values if pydantic.TypeAdapter(annotation).validator.isinstance_python(value)]
    options, nullable = some(rng, exclude=[True, False]), rng.random() < 0.3
    # A record that lacks the key of a nullable field is given the default, which is then checked like any value.
    defaults = [value for value in valid if value != values[0]] if nullable else values
    if defaults and rng.random() < 0.4 and not isinstance(values[0], dict | list):
        options |= {"default": rng.choice(defaults), **some(rng, validate_default=[True])}
    validators = [AfterValidator(refusing(values[0]))]
    # The others see a value as a table holds it: in UTC, and with the keys of every record.
    if not isinstance(values[0], datetime | dict):
        validators += [BeforeValidator(lambda value: value), WrapValidator(lambda value, inner: inner(value))]
    if rng.random() < 0.25:
        annotation = Annotated[annotation, rng.choice(validators)]
    pool = values + valid * 4
    if nullable:
        annotation, pool = annotation | None, [*pool, None, None]
    return (annotation, Field(**options)), pool + [...] * 3 * ("default" in options)


def comparable(value, like):
    """As a table holds it: a time is in UTC, and a dict may be JSON."""
    if isinstance(value, datetime):
        return value if value.tzinfo else value.replace(tzinfo=UTC)
    if isinstance(value, dict | list) and isinstance(like, str):
        return like if json.loads(like) == value else value
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, dict):
        return {name: comparable(each, None) for name, each in value.items()}
    return value.value if isinstance(value, Enum) else value


@pytest.mark.parametrize("seed", range(MODELS))
def test_verdicts_and_values_are_pydantics(seed):
    rng = random.Random(seed)
    fields = {name: random_field(rng) for name in "abc"}
    config = ConfigDict(**some(rng, extra=["forbid", "ignore"], str_max_length=[3]))
    declared = {name: field for name, (field, _) in fields.items()}
    model = pydantic.create_model("Random", __config__=config, id=int, **declared)
    records = [{name: rng.choice(pool) for name, (_, pool) in fields.items()} | {"id": n} for n in range(60)]
    records = [{name: value for name, value in record.items() if value is not ...} for record in records]
    records[-1]["other"] = 1

    for record, ours in zip(records, validate(model, records), strict=True):
        theirs = None
        with suppress(pydantic.ValidationError):
            theirs = model(**record).model_dump(warnings=False)
        if theirs is None or isinstance(ours, str):
            assert (theirs is None) == isinstance(ours, str), (record, ours, declared)
        else:
            assert ours == {name: comparable(value, ours.get(name)) for name, value in theirs.items()}, declared


class Reading(BaseModel):
    name: str
    count: int | None = None
    share: float | None = None
    amount: Annotated[Decimal, Field(max_digits=30, decimal_places=8)] | None = None
    days: list[date] | None = None


class Report(BaseModel):
    readings: list[Reading]


def test_nested_json_text_is_read_as_pydantic_reads_it_however_it_is_spaced():
    """Compact text takes a quicker way than any other, and neither runs Python."""
    members = {
        "name": ['"a"', '""', '" é\\n\\"\\\\"', '"\\u00e9"', "null"],
        "count": ["0", "-7", "123456789012345678", "9223372036854775807", "1.5", "null"],
        "share": ["0", "0.1", "-12.50", "1e-7", "0.30000000000000004", "123456789012345678"],
        "amount": ["0.000001", "123456789.123456", "999999999999999", '"1234567890123456789.12345678"', '"x"'],
        "days": ["[]", '["2026-02-28"]', '["2026-02-30"]', "[null]", "null"],
    }
    rng, texts = random.Random(0), []
    for _ in range(300):
        comma, colon = rng.choice([(",", ":"), (", ", ": "), (" , ", " : ")])
        names = rng.sample(list(members), rng.randint(3, 5))
        texts.append("[{" + comma.join(f'"{name}"{colon}{rng.choice(members[name])}' for name in names) + "}]")

    assert not schema_of(Report).runs_python
    for text, ours in zip(texts, validate(Report, [{"readings": text} for text in texts]), strict=True):
        try:
            assert ours == Report(readings=json.loads(text)).model_dump(), text
        except pydantic.ValidationError:
            assert isinstance(ours, str), text


def random_column(rng, pandera):
    check = pandera.Check
    type_, values = rng.choice([(str, TEXTS), (int, INTEGERS), (float, FLOATS)])
    low, high = sorted(rng.sample(values, 2))
    checks = [check.isin(rng.sample(values, 6)), check.notin([low]), check.ne(high), check.eq(low)]
    if type_ is str:
        pattern = rng.choice(PATTERNS)
        checks += [check.str_matches(pattern), check.str_contains(pattern), check.str_matches("b|c")]
        checks += [check.str_startswith("a"), check.str_endswith("b"), check.str_length(2, 3)]
    else:
        checks += [check.ge(low), check.gt(low), check.le(high), check.lt(high), check.in_range(low, high, False)]
    options = some(rng, nullable=[True])
    return pandera.Column(type_, rng.sample(checks, rng.randint(1, 2)), **options), type_, values


@pytest.mark.parametrize("seed", range(MODELS // 3))
@pytest.mark.parametrize("backend", ["pyarrow", "pandas", "polars"])
def test_verdicts_are_panderas(backend, seed):
    library, pandera = pytest.importorskip(backend), pytest.importorskip(f"pandera.{backend}")
    column, type_, values = random_column(random.Random(seed), pandera)
    schema = pandera.DataFrameSchema({"x": column})
    if type_ is not int or backend != "pandas":  # Its integers cannot be missing.
        values = [*values, None]

    def passes(value):
        table = pa.table({"x": pa.array([value], {str: pa.string(), int: pa.int64(), float: pa.float64()}[type_])})
        frames = {"pyarrow": lambda: table, "pandas": table.to_pandas, "polars": lambda: library.from_arrow(table)}
        with suppress(pandera.errors.SchemaError, pandera.errors.SchemaErrors):
            return schema.validate(frames[backend]()) is not None
        return False

    results = validate(schema, [{"x": value} for value in values])
    expected = [{"x": value} if passes(value) else None for value in values]
    assert [None if isinstance(result, str) else result for result in results] == expected, column.checks
