import random
import sqlite3
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address
from itertools import count
from typing import Annotated, Any, ClassVar, Literal

import pytest
from pydantic import (
    UUID4,
    AfterValidator,
    AliasChoices,
    AliasPath,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    NaiveDatetime,
    PlainValidator,
    PositiveInt,
    StringConstraints,
    WrapValidator,
    computed_field,
    create_model,
    field_serializer,
    field_validator,
    model_validator,
)

from etl_defs.contracts import Contract, NonEmpty, Unique, schema_of
from etl_defs.errors import ConfigError, ValidationError
from tests.contracts.support import validate


class Tier(Enum):
    GOLD = "gold"


class Order(Contract):
    unique_keys: ClassVar = [("day", "line")]

    order_id: Annotated[NonEmpty, Unique] = Field(pattern=r"^o\d", validation_alias=AliasChoices("id", "Nr."))
    amount: Decimal = Field(max_digits=18, decimal_places=2, gt=0, description="Net")
    day: date | datetime
    line: PositiveInt = 1
    tier: Tier | None = None
    side: Literal["D", "C"] = "D"


def one(annotation, *values, default=..., **config):
    model = create_model("One", x=(annotation, default), __config__=ConfigDict(**config))
    results = validate(model, [{"x": value} for value in values])
    return [result["x"] if isinstance(result, dict) else result for result in results]


def test_a_model_without_validators_is_all_sql():
    schema = schema_of(Order)
    assert (schema.before_validator, schema.after_validator, schema.python) == (None, None, ())
    assert list(schema.types.values())[:4] == ["VARCHAR", "DECIMAL(18,2)", "TIMESTAMP WITH TIME ZONE", "BIGINT"]
    assert schema.unique_keys == (("order_id",), ("day", "line"))
    assert (schema.columns[0].aliases, schema.columns[1].description) == (("id", "Nr."), "Net")
    assert [column.may_be_absent for column in schema.columns] == [False] * 3 + [True] * 3
    assert schema_of(Order) is schema


def test_records_are_converted_and_checked():
    good = {"order_id": " o1", "amount": "1.5", "day": "2026-01-01", "other": "dropped"}
    faults = [{"order_id": ""}, {"order_id": "x"}, {"amount": "0"}, {"amount": "1.005"}, {"tier": "tin"}]
    first, *others = validate(Order, [good, *(good | fault for fault in faults)])
    day = datetime(2026, 1, 1, tzinfo=UTC)
    assert first == {"order_id": "o1", "amount": Decimal("1.5"), "day": day, "line": 1, "tier": None, "side": "D"}
    assert others == ["order_id:required", "order_id:pattern", "amount:exclusiveMinimum", "amount:type", "tier:enum"]


def test_each_validator_runs_once_and_in_order():
    calls = []

    def step(name):
        def call(value):
            calls.append((name, value))
            return value * 2

        return call

    annotation = Annotated[int, BeforeValidator(step("b")), AfterValidator(step("c")), BeforeValidator(step("a"))]
    assert one(annotation, "1") == [2222]
    assert calls == [("a", "1"), ("b", "11"), ("c", 1111)]


def test_values_are_read_strictly_beside_validators():
    assert one(Annotated[int, BeforeValidator(lambda text: text.lstrip("#"))], "#1", "#1_000") == [1, "x:type"]
    model = create_model("M", x=(int, ...), y=(Annotated[int, WrapValidator(lambda v, handler: handler(v))], 0))
    assert validate(model, [{"x": "1_000"}, {"x": ""}, {"X ": "1"}]) == ["x:type", "x:required", {"x": 1, "y": 0}]


def test_an_optional_fields_validator_is_not_called_for_none():
    assert one(Annotated[str, BeforeValidator(str.upper)] | None, "a", "", None) == ["A", None, None]
    assert one(Annotated[int, BeforeValidator(lambda value: value or 0)], "") == [0]


def test_wrap_and_plain_validators():
    def lenient(value, handler):
        try:
            return handler(value)
        except ValueError:
            return -1

    assert one(Annotated[PositiveInt, WrapValidator(lenient)], "5", "five", "0") == [5, -1, -1]
    assert one(Annotated[int, PlainValidator(lambda text: int(text, 16))], "ff", "zz") == [255, "x:value_error"]


def test_validators_see_the_whole_record():
    class Stay(BaseModel):
        start: date = Field(alias="from")
        end: date

        @model_validator(mode="before")
        @classmethod
        def one_night(cls, data):
            return {"end": data["from"], **data}

        @model_validator(mode="after")
        def in_order(self):
            assert self.start <= self.end
            return self

    day = date(2026, 1, 2)
    assert validate(Stay, [{"start": "2026-01-02"}]) == [{"start": day, "end": day}]
    assert validate(Stay, [{"FROM": "2026-01-02", "end": "2026-01-01"}]) == ["record:assertion_error"]
    assert [function.__name__ for function in schema_of(Stay).python] == ["in_order", "one_night"]


def test_a_before_validator_with_info_sees_typed_fields():
    class Line(BaseModel):
        count: int
        total: int

        @field_validator("total", mode="before")
        @classmethod
        def fill(cls, value, info):
            return value or info.data["count"] * 2

    assert validate(Line, [{"count": "3", "total": ""}]) == [{"count": 3, "total": 6}]


@pytest.mark.parametrize("kind", [BeforeValidator, AfterValidator, PlainValidator])
def test_what_a_validator_raises(kind):
    def check(value):
        raise {"a": ValidationError("no", reason="mine"), "b": ValueError("no"), "c": KeyError("bug")}[value]

    assert one(Annotated[str, kind(check)], "a", "b") == ["mine", "x:value_error"]
    with pytest.raises(KeyError):
        one(Annotated[str, kind(check)], "c")


def test_what_sql_cannot_check_is_not_skipped():
    assert one(HttpUrl, "https://example.org", "nope") == ["https://example.org/", "x:url_parsing"]
    assert one(IPv4Address, "10.0.0.1", "10.0.0") == ["10.0.0.1", "x:ip_v4_address"]
    assert one(UUID4, "0" * 32, "x") == ["x:uuid_version", "x:type"]
    assert one(AwareDatetime, "2026-01-01T00:00Z", "2026-01-01T00:00")[1] == "x:timezone_aware"
    assert one(Annotated[str, StringConstraints(to_lower=True)], "A") == ["a"]
    assert one(Annotated[Decimal, Field(max_digits=3)], "1.25", "12.25") == [Decimal("1.25"), "x:decimal_max_digits"]
    assert one(str, "ab", str_max_length=1) == ["x:string_too_long"]
    look_ahead = Annotated[str, Field(pattern="^(?!x)")]
    assert one(look_ahead, "a", "x", regex_engine="python-re") == ["a", "x:string_pattern_mismatch"]


def test_a_default_factory_is_called_for_each_record():
    numbers = count()
    assert one(int, None, "7", "", default=Field(default_factory=lambda: next(numbers))) == [0, 7, 1]
    assert one(list[str], None, default=Field(default_factory=list)) == [[]]


def test_nested_models():
    class Item(BaseModel):
        sku: NonEmpty
        count: PositiveInt

    class Box(BaseModel):
        size: int = 3

    assert one(list[Item], '[{"sku": "a", "count": 2}]', '[{"sku": "a", "count": 0}]') == [
        [{"sku": "a", "count": 2}],
        "x:exclusiveMinimum",
    ]
    assert one(list[Item], [{"sku": "a", "count": 1.5}]) == ["x:type"]
    assert one(Box, "{}") == ['{"size":3}']
    exact = '{"n": 0.12345678901234567890}'
    assert one(dict[str, Any], exact, "[]") == [exact, "x:type"]


@pytest.mark.parametrize("annotation", [Annotated[str, Unique] | None, Annotated[str | None, Unique()]])
def test_unique_is_found_however_it_is_written(annotation):
    assert schema_of(create_model("M", x=annotation)).unique_keys == (("x",),)


def test_a_default_is_neither_checked_nor_given_to_a_validator():
    assert one(PositiveInt, None, 0, default=0) == [0, "x:exclusiveMinimum"]
    assert one(Annotated[int, AfterValidator(abs)], None, -2, default=-1) == [-1, 2]
    assert one(PositiveInt, None, default=Field(0, validate_default=True)) == ["x:greater_than"]


def test_excluded_fields_stay_behind_and_computed_ones_are_added():
    class Card(BaseModel):
        holder: str
        pin: int = Field(exclude=True)

    class Payment(Contract):
        secret: Annotated[int, Unique] = Field(exclude=True, gt=0)
        number: str
        cards: list[Card]

        @field_serializer("number")
        def masked(self, number) -> str:
            return number[-2:]

        @computed_field
        @property
        def half(self) -> Decimal:
            return Decimal(self.secret) / 2

    good = {"secret": 1, "number": "1234", "cards": [{"holder": "a", "pin": 1}]}
    assert list(schema_of(Payment).types) == ["number", "cards", "half"]
    assert validate(Payment, [good, good, good | {"secret": 0}]) == [
        Payment(**good).model_dump(),
        "secret:unique",
        "secret:exclusiveMinimum",
    ]


def test_an_offset_is_asked_of_the_time_as_it_came():
    moment = datetime(2026, 1, 1, tzinfo=UTC)
    naive = ["2026-01-01 00:00", moment.replace(tzinfo=None)]
    aware = ["2026-01-01T01:00+01:00", "2026-01-01T00:00Z", moment]
    written = "2026-01-01 00:00:00+00"
    assert one(NaiveDatetime, written, *naive, *aware) == [moment] * 3 + ["x:timezone_naive"] * 3
    assert one(AwareDatetime, written, *aware, *naive) == [moment] * 4 + ["x:timezone_aware"] * 2


def test_validators_see_the_offset_that_a_time_came_with():
    class Visit(BaseModel):
        at: AwareDatetime

        @model_validator(mode="after")
        def in_opening_hours(self):
            assert 9 <= self.at.hour < 17
            return self

    def opens(at):
        assert 9 <= at.hour < 17
        return at

    times = ["2026-01-01T09:00+05:00", datetime.fromisoformat("2026-01-01T20:00+05:00")]
    expected = datetime.fromisoformat(times[0])
    assert one(Annotated[AwareDatetime, AfterValidator(opens)], *times) == [expected, "x:assertion_error"]
    assert [isinstance(each, dict) for each in validate(Visit, [{"at": at} for at in times])] == [True, False]


def test_a_rejected_record_takes_no_key():
    model = create_model("M", a=Annotated[int | None, Unique], b=Annotated[int, Unique], c=Annotated[int, Unique])
    rng = random.Random(1)
    records = [{name: rng.randrange(300) for name in "abc"} | rng.choice([{}, {"a": None}]) for _ in range(500)]
    oracle = sqlite3.connect(":memory:")
    oracle.execute("CREATE TABLE t (a UNIQUE, b UNIQUE, c UNIQUE)")
    oracle.executemany("INSERT OR IGNORE INTO t VALUES (:a, :b, :c)", records)
    kept = [tuple(result.values()) for result in validate(model, records) if isinstance(result, dict)]
    assert kept == oracle.execute("SELECT * FROM t ORDER BY rowid").fetchall()


def test_spaces_can_be_kept():
    assert one(Annotated[str, StringConstraints(strip_whitespace=False)], " a ") == [" a "]


@pytest.mark.parametrize(
    "declared",
    [
        (int | str, ...),
        (timedelta, ...),
        (Any, ...),
        (Literal[1, "a"], ...),
        (Decimal, Field(max_digits=40, decimal_places=2)),
        (int, Field(validation_alias=AliasPath("a", 0))),
    ],
)
def test_an_unsupported_field_is_named(declared):
    with pytest.raises(ConfigError, match='Field "odd" of M'):
        schema_of(create_model("M", odd=declared))


def test_other_mistakes():
    class Keyed(Contract):
        unique_keys: ClassVar = [("nmae",)]
        name: str

    with pytest.raises(ConfigError, match='Did you mean "name"'):
        schema_of(Keyed)
    with pytest.raises(ConfigError, match="not an instance of Keyed"):
        schema_of(Keyed(name="a"))
    with pytest.raises(ConfigError, match="names both"):
        schema_of(create_model("M", a=(int, ...), A=(int, ...)))


def test_pandera_is_not_imported():
    code = "import sys, etl_defs.contracts; sys.exit('pandera' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
