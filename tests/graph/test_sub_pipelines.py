import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import pytest

from etl_defs import (
    ConfigError,
    Contract,
    Flow,
    MemorySink,
    MemorySource,
    Pipeline,
    ValidationError,
    report_of,
    run,
    run_sub_pipeline,
    sub_pipeline,
)
from sub_pipelines.riepilogo_ordini.pipeline import summary


class Number(Contract):
    n: int


class Ports(NamedTuple):
    the_result: Flow[Number]


@sub_pipeline("scale")
def scale(numbers: Flow[Number], factor: int = 2) -> Ports:
    return Ports(numbers.map("times", {"n": "n * $factor"}))


@sub_pipeline("twice")
def twice(numbers: Flow[Number], factor: int) -> Ports:
    once = scale.instance("first")(numbers, factor).the_result
    return scale.instance("second")(once)


@sub_pipeline("endless")
def endless(numbers: Flow[Number]) -> Ports:
    return endless(numbers)


def numbers(g):
    return g.source("in", MemorySource([{"n": "1"}, {"n": "2"}]))


def test_instances_nest_and_each_has_its_own_parameters():
    a, b = MemorySink(), MemorySink()

    def declare(g):
        source = numbers(g)
        twice.instance("a")(source, factor=g.param("factor", int)).the_result.sink("out-a", a)
        twice.instance("b")(source, factor=100).the_result.sink("out-b", b)

    report = run(Pipeline("p", declare), {"factor": "3"})

    assert (a.records, b.records) == ([{"n": 6}, {"n": 12}], [{"n": 200}, {"n": 400}])
    assert [node.id for node in report.nodes if node.id.startswith("a")] == [
        *("a", "a/first", "a/first/times", "a/first/the-result"),
        *("a/second", "a/second/times", "a/second/the-result", "a/the-result"),
    ]
    assert report.metrics["b/second:extracted"] == 2


def test_a_sub_pipeline_runs_alone():
    order = {"order_id": "o1", "customer_id": "c", "amount": "1.50", "created_at": "2026-03-01"}
    ports = run_sub_pipeline(summary, [order, order], tier_mancante="none")
    assert ports["per_tier"] == [{"tier": "none", "order_count": 2, "total_amount": Decimal("3.00")}]
    assert len(ports["fatti"]) == 2
    assert run_sub_pipeline(summary, []) == {"fatti": [], "per_tier": []}

    with pytest.raises(ValidationError) as failure:
        run_sub_pipeline(summary, [order | {"amount": "0"}])
    assert report_of(failure.value).error.node_id == "riepilogo-ordini"


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda g: scale(numbers(g), facter=3), 'Node "scale": there is no parameter "facter". Did you mean "factor"'),
        (lambda g: scale(numbers(g), factor="many"), "must be a whole number"),
        (lambda g: scale(numbers(g), factor=g.param("f", str)), '"f" is not'),
        (lambda g: twice(numbers(g)), 'the parameter "factor" is required'),
        (
            lambda g: scale(numbers(g)).the_reslt,
            'Node "scale": there is no port "the_reslt". Did you mean "the_result"',
        ),
        (lambda g: scale(scale(numbers(g)).the_result), 'The id "scale" is used twice'),
        (lambda g: scale(numbers(g)), 'Node "scale/the-result": its records go nowhere'),
        (lambda g: endless(numbers(g)), "contains itself"),
    ],
)
def test_misuse_is_refused(declare, message):
    with pytest.raises(ConfigError, match=message):
        Pipeline("p", declare).plan()


@pytest.mark.slow
def test_misuse_fails_type_checking(tmp_path):
    (tmp_path / "use.py").write_text(
        "from etl_defs import Graph, MemorySource\n"
        "from pipelines.orders_enriched_daily.graph import Customer\n"
        "from sub_pipelines.riepilogo_ordini.pipeline import EnrichedOrder, summary\n"
        "def declare(g: Graph) -> None:\n"
        "    orders = g.source('s', MemorySource([])).validate('v', EnrichedOrder)\n"
        "    summary(orders).per_tier.discard()\n"
        "    summary(orders).per_teir.discard()\n"
        "    summary(orders, tier_mancante=1)\n"
        "    summary(orders.validate('c', Customer))\n"
        "    orders.sink('out', MemorySource([]))\n"
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "use.py"]
    printed = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True).stdout
    assert [line.split(":")[1] for line in printed.splitlines() if ": error:" in line] == ["7", "8", "9", "10"], printed
