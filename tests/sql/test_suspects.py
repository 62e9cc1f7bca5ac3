import duckdb
import pytest

from etl_defs.sql.authored import Sql
from etl_defs.sql.suspects import with_suspects_apart
from etl_defs.sql.types import TEXT, SqlType

COLUMNS = {"n": SqlType("INTEGER"), "Word": TEXT}
ROWS = "(VALUES (0, '1'), (1, 'x'), (2, '2026')) AS t(n, Word)"


@pytest.mark.parametrize(
    ("text", "apart"),
    [
        ("round(7 / n, 2)", [0]),
        ("7 / n; -- each", [0]),
        ("7 // (n - 1) + 7 % (n - 2)", [1, 2]),
        ("word::INTEGER > 5", [1]),
        ("trim(word)::INTEGER", [1]),
        ("CASE WHEN n = 2 THEN error('two') ELSE n END", [2]),
        ("7 / word::INTEGER", [1]),
        ("strptime(word, '%Y-')", [0, 1, 2]),
        ("n / 2 + n::BIGINT", []),
        ("7 / if(n = 0, error('zero'), n)", []),
        ("7 / (n - $least)", []),
        ("[7 / x FOR x IN [n]]", []),
    ],
)
def test_rows_that_are_likely_to_fail_are_computed_apart(text, apart):
    code = with_suspects_apart("tried", Sql(text, f"({text})"), COLUMNS)
    marked = code.replace("THEN tried", "THEN true").replace("tried", "false")

    assert [n for (n,) in duckdb.sql(f"SELECT n FROM {ROWS} WHERE {marked}").fetchall()] == apart
