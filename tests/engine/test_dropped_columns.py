"""The columns that a contract drops are named in the log and the report."""

import pytest

from etl_defs import FileSource
from tests.engine.support import Number, through


@pytest.mark.parametrize(
    "nodes",
    [
        lambda flow: flow.validate("c", Number),
        lambda flow: flow.filter("f", "n = '1'").validate("c", Number),
        lambda flow: flow.apply("c", dict, Number),
        lambda flow: flow.graph.query("c", "FROM t", {"t": flow}, Number),
    ],
)
def test_a_new_column_is_noticed(tmp_path, caplog, nodes):
    (tmp_path / "in.csv").write_text("coupon,n,phone\nS3CRET,1,\n")
    result = through(FileSource(tmp_path / "in.csv"), lambda flow, _: nodes(flow))
    assert (result["out"], result.report.metrics["c:dropped_columns"]) == ([{"n": 1}], "coupon, phone")
    assert caplog.messages == ["c: The contract Number drops the columns that it does not have: coupon, phone"]


def test_a_column_in_another_spelling_is_not_dropped():
    assert "v:dropped_columns" not in through([{"N": 1}], lambda flow, _: flow.validate("v", Number)).report.metrics
