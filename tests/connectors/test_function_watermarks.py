"""A function source reports where its next run should start."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

import etl_defs as etl


def read(values, kind, since=None, *, mode="upsert", **options):
    """Returns the start that the function was given, the next watermark, and the values that were passed on."""
    starts, sink = [], etl.MemorySink(mode=mode)

    def records(ctx):
        starts.append(ctx.params["since"])
        return [{"meta": {"at": value}} for value in values]

    @etl.pipeline("api")
    def api(g):
        watermark = etl.Watermark("meta.at", g.param("since", kind, None), **options)
        g.source("in", etl.FunctionSource(records, watermark=watermark)).sink("out", sink)

    report = etl.run(api, {"since": since})
    return starts[0], report.metrics.get("in:watermark"), [record["meta"]["at"] for record in sink.records]


def test_a_time_is_compared_as_an_instant_and_never_passes_the_clock():
    values = ["2026-03-01T11:00:00Z", "2026-03-01T10:00:00-05:00", None, "soon", "2962-01-01T00:00:00Z"]
    start, mark, passed = read(values, datetime, "2026-03-01T09:00Z")
    assert (start, mark, passed) == (datetime(2026, 3, 1, 8, tzinfo=UTC), "2026-03-01T15:00:00+00:00", values)


@pytest.mark.parametrize(
    ("values", "kind", "since", "options", "expected"),
    [
        (["9", "10"], int, None, {}, (None, 10)),
        ([], int, 7, {"lookback": 2}, (5, 7)),
        ([3], int, 7, {}, (7, 7)),
        ([1_700_000_000, 31_000_000_000], int, None, {}, (None, 1_700_000_000)),
        ([1.25], Decimal, None, {}, (None, "1.25")),
        (["2026-03-05"], date, "2026-03-04", {"lookback": timedelta(days=2)}, (date(2026, 3, 2), "2026-03-05")),
        (["01HB", "01HA"], str, "01H0", {}, ("01H0", "01HB")),
    ],
)
def test_the_watermark_is_the_highest_value_so_far(values, kind, since, options, expected):
    assert read(values, kind, since, **options)[:2] == expected


def test_an_appending_sink_gets_no_record_twice():
    with pytest.raises(etl.ConfigError, match="would write twice"):
        read([1], int, mode="append")
    assert read([6, 7, 8], int, 7, mode="append", strictly_increasing=True) == (7, 8, [8])


@pytest.mark.parametrize(
    ("values", "kind", "words"),
    [(["9", "10"], str, "text does not put in order"), (["March"], datetime, "is a time in ISO 8601")],
)
def test_values_that_the_parameter_cannot_follow_are_refused(values, kind, words):
    with pytest.raises(etl.EtlError, match=words):
        read(values, kind)
