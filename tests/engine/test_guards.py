"""Where a failing record goes, and when a run fails."""

import json
from typing import NamedTuple

import pytest
from pydantic import Field

from etl_defs import (
    Contract,
    DeadLetterSink,
    Flow,
    MemorySink,
    MemorySource,
    TransformError,
    pipeline,
    report_of,
    run,
    sub_pipeline,
)
from tests.engine.support import Number, catching, guarded, numbers, refusing, run_graph, through


def test_a_dead_letter_sink_comes_before_the_guard_and_both_get_the_same_envelope():
    def nodes(flow, sinks):
        return flow.apply("first", refusing(1), dead_letter=sinks["rejects"]).apply("second", refusing(2), name="2nd")

    result = guarded(numbers(1, 2, 3), nodes)

    assert (result.raws("rejects"), result["out"]) == (numbers(1), numbers(3))
    assert result["caught"] == [
        {
            "raw": '{"n":2}',
            "error": {
                "type": "TransformError",
                "message": "not 2",
                "stage": "2nd",
                "nodeId": "second",
                "reason": "TransformError",
                "context": {"nodeId": "second", "recordId": None, "derivedFrom": None},
            },
            "pipeline": "test",
            "runId": result.report.run_id,
            "source": None,
            "line": None,
            "lastConsumed": None,
            "guardSnapshots": None,
        }
    ]
    assert result["rejects"][0].keys() == result["caught"][0].keys()
    assert (result.counts("guard"), result.counts("second")) == ((3, 3, 0, 0, 0), (2, 1, 0, 1, 0))
    assert (result.report.status, result.report.rejected, result.report.node("guard").caught) == ("partial", 1, 1)


def test_a_guard_never_catches_what_fails_above_it():
    result = through(numbers(1, 2), lambda f, s: catching(f.apply("above", refusing(2)), "guard", s["caught"]))

    assert (result.error, result["caught"], result["out"]) == (("TransformError", "above"), [], [])


def test_the_nearest_guard_catches_and_its_catch_branch_belongs_to_the_next():
    def nodes(flow, sinks):
        inner, caught = flow.apply("between", refusing(1)).guard("inner")
        caught.restore("restore", Number).apply("repair", refusing(3)).sink("repaired", sinks["repaired"])
        caught.sink("inner-errors", sinks["inner"])
        return inner.apply("below", refusing(2, 3))

    result = guarded(numbers(1, 2, 3, 4), nodes)

    assert (result.raws("inner"), result["repaired"], result["out"]) == (numbers(2, 3), numbers(2), numbers(4))
    assert (result.raws("caught"), result.errors("caught", "nodeId")) == (numbers(1, 3), ["between", "repair"])


def test_an_error_on_the_outermost_catch_branch_is_fatal():
    def nodes(flow, sinks):
        flow, caught = flow.guard("guard")
        caught.restore("restore", Number).sink("fallback", sinks["fallback"])
        return flow.validate("check", Number)

    assert through(numbers("x"), nodes).error == ("ValidationError", "restore")


def test_a_record_that_fails_on_one_branch_goes_on_along_the_other():
    def nodes(flow, sinks):
        flow.apply("left", refusing(1, 2)).sink("other", sinks["other"])
        return flow.apply("right", refusing(2))

    result = guarded(numbers(1, 2, 3), nodes)

    assert (result.column("other"), result.column("out")) == ([3], [1, 3])
    assert result.errors("caught", "nodeId") == ["left", "left", "right"]


def test_a_repaired_record_can_rejoin_its_flow():
    def nodes(flow, sinks):
        inner, caught = flow.guard("inner")
        caught.sink("inner-errors", sinks["inner"])
        repaired = caught.restore("restore", Number).map("repair", {"n": "-n"})
        return flow.graph.union("all", inner.apply("check", refusing(2)), repaired)

    assert guarded(numbers(1, 2, 3), nodes).column("out") == [1, 3, -2]


class Small(Contract):
    n: int = Field(lt=10)


class Ports(NamedTuple):
    small: Flow[Small]


def test_a_guard_inside_a_sub_pipeline_ends_before_its_ports_and_sinks_may_stand_inside():
    inside, audit = MemorySink(), MemorySink(refusing(3))

    @sub_pipeline("sub")
    def sub(flow: Flow[Number]) -> Ports:
        checked = catching(flow, "own", inside).apply("check", refusing(2))
        checked.sink("audit", audit)
        return Ports(checked)

    result = guarded(numbers("x", "1", "2", "3", "40"), lambda f, s: sub(f).small)

    assert [envelope["error"]["nodeId"] for envelope in inside.records] == ["sub/check", "sub/audit"]
    assert result.errors("caught", "nodeId") == ["sub", "sub/small"]
    assert (audit.records, result["out"]) == (numbers(1, 40), numbers(1, 3))
    assert result.report.metrics["sub:extracted"] == 5


def total(sql, returns=None):
    return lambda f, s: f.group_by("total", returns, by={"odd": "n % 2"}, aggregates={"n": sql})


@pytest.mark.parametrize(
    ("nodes", "last_consumed"),
    [
        (total("sum(10 // (n % 3))"), 3),
        (total("count(*) FILTER (10 // (n - 6) > 0)"), 6),
        (lambda f, s: f.group_by("total", by={"key": "10 // (n - 4)"}, aggregates={}), 4),
        (total("sum(n) // 0"), None),
        (total("sum(n)", Small), None),
        (lambda f, s: f.graph.query("total", "SELECT 10 // (n - 3) AS n FROM t", {"t": f}), None),
    ],
)
def test_a_stateful_node_tells_its_guard_without_a_record_and_then_fails_the_run(nodes, last_consumed):
    result = guarded(numbers(1, 3, 4, 6), nodes)

    [envelope] = result["caught"]
    assert (envelope["raw"], result.report.error.node_id, result["out"]) == (None, "total", [])
    assert json.loads(envelope["lastConsumed"] or "null") == (last_consumed and {"n": last_consumed})
    assert result.report.node_reports["total"] == {"name": "total", "success": False}


@pytest.mark.parametrize(
    ("budget", "status"),
    [
        ({"max_count": 2}, "partial"),
        ({"max_count": 1}, "failed"),
        ({"max_share": 0.5}, "partial"),
        ({"max_share": 0.49}, "failed"),
    ],
)
def test_past_a_budget_the_envelopes_are_still_written_and_the_run_fails(budget, status):
    def rejecting(flow, sinks):
        return flow.apply("check", refusing(1, 2), dead_letter=DeadLetterSink("rejects", sinks["caught"], **budget))

    def in_two_nodes(flow, sinks):
        return flow.apply("first", refusing(1)).apply("second", refusing(2))

    for result in (through(numbers(1, 2, 3, 4), rejecting), guarded(numbers(1, 2, 3, 4), in_two_nodes, **budget)):
        assert (result.report.status, result.raws("caught")) == (status, numbers(1, 2))
        assert result["out"] == (numbers(3, 4) if status == "partial" else [])


def test_a_circuit_breaker_hands_on_only_the_first_envelope():
    result = guarded(
        numbers(*range(5000)), lambda f, s: f.filter("odd", "1 // (n % 7 - 5) < 9"), mode="circuit-breaker"
    )

    assert (result.raws("caught"), result["out"], result.error) == (numbers(5), [], ("TransformError", "odd"))
    assert result.report.node("guard").caught == 1


def test_a_circuit_breaker_trips_once_on_a_catch_branch_too():
    def nodes(flow, sinks):
        flow, caught = flow.guard("guard")
        restored = catching(caught.restore("restore", Number), "breaker", sinks["tripped"], mode="circuit-breaker")
        restored.sink("first", MemorySink(refusing(1)))
        restored.sink("second", MemorySink(refusing(1)))
        return flow.apply("check", refusing(1))

    assert through(numbers(1), nodes).raws("tripped") == numbers(1)


def test_what_was_caught_before_a_fatal_error_elsewhere_is_still_written():
    def declare(g, sinks):
        flow = catching(g.source("in", MemorySource(numbers(1, 2))), "guard", sinks["caught"])
        flow.apply("check", refusing(1)).apply("bug", refusing(2, error=KeyError)).sink("out", sinks["out"])

    result = run_graph(declare)

    assert (result.error, result.raws("caught")) == (("TransformError", "bug"), numbers(1))


def test_the_log_lists_errors_up_to_its_cap_and_then_counts(caplog):
    def nodes(flow, sinks):
        flow, caught = flow.guard("guard")
        caught.log("log", cap=2).sink("errors", sinks["caught"])
        return flow.validate("check", Number)

    result = through(numbers(*"abcde"), nodes)

    assert caplog.messages == ["caught ValidationError in check (n:type)\n" * 2 + "caught 3 more, 5 in all"]
    assert len(result["caught"]) == 5


def test_only_a_guard_that_asks_for_it_shows_raw_in_the_report():
    for asked, raw in ((True, '{"n":1}'), (False, None)):
        result = guarded(numbers(1), lambda f, s: f.apply("check", refusing(1)), include_raw_in_report=asked)
        assert [error.raw for error in result.report.node("guard").caught_errors] == [raw]


@pytest.mark.parametrize("other", ["never starts", "fails above its guard"])
def test_united_catch_branches_keep_their_envelopes_though_one_guard_never_ran(other):
    errors, own = MemorySink(), MemorySink()

    @pipeline("united")
    def united(g):
        budget = {"max_count": 0} if other == "never starts" else {}
        first, caught = g.source("first", MemorySource(numbers(1, 2))).guard("guard", **budget)
        first.apply("check", refusing(1)).sink("out", MemorySink())
        second = g.source("second", MemorySource(numbers(2))).apply("bug", refusing(2, error=KeyError))
        second, also_caught = second.guard("other")
        second.sink("other-out", MemorySink())
        also_caught.sink("own-errors", own)
        g.union("all", caught, also_caught.log("log")).sink("errors", errors)

    with pytest.raises(TransformError) as failure:
        run(united)

    report = report_of(failure.value)
    assert (report.status, [envelope["raw"] for envelope in errors.records]) == ("failed", ['{"n":1}'])
    assert report.node("own-errors").finished_at is None


@pytest.mark.parametrize("kind", ["apply", "apply_batch"])
def test_python_sees_no_record_after_one_that_ends_the_run(kind):
    seen = []

    def send(given):
        batch = [given["n"]] if kind == "apply" else given["n"].to_pylist()
        if 3 in batch:
            raise TransformError("no")
        seen.extend(batch)
        return given

    result = guarded(numbers(*range(30_000)), lambda f, s: getattr(f, kind)("send", send), mode="circuit-breaker")

    assert (seen, result.raws("caught"), result.error) == ([0, 1, 2], numbers(3), ("TransformError", "send"))
