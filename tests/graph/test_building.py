from datetime import date
from decimal import Decimal

import pytest
from pydantic import Field

from etl_defs import ConfigError, Contract, FileSink, MemorySink, MemorySource, Pipeline, pipeline, run


class Order(Contract):
    id: int
    customer: str
    amount: Decimal = Field(max_digits=18, decimal_places=2)


def orders(g, id="orders"):
    return g.source(id, MemorySource([])).validate(f"valid-{id}", Order)


def kept(flow):
    guarded, caught = flow.guard("guard")
    caught.sink("caught", MemorySink())
    return guarded


def cycle(g):
    guarded, caught = orders(g).guard("guard", discard=True)
    guarded.join("j", caught.restore("r", Order), on="id", take=[]).sink("out", MemorySink())


def filtered_catch_branch(g):
    guarded, caught = orders(g).guard("guard")
    caught.born_in("some", guarded.sink("out", MemorySink())).sink("caught", MemorySink())


def rejoining_catch_branch(g):
    above = orders(g)
    guarded, caught = above.guard("guard")
    guarded.sink("out", MemorySink())
    g.union("all", above, caught.restore("restore", Order)).sink("copy", MemorySink())


def joining_catch_branch(g, right=None):
    above = orders(g)
    guarded, caught = above.map("same", {}).guard("guard")
    guarded.sink("out", MemorySink())
    right = above if right == "above" else orders(g, "later")
    caught.restore("restore", Order).join("join", right, on="id", take=[]).sink("kept", MemorySink())


def test_a_catch_branch_may_join_what_has_finished_before_its_guard():
    assert Pipeline("p", lambda g: joining_catch_branch(g, "above")).plan().nodes["kept"].catching


def misspelt_origin(g):
    guarded, caught = orders(g).guard("guard", discard=True)
    guarded.sink("saved", MemorySink())
    caught.born_in("some", "savde").sink("caught", MemorySink())


def snapshots_through_a_query(g):
    guarded, _ = orders(g).guard("guard", discard=True, guard_snapshots=True)
    g.query("q", "FROM t", {"t": guarded}).sink("out", MemorySink())


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda g: None, "has no nodes"),
        (orders, 'Node "valid-orders": its records go nowhere'),
        (lambda g: orders(g).sink("orders", MemorySink()), 'The id "orders" is used twice'),
        (lambda g: orders(g).sink("a/b", MemorySink()), "An id has letters"),
        (lambda g: orders(g).sink("out", MemorySource([])), 'Node "out": It needs a sink'),
        (lambda g: orders(g).sink("out", MemorySink(), purpse="x"), 'Did you mean "purpose"'),
        (lambda g: orders(g).map("m", {"x": "amont * 2"}), 'Node "m": .*no column "amont". Did you mean "amount"'),
        (lambda g: orders(g).map("m", {"x": "sum(amount)"}), "must work on one record"),
        (lambda g: orders(g).map("m", {"x": "customer + 1"}), 'Node "m": Cannot use the SQL'),
        (lambda g: orders(g).map("m", {"ID": "1"}), "differ only in letter case"),
        (lambda g: orders(g).map("m", {}, drop="idd"), 'Did you mean "id"'),
        (lambda g: g.source("s", MemorySource([])).map("m", {"x": "1) FROM t; --"}), 'Node "m": Cannot use the SQL'),
        (lambda g: orders(g).map("m", {}, drop=["id", "customer", "amount"]), "would drop every column"),
        (lambda g: orders(g).map("m", {"__etl_line": "1"}), "cannot be empty, or start with"),
        (lambda g: orders(g).group_by("g", by="id", aggregates={"ID": "count(*)"}), "differ only in letter case"),
        (lambda g: orders(g).group_by("g", by=[], aggregates={}), "needs a key or an aggregate"),
        (lambda g: orders(g).apply_batch("b", len, batch_size=0), 'Node "b": batch_size must be'),
        (lambda g: orders(g).lookup("l", {}, on="id", returns=Order), "needs a source or a function, not a dict"),
        (lambda g: g.param("n", int, 2**63), "must be a whole number"),
        (lambda g: g.param("n", Decimal, "0." + "1" * 39), "up to 38 digits"),
        (lambda g: pipeline(orders), "Give the decorator a name"),
        (lambda g: orders(g).filter("f", "amount"), "must be true or false"),
        (lambda g: (g.param("least", int), orders(g).filter("f", "id > $lest")), 'Did you mean "least"'),
        (lambda g: orders(g).sink("out", FileSink("${folder}/x.csv")), 'Node "out": there is no parameter "folder"'),
        (lambda g: g.param("api_token", str), r'Use Env\("API_TOKEN"\)'),
        (lambda g: g.param("day", date, "soon"), "must be a date"),
        (
            lambda g: orders(g).map("m", {"amount": "amount / 3e0"}).validate("v", Order),
            r"CAST\(\.\.\. AS DECIMAL\(18,2\)",
        ),
        (lambda g: orders(g).map("m", {}, drop="id").validate("v", Order), 'Node "v": .* needs a column "id"'),
        (lambda g: orders(g).join("j", orders(g, "b"), on="id"), 'already have a column "customer"'),
        (lambda g: orders(g).join("j", orders(g, "b"), on={"id": "customer"}, take=[]), "BIGINT on the left"),
        (lambda g: orders(g).join("j", orders(g, "b"), on="id", how="iner"), 'Did you mean "inner"'),
        (lambda g: orders(g).group_by("g", by="id", aggregates={"x": "amount"}), 'Node "g": Cannot use the SQL'),
        (lambda g: orders(g).group_by("g", by="id", aggregates={}, dead_letter=MemorySink()), "takes no dead-letter"),
        (lambda g: orders(g).sink("out", FileSink("x.csv"), dead_letter=MemorySink()), "takes no dead-letter"),
        (lambda g: g.query("q", "FROM t; FROM t", {"t": orders(g)}), "exactly one SELECT"),
        (lambda g: g.union("u", orders(g), orders(g, "b").map("m", {"id": "'x'"})), "BIGINT in one input and VARCHAR"),
        (lambda g: g.union("u", kept(orders(g)), orders(g, "b")), 'is under the guard "guard"'),
        (lambda g: orders(g).guard("guard")[0].sink("out", MemorySink()), "some caught records could be lost"),
        (lambda g: orders(g).guard("guard", max_share=5), "between 0 and 1"),
        (filtered_catch_branch, "some caught records could be lost"),
        (rejoining_catch_branch, "meets no ordinary flow"),
        (joining_catch_branch, "meets no ordinary flow"),
        (misspelt_origin, 'Did you mean "saved"'),
        (snapshots_through_a_query, 'Node "q": guard_snapshots cannot follow'),
        (lambda g: orders(g).validate("v", {"fields": [{"name": "id"}], "fieldsMatch": "exact"}), "fix their order"),
        (lambda g: orders(g).filter("f", f"customer = '{g.param('who', str)}'"), "An f-string cannot put who into SQL"),
        (lambda g: g.param("dry", bool, False) or orders(g), '"dry" has no value until a run starts'),
        (cycle, "has a cycle"),
        (lambda g: 1 / 0, r"ZeroDivisionError: division by zero \(.*test_building.py, line \d+\)"),
    ],
)
def test_bad_wiring_is_refused_when_the_graph_is_built(declare, message):
    with pytest.raises(ConfigError, match=message):
        Pipeline("p", declare).plan()


def test_columns_propagate_without_data():
    def declare(g):
        doubled = orders(g).map("m", {"twice": "amount * 2"}, drop="id")
        doubled.group_by("g", by="customer", aggregates={"n": "sum(1)"}).sink("out", MemorySink())

    plan = Pipeline("p", declare).plan()
    assert plan.nodes["orders"].columns is None
    assert list(plan.nodes["m"].columns) == ["customer", "amount", "twice"]
    assert plan.nodes["out"].columns == {"customer": "VARCHAR", "n": "DECIMAL(38,0)"}


def test_parameters_reach_sql_as_values():
    sink, text = MemorySink(), "'); DROP TABLE x; -- ${text} $text"

    def declare(g):
        g.param("text", str), g.param("rate", Decimal), g.param("day", date), g.param("limit", int, None)
        columns = {"t": "$text", "r": "$rate * 2 -- $nothing", "d": "$day + 1", "l": "$limit", "s": "'$rate'"}
        g.source("in", MemorySource([{"a": 1}])).map("m", columns).sink("out", sink)

    report = run(Pipeline("p", declare), {"text": text, "rate": "0.1000000000000000001", "day": "2026-02-28"})
    assert sink.records == [
        {"a": 1, "t": text, "r": Decimal("0.2000000000000000002"), "d": date(2026, 3, 1), "l": None, "s": "$rate"}
    ]
    assert report.params["day"] == "2026-02-28"


def test_a_test_can_replace_a_connector_by_node_id():
    pipeline, sink = Pipeline("p", lambda g: orders(g).sink("out", FileSink("/nowhere/x.csv"))), MemorySink()
    run(pipeline, connectors={"orders": MemorySource([{"id": "1", "customer": "c", "amount": "2"}]), "out": sink})
    assert sink.records == [{"id": 1, "customer": "c", "amount": Decimal(2)}]
    with pytest.raises(ConfigError, match='Did you mean "orders"'):
        pipeline.plan({"order": MemorySource([])})
