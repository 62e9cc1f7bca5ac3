import re

import pytest

import etl_defs as etl
from etl_defs.sql import backtracking
from tests.contracts.support import Refused, field, read

CELLS = ["abc1", "abc", "00123", "12345", "aa", "ab", "l\u2019eau", "<b>", "a b", "é-1", "abc1"]


@pytest.mark.parametrize(
    "pattern",
    [r"^(?=.*\d)[a-z\d]+$", r"(?!00)\d{5}", r".*(?<!c)", r"(\w)\1", "[a-z\\\u2019]+", r"\<b\>", r"a\b.*", r"[\W\dé]+"],
)
def test_the_slow_path_agrees_with_python(pattern):
    column = field("string", constraints={"pattern": pattern})
    *found, missing = read(column, [*CELLS, ""])
    assert column.patterns[0].backtracks and missing is None
    assert [not isinstance(each, Refused) for each in found] == [bool(re.fullmatch(pattern, cell)) for cell in CELLS]


@pytest.mark.slow
def test_a_pattern_that_runs_away_is_stopped_and_named(monkeypatch):
    monkeypatch.setattr(backtracking, "_SECONDS", 0.1)
    schema = {"fields": [{"name": "code", "constraints": {"pattern": r"(?!b)(a|aa)+\1c"}}]}

    @etl.pipeline("codes")
    def codes(g):
        records = g.source("read", etl.MemorySource([{"code": "a" * 80 + "xc"}]))
        records.validate("check", schema).sink("keep", etl.MemorySink())

    with pytest.raises(etl.EtlError, match=r"The pattern \(\?!b\).* takes too long") as raised:
        etl.run(codes)
    assert "aaaa" not in str(raised.value)
