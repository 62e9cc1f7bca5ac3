"""The placeholders of a rule's message."""

import random
from decimal import ROUND_HALF_UP, Decimal, localcontext

import duckdb
import pytest

from etl_defs.deliveries.compiler.messages import message_sql
from etl_defs.errors import ConfigError
from tests.deliveries.helpers import check, messages, money, table


def shown(message, value, column="x"):
    return duckdb.sql(f'SELECT {message_sql(message, [column])} FROM (SELECT {value} AS "{column}")').fetchall()[0][0]


@pytest.mark.parametrize("format_", [",.2f", ".0f", "+,.3f", ",", ".1%", "+,.0%"])
def test_numbers_are_formatted_as_python_formats_them(format_):
    rng = random.Random(format_)
    numbers = [Decimal(rng.randrange(10**4, 10**digits)).scaleb(-4) * rng.choice([1, -1]) for digits in range(5, 28)]
    numbers += [Decimal("2.0050"), Decimal("-999.9995"), Decimal("0.0000"), Decimal("0.1250")]
    values = ", ".join(f"'{number}'" for number in numbers)
    query = f"SELECT {message_sql(f'{{x:{format_}}}', ['x'])} FROM unnest([{values}]::DECIMAL(30, 4)[]) AS t(x)"
    with localcontext(rounding=ROUND_HALF_UP, prec=40):
        assert [text for (text,) in duckdb.sql(query).fetchall()] == [format(number, format_) for number in numbers]


@pytest.mark.parametrize(
    ("message", "value", "text"),
    [
        ("{x:,d}", "1234567", "1,234,567"),
        ("{x:_}", "1234567", "1_234_567"),
        ("{x:,.2f}", "1234.5::DOUBLE", "1,234.50"),
        ("{x:%d.%m.%Y}", "DATE '2026-03-01'", "01.03.2026"),
        ("{x:,.2f}", "NULL::INT", "(empty)"),
        ("{x:,.2f}", "'n/a'", "n/a"),
        ("{x:.1%}", "DATE '2026-03-01'", "2026-03-01"),
        ("{x:%Y}", "7", "7"),
        ("{{{x}}}", "7", "{7}"),
    ],
)
def test_a_value_that_does_not_suit_its_format_is_shown_as_it_is(message, value, text):
    assert shown(message, value) == text


def test_a_columns_name_may_hold_a_colon():
    assert shown("{a:b}", "1", column="a:b") == "1"


def test_an_unknown_format_is_refused():
    with pytest.raises(ConfigError, match='unknown format ">10"'):
        message_sql("{x:>10}", ["x"])


def test_a_rule_formats_its_numbers(tmp_path):
    rule = {"id": "sum", "violations": "SELECT sum(amount) / 3 AS third FROM data", "message": "It is {third:,.2f}"}
    contract = {"sources": [{"role": "data", "schema": table(money("amount"))}], "rules": [rule]}
    assert messages(check(tmp_path, contract, {"data.csv": "amount\n10000\n"})) == ["It is 3,333.33"]
