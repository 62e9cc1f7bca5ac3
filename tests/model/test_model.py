"""The engine and the record-by-record model agree on random graphs with random faulty records.

ETL_MODEL_GRAPHS says how many graphs to try, and ETL_MODEL_SEED which. One in ten more runs as a Dagster job:

    ETL_MODEL_GRAPHS=5000 pytest tests/model --hypothesis-show-statistics
"""

import json
import os
import re
import tempfile
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path
from pprint import pformat
from random import Random

from hypothesis import HealthCheck, Phase, event, given, note, reject, seed, settings
from hypothesis import strategies as st

from etl_defs import ConfigError, EtlError, ProgressReporter, report_of, run
from etl_defs.plan.order import order_of
from tests.engine.running import run_plan
from tests.model.declare import Declared
from tests.model.graphs import random_graph
from tests.model.interpreter import Interpreter

GRAPHS = int(os.environ.get("ETL_MODEL_GRAPHS", "60"))
SEED = int(os.environ.get("ETL_MODEL_SEED", "0"))
METRICS = ("filtered", "unmatched", "inserted", "updated", "unchanged", "deleted")
QUIETLY = settings(deadline=None, database=None, phases=[Phase.generate], suppress_health_check=list(HealthCheck))


def randoms(name):
    """Hypothesis's own choices lean towards tiny and repeated graphs, so it only chooses a seed for each."""
    return st.integers(0, 2**64).map(lambda number: Random(f"{name} {SEED} {number}"))


@seed(SEED)
@settings(QUIETLY, max_examples=GRAPHS)
@given(randoms("engine"))
def test_the_engine_agrees_with_the_model_in_any_order_of_branches(random):
    check(random_graph(random), lambda pipeline, plan: in_random_order(plan, random))


@seed(SEED)
@settings(QUIETLY, max_examples=max(1, GRAPHS // 10))
@given(randoms("job"))
def test_the_dagster_job_agrees_with_the_model(random):
    check(random_graph(random), lambda pipeline, plan: as_a_job(pipeline))


def in_random_order(plan, random):
    sorter, ready, tasks = TopologicalSorter(order_of(plan).needs), [], []
    sorter.prepare()
    while sorter.is_active():
        ready += sorter.get_ready()
        tasks.append(ready.pop(random.randrange(len(ready))))
        sorter.done(tasks[-1])
    return run_plan(plan, tasks), [task.node for task in tasks if not task.catch]


def as_a_job(pipeline):
    started = []

    class Starts(ProgressReporter):
        on_node_start = started.append

    try:
        return run(pipeline, reporters=[Starts()]), started
    except EtlError as error:
        return report_of(error), started


def check(graph, execute):
    note(pformat(graph, width=160))
    with tempfile.TemporaryDirectory() as folder:
        declared = Declared(graph, Path(folder))
        try:
            plan = declared.pipeline.plan()
        except ConfigError as error:
            if "has a cycle" in error.message:  # A guard's scope has joined that guard's own catch branch.
                reject()
            raise
        report, order = execute(declared.pipeline, plan)
        ours = declared.committed()
    note(f"In the order {order}, the error was {report.error}")
    model = Interpreter(graph).run(order)
    event(report.status + (", undecided" if model.undecided else ""))

    assert (report.error and report.error.node_id) == (model.error and model.error[1])
    theirs = model.committed
    if model.undecided:
        # Either record may be the first, so what a catch branch then does is open too.
        ours, theirs = ({id: sinks[id] for id in sinks if model.is_ordinary_sink(id)} for sinks in (ours, theirs))
    else:
        assert (report.error and report.error.type) == (model.error and model.error[0])
        assert counts_in(report) == counts_of(model)
        assert report.status == status_of(model)
    assert {id: bag(map(flattened, records)) for id, records in ours.items()} == {
        id: bag(records) for id, records in theirs.items()
    }


def status_of(model):
    if model.error:
        return "failed"
    return "partial" if any(counts["rejected"] or counts["caught"] for counts in model.counts.values()) else "success"


def counts_in(report):
    def counts(node):
        own = {name: report.metrics.get(f"{node.id}:{name}", 0) for name in (*METRICS, "caught")}
        return Counter(extracted=node.extracted, written=node.written, rejected=node.rejected, **own)

    return {
        node.id: summary(counts(node), node.rejected_reasons, node.caught, node.finished_at is not None)
        for node in report.nodes
    }


def counts_of(model):
    return {
        id: summary(model.counts[id], model.reasons[id], len(model.caught[id]), id in model.outputs)
        for id in model.nodes
    }


def summary(counts, reasons, caught_below, finished):
    """How far a node had got when it failed is open, but not where its failed records went."""
    names = ("rejected", "caught", *(("extracted", "written", *METRICS) if finished else ()))
    return {**{name: counts[name] for name in names}, "reasons": dict(reasons), "caught below": caught_below}


def flattened(record):
    """An envelope in the model's form."""
    if "error" not in record:
        return record
    error = record["error"]
    assert error["message"]
    assert error["nodeId"] == error["context"]["nodeId"] == error["stage"]
    return {
        **{name: record[name] and json.loads(record[name]) for name in ("raw", "lastConsumed")},
        **{name: error[name] for name in ("type", "reason", "nodeId")},
        "recordId": error["context"]["recordId"],
        "derivedFrom": error["context"]["derivedFrom"],
        "source": record["source"] and re.sub(r".*/(?=source\d)", "", record["source"]),
        "line": record["line"],
        "guardSnapshots": [json.loads(text) for text in record["guardSnapshots"] or ()],
    }


def bag(values):
    return sorted((canonical(value) for value in values), key=repr)


def canonical(value):
    """Order within a list says nothing, and a column that is empty is as good as one that is absent."""
    if isinstance(value, dict):
        return {name: canonical(each) for name, each in sorted(value.items()) if each not in (None, "", [])}
    return bag(value) if isinstance(value, list) else value
