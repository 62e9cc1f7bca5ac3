from decimal import Decimal

import pytest

from tests.contracts.support import Refused, field, read

GERMAN = {"decimalChar": ",", "groupChar": ".", "etl:scale": 2, "etl:signs": {"positive": "S", "negative": "H"}}


def test_a_mark_gives_the_sign_on_either_side():
    cells = ["1.200,50 H", "1200,5H", "h 1.200,50", " 1.200,50\u00a0H ", "7 S", "s7", "0,00", "0 H", ""]
    assert read(field("number", **GERMAN), cells) == [*[Decimal("-1200.5")] * 4, 7, 7, 0, 0, None]


@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        ("5,00", "has no sign; write one of: S, H"),
        ("-5,00", "has no sign"),
        ("-5,00 H", "has two signs"),
        ("5,00 X", "has an unknown sign"),
        ("5,001 H", "more than 2 decimal places"),
        ("5.25 H", "has a decimal point"),
        ("S 5 H", "not a valid number"),
        ("5 SH", "unknown sign"),
        ("H", "not a valid number"),
    ],
)
def test_the_other_checks_hold(cell, problem):
    (found,) = read(field("number", **GERMAN), [cell])
    assert isinstance(found, Refused) and problem in found.message


def test_without_a_positive_mark_a_plain_number_is_positive():
    column = field("integer", **{"etl:signs": {"negative": ["CR", "Cr."]}, "constraints": {"minimum": -10}})
    *values, low, fraction = read(column, ["5", "-5", "5 Cr.", "CR5", "5CR", "11 CR", "1.5 CR"])
    assert (values, low.rule, fraction.rule) == ([5, -5, -5, -5, -5], "minimum", "type")


def test_marks_go_with_units_and_an_open_scale():
    column = field("number", bareNumber=False, **{"etl:signs": {"positive": ["D", ""], "negative": "C"}})
    cells = ["CHF 1.125 C", "2 CHF", "3 CAD", "C 4 €", "5 USD D", "(6)"]
    assert read(column, cells) == [Decimal("-1.125"), 2, 3, -4, 5, -6]


def test_a_typed_number_needs_no_mark():
    assert read(field("number", **GERMAN), ["-1.5"], "DOUBLE") == [Decimal("-1.5")]
