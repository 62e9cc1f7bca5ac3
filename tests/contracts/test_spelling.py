"""Spellings in Python contracts, and time zones in all. The oracle for local times is `zoneinfo`."""

import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated
from zoneinfo import ZoneInfo

import pandera.pyarrow as pa
import pytest
from pydantic import BaseModel, BeforeValidator, Field, WrapValidator, create_model

import etl_defs as etl
from etl_defs.contracts import Spelling, schema_of
from etl_defs.errors import ConfigError
from tests.contracts.support import Refused, field, read, validate

GERMAN = Spelling(decimal_char=",", group_char=".", missing_values=["k. A."])
BERLIN = {"etl:timeZone": "Europe/Berlin"}
NOON = datetime(2026, 7, 1, 10, tzinfo=UTC)


class Rent(BaseModel):
    rent: Annotated[Decimal, GERMAN] | None
    since: Annotated[date, Spelling(format="%d.%m.%Y")]
    paid: Annotated[bool, Spelling(true_values=["ja"], false_values=["nein"])]


class RentFrame(pa.DataFrameModel):
    rent: float = pa.Field(nullable=True, metadata={"etl:type": "DECIMAL", "etl:spelling": GERMAN})
    since: str = pa.Field(metadata={"etl:type": "DATE", "etl:spelling": Spelling(format="%d.%m.%Y")})
    paid: bool = pa.Field(metadata={"etl:spelling": Spelling(true_values=["ja"], false_values=["nein"])})


def model(annotation):
    return create_model("Model", x=(annotation, ...))


@pytest.mark.parametrize("contract", [Rent, RentFrame])
def test_a_python_contract_reads_the_agreed_spelling(contract):
    rows = [("1.250,50", "01.03.2026", "ja"), ("k. A.", "13.03.2026", "nein"), ("12.5", "01.03.2026", "ja")]
    assert validate(contract, [dict(zip(("rent", "since", "paid"), row, strict=True)) for row in rows]) == [
        {"rent": Decimal("1250.5"), "since": date(2026, 3, 1), "paid": True},
        {"rent": None, "since": date(2026, 3, 13), "paid": False},
        "rent:type",
    ]


@pytest.mark.parametrize("validators", [(), (BeforeValidator(lambda value: value),)])
def test_a_number_among_texts_keeps_its_value(validators):
    found = validate(model(Annotated[Decimal, GERMAN, *validators]), [{"x": Decimal("1.250")}, {"x": "1.250"}])
    assert found == [{"x": Decimal("1.25")}, {"x": 1250}]


@pytest.mark.parametrize(
    ("annotation", "problem"),
    [
        (Annotated[date, GERMAN], '"decimal_char" is not supported'),
        (Annotated[date, Spelling(format="%d.%m.")], "must hold a year"),
        (Annotated[str, Spelling(format="email")], "for dates and times"),
        (Annotated[datetime, Spelling(time_zone="Europe/Berln")], 'Did you mean "Europe/Berlin"'),
        (Annotated[datetime, Spelling(time_zone="CST")], "Unknown time zone"),
        (Annotated[Decimal, GERMAN, WrapValidator(lambda value, handler: handler(value))], "second contract"),
        (list[Rent], "only a column takes one"),
    ],
)
def test_a_spelling_that_could_not_apply_is_refused(annotation, problem):
    with pytest.raises(ConfigError, match=problem):
        schema_of(model(annotation))


def by_zoneinfo(local, zone):
    instants = {local.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)}
    shown = [each for each in instants if each.astimezone(zone).replace(tzinfo=None) == local]
    return shown[0] if len(shown) == 1 else "occurs twice" if shown else "does not exist"


@pytest.mark.parametrize("name", ["Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe", "Pacific/Apia"])
def test_local_times_agree_with_zoneinfo(name):
    zone, rng = ZoneInfo(name), random.Random(name)
    days = [datetime(2010, 1, 1) + timedelta(n) for n in range(1100)]
    changes = [day for day in days if zone.utcoffset(day) != zone.utcoffset(day + timedelta(1))]
    times = [day + timedelta(minutes=15 * n) for day in changes for n in range(-100, 200)]
    times += [datetime(1975, 1, 1) + timedelta(seconds=rng.randrange(45 * 365 * 86_400)) for _ in range(300)]
    found = read(field("datetime", **{"etl:timeZone": name}), list(map(str, times)))
    expected = [by_zoneinfo(local, zone) for local in times]
    assert {"occurs twice", "does not exist"} <= set(expected)
    for value, right in zip(found, expected, strict=True):
        assert right in value.message if isinstance(value, Refused) else value == right


def test_only_a_time_without_an_offset_is_local():
    column = field("datetime", **BERLIN)
    texts = ["2026-07-01T12:00", "2026-07-01 10:00:00Z", "2026-07-01 11:00 +01:00", " 2026-07-01 05:00:00.0-05 "]
    assert read(column, texts) == [NOON] * 4
    assert read(column, ["2026-07-01 12:00"], "TIMESTAMP") == [NOON]
    assert read(column, ["2026-07-01 10:00:00Z"], "TIMESTAMPTZ") == [NOON]
    assert read(column, ["2026-07-01"], "DATE") == read(column, ["2026-07-01"]) == [NOON - timedelta(hours=12)]
    assert read(field("datetime", format="any", **BERLIN), ["1 Jul 2026 12:00 PM", "2026/7/1 10:00Z"]) == [NOON] * 2


@pytest.mark.parametrize("format_", [None, "%d.%m.%Y %H:%M"])
def test_pythons_naive_times_and_limits_are_local(format_):
    spelling = Spelling(format=format_, time_zone="Europe/Berlin")
    contract = model(Annotated[datetime, spelling, Field(le=datetime(2026, 7, 1, 12))])
    times = [datetime(2026, 7, 1, 12), NOON, datetime(2026, 7, 1, 12, 1), datetime(2026, 3, 29, 2, 30)]
    assert validate(contract, [{"x": time} for time in times]) == [{"x": NOON}, {"x": NOON}, "x:maximum", "x:type"]


def test_a_naive_time_stays_local_on_its_way_to_the_contract():
    source, kept = etl.MemorySource([{"x": datetime(2026, 7, 1, 12)}]), etl.MemorySink()
    contract = {"fields": [{"name": "x", "type": "datetime", **BERLIN}]}

    def graph(g):
        copied = g.source("in", source).filter("all", "true").apply("copy", lambda record: record)
        copied.filter("still", "true").validate("valid", contract).sink("out", kept)

    etl.run(etl.Pipeline("p", graph))
    assert kept.records == [{"x": NOON}]
