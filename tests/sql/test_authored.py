"""What the syntax of an author's SQL shows."""

import pytest

from etl_defs.sql.authored import Sql


@pytest.mark.parametrize("text", ["a + 1 > b", "CASE WHEN a LIKE 'x%' THEN upper(a) END", "coalesce(a, '')::DATE"])
def test_quick_expressions_are_cheap(text):
    assert Sql(text, f"({text})").is_cheap


@pytest.mark.parametrize(
    "text", ["random()", "now()", "current_date", "sha256(a)", "(SELECT 1)", "regexp_matches(a, b)"]
)
def test_slow_or_changing_expressions_are_not(text):
    assert not Sql(text, f"({text})").is_cheap
