"""A job ends, whichever mix of failed and skipped steps it has."""

import faulthandler

import pytest

from etl_defs import ExtractError, FileSource, MemorySink, MemorySource, pipeline, report_of, run


@pytest.fixture
def no_endless_loop():
    faulthandler.dump_traceback_later(120, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


def test_a_sink_that_waits_for_an_abandoned_one_is_skipped(tmp_path, no_endless_loop):
    @pipeline("two-branches")
    def two_branches(g):
        g.source("missing", FileSource(tmp_path / "missing.csv")).sink("abandoned", MemorySink())
        g.source("fine", MemorySource([{"n": 1}])).sink("skipped", MemorySink())

    with pytest.raises(ExtractError) as failure:
        run(two_branches)

    assert report_of(failure.value).error.node_id == "missing"
