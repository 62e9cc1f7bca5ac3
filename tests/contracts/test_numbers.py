import random
import re
from decimal import MAX_PREC, Context, Decimal

import pytest

from etl_defs.contracts import Column, Schema, convert, infer_types
from tests.contracts.support import Refused, database, field, read

EXACT = Context(prec=MAX_PREC)
LIMITS = {"BIGINT": 2**63, "TINYINT": 2**7, "HUGEINT": 2**127}
TYPES = [*LIMITS, "DECIMAL(18,2)", "DECIMAL(38,2)", "DECIMAL(38,0)", "DECIMAL(38,30)", "DECIMAL(4,4)", "DECIMAL(9,3)"]


def oracle(text, type_):
    """The number if the text is one and the type holds it exactly."""
    if not re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?0*[0-9]{1,3})?", text.strip()):
        return None
    number = Decimal(text)
    if re.fullmatch(r"-?[1-9]\.\d{4,5}E\+(1[1-9]|[2-9]\d)", text.strip()):
        return None
    if type_ in LIMITS and number.as_tuple().exponent > 0 and number.copy_abs() >= 10**11:
        return None
    if type_ in LIMITS:
        scale, fits = 0, -LIMITS[type_] <= number < LIMITS[type_]
    else:
        precision, scale = map(int, re.findall(r"\d+", type_))
        fits = number.copy_abs() < 10 ** (precision - scale)
    return number if fits and number == number.quantize(Decimal(1).scaleb(-scale), context=EXACT) else None


def spelling(rng):
    def digits():
        return "".join(
            rng.choices(rng.choice(["0123456789", "09", "0", "9"]), k=rng.choice([0, 1, 2, 3, 4, 16, 19, 38]))
        )

    exponent = rng.choice(["", "", f"e{rng.randint(-45, 45)}", f"E+0{rng.randint(0, 9)}"])
    text = rng.choice(["", "", "-", "+"]) + digits() + rng.choice(["", f".{digits()}"]) + exponent
    if rng.random() < 0.2:
        place = rng.randint(0, len(text))
        text = text[:place] + rng.choice(" \t_,.-ex\xa0٣") + text[place:]
    return text if text.strip() else "0"


def values(results):
    return [None if isinstance(result, Refused) else result for result in results]


@pytest.mark.parametrize("type_", TYPES)
def test_text_is_read_exactly_or_refused(type_):
    rng = random.Random(type_)
    texts = [spelling(rng) for _ in range(4000)]
    texts += [str(limit + n) for size in LIMITS.values() for limit in (size, -size) for n in (-1, 0, 1)]
    got = values(read(Column("x", type_, required=True), texts))
    assert [(text, value) for text, value in zip(texts, got, strict=True) if value != oracle(text, type_)] == []
    assert sum(value is not None for value in got) > 200


@pytest.mark.parametrize("source", [*TYPES, "DOUBLE"])
def test_typed_numbers_are_never_rounded(source):
    rng = random.Random(source)
    texts = [spelling(rng) for _ in range(600)]
    if source == "DOUBLE":
        texts = [repr(float(text)) for text in texts if oracle(text, "DECIMAL(60,20)") is not None]
    else:
        texts = [f"{number:f}" for text in texts if (number := oracle(text, source)) is not None]
        texts = [text.partition(".")[0] if source in LIMITS else text for text in texts]
    for type_ in TYPES:
        got = values(read(Column("x", type_, decimal_char=",", group_char="."), texts, source))
        inexact = [source == "DOUBLE" and type_ in LIMITS and abs(float(text)) > 2**53 for text in texts]
        assert got == [None if lost else oracle(text, type_) for text, lost in zip(texts, inexact, strict=True)], type_


@pytest.mark.parametrize("type_", ["BIGINT", "DECIMAL(18,2)", "DECIMAL", "DOUBLE"])
def test_what_duckdb_would_take_is_no_number(type_):
    texts = [
        "nan",
        "inf",
        "-Infinity",
        "0x10",
        "0b1",
        "1_000",
        "1e",
        "e1",
        ".",
        "-",
        "1 000",
        "1e99999",
        "true",
        "1e999",
    ]
    assert {result.rule for result in read(Column("x", type_), texts)} == {"type"}


@pytest.mark.parametrize(
    ("properties", "text", "fault"),
    [
        ({}, "abc", "is not a valid number"),
        ({}, "12,50", "has a decimal comma; the agreed format uses a point"),
        ({}, "1.234,50", "has a decimal comma; the agreed format uses a point"),
        ({}, "1,234.50", "has a thousands separator; the agreed format uses none"),
        ({"decimalChar": ","}, "12.50", "has a decimal point; the agreed format uses a comma"),
        ({"decimalChar": ",", "groupChar": "."}, "0.125", "has a decimal point; the agreed format uses a comma"),
        ({"groupChar": ","}, "1'234.50", "has a thousands separator; the agreed format uses a comma"),
        ({}, "1.005", "has more than 2 decimal places"),
        ({}, "1e40", "is too large: it may have 36 digits before the decimal mark"),
        ({}, "(12.50)", "is not a valid number; write a minus sign in front"),
        ({}, "12.50 €", "has a currency or per cent sign; the agreed format is the bare number"),
    ],
)
def test_the_message_names_the_spelling(properties, text, fault):
    column = field("number", **{"etl:scale": 2}, **properties)
    assert read(column, [text]) == [Refused("type", f'Column "x": value "{text}" {fault}')]


def test_a_long_value_is_cut():
    (refused,) = read(field("integer"), ["x" * 5000])
    assert len(refused.message) < 150


def test_groups_have_three_digits():
    column = field("number", decimalChar=",", groupChar=".")
    texts = ["1.234.567,89", "1234,5", " -1.000 ", "1.23", "12.3456", "1234.567", "1,234.5", ".123"]
    assert values(read(column, texts)) == [Decimal("1234567.89"), Decimal("1234.5"), -1000, *[None] * 5]
    assert read(field("integer", groupChar=" "), ["1 000", "1\xa0000", "1\u202f000"]) == [1000] * 3


def test_indian_groups_and_either_apostrophe():
    texts = ["1,23,456.5", "-12,34,56,789", "\u22121,234", "1,23,45", "123,45,678", "1,234,56,789"]
    assert values(read(field("number", groupChar=","), texts)) == [123456.5, -123456789, -1234, None, None, None]
    assert read(field("integer", groupChar="'"), ["1'000", "1\u2019000"]) == [1000, 1000]


def test_known_units_are_dropped_and_signs_kept():
    column = field("number", bareNumber=False, **{"etl:units": ["kg", "m", "m2", "Stk."]})
    positive = ["€95", "95 %", "Fr. 95", "CHF95", "95\xa0kr", "US$ 95", "$95 USD", "95kg", "95 m2", "95 Stk.", "+£95"]
    assert read(column, positive) == [95] * len(positive)
    negative = ["EUR -95", "-$95", "- 95 €", "(95)", "($95)", "$(95)", "(95) EUR", "(95%)", "95-", "95 €-", "95- €"]
    assert read(column, [*negative, "\u221295", "95\u2212"]) == [-95] * (len(negative) + 2)
    assert read(column, ["$.50"]) == [Decimal("0.5")]


def test_any_other_mark_is_refused():
    marks = [
        "S",
        "H",
        "CR",
        "Credit",
        "TEUR",
        "M€",
        "T€",
        "k",
        "K",
        "M$",
        "Mio.",
        "bn",
        "¢",
        "‰",
        "▲",
        "▼",
        "<",
        "~",
        "*",
        "kg",
        "\u2013",
        "±",
    ]
    texts = [f"95 {mark}" for mark in marks] + [f"{mark}95" for mark in marks]
    texts += ["Fr.95", "95.-", "95+", "9 of 5", "--95", "-95-", "(-95)", "(95", "95)", "EUR", "$-", "95 k€", "(95)-"]
    results = read(field("number", bareNumber=False), texts)
    assert [text for text, result in zip(texts, results, strict=True) if not isinstance(result, Refused)] == []
    assert "could be a sign or a multiple" in results[0].message


def test_an_exponent_does_not_stand_for_lost_digits():
    texts = ["4.71235E+12", "1E+12", "4.712345678901E+12", "1.5e3", "1e9"]
    assert values(read(field("integer"), texts)) == [None, None, 4712345678901, 1500, 10**9]
    assert values(read(field("number"), ["4.71235E+12", "1.5E+12"])) == [None, 15 * 10**11]
    assert "has lost its last digits" in read(field("integer"), texts)[0].message


@pytest.mark.parametrize(
    ("type_", "causes"),
    [
        ("number", {"12,50": "decimal_comma", "n/a": "invalid", "1,234.5": "thousands_separator", "5-": "sign"}),
        ("integer", {"1.5": "too_precise", "5 €": "unit", "9" * 20: "too_large", "4.71235E+12": "lost_digits"}),
        ("date", {"2026-02-30": "impossible", "1.3.2026": "other_format", "n/a": "invalid", "46000": "plain_number"}),
    ],
)
def test_each_way_to_fail_has_its_cause(type_, causes):
    (check,) = convert(field(type_), "x", "VARCHAR", "typed").checks
    assert dict(database().rows(f"SELECT x, {check.cause} FROM unnest(?) AS t(x)", [list(causes)])) == causes


def scale_of(cells, source="VARCHAR", **options):
    query = f"SELECT unnest({cells}::VARCHAR[])::{source} AS x"
    return infer_types(Schema("test", (Column("x", "DECIMAL", **options),)), database(), query).columns[0].type


def test_the_widest_scale_is_kept():
    assert scale_of(["1.5", "0.0000528", "abc"]) == "DECIMAL(38,7)"
    assert scale_of(["1.50", "2"]) == "DECIMAL(38,2)"
    assert scale_of(["1.5e-4"]) == "DECIMAL(38,5)"
    assert scale_of(["1.000,25"], decimal_char=",", group_char=".") == "DECIMAL(38,2)"
    assert scale_of(["0.1", "0.25"], "DOUBLE") == "DECIMAL(38,2)"
    assert scale_of(["1"], "DECIMAL(9,3)") == "DECIMAL(38,3)"
    assert scale_of(["1"], default=Decimal("0.5")) == "DECIMAL(38,1)"
    assert scale_of([]) == "DECIMAL(38,0)"


def test_one_extreme_number_does_not_spoil_the_others():
    assert values(read(Column("x", "DECIMAL"), ["1234.5", "1e-38", "1e-50", "1e50"])) == [
        Decimal("1234.5"),
        *[None] * 3,
    ]
    assert values(read(Column("x", "DECIMAL"), ["1.5", "2.25", "1e37"])) == [Decimal("1.5"), Decimal("2.25"), None]


def test_nothing_open_means_no_query():
    schema = Schema("test", (Column("x", "DECIMAL(18,2)"),))
    assert infer_types(schema, database(), "FROM nowhere") is schema


def test_the_same_type_needs_no_work():
    assert convert(Column("x", "DECIMAL(18,2)"), '"x"', "DECIMAL(18,2)", "typed") == ('"x"', ())
