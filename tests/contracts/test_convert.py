import random
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction

import pytest

from etl_defs.contracts import Column, convert, name_key
from tests.contracts.support import Refused, database, field, read

SAMPLES = {
    "VARCHAR": ["", " ", "x", "1", "[1", '{"a": 1e999}', "2026-01-01", "\0", "'", "1e-999"],
    "BIGINT": ["-9223372036854775808", "0"],
    "UHUGEINT": [str(2**128 - 1)],
    "DOUBLE": ["nan", "inf", "1e308", "5e-324"],
    "FLOAT": ["0.1"],
    "DECIMAL(38,9)": ["9" * 29 + ".5"],
    "BOOLEAN": ["true"],
    "DATE": ["infinity", "5877642-06-25 (BC)", "2026-01-01"],
    "TIME": ["24:00:00"],
    "TIMESTAMP": ["-infinity", "294247-01-10"],
    "TIMESTAMP WITH TIME ZONE": ["infinity", "2026-01-01"],
    "UUID": ["0" * 32],
    "BLOB": ["\\xFF"],
    "JSON": ["null", '"x"', "[1.5]", "{}"],
    "BIGINT[]": ["[1, NULL]", "[]"],
    "STRUCT(a INTEGER)": ["{a: 1}"],
}


def rules(results):
    return [result.rule if isinstance(result, Refused) else None for result in results]


@pytest.mark.parametrize("source", [*SAMPLES, "INTERVAL", "MAP(VARCHAR, INTEGER)", "ENUM('a')"])
def test_no_pair_of_types_raises_or_loses_a_value(source):
    for type_ in [*SAMPLES, "VARCHAR[]"]:
        column = Column("x", type_, required=True)
        value, checks = convert(column, "x", source, "typed")
        broken = " + ".join(f"coalesce({check.broken}, false)::INTEGER" for check in checks)
        messages = ", ".join(check.message for check in checks)
        cells = f"SELECT unnest(?::VARCHAR[])::{source} AS x"
        query = (
            f"SELECT (typed IS NULL)::INTEGER, {broken}, {messages} FROM (SELECT x, {value} AS typed FROM ({cells}))"
        )
        for is_null, failures, *_ in database().rows(query, [[None, *SAMPLES.get(source, [])]]):
            assert is_null == failures, type_


def test_text_is_trimmed_and_otherwise_kept():
    cells = [" a b ", "\t007\xa0", "NA", "é", "\u3000漢 ", "a\nb\n", "", " \xa0", None]
    assert read(field("string"), cells) == ["a b", "007", "NA", "é", "漢", "a\nb", None, None, None]
    assert read(field("string", **{"etl:trim": False}), [" a ", " ", ""]) == [" a ", " ", None]


def test_missing_values():
    column = field("integer", missingValues=["-999", {"value": "n/a", "label": "not asked"}])
    assert read(column, ["-999", " -999 ", "n/a", "", "-99"]) == [None, None, None, None, -99]
    assert read(column, ["-999", "5"], "BIGINT") == [None, 5]
    required = field("string", missingValues=["NA"], constraints={"required": True})
    assert read(required, ["NA"]) == [Refused("required", 'Column "x" is empty, but a value is required')]


def test_without_missing_values_an_empty_cell_is_a_value():
    assert read(field("string", missingValues=[], constraints={"required": True}), [None, " ", "a"]) == ["", "", "a"]
    assert rules(read(field("integer", missingValues=[]), [None, "", "1"])) == ["type", "type", None]


def test_padding_and_accents_do_not_tell_texts_apart():
    assert read(field("string"), ["a\0\0", "\0"]) == ["a", None]
    column = field("string", constraints={"enum": ["Zürich", "Gene\u0300ve", "Bern"]})
    assert read(column, ["Zu\u0308rich", "Genève", "Bern"]) == ["Zürich", "Gene\u0300ve", "Bern"]


def test_a_time_is_not_rounded_to_its_unit():
    results = read(Column("x", "TIMESTAMP_S"), ["2026-01-01T01:00+01:00", "2026-01-01 00:00:00.5", "epoch"])
    assert (results[0], rules(results[1:])) == (datetime(2026, 1, 1), ["type", "type"])


def test_deep_nesting_is_read_and_each_level_is_checked():
    column = Column("x", "STRUCT(a INTEGER[][], b STRUCT(c DATE))[][]")
    good = '[[{"a": [[1, null], [], null], "b": {"c": "2026-01-01"}}, {}, null]]'
    first = {"a": [[1, None], [], None], "b": {"c": date(2026, 1, 1)}}
    bad = ['[[{"a": [[1.5]]}]]', '[[{"a": [1]}]]', '[[{"b": []}]]', '[[{"b": {"c": 1}}]]', "[{}]", "[[1]]"]
    results = read(column, [good, *bad])
    assert (results[0], rules(results[1:])) == ([[first, {"a": None, "b": None}, None]], ["type"] * len(bad))


def test_nan_is_no_text():
    assert read(field("string"), ["nan", "1.5"], "DOUBLE") == [None, "1.5"]


def test_what_a_text_file_holds_of_lists_maps_and_bytes_reads_back():
    assert read(field("list"), ['["a, b", "c"]', "[a],b"]) == [["a, b", "c"], ["[a]", "b"]]
    assert rules(read(field("list"), ['[{"a": 1}]'])) == ["type"]
    assert rules(read(field("list", itemType="integer"), ["1,,2", "[1, null]"])) == ["type", None]
    column = Column("x", "MAP(INTEGER, DECIMAL(38,2))")
    assert read(column, ['{"1": 12345678901234567890.12}', "{}"]) == [{1: Decimal("12345678901234567890.12")}, {}]
    assert rules(read(column, ['{"a": 1}', '{"1": 1.005}', '{"1": 1, "1": 2}'])) == ["type"] * 3
    assert read(Column("x", "BLOB"), [r"a\x00\xFF", "é"]) == [b"a\0\xff", "é".encode()]


def test_booleans():
    assert read(field("boolean"), ["true", " 0 ", ""]) == [True, False, None]
    assert rules(read(field("boolean"), ["t", "yes", "2"])) == ["type"] * 3
    column = field("boolean", trueValues=["ja"], falseValues=["nein"])
    assert read(column, ["ja", "nein"]) == [True, False]
    assert read(column, ["1"])[0].message.endswith("the agreed values are ja, nein")


def test_a_default_fills_missing_values_but_not_invalid_ones():
    column = Column("x", "BIGINT", required=True, default=7)
    assert read(column, ["", None, "1"]) == [7, 7, 1]
    assert rules(read(column, ["x"])) == ["type"]
    assert read(Column("x", "BIGINT", default=7), [None]) == [None]
    absent = convert(Column("x", "BIGINT", default=7), "NULL", '"NULL"', "typed")
    assert database().value(f"SELECT {absent.value}") == 7


def test_lists_and_structs_keep_every_digit():
    column = Column("x", "STRUCT(n BIGINT, prices DECIMAL(38,2)[], note VARCHAR)")
    text = '{"n": 1, "prices": [12345678901234567890.12, null], "note": "a \\"1\\" "}'
    assert read(column, [text]) == [{"n": 1, "prices": [Decimal("12345678901234567890.12"), None], "note": 'a "1" '}]
    assert rules(read(column, ['{"n": 1.5}', '{"prices": [1.005]}', '{"prices": 1}', "[]", "{"])) == ["type"] * 5
    assert rules(read(Column("x", "BIGINT[]"), ["[1.0, 2]", "[1.5]"], "DOUBLE[]")) == [None, "type"]
    assert read(field("list", itemType="date", delimiter=";"), ["2026-01-01; 2026-01-02"]) == [
        [date(2026, 1, 1), date(2026, 1, 2)]
    ]
    assert read(field("list"), ["a, b"]) == [["a", "b"]]


@pytest.mark.parametrize("type_", ["TINYINT", "BIGINT", "DECIMAL(6,2)", "DECIMAL(38,2)"])
def test_ranges_and_multiples_are_exact(type_):
    rng = random.Random(type_)
    numbers = [Decimal(n).scaleb(-2 if "DECIMAL" in type_ else 0) for n in range(-120, 120)]
    tests = {
        "minimum": lambda n, limit: n >= limit,
        "maximum": lambda n, limit: n <= limit,
        "exclusive_minimum": lambda n, limit: n > limit,
        "exclusive_maximum": lambda n, limit: n < limit,
        "multiple_of": lambda n, limit: Fraction(n) % Fraction(limit) == 0,
    }
    for name, holds in tests.items():
        limits = [Decimal(rng.randint(1, 999)).scaleb(-rng.randint(1, 3)), Decimal("0.005"), Decimal("1e45")]
        for limit in limits if name == "multiple_of" else [*limits, *(-limit for limit in limits), 0]:
            results = read(Column("x", type_, **{name: limit}), list(map(str, numbers)))
            assert [rule is None for rule in rules(results)] == [holds(n, limit) for n in numbers], (name, limit)


def test_nan_is_in_no_range():
    assert rules(read(Column("x", "DOUBLE", minimum=0), ["nan", "0.1"], "DOUBLE")) == ["minimum", None]


def test_constraints_compare_typed_values():
    assert rules(read(field("number", constraints={"enum": [1.5, "2"]}), ["1.50", "2.0", "3"])) == [None, None, "enum"]
    column = field("date", format="%d.%m.%Y", constraints={"minimum": "01.02.2026", "maximum": date(2026, 3, 1)})
    assert rules(read(column, ["31.01.2026", "1.2.2026", "02.03.2026"])) == ["minimum", None, "maximum"]
    column = Column("x", "TIMESTAMP WITH TIME ZONE", exclusive_maximum=datetime(2026, 1, 1, tzinfo=UTC))
    assert rules(read(column, ["2026-01-01T00:30+01:00", "2026-01-01"])) == [None, "exclusiveMaximum"]


def test_a_long_list_of_codes_allows_each_of_them_and_no_other():
    texts = [first + second for first in "aZ9éЖ😀ﬁ'" for second in "bY0üж😁ﬂ_"]
    column = field("string", constraints={"enum": texts[::-2] + texts[:9]})

    assert rules(read(column, [*texts, ""])) == [None if text in column.enum else "enum" for text in texts] + [None]


def test_text_constraints():
    column = field("string", constraints={"pattern": r"\w+|-", "minLength": 2, "maxLength": 3})
    assert rules(read(column, ["äöü", "a b", "-", "abcd", ""])) == [None, "pattern", "minLength", "maxLength", None]
    assert read(field("string", categories=["it's", {"value": "b"}]), ["it's", "B"]) == [
        "it's",
        Refused("enum", 'Column "x": value "B" is not one of "it\'s", "b"'),
    ]


def test_only_ranges_are_content():
    column = field("integer", constraints={"required": True, "enum": [1], "minimum": 0})
    checks = convert(column, "x", "VARCHAR", "typed").checks
    assert [(check.rule, check.is_range) for check in checks] == [
        ("required", False),
        ("type", False),
        ("enum", False),
        ("minimum", True),
    ]
    assert column.rules() == ["required", ">= 0", "one of 1"]


def test_names_compare_loosely():
    assert name_key(" Order ID\xa0") == name_key("order_id")
    assert name_key("Cafe\u0301") == name_key("CAFÉ")


def test_a_timestamp_without_a_zone_is_the_instant_that_duckdb_casts_it_to():
    value, _ = convert(Column("x", "TIMESTAMP WITH TIME ZONE"), "x", "TIMESTAMP", "typed")
    cells = ["infinity", "-infinity", "0001-01-01", "1582-10-10 01:02:03.000004", "5000-01-01 (BC)", "9999-12-31"]
    query = f"SELECT {value} = x::TIMESTAMPTZ FROM unnest(?::TIMESTAMP[]) AS cells (x)"
    assert database().rows(query, [cells]) == [(True,)] * len(cells)
