"""When sinks commit, and a pipeline's own sources, sinks, counters and reports."""

from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from etl_defs import CancelledError, CustomSink, FileSink, FunctionSource, LoadError, MemorySink, MemorySource
from tests.engine.support import Number, catching, guarded, numbers, refusing, run_graph, through


def replacing(write=None):
    sink = MemorySink(write, mode="replace")
    sink.records = numbers("old")
    return sink


def into(sink, records, **guard):
    def declare(g, sinks):
        catching(g.source("in", MemorySource(records)), "guard", sinks["caught"], **guard).sink("table", sink)

    return run_graph(declare)


def test_a_run_that_fails_in_its_logic_has_changed_no_output():
    early = replacing()

    def nodes(flow, sinks):
        flow.sink("early", early)
        return flow.map("one", {}).map("two", {}).apply("late", refusing(1))

    assert (through(numbers(1), nodes).error, early.records) == (("TransformError", "late"), numbers("old"))


def test_after_a_sink_has_failed_no_further_one_commits():
    def nodes(flow, sinks):
        flow.sink("broken", MemorySink(refusing(1, error=OSError)))
        return flow

    result = through(numbers(1), nodes)

    assert (result.error, result["out"], result.report.written) == (("LoadError", "broken"), [], 0)


def test_sinks_that_get_no_records_still_complete():
    out, rejects, errors = replacing(), replacing(), replacing()

    def declare(g, sinks):
        flow = catching(g.source("in", MemorySource(numbers(1))), "guard", errors)
        flow.filter("none", "n > 1", dead_letter=rejects).sink("out", out)

    assert run_graph(declare).report.status == "success"
    assert out.records == rejects.records == errors.records == []


def test_a_replacing_sink_left_with_nothing_by_failures_keeps_its_content_and_so_do_the_others():
    all_failed, other = replacing(), replacing()

    def nodes(flow, sinks):
        flow.sink("other", other)
        flow.validate("check", Number).group_by("sum", by="n", aggregates={}).sink("all_failed", all_failed)
        return flow

    result = guarded(numbers("x", "y"), nodes)

    assert (result.error, len(result["caught"])) == (("LoadError", "all_failed"), 2)
    assert all_failed.records == other.records == numbers("old")


def test_a_replacing_sink_that_refuses_every_record_keeps_its_content():
    sink = replacing(refusing(1))

    assert (into(sink, numbers(1)).error, sink.records) == (("LoadError", "table"), numbers("old"))


def test_a_file_of_envelopes_is_written_for_each_run_unless_told_to_replace(tmp_path):
    def nodes(flow, sinks):
        flow = catching(flow, "guard", FileSink(tmp_path / "caught.parquet", mode="replace"))
        return flow.apply("check", refusing(1), dead_letter=FileSink(tmp_path / "rejects.parquet"))

    for _ in range(2):
        through(numbers(1, 2), nodes)

    assert [pq.read_table(path)["raw"].to_pylist() for path in tmp_path.glob("rejects-*")] == [['{"n":1}']] * 2
    assert pq.read_table(tmp_path / "caught.parquet").num_rows == 0


def test_a_dead_letter_sink_that_refuses_an_envelope_fails_the_run():
    def refuse(envelope):
        raise LoadError("full")

    result = guarded(numbers(1, 2), lambda f, s: f.apply("check", refusing(1), dead_letter=MemorySink(refuse)))

    assert (result.error, result.report.rejected, result["out"]) == (("LoadError", "check"), 0, [])


class Table(CustomSink):
    def __init__(self, *refused, error=LoadError):
        self.check = refusing(*refused, error=error)
        self.pending, self.records, self.calls = [], [], []

    def load(self, records, ctx):
        self.calls.append("load")
        self.pending += list(map(self.check, records))

    def commit(self, ctx):
        self.calls.append("commit")
        self.records = self.pending

    def rollback(self, ctx):
        self.calls.append("rollback")


class IsolatingTable(Table):
    def load_one(self, record, ctx):
        self.load([record], ctx)


def test_a_sink_with_load_one_loads_in_bulk_and_narrows_down_what_it_refuses():
    table = IsolatingTable(5, 25_000)
    result = into(table, numbers(*range(30_000)))

    assert result.raws("caught") == numbers(5, 25_000)
    assert (len(table.records), result.counts("table")) == (29_998, (30_000, 29_998, 0, 2, 0))
    assert len(table.calls) < 2 * 2 * 16


def test_a_sink_stops_at_the_first_refusal_where_that_fails_the_run():
    table = IsolatingTable(*range(1000))
    result = into(table, numbers(*range(1000)), mode="circuit-breaker")

    assert (result.raws("caught"), table.calls[-1]) == (numbers(0), "rollback")
    assert len(table.calls) < 15


def test_a_sink_without_load_one_takes_everything_or_nothing():
    table = Table(5)
    result = into(table, numbers(*range(300_000)))

    assert (result.error, result.raws("caught")) == (("LoadError", "table"), [None])
    assert (table.records, table.calls) == ([], ["load", "rollback"])


def test_refusals_are_kept_when_the_commit_then_fails():
    class Failing(IsolatingTable):
        def commit(self, ctx):
            raise LoadError("deferred constraint")

        def rollback(self, ctx):
            raise RuntimeError("already gone")

    result = into(Failing(1), numbers(1, 2))

    assert (result.error, result.raws("caught")) == (("LoadError", "table"), [{"n": 1}, None])
    assert (result.report.node("guard").caught, result.report.node("table").written) == (2, 0)


@pytest.mark.parametrize("kind", [Table, IsolatingTable])
@pytest.mark.parametrize(("error", "told"), [(CancelledError, "CancelledError"), (KeyError, "LoadError")])
def test_cancellation_or_a_bug_in_a_sink_is_no_records_error(kind, error, told):
    table = kind(1, error=error)
    result = into(table, numbers(1, 2))

    assert (result.error, result["caught"], table.calls) == ((told, "table"), [], ["load", "rollback"])


def test_a_sink_is_retried_after_a_lost_connection():
    class Flaky(Table):
        def load(self, records, ctx):
            if not self.calls:
                self.calls.append("lost")
                raise ConnectionRefusedError
            super().load(records, ctx)

    table = Flaky()

    assert (into(table, numbers(1)).report.status, table.records) == ("success", numbers(1))


def test_a_source_yields_records_models_and_batches_and_starts_over_after_a_passing_fault():
    attempts = []

    def read(ctx):
        attempts.append(ctx.node_id)
        yield {"n": 1}
        if len(attempts) == 1:
            raise ConnectionResetError
        yield pa.record_batch({"n": [2, 3]})
        yield Number(n=4)

    result = through(FunctionSource(read), lambda f, s: f)

    assert (result["out"], attempts, result.report.extracted) == (numbers(1, 2, 3, 4), ["in", "in"], 4)


def test_a_source_that_fails_half_way_fails_the_run():
    def read():
        yield {"n": 1}
        raise LoadError("page 2")

    result = through(FunctionSource(read), lambda f, s: f)

    assert (result.report.error.node_id, result["out"]) == ("in", [])


def test_counters_and_own_reports_reach_the_report():
    def count_large(record, ctx):
        ctx.count("large", record["n"] > 1)
        return refusing(1)(record)

    def counts(ctx, stats):
        return [ctx.node_id, stats.extracted, stats.written, stats.rejected, stats.caught]

    def nodes(flow, sinks):
        return flow.apply("count", count_large, write_report=counts).map("map", {}, write_report=lambda *_: 1 / 0)

    report = guarded(numbers(1, 2, 3), nodes, write_report=counts).report

    assert (report.status, report.metrics["count:large"]) == ("partial", 2)
    assert report.node_reports["count"] == ["count", 3, 2, 0, 0]
    assert report.node_reports["guard"] == ["guard", 3, 3, 0, 1]
    assert report.node_reports["map"] == {"name": "map", "success": True}


def test_counts_that_do_not_add_up_fail_the_run_before_the_commit():
    class Lossy(Table):
        @contextmanager
        def write(self, ctx, rows):
            with super().write(ctx, rows) as load:
                yield type(load)(load.written - 1)

    table = Lossy()
    result = into(table, numbers(1, 2))

    assert "2 records came in, but 1 were written" in result.report.error.message
    assert table.records == []
